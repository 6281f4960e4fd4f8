//! BERT, as an embedding model or a cross-encoder.

use serde_json::{Value, json};

use super::source::describes_model;
use super::{Plan, tokenizer};
use crate::Result;
use crate::raw::Setting;

const CROSS_ENCODER: &str = "BertForSequenceClassification";

pub fn describe(plan: &mut Plan) -> Result<()> {
    let classes = ["BertModel", "BertForMaskedLM", "BertForPreTraining", CROSS_ENCODER];
    plan.require("architectures", &classes.map(|class| json!([class])))?;
    plan.require("hidden_act", &["gelu", "gelu_new", "gelu_pytorch_tanh"].map(Value::from))?;
    plan.require("position_embedding_type", &[json!("absolute")])?;
    plan.require("is_decoder", &[json!(false)])?;
    let width = plan.size("hidden_size", None)?;
    let inner = plan.size("intermediate_size", None)?;
    let layers = plan.size("num_hidden_layers", None)?;
    let tokens = plan.size("vocab_size", None)?;
    let heads = plan.size("num_attention_heads", None)?;
    let positions = plan.size("max_position_embeddings", Some(512))?;
    let segments = plan.size("type_vocab_size", Some(2))?;
    if !width.is_multiple_of(heads) {
        return Err(plan.source.refuse(format!("{heads} heads over a width of {width}")));
    }
    let sizes = [
        ("context_length", positions),
        ("embedding_length", width),
        ("feed_forward_length", inner),
        ("block_count", layers),
        ("attention.head_count", heads),
    ];
    plan.set_sizes(&sizes);
    let epsilon = plan.number(&plan.config, "layer_norm_eps", Some(1e-12))?;
    plan.set("bert.attention.layer_norm_epsilon", Setting::Float(epsilon as f32));
    plan.set("bert.attention.causal", Setting::Flag(false));
    plan.set("tokenizer.ggml.token_type_count", Setting::Count(segments as u32));

    plan.unused.extend(["position_ids", "cls.predictions.", "cls.seq_relationship."]);
    plan.module("token_embd", "embeddings.word_embeddings", &[tokens, width], false);
    precise(plan, "token_types", "embeddings.token_type_embeddings", [segments, width], false);
    precise(plan, "position_embd", "embeddings.position_embeddings", [positions, width], false);
    plan.module("token_embd_norm", "embeddings.LayerNorm", &[width], true);
    for layer in 0..layers {
        let modules: [(_, _, &[usize]); 8] = [
            ("attn_q", "attention.self.query", &[width, width]),
            ("attn_k", "attention.self.key", &[width, width]),
            ("attn_v", "attention.self.value", &[width, width]),
            ("attn_output", "attention.output.dense", &[width, width]),
            ("attn_output_norm", "attention.output.LayerNorm", &[width]),
            ("ffn_up", "intermediate.dense", &[inner, width]),
            ("ffn_down", "output.dense", &[width, inner]),
            ("layer_output_norm", "output.LayerNorm", &[width]),
        ];
        for (name, origin, shape) in modules {
            let origin = format!("encoder.layer.{layer}.{origin}");
            plan.module(&format!("blk.{layer}.{name}"), &origin, shape, true);
        }
    }

    if plan.config["architectures"][0] == CROSS_ENCODER {
        let labels = plan.config["id2label"].as_object().map(|labels| labels.len());
        let labels = labels.map_or_else(|| plan.size("num_labels", Some(2)), Ok)?;
        if labels != 1 {
            return Err(plan.source.refuse(format!("a classifier with {labels} labels")));
        }
        precise(plan, "cls", "pooler.dense", [width, width], true);
        precise(plan, "cls.output", "classifier", [1, width], true);
        plan.set("bert.pooling_type", Setting::Count(4));
    } else {
        plan.unused.push("pooler.dense.");
        sentence_modules(plan)?;
    }
    tokenizer::word_pieces(plan, tokens)
}

fn precise(plan: &mut Plan, name: &str, origin: &str, shape: [usize; 2], biased: bool) {
    plan.module(name, origin, &shape, biased).iter_mut().for_each(|tensor| tensor.precise = true);
}

/// What sentence-transformers does after the encoder.
fn sentence_modules(plan: &mut Plan) -> Result<()> {
    let Value::Array(modules) = plan.source.json("modules.json")? else { return Ok(()) };
    let mut normalize = false;
    for module in modules {
        let [class, path] = ["type", "path"].map(|key| module[key].as_str().unwrap_or_default());
        let settings = format!("{path}/config.json");
        match class.rsplit('.').next() {
            Some("Transformer") if path.is_empty() => {}
            Some("Normalize") => normalize = true,
            Some("Pooling") if describes_model(&settings) => {
                let pooling = pooling(plan, &settings)?;
                plan.set("bert.pooling_type", Setting::Count(pooling));
            }
            _ => return Err(plan.source.refuse(format!("the module {class} at {path:?}"))),
        }
    }
    plan.set("bert.normalize_embeddings", Setting::Flag(normalize));
    Ok(())
}

fn pooling(plan: &Plan, file: &str) -> Result<u32> {
    let Value::Object(settings) = plan.source.json(file)? else {
        return Err(plan.source.invalid(format!("its {file} is missing; download it")));
    };
    let modes = settings.iter().filter_map(|(key, value)| match value {
        Value::String(mode) if key == "pooling_mode" => Some(mode.as_str()),
        Value::Bool(true) => key.strip_prefix("pooling_mode_"),
        _ => None,
    });
    match modes.collect::<Vec<_>>()[..] {
        ["mean" | "mean_tokens"] => Ok(1),
        ["cls" | "cls_token"] => Ok(2),
        ["lasttoken"] => Ok(3),
        ref modes => Err(plan.source.refuse(format!("pooling by {modes:?}"))),
    }
}

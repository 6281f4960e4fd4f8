//! The Llama architecture.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use super::{Plan, tokenizer};
use crate::Result;
use crate::raw::Setting;

pub fn describe(plan: &mut Plan) -> Result<()> {
    plan.require("architectures", &[json!(["LlamaForCausalLM"]), json!(["LLaMAForCausalLM"])])?;
    plan.require("hidden_act", &[json!("silu"), json!("swish")])?;
    plan.require("rope_interleaved", &[json!(false)])?;
    let width = plan.size("hidden_size", None)?;
    let inner = plan.size("intermediate_size", None)?;
    let layers = plan.size("num_hidden_layers", None)?;
    let tokens = plan.size("vocab_size", None)?;
    let heads = plan.size("num_attention_heads", None)?;
    let kv_heads = plan.size("num_key_value_heads", Some(heads))?;
    let head = plan.size("head_dim", Some(width / heads))?;
    if !heads.is_multiple_of(kv_heads) || !head.is_multiple_of(2) {
        let heads = format!("{heads} heads of width {head} over {kv_heads} key heads");
        return Err(plan.source.refuse(heads));
    }
    let sizes = [
        ("context_length", plan.size("max_position_embeddings", Some(2048))?),
        ("embedding_length", width),
        ("feed_forward_length", inner),
        ("block_count", layers),
        ("vocab_size", tokens),
        ("attention.head_count", heads),
        ("attention.head_count_kv", kv_heads),
        ("attention.key_length", head),
        ("attention.value_length", head),
        ("rope.dimension_count", head),
    ];
    plan.set_sizes(&sizes);
    let epsilon = plan.number(&plan.config, "rms_norm_eps", Some(1e-6))?;
    plan.set("llama.attention.layer_norm_rms_epsilon", Setting::Float(epsilon as f32));
    rope(plan, head)?;

    let [attention_bias, mlp_bias, tied] =
        ["attention_bias", "mlp_bias", "tie_word_embeddings"].map(|key| plan.config[key] == true);
    plan.unused.push("rotary_emb.inv_freq");
    plan.module("token_embd", "model.embed_tokens", &[tokens, width], false);
    for layer in 0..layers {
        let (queries, keys) = (heads * head, kv_heads * head);
        let modules: [(_, _, &[usize], _); 9] = [
            ("attn_norm", "input_layernorm", &[width], false),
            ("attn_q", "self_attn.q_proj", &[queries, width], attention_bias),
            ("attn_k", "self_attn.k_proj", &[keys, width], attention_bias),
            ("attn_v", "self_attn.v_proj", &[keys, width], attention_bias),
            ("attn_output", "self_attn.o_proj", &[width, queries], attention_bias),
            ("ffn_norm", "post_attention_layernorm", &[width], false),
            ("ffn_gate", "mlp.gate_proj", &[inner, width], mlp_bias),
            ("ffn_up", "mlp.up_proj", &[inner, width], mlp_bias),
            ("ffn_down", "mlp.down_proj", &[width, inner], mlp_bias),
        ];
        for (name, origin, shape, biased) in modules {
            let origin = format!("model.layers.{layer}.{origin}");
            for tensor in plan.module(&format!("blk.{layer}.{name}"), &origin, shape, biased) {
                tensor.rotary_head = matches!(name, "attn_q" | "attn_k").then_some(head);
            }
        }
    }
    plan.module("output_norm", "model.norm", &[width], false);
    if tied {
        plan.unused.push("lm_head.weight");
    } else {
        plan.module("output", "lm_head", &[tokens, width], false);
    }

    let generation = plan.source.json("generation_config.json")?;
    sampling(plan, &generation);
    tokenizer::byte_pairs(plan, tokens, &generation)
}

fn rope(plan: &mut Plan, head: usize) -> Result<()> {
    // transformers 5 renamed the section, and moved the base into it.
    let sections = ["rope_scaling", "rope_parameters"].map(|key| &plan.config[key]);
    let rope = sections.into_iter().find(|rope| !rope.is_null()).cloned().unwrap_or_default();
    let either = |key, default| {
        plan.number(&rope, key, Some(plan.number(&plan.config, key, Some(default))?))
    };
    let base = either("rope_theta", 10_000.0)?;
    if either("partial_rotary_factor", 1.0)? != 1.0 {
        return Err(plan.source.refuse("RoPE over part of a head"));
    }
    plan.set("llama.rope.freq_base", Setting::Float(base as f32));
    let number = |key| plan.number(&rope, key, None);
    match rope["rope_type"].as_str().or(rope["type"].as_str()) {
        Some("default") => {}
        None if rope["factor"].is_null() => {}
        Some("linear") => {
            plan.set("llama.rope.scaling.factor", Setting::Float(number("factor")? as f32));
            plan.set("llama.rope.scaling.type", Setting::Text("linear".into()));
        }
        Some("llama3") => {
            let (factor, trained) =
                (number("factor")?, number("original_max_position_embeddings")?);
            let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
            if low >= high {
                return Err(plan.source.refuse(format!("the RoPE scaling {rope}")));
            }
            // A pair that turns often within the trained length keeps its frequency, one that
            // turns rarely is slowed by `factor`, and those between are blended.
            let divisor = |pair: usize| {
                let turns = trained / (TAU * base.powf(2.0 * pair as f64 / head as f64));
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 / (kept + (1.0 - kept) / factor)) as f32
            };
            plan.constants.push(("rope_freqs.weight", (0..head / 2).map(divisor).collect()));
        }
        _ => return Err(plan.source.refuse(format!("the RoPE scaling {rope}"))),
    }
    Ok(())
}

fn sampling(plan: &mut Plan, generation: &Value) {
    if let Some(top_k) = generation["top_k"].as_u64().and_then(|count| count.try_into().ok()) {
        plan.set("general.sampling.top_k", Setting::Count(top_k));
    }
    let names = [
        ("temperature", "temp"),
        ("top_p", "top_p"),
        ("min_p", "min_p"),
        ("repetition_penalty", "penalty_repeat"),
    ];
    for (theirs, ours) in names {
        let greedy = ours == "temp" && generation["do_sample"] == false;
        if let Some(value) = if greedy { Some(0.0) } else { generation[theirs].as_f64() } {
            plan.set(&format!("general.sampling.{ours}"), Setting::Float(value as f32));
        }
    }
}

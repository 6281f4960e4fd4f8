//! Tiny random checkpoints, laid out as transformers saves them.

use std::collections::BTreeMap;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

pub type Files = BTreeMap<String, Vec<u8>>;

pub const WIDTH: usize = 64;
pub const HEAD: usize = 16;
/// Not a multiple of a quantised block.
const INNER: usize = 80;

pub struct Checkpoint {
    pub json: BTreeMap<&'static str, Value>,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    pub dtype: Dtype,
    pub shards: usize,
}

impl Checkpoint {
    /// Its tokens are the 256 bytes, `ab` (256), `12`, `<s>` (258), `</s>`, `<stop>`, `<think>`
    /// and two spare rows.
    pub fn llama() -> Self {
        let config = json!({
            "architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_size": WIDTH,
            "intermediate_size": INNER, "num_hidden_layers": 2, "num_attention_heads": 4,
            "num_key_value_heads": 2, "vocab_size": 264, "max_position_embeddings": 256,
            "rms_norm_eps": 1e-5, "rope_theta": 500, "tie_word_embeddings": true,
        });
        let mut spare = (0x100..).filter_map(char::from_u32);
        let bytes = (0..=255).map(|byte: u8| match byte {
            33..=126 | 161..=172 | 174.. => char::from(byte).to_string(),
            _ => spare.next().unwrap().to_string(),
        });
        let vocab: BTreeMap<_, _> = bytes.chain(["ab".into(), "12".into()]).zip(0..).collect();
        let added = (258..).zip(["<s>", "</s>", "<stop>", "<think>"]);
        let added =
            added.map(|(id, name)| json!({ "id": id, "content": name, "special": id < 261 }));
        let tokenizer = json!({
            "added_tokens": added.collect::<Vec<_>>(),
            "pre_tokenizer": { "type": "ByteLevel", "add_prefix_space": false, "use_regex": true },
            "model": { "type": "BPE", "vocab": vocab, "merges": ["a b", ["1", "2"]] },
        });
        let names = json!({ "bos_token": "<s>", "eos_token": { "content": "</s>" } });
        let mut checkpoint = Self::new(config, tokenizer, names);
        checkpoint.add("model.embed_tokens.weight", &[264, WIDTH]);
        checkpoint.add("model.norm.weight", &[WIDTH]);
        for layer in 0..2 {
            let modules: [(_, &[usize]); 9] = [
                ("input_layernorm", &[WIDTH]),
                ("post_attention_layernorm", &[WIDTH]),
                ("self_attn.q_proj", &[WIDTH, WIDTH]),
                ("self_attn.k_proj", &[2 * HEAD, WIDTH]),
                ("self_attn.v_proj", &[2 * HEAD, WIDTH]),
                ("self_attn.o_proj", &[WIDTH, WIDTH]),
                ("mlp.gate_proj", &[INNER, WIDTH]),
                ("mlp.up_proj", &[INNER, WIDTH]),
                ("mlp.down_proj", &[WIDTH, INNER]),
            ];
            for (name, shape) in modules {
                checkpoint.add(&format!("model.layers.{layer}.{name}.weight"), shape);
            }
        }
        checkpoint
    }

    /// Its tokens are `[PAD]`, `[UNK]`, `[CLS]`, `[SEP]`, `cat` (4), `##s`, `Cat` and `dog`.
    pub fn bert(class: &str) -> Self {
        let config = json!({
            "architectures": [class], "model_type": "bert", "hidden_size": WIDTH, "vocab_size": 8,
            "intermediate_size": INNER, "num_hidden_layers": 1, "num_attention_heads": 4,
            "max_position_embeddings": 32, "id2label": { "0": "LABEL_0" },
        });
        let words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "cat", "##s", "Cat", "dog"];
        let added = (0..4).map(|id| json!({ "id": id, "content": words[id], "special": true }));
        let vocab: BTreeMap<_, _> = words.into_iter().zip(0..).collect();
        let tokenizer = json!({
            "added_tokens": added.collect::<Vec<_>>(),
            "normalizer": { "type": "BertNormalizer", "lowercase": true },
            "pre_tokenizer": { "type": "BertPreTokenizer" },
            "model": { "vocab": vocab, "continuing_subword_prefix": "##" },
        });
        let mut checkpoint = Self::new(config, tokenizer, json!({}));
        let prefix = if class == "BertModel" { "" } else { "bert." };
        for (name, rows) in [("word", 8), ("position", 32), ("token_type", 2)] {
            checkpoint.add(&format!("{prefix}embeddings.{name}_embeddings.weight"), &[rows, WIDTH]);
        }
        let modules: [(_, &[usize]); 10] = [
            ("embeddings.LayerNorm", &[WIDTH]),
            ("encoder.layer.0.attention.self.query", &[WIDTH, WIDTH]),
            ("encoder.layer.0.attention.self.key", &[WIDTH, WIDTH]),
            ("encoder.layer.0.attention.self.value", &[WIDTH, WIDTH]),
            ("encoder.layer.0.attention.output.dense", &[WIDTH, WIDTH]),
            ("encoder.layer.0.attention.output.LayerNorm", &[WIDTH]),
            ("encoder.layer.0.intermediate.dense", &[INNER, WIDTH]),
            ("encoder.layer.0.output.dense", &[WIDTH, INNER]),
            ("encoder.layer.0.output.LayerNorm", &[WIDTH]),
            ("pooler.dense", &[WIDTH, WIDTH]),
        ];
        for (name, shape) in modules {
            checkpoint.add(&format!("{prefix}{name}.weight"), shape);
            checkpoint.add(&format!("{prefix}{name}.bias"), &shape[..1]);
        }
        checkpoint
    }

    fn new(config: Value, tokenizer: Value, names: Value) -> Self {
        let json = [
            ("config.json", config),
            ("tokenizer.json", tokenizer),
            ("tokenizer_config.json", names),
        ];
        Self { json: json.into(), tensors: BTreeMap::new(), dtype: Dtype::F32, shards: 1 }
    }

    /// Adds random values that every float type holds exactly.
    pub fn add(&mut self, name: &str, shape: &[usize]) {
        let mut random = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let mean = if name.to_lowercase().ends_with("norm.weight") { 1.0 } else { 0.0 };
        let values = (0..shape.iter().product()).map(|_| mean + random.i8(-32..=32) as f32 / 128.0);
        self.tensors.insert(name.into(), (shape.to_vec(), values.collect()));
    }

    pub fn set(mut self, file: &'static str, key: &str, value: Value) -> Self {
        self.json.entry(file).or_default()[key] = value;
        self
    }

    pub fn configure(self, key: &str, value: Value) -> Self {
        self.set("config.json", key, value)
    }

    pub fn files(&self) -> Files {
        let text = |value: &Value| value.to_string().into_bytes();
        let mut files: Files =
            self.json.iter().map(|(&name, it)| (name.into(), text(it))).collect();
        let mut places = json!({});
        for shard in 0..self.shards {
            let file = match self.shards {
                1 => "model.safetensors".to_owned(),
                count => format!("model-{:05}-of-{count:05}.safetensors", shard + 1),
            };
            let tensors = self.tensors.iter().skip(shard).step_by(self.shards);
            let tensors: Vec<_> =
                tensors.map(|(name, (shape, values))| (name, shape, self.encode(values))).collect();
            let views = tensors.iter().map(|(name, shape, bytes)| {
                places[name.as_str()] = json!(file);
                (name, TensorView::new(self.dtype, shape.to_vec(), bytes).unwrap())
            });
            let bytes = safetensors::serialize(views, None).unwrap();
            files.insert(file, bytes);
        }
        if self.shards > 1 {
            let index = json!({ "weight_map": places });
            files.insert("model.safetensors.index.json".into(), text(&index));
        }
        files
    }

    fn encode(&self, values: &[f32]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for bits in values.iter().map(|value| value.to_bits()) {
            match self.dtype {
                Dtype::BF16 => bytes.extend(&bits.to_le_bytes()[2..]),
                Dtype::F16 => {
                    let magnitude = ((bits << 1) >> 14).saturating_sub((127 - 15) << 10);
                    bytes.extend((((bits >> 31) << 15 | magnitude) as u16).to_le_bytes());
                }
                _ => bytes.extend(bits.to_le_bytes()),
            }
        }
        bytes
    }
}

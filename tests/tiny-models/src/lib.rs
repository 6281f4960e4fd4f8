//! Writes tiny models with random weights, so that tests need no download.

mod allocations;
mod gguf;
#[allow(missing_docs)]
pub mod rwkv;
mod samples;
mod tokenizers;

pub use allocations::Counting;
pub use gguf::{Gguf, Tensor, Value};
pub use samples::{ANSWER, enter_samples, write_samples};
pub use tokenizers::{Tokenizer, printable_bytes};

/// The architectures whose handling differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Llama, with RoPE.
    Rope,
    /// Qwen2-VL, whose positions have several parts.
    MultiRope,
    /// GPT-2, with a table of positions.
    LearnedPositions,
    /// BLOOM, with ALiBi.
    Alibi,
    /// Gemma 3, with a window of [`WINDOW`] tokens.
    SlidingWindow,
    /// Mamba.
    Recurrent,
    /// LFM2, whose even layers are recurrent.
    Hybrid,
    /// BERT, with mean pooling.
    Encoder,
    /// BERT, with a pooler and a classifier.
    CrossEncoder,
}

/// The sliding window of [`Kind::SlidingWindow`].
pub const WINDOW: u32 = 8;

/// A recipe for a model. Change its fields, then [`build`](Self::build) it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Tiny {
    pub kind: Kind,
    pub tokenizer: Tokenizer,
    pub seed: u64,
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub trained_length: usize,
    /// For [`Kind::Rope`]: unless zero, each token goes to two of this many experts.
    pub experts: usize,
}

impl Tiny {
    /// Two layers, 64 wide, with two heads.
    pub fn new(kind: Kind) -> Self {
        let encoder = matches!(kind, Kind::Encoder | Kind::CrossEncoder);
        let grouped = !encoder && !matches!(kind, Kind::LearnedPositions | Kind::Alibi);
        Self {
            kind,
            tokenizer: if encoder { Tokenizer::WordPiece } else { Tokenizer::BytePair("gpt-2") },
            seed: 1,
            layers: 2,
            width: 64,
            hidden: 96,
            heads: 2,
            kv_heads: if grouped { 1 } else { 2 },
            trained_length: if grouped { 8192 } else { 512 },
            experts: 0,
        }
    }

    /// The model's metadata and weights.
    pub fn build(&self) -> Gguf {
        let mut file = Gguf::default();
        let vocab = self.tokenizer.write(&mut file);
        self.write_settings(&mut file, vocab);
        let mut weights =
            Weights { file: &mut file, seed: self.seed, prefix: String::new(), biases: false };
        weights.file.random("token_embd.weight", &[self.width, vocab], self.seed, 0.0, 0.3);
        self.write_outer(&mut weights);
        for layer in 0..self.layers {
            weights.prefix = format!("blk.{layer}.");
            self.write_layer(&mut weights, layer);
        }
        file
    }

    /// A rank-4 LoRA adapter for each layer's attention output.
    pub fn adapter(&self, seed: u64) -> Gguf {
        let mut file = Gguf::default();
        file.set("general.architecture", self.architecture()).set("general.type", "adapter");
        file.set("adapter.type", "lora").set("adapter.lora.alpha", 4.0f32);
        for layer in 0..self.layers {
            let name = format!("blk.{layer}.attn_output.weight");
            file.random(&format!("{name}.lora_a"), &[self.width, 4], seed, 0.0, 0.3);
            file.random(&format!("{name}.lora_b"), &[4, self.width], seed, 0.0, 0.3);
        }
        file
    }

    fn architecture(&self) -> &'static str {
        match self.kind {
            Kind::Rope => "llama",
            Kind::MultiRope => "qwen2vl",
            Kind::LearnedPositions => "gpt2",
            Kind::Alibi => "bloom",
            Kind::SlidingWindow => "gemma3",
            Kind::Recurrent => "mamba",
            Kind::Hybrid => "lfm2",
            Kind::Encoder | Kind::CrossEncoder => "bert",
        }
    }

    fn write_settings(&self, file: &mut Gguf, vocab: usize) {
        file.set("general.architecture", self.architecture());
        let mut set = |name: &str, value: Value| {
            _ = file.set(&format!("{}.{name}", self.architecture()), value)
        };
        let size = |size: usize| Value::U32(size as u32);
        let attending = |count| size(if self.kind == Kind::Recurrent { 0 } else { count });
        set("vocab_size", size(vocab));
        set("context_length", size(self.trained_length));
        set("embedding_length", size(self.width));
        set("block_count", size(self.layers));
        set("feed_forward_length", attending(self.hidden));
        set("attention.head_count", attending(self.heads));
        set("attention.head_count_kv", attending(self.kv_heads));
        if self.experts > 0 {
            set("expert_count", size(self.experts));
            set("expert_used_count", size(2));
        }
        set("attention.layer_norm_epsilon", 1e-5f32.into());
        set("attention.layer_norm_rms_epsilon", 1e-5f32.into());
        match self.kind {
            Kind::Rope | Kind::LearnedPositions | Kind::Alibi => {}
            Kind::MultiRope => set("rope.dimension_sections", vec![8, 4, 4, 0].into()),
            Kind::SlidingWindow => {
                set("attention.sliding_window", WINDOW.into());
                set("attention.sliding_window_pattern", size(2));
            }
            Kind::Recurrent => {
                set("ssm.conv_kernel", size(4));
                set("ssm.inner_size", size(2 * self.width));
                set("ssm.state_size", size(16));
                set("ssm.time_step_rank", size(4));
            }
            Kind::Hybrid => {
                set("shortconv.l_cache", size(3));
                let kv_heads = (0..self.layers).map(|layer| size(layer % 2 * self.kv_heads));
                set("attention.head_count_kv", Value::List(kv_heads.collect()));
            }
            Kind::Encoder | Kind::CrossEncoder => {
                set("attention.causal", false.into());
                set("pooling_type", size(if self.kind == Kind::Encoder { 1 } else { 4 }));
                file.set("tokenizer.ggml.token_type_count", 2u32);
            }
        }
    }

    fn write_outer(&self, weights: &mut Weights<'_>) {
        let width = self.width;
        let bert = matches!(self.kind, Kind::Encoder | Kind::CrossEncoder);
        if bert || self.kind == Kind::LearnedPositions {
            weights.matrix("position_embd", width, self.trained_length);
        }
        if bert {
            weights.matrix("token_types", width, 2);
        }
        weights.biases = bert || matches!(self.kind, Kind::LearnedPositions | Kind::Alibi);
        if bert || matches!(self.kind, Kind::Alibi | Kind::Hybrid) {
            weights.norms(&["token_embd_norm"], width);
        }
        if !bert && self.kind != Kind::Hybrid {
            weights.norms(&["output_norm"], width);
        }
        if self.kind == Kind::CrossEncoder {
            weights.matrix("cls", width, width);
            weights.matrix("cls.output", width, 1);
        }
    }

    fn write_layer(&self, weights: &mut Weights<'_>, layer: usize) {
        let (width, head) = (self.width, self.width / self.heads);
        match self.kind {
            Kind::Recurrent => return self.write_mamba(weights),
            Kind::Encoder | Kind::CrossEncoder => {
                weights.norms(&["attn_output_norm", "layer_output_norm"], width)
            }
            _ => weights.norms(&["attn_norm", "ffn_norm"], width),
        }
        self.write_feed_forward(weights);
        if self.kind == Kind::Hybrid && layer.is_multiple_of(2) {
            weights.matrix("shortconv.conv", 3, width);
            weights.matrix("shortconv.in_proj", width, 3 * width);
            weights.matrix("shortconv.out_proj", width, width);
            return;
        }
        if matches!(self.kind, Kind::LearnedPositions | Kind::Alibi) {
            weights.matrix("attn_qkv", width, 3 * width);
        } else {
            weights.matrix("attn_q", width, width);
            weights.matrix("attn_k", width, head * self.kv_heads);
            weights.matrix("attn_v", width, head * self.kv_heads);
        }
        weights.matrix("attn_output", width, width);
        if matches!(self.kind, Kind::SlidingWindow | Kind::Hybrid) {
            weights.norms(&["attn_q_norm", "attn_k_norm"], head);
        }
        if self.kind == Kind::SlidingWindow {
            weights.norms(&["post_attention_norm", "post_ffw_norm"], width);
        }
    }

    fn write_feed_forward(&self, weights: &mut Weights<'_>) {
        let (up, down) = ([self.width, self.hidden], [self.hidden, self.width]);
        let parts = [("ffn_up", up), ("ffn_down", down), ("ffn_gate", up)];
        for &(name, [inputs, outputs]) in &parts[..if weights.biases { 2 } else { 3 }] {
            if self.experts == 0 {
                weights.matrix(name, inputs, outputs);
            } else {
                let (shape, spread) =
                    ([inputs, outputs, self.experts], (3.0 / inputs as f32).sqrt());
                weights.add(&format!("{name}_exps.weight"), &shape, 0.0, spread);
            }
        }
        if self.experts > 0 {
            weights.matrix("ffn_gate_inp", self.width, self.experts);
        }
    }

    fn write_mamba(&self, weights: &mut Weights<'_>) {
        let inner = 2 * self.width;
        weights.norms(&["attn_norm"], self.width);
        weights.matrix("ssm_in", self.width, 2 * inner);
        weights.matrix("ssm_x", inner, 4 + 2 * 16);
        weights.matrix("ssm_out", inner, self.width);
        weights.add("ssm_a", &[16, inner], -0.3, 0.25);
        weights.add("ssm_d", &[inner], 1.0, 0.1);
        weights.biases = true;
        weights.matrix("ssm_conv1d", 4, inner);
        weights.matrix("ssm_dt", 4, inner);
        weights.biases = false;
    }
}

struct Weights<'a> {
    file: &'a mut Gguf,
    seed: u64,
    prefix: String,
    biases: bool,
}

impl Weights<'_> {
    fn add(&mut self, name: &str, shape: &[usize], centre: f32, spread: f32) {
        self.file.random(&format!("{}{name}", self.prefix), shape, self.seed, centre, spread);
    }

    /// Keeps the variance of its input.
    fn matrix(&mut self, name: &str, inputs: usize, outputs: usize) {
        self.add(&format!("{name}.weight"), &[inputs, outputs], 0.0, (3.0 / inputs as f32).sqrt());
        self.bias(name, outputs);
    }

    fn norms(&mut self, names: &[&str], width: usize) {
        for name in names {
            self.add(&format!("{name}.weight"), &[width], 1.0, 0.1);
            self.bias(name, width);
        }
    }

    fn bias(&mut self, name: &str, width: usize) {
        if self.biases {
            self.add(&format!("{name}.bias"), &[width], 0.0, 0.1);
        }
    }
}

use llama_sys::ggml;

use crate::model::Facts;
use crate::{Error, Result, threads};

const DEFAULT_CAPACITY: usize = 4096;
const MOST_SEQUENCES: usize = 256;
/// RoPE computes with positions as `f32`, which counts exactly up to here.
pub const MOST_POSITIONS: usize = 1 << 24;

/// How to set up a [`Context`](crate::Context). Values are checked when it is created.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// use llama::{Context, ContextOptions};
///
/// let context = Context::new(&model, ContextOptions::default().capacity(1024).sequences(4))?;
/// assert_eq!(context.capacity(), Some(1024));
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[doc(alias = "llama_context_params")]
#[doc(alias = "llama_context_default_params")]
pub struct ContextOptions {
    pub(crate) capacity: Option<usize>,
    pub(crate) sequences: usize,
    pub(crate) batch_size: Option<usize>,
    pub(crate) micro_batch_size: usize,
    pub(crate) threads: Option<usize>,
    pub(crate) prompt_threads: Option<usize>,
    pub(crate) key_type: CacheType,
    pub(crate) value_type: CacheType,
    pub(crate) cache_on_gpu: Option<bool>,
    pub(crate) flash_attention: Option<bool>,
    pub(crate) rope_base: Option<f32>,
    pub(crate) rope_scaling: Option<RopeScaling>,
    pub(crate) attention_heads: Vec<(usize, usize)>,
}

/// How the cache stores keys or values. Smaller types save memory and lose precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(non_camel_case_types)]
#[non_exhaustive]
pub enum CacheType {
    /// 32-bit floats.
    F32,
    /// 16-bit floats.
    #[default]
    F16,
    /// 16-bit floats with the range of 32-bit ones.
    BF16,
    /// 8 bits.
    Q8_0,
    /// 5 bits, with an offset.
    Q5_1,
    /// 5 bits.
    Q5_0,
    /// 4 bits, with an offset.
    Q4_1,
    /// 4 bits.
    Q4_0,
}

/// Stretches a RoPE model's positions, to use it past its trained length.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// None, even if the model asks for some.
    Off,
    /// Divides every position.
    Linear {
        /// How many times the trained length.
        factor: f32,
    },
    /// YaRN, which stretches only the slow frequencies.
    Yarn {
        /// How many times `original_length`.
        factor: f32,
        /// The length that the model was trained on, before any scaling.
        original_length: u32,
    },
}

impl CacheType {
    pub(crate) fn ggml_type(self) -> ggml::ggml_type {
        match self {
            Self::F32 => ggml::GGML_TYPE_F32,
            Self::F16 => ggml::GGML_TYPE_F16,
            Self::BF16 => ggml::GGML_TYPE_BF16,
            Self::Q8_0 => ggml::GGML_TYPE_Q8_0,
            Self::Q5_1 => ggml::GGML_TYPE_Q5_1,
            Self::Q5_0 => ggml::GGML_TYPE_Q5_0,
            Self::Q4_1 => ggml::GGML_TYPE_Q4_1,
            Self::Q4_0 => ggml::GGML_TYPE_Q4_0,
        }
    }

    /// How many values it stores together.
    fn block(self) -> usize {
        if matches!(self, Self::F32 | Self::F16 | Self::BF16) { 1 } else { 32 }
    }
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self {
            capacity: None,
            sequences: 1,
            batch_size: None,
            micro_batch_size: 512,
            threads: None,
            prompt_threads: None,
            key_type: CacheType::F16,
            value_type: CacheType::F16,
            cache_on_gpu: None,
            flash_attention: None,
            rope_base: None,
            rope_scaling: None,
            attention_heads: Vec::new(),
        }
    }
}

impl ContextOptions {
    /// How many tokens the cache holds, for all sequences together. The default is 4,096, or less
    /// if the model was trained on less. A purely recurrent model has no limit, and ignores it.
    #[doc(alias = "n_ctx")]
    pub fn capacity(mut self, tokens: usize) -> Self {
        self.capacity = Some(tokens);
        self
    }

    /// The number of sequences, from 1 (the default) to 256.
    #[doc(alias = "n_seq_max")]
    pub fn sequences(mut self, sequences: usize) -> Self {
        self.sequences = sequences;
        self
    }

    /// How many tokens are evaluated in one pass, which sets the working memory. The default is 512.
    #[doc(alias = "n_ubatch")]
    pub fn micro_batch_size(mut self, tokens: usize) -> Self {
        self.micro_batch_size = tokens;
        self
    }

    /// How many tokens go to the engine at once. The default is one micro-batch; more lets
    /// several GPUs overlap their work. It does not limit the length of a [`Batch`](crate::Batch).
    #[doc(alias = "n_batch")]
    pub fn batch_size(mut self, tokens: usize) -> Self {
        self.batch_size = Some(tokens);
        self
    }

    /// The number of threads. The default is the physical cores that the process may use.
    #[doc(alias = "n_threads")]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// The number of threads for more than one token at a time. The default is `threads`.
    #[doc(alias = "n_threads_batch")]
    pub fn prompt_threads(mut self, threads: usize) -> Self {
        self.prompt_threads = Some(threads);
        self
    }

    /// How keys and values are stored. Quantised values need flash attention.
    #[doc(alias = "type_k", alias = "type_v")]
    pub fn cache_types(mut self, keys: CacheType, values: CacheType) -> Self {
        (self.key_type, self.value_type) = (keys, values);
        self
    }

    /// Whether layers on a GPU keep their cache there. By default they do if it fits.
    #[doc(alias = "offload_kqv")]
    pub fn cache_on_gpu(mut self, on_gpu: bool) -> Self {
        self.cache_on_gpu = Some(on_gpu);
        self
    }

    /// Forces flash attention on or off. By default it is on where the device has it.
    #[doc(alias = "flash_attn_type")]
    pub fn flash_attention(mut self, enabled: bool) -> Self {
        self.flash_attention = Some(enabled);
        self
    }

    /// Replaces the model's RoPE base frequency.
    #[doc(alias = "rope_freq_base")]
    pub fn rope_base(mut self, base: f32) -> Self {
        self.rope_base = Some(base);
        self
    }

    /// Replaces the model's RoPE scaling.
    pub fn rope_scaling(mut self, scaling: RopeScaling) -> Self {
        self.rope_scaling = Some(scaling);
        self
    }

    /// The (layer, head) pairs whose weights [`Context::attention`](crate::Context::attention) gives.
    pub fn attention_heads(mut self, heads: impl IntoIterator<Item = (usize, usize)>) -> Self {
        self.attention_heads = heads.into_iter().collect();
        self
    }

    pub(crate) fn tokens_per_call(&self) -> usize {
        self.batch_size.unwrap_or(self.micro_batch_size)
    }

    /// For decoding, and for prompts.
    pub(crate) fn thread_counts(&self) -> (usize, usize) {
        let decoding = self.threads.unwrap_or_else(threads::default);
        (decoding, self.prompt_threads.unwrap_or(decoding))
    }

    /// Refuses what the engine would abort on or get wrong, and returns the capacity.
    pub(crate) fn check(&self, model: &Facts) -> Result<usize> {
        let trained = if model.trained_length == 0 { usize::MAX } else { model.trained_length };
        let capacity = self.capacity.unwrap_or(DEFAULT_CAPACITY.min(trained));
        for (name, value, most) in [
            ("capacity", capacity, MOST_POSITIONS),
            ("sequences", self.sequences, MOST_SEQUENCES),
            ("micro-batch size", self.micro_batch_size, MOST_POSITIONS),
            ("batch size", self.tokens_per_call(), MOST_POSITIONS),
        ] {
            require((1..=most).contains(&value), || {
                format!("{name} must be 1 to {most}, not {value}")
            })?;
        }

        let base = self.rope_base.unwrap_or(2.0);
        require(base.is_finite() && base > 1.0, || {
            format!("the RoPE base must exceed 1, not {base}")
        })?;
        if let Some(RopeScaling::Linear { factor } | RopeScaling::Yarn { factor, .. }) =
            self.rope_scaling
        {
            let message = || format!("the RoPE factor must be 0.01 to 10,000, not {factor}");
            require((0.01..=1e4).contains(&factor), message)?;
        }
        if let Some(RopeScaling::Yarn { original_length, factor }) = self.rope_scaling {
            let length = f64::from(original_length) * f64::from(factor);
            let message =
                || format!("YaRN's stretched length must be 1 to {MOST_POSITIONS}, not {length}");
            require((1.0..=MOST_POSITIONS as f64).contains(&length), message)?;
        }

        for layer in model.layers.iter().filter(|layer| layer.heads > 0) {
            for (kind, width) in
                [(self.key_type, layer.key_width), (self.value_type, layer.value_width)]
            {
                require(width % kind.block() == 0, || {
                    format!(
                        "a {kind:?} cache needs heads that are a multiple of 32 wide, not {width}"
                    )
                })?;
            }
        }
        require(self.value_type.block() == 1 || self.flash_attention != Some(false), || {
            "a quantised value cache needs flash attention".to_owned()
        })?;
        Ok(capacity)
    }
}

pub fn require(condition: bool, message: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::InvalidArgument(message())) }
}

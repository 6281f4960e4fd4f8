pub mod files;
pub mod fingerprint;
mod options;
mod placement;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use files::{GgufFile, invalid};
pub use options::{MetadataValue, ModelOptions, Split};

use crate::{Error, LoadStage, Result, Vocab, raw};

/// A loaded model: a cheap handle that threads can share. The last clone to drop frees it.
///
/// Whatever is made from a model keeps it alive.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = llama::Model::load("model.gguf")?;
/// println!("{}: {} layers", model.description(), model.layers());
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "llama_model")]
#[doc(alias = "llama_model_free", alias = "llama_backend_init")]
pub struct Model(Arc<Loaded>);

struct Loaded {
    raw: Arc<raw::Model>,
    facts: Facts,
    vocab: Vocab,
    metadata: BTreeMap<String, String>,
    /// The overridden settings of the architecture, as a saved state records them.
    overrides: String,
    files: Vec<GgufFile>,
    fingerprint: OnceLock<String>,
}

/// What the engine says about a model, read once: it rewrites some of it later.
#[derive(Clone)]
pub(crate) struct Facts {
    pub description: String,
    pub vocab_size: usize,
    pub width: usize,
    pub output_width: usize,
    pub layers: Vec<LayerShape>,
    pub kv_heads: usize,
    pub trained_length: usize,
    /// 0 for none.
    pub sliding_window: usize,
    /// The size of the position table, in a model that has one.
    pub learned_positions: Option<usize>,
    pub classes: usize,
    pub parameters: u64,
    pub size: u64,
    pub gpu_layers: usize,
    pub gpu_size: u64,
    pub recurrent: bool,
    pub hybrid: bool,
    pub diffusion: bool,
    pub has_encoder: bool,
    pub has_decoder: bool,
}

impl Facts {
    /// The first position that the model cannot take.
    pub fn position_limit(&self) -> usize {
        self.learned_positions.unwrap_or(i32::MAX as usize)
    }
}

#[derive(Clone)]
pub(crate) struct LayerShape {
    pub heads: usize,
    pub key_width: usize,
    pub value_width: usize,
}

impl Model {
    /// Loads a GGUF file. For a split model, name any one part.
    ///
    /// With the `import` feature, a folder that holds a safetensors checkpoint loads too: it is
    /// converted once, to a cached GGUF.
    ///
    /// # Errors
    /// [`Error::InvalidModel`] says what the file is instead; [`Error::File`] when it cannot be read;
    /// [`Error::Engine`] when memory runs out.
    #[doc(alias = "llama_model_load_from_file")]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, ModelOptions::default())
    }

    /// [`load`](Self::load), with options.
    ///
    /// # Errors
    /// As `load`; also [`Error::InvalidArgument`] and [`Error::LoadCancelled`].
    pub fn load_with(path: impl AsRef<Path>, options: ModelOptions) -> Result<Self> {
        #[cfg(feature = "import")]
        if path.as_ref().is_dir() {
            return Self::load_with(crate::import::folder(path.as_ref(), &options)?, options);
        }
        Self::from_files(GgufFile::open_with_siblings(path.as_ref())?, &options)
    }

    /// Loads a model from the Hugging Face hub. Once it is cached, the network is not used.
    ///
    /// The name is `owner/model`, a repository of GGUF files or a safetensors checkpoint. Add
    /// `@revision` for a branch, tag or commit, then `:Q4_K_M` for a type or `:name.gguf` for a
    /// file. It blocks, but may be called inside an async runtime.
    ///
    /// ```no_run
    /// let model = llama::Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// # Ok::<(), llama::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`hub::fetch`](crate::hub::fetch) and [`load`](Self::load).
    #[cfg(feature = "hub")]
    pub fn from_hub(name: &str) -> Result<Self> {
        Self::from_hub_with(name, ModelOptions::default())
    }

    /// [`from_hub`](Self::from_hub), with options.
    ///
    /// # Errors
    /// As `from_hub` and [`load_with`](Self::load_with).
    #[cfg(feature = "hub")]
    pub fn from_hub_with(name: &str, options: ModelOptions) -> Result<Self> {
        Self::load_with(crate::hub::fetch(name, &options)?, options)
    }

    /// Loads a split model whose parts, given in order, may have any names.
    ///
    /// # Errors
    /// As [`load_with`](Self::load_with).
    #[doc(alias = "llama_model_load_from_splits")]
    pub fn load_parts(paths: &[impl AsRef<Path>], options: ModelOptions) -> Result<Self> {
        let files = paths.iter().map(|path| GgufFile::open(path.as_ref()));
        Self::from_files(files.collect::<Result<_>>()?, &options)
    }

    fn from_files(mut files: Vec<GgufFile>, options: &ModelOptions) -> Result<Self> {
        let lists = files.first_mut().and_then(|file| file.header.lists.take());
        let first =
            files.first().ok_or_else(|| Error::InvalidArgument("no file to load".into()))?;
        for (index, file) in files.iter().enumerate().filter(|_| files.len() > 1) {
            if file.header.metadata.get("split.no") != Some(&index.to_string()) {
                return Err(invalid(
                    &file.path,
                    format!("it is not part {} of a split model", index + 1),
                ));
            }
        }
        let mut metadata = first.header.metadata.clone();
        metadata
            .extend(options.metadata.iter().map(|(key, value)| (key.clone(), value.to_string())));
        let total: u64 = files.iter().flat_map(|f| &f.header.tensors).map(|t| t.size).sum();
        if metadata.get("general.type").is_some_and(|kind| kind == "adapter") {
            return Err(invalid(&first.path, "it is an adapter; load it with `Adapter::load`"));
        }
        if total == 0 {
            return Err(invalid(
                &first.path,
                "it has no weights; `Vocab::load` reads a vocabulary",
            ));
        }

        let paths: Vec<_> = files.iter().map(|file| file.path.as_path()).collect();
        let report = |fraction: f32| {
            let done = (f64::from(fraction) * total as f64) as u64;
            options.progress.report(LoadStage::Load, done, total).is_ok()
        };
        let load = || placement::load(&paths, options, &report);
        let (raw, vocab) = Vocab::beside(load, lists, &metadata)?;
        let facts = raw.facts()?.clone();
        if facts.layers.is_empty() || facts.vocab_size == 0 {
            return Err(invalid(&first.path, "it has no layers or no tokens"));
        }
        let overrides = (options.metadata.iter())
            .filter(|(key, _)| !key.starts_with("general.") && !key.starts_with("tokenizer."))
            .map(|(key, value)| format!("{key}={value};"))
            .collect();
        let fingerprint = OnceLock::new();
        Ok(Self(Arc::new(Loaded { raw, facts, vocab, metadata, overrides, files, fingerprint })))
    }

    /// Its vocabulary and tokenizer.
    #[doc(alias = "llama_model_get_vocab")]
    pub fn vocab(&self) -> &Vocab {
        &self.0.vocab
    }

    /// Its architecture, size and type in a few words, such as `llama 8B Q4_K - Medium`.
    #[doc(alias = "llama_model_desc")]
    pub fn description(&self) -> &str {
        &self.facts().description
    }

    /// The name of its architecture, such as `llama` or `bert`.
    pub fn architecture(&self) -> &str {
        self.metadata().get("general.architecture").map_or("", String::as_str)
    }

    /// Its GGUF metadata as text, without the arrays.
    #[doc(alias = "llama_model_meta_val_str", alias = "llama_model_chat_template")]
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.metadata
    }

    /// The number of tokens that it knows, and of logits.
    pub fn vocab_size(&self) -> usize {
        self.facts().vocab_size
    }

    /// The number of values in its hidden state.
    #[doc(alias = "llama_model_n_embd")]
    pub fn width(&self) -> usize {
        self.facts().width
    }

    /// The number of layers.
    #[doc(alias = "llama_model_n_layer")]
    pub fn layers(&self) -> usize {
        self.facts().layers.len()
    }

    /// The number of attention heads in a layer; the most, if layers differ.
    #[doc(alias = "llama_model_n_head")]
    pub fn heads(&self) -> usize {
        self.facts().layers.iter().map(|layer| layer.heads).max().unwrap_or(0)
    }

    /// The number of key and value heads in its first layer.
    #[doc(alias = "llama_model_n_head_kv")]
    pub fn kv_heads(&self) -> usize {
        self.facts().kv_heads
    }

    /// The number of tokens that it was trained to handle at once.
    #[doc(alias = "llama_model_n_ctx_train")]
    pub fn trained_length(&self) -> usize {
        self.facts().trained_length
    }

    /// How far back its sliding-window layers look, if it has any.
    #[doc(alias = "llama_model_n_swa")]
    pub fn sliding_window(&self) -> Option<usize> {
        Some(self.facts().sliding_window).filter(|&window| window > 0)
    }

    /// Whether some or all of its layers keep a state instead of a cache, and so cannot rewind.
    #[doc(alias = "llama_model_is_recurrent", alias = "llama_model_is_hybrid")]
    pub fn is_recurrent(&self) -> bool {
        self.facts().recurrent || self.facts().hybrid
    }

    /// The number of weights.
    #[doc(alias = "llama_model_n_params")]
    pub fn parameters(&self) -> u64 {
        self.facts().parameters
    }

    /// The size of its weights in bytes.
    #[doc(alias = "llama_model_size")]
    pub fn size(&self) -> u64 {
        self.facts().size
    }

    /// How many of its layers are on a GPU. The output counts as one, so all of a model is
    /// [`layers`](Self::layers) + 1.
    pub fn gpu_layers(&self) -> usize {
        self.facts().gpu_layers
    }

    /// The size in bytes of the weights that are in a GPU's memory.
    pub fn gpu_size(&self) -> u64 {
        self.facts().gpu_size
    }

    pub(crate) fn raw(&self) -> &Arc<raw::Model> {
        &self.0.raw
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.facts
    }

    /// A value of the metadata whose key starts with the architecture's name.
    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        self.metadata().get(&format!("{}.{name}", self.architecture())).map(String::as_str)
    }

    /// A LongRoPE model rotates keys differently in a cache that is larger than this.
    pub(crate) fn long_rope_beyond(&self) -> Option<usize> {
        self.raw().tensor(c"rope_factors_long.weight")?;
        let original =
            self.setting("rope.scaling.original_context_length").and_then(|n| n.parse().ok());
        Some(original.unwrap_or(self.trained_length()))
    }

    /// Its part of a saved state's fingerprint.
    pub(crate) fn identity(&self) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::from([
            ("model".into(), format!("{} {}", self.architecture(), self.fingerprint()?)),
            ("metadata overrides".into(), self.0.overrides.clone()),
        ]))
    }

    fn fingerprint(&self) -> Result<&str> {
        if let Some(known) = self.0.fingerprint.get() {
            return Ok(known);
        }
        let hash = fingerprint::of_tensors(&self.0.files)?;
        Ok(self.0.fingerprint.get_or_init(|| hash))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.description()).finish()
    }
}

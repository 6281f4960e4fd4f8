use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use engine_support::fingerprint::Fingerprint;
use engine_support::model_file::{Format, ModelFile};

use crate::{Error, Result, Tokenizer, raw};

/// A loaded model: a cheap handle that threads can share. The last clone to drop frees it.
///
/// A [`Context`](crate::Context) keeps its model alive.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = rwkv::Model::load("model.bin")?;
/// println!("{} layers of width {}", model.layers(), model.width());
/// # Ok::<(), rwkv::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "rwkv_free")]
pub struct Model(Arc<Loaded>);

struct Loaded {
    raw: Arc<raw::Model>,
    identity: Arc<Identity>,
    path: PathBuf,
    tokenizer: OnceLock<Tokenizer>,
}

/// What a state knows of its model. Loading the same file again gives an equal one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub fingerprint: String,
    pub sizes: raw::Sizes,
    /// `None` in v4.
    pub head_size: Option<usize>,
}

/// How to load a [`Model`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions {
    gpu_layers: Option<usize>,
    tokenizer: Option<Tokenizer>,
}

impl ModelOptions {
    /// How many layers go to a GPU; one more than the model has takes the head too. Loading
    /// fails if they do not fit. The default is as many as do.
    pub fn gpu_layers(mut self, layers: usize) -> Self {
        self.gpu_layers = Some(layers);
        self
    }

    /// The tokenizer, in place of the one that [`Model::tokenizer`] would choose.
    pub fn tokenizer(mut self, tokenizer: Tokenizer) -> Self {
        self.tokenizer = Some(tokenizer);
        self
    }
}

impl Model {
    /// Loads a file in rwkv.cpp's format.
    ///
    /// # Errors
    /// [`Error::InvalidModel`] says what the file is instead, or which tensor is wrong;
    /// [`Error::File`] when it cannot be read; [`Error::Engine`] when memory runs out.
    #[doc(alias = "rwkv_init_from_file")]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, ModelOptions::default())
    }

    /// [`load`](Self::load), with options.
    ///
    /// # Errors
    /// As `load`; also [`Error::InvalidArgument`] when the tokenizer is not this model's size.
    pub fn load_with(path: impl AsRef<Path>, options: ModelOptions) -> Result<Self> {
        let path = path.as_ref();
        let file = ModelFile::open(path, Format::Rwkv)?;
        let raw = raw::Model::load(path, options.gpu_layers)?;
        let sizes = raw.sizes();
        let named = options.tokenizer.map(|tokenizer| tokenizer.fitted(sizes.vocab)).transpose()?;
        // The C API does not tell the version, but only v4 starts from a state that is not zero.
        let has_heads = raw.initial_state().last() == Some(&0.0);
        let head_size = has_heads.then(|| sizes.state / sizes.layers / sizes.width - 2);
        Ok(Self(Arc::new(Loaded {
            raw: Arc::new(raw),
            identity: Arc::new(Identity { fingerprint: fingerprint(&file)?, sizes, head_size }),
            path: std::path::absolute(path).map_err(Error::in_file(path))?,
            tokenizer: named.map_or_else(OnceLock::new, OnceLock::from),
        })))
    }

    /// The tokenizer: the one in the options, or else one chosen by the size of the vocabulary.
    ///
    /// | Tokens | Tokenizer |
    /// |-|-|
    /// | 65,536 | [World](Tokenizer::world) |
    /// | 50,277, perhaps padded | 20B, from `20B_tokenizer.json` or `tokenizer.json` beside the model |
    /// | 256 | [Bytes](Tokenizer::bytes) |
    ///
    /// # Errors
    /// [`Error::Unsupported`] for another size, or when the 20B file is missing; otherwise as
    /// [`Tokenizer::load`].
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        if let Some(tokenizer) = self.0.tokenizer.get() {
            return Ok(tokenizer);
        }
        let chosen = Tokenizer::choose(self.vocab_size(), &self.0.path)?;
        Ok(self.0.tokenizer.get_or_init(|| chosen))
    }

    /// The number of tokens, which is also the number of logits.
    #[doc(alias = "rwkv_get_n_vocab", alias = "rwkv_get_logits_len")]
    pub fn vocab_size(&self) -> usize {
        self.0.identity.sizes.vocab
    }

    /// The length of a token's embedding.
    #[doc(alias = "rwkv_get_n_embed")]
    pub fn width(&self) -> usize {
        self.0.identity.sizes.width
    }

    /// The number of layers.
    #[doc(alias = "rwkv_get_n_layer")]
    pub fn layers(&self) -> usize {
        self.0.identity.sizes.layers
    }

    /// How many layers are on a GPU. The head counts as one, so all of a model is
    /// [`layers`](Self::layers) + 1. With the `system` feature it is 0: that library does not say.
    #[doc(alias = "rwkv_get_gpu_layers")]
    pub fn gpu_layers(&self) -> usize {
        self.0.raw.gpu_layers()
    }

    /// The width of an attention head. `None` for v4, which has no heads.
    pub fn head_size(&self) -> Option<usize> {
        self.0.identity.head_size
    }

    /// The number of floats in a [`State`](crate::State).
    #[doc(alias = "rwkv_get_state_len")]
    pub fn state_len(&self) -> usize {
        self.0.identity.sizes.state
    }

    pub(crate) fn raw(&self) -> &Arc<raw::Model> {
        &self.0.raw
    }

    pub(crate) fn identity(&self) -> &Arc<Identity> {
        &self.0.identity
    }
}

/// Samples the file throughout, and reads at most 16 MiB. Saved states hold the result.
fn fingerprint(file: &ModelFile) -> Result<String> {
    const PARTS: u64 = 16;
    let mut hash = Fingerprint::default();
    for part in 0..PARTS {
        let [start, end] = [part, part + 1].map(|edge| file.size() * edge / PARTS);
        hash.add("", end - start, |at, length| file.read_at(start + at, length))?;
    }
    Ok(hash.finish())
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.0.path)
            .field("layers", &self.layers())
            .field("width", &self.width())
            .finish_non_exhaustive()
    }
}

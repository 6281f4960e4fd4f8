use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::model::files::{GgufFile, invalid};
use crate::model::fingerprint;
use crate::{Model, Result, raw};

/// A LoRA adapter for one model: a cheap handle that keeps the model alive.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// let adapter = llama::Adapter::load(&model, "adapter.gguf")?;
/// context.set_adapters(&[(&adapter, 0.8)])?;
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "llama_adapter_lora", alias = "lora")]
#[doc(alias = "llama_adapter_lora_free")]
pub struct Adapter {
    pub(crate) raw: Arc<raw::Adapter>,
    pub(crate) fingerprint: String,
}

impl Adapter {
    /// Loads a GGUF adapter.
    ///
    /// # Errors
    /// [`Error::InvalidModel`](crate::Error::InvalidModel) when the file is not an adapter for
    /// this model; [`Error::File`](crate::Error::File) when it cannot be read.
    #[doc(alias = "llama_adapter_lora_init")]
    pub fn load(model: &Model, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = GgufFile::open(path)?;
        if file.header.metadata.get("general.type").is_none_or(|kind| kind != "adapter") {
            return Err(invalid(path, "it is a GGUF file, but not an adapter"));
        }
        let alpha = file.header.metadata.get("adapter.lora.alpha").cloned().unwrap_or_default();
        let raw = Arc::new(raw::Adapter::load(model.raw(), path)?);
        Ok(Self { raw, fingerprint: format!("{}/{alpha}", fingerprint::of_tensors(&[file])?) })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.raw, &other.raw)
    }
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapter").field(&self.fingerprint).finish()
    }
}

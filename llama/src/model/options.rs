use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::progress::Reporter;
use crate::{ContextOptions, LoadProgress};

/// How to load a [`Model`](crate::Model).
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// use std::ops::ControlFlow;
/// use llama::{Model, ModelOptions};
///
/// let options = ModelOptions::default().gpu_layers(0).progress(|progress| {
///     eprintln!("{} of {} bytes", progress.done, progress.total);
///     ControlFlow::Continue(())
/// });
/// let model = Model::load_with("model.gguf", options)?;
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "llama_model_params")]
#[doc(alias = "llama_model_default_params")]
pub struct ModelOptions {
    pub(crate) gpu_layers: Option<usize>,
    pub(crate) room_for: ContextOptions,
    pub(crate) devices: Option<Vec<String>>,
    pub(crate) device_shares: Vec<f32>,
    pub(crate) split: Split,
    pub(crate) experts_on_cpu: bool,
    pub(crate) mmap: bool,
    pub(crate) mlock: bool,
    pub(crate) check_tensors: bool,
    pub(crate) metadata: BTreeMap<String, MetadataValue>,
    pub(crate) progress: Reporter,
    #[cfg(feature = "import")]
    pub(crate) import_as: crate::Quantization,
    #[cfg(feature = "import")]
    pub(crate) cache_dir: Option<std::path::PathBuf>,
    #[cfg(feature = "hub")]
    pub(crate) hub: crate::hub::Access,
    #[cfg(feature = "rpc")]
    pub(crate) workers: Vec<String>,
}

/// How a model is spread over several GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// Each GPU holds whole layers.
    #[default]
    Layers,
    /// Each GPU holds some rows of every matrix. The CUDA, Metal and Vulkan back ends of the pinned
    /// llama.cpp cannot, so loading fails.
    Rows,
}

/// A value for [`ModelOptions::override_metadata`].
#[derive(Clone, Debug, PartialEq)]
pub enum MetadataValue {
    /// Any integer type.
    Integer(i64),
    /// Any floating-point type.
    Float(f64),
    /// A flag.
    Bool(bool),
    /// Text under 128 bytes.
    Text(String),
}

impl fmt::Display for MetadataValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

impl ModelOptions {
    /// How many layers go to a GPU, counting back from the output, which is one of them. With 0 no
    /// GPU is used at all. Loading fails if they do not fit.
    ///
    /// The default is as many as fit, beside [a context](Self::room_for); with RPC workers, all.
    #[doc(alias = "n_gpu_layers")]
    pub fn gpu_layers(mut self, layers: usize) -> Self {
        self.gpu_layers = Some(layers);
        self
    }

    /// The context that must also fit on the GPUs, when the number of layers there is left to the
    /// default. Without this call, it is one with default options.
    pub fn room_for(mut self, context: ContextOptions) -> Self {
        self.room_for = context;
        self
    }

    /// The GPUs to use, by their names in [`devices`](crate::devices). The default is all.
    pub fn devices(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.devices = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Each GPU's share of the model, such as `[3.0, 1.0]`. The default follows their free memory.
    #[doc(alias = "tensor_split")]
    pub fn device_shares(mut self, shares: impl IntoIterator<Item = f32>) -> Self {
        self.device_shares = shares.into_iter().collect();
        self
    }

    /// How the model is spread over several GPUs.
    pub fn split(mut self, split: Split) -> Self {
        self.split = split;
        self
    }

    /// Keeps the experts of a mixture-of-experts model in host memory.
    pub fn experts_on_cpu(mut self, on_cpu: bool) -> Self {
        self.experts_on_cpu = on_cpu;
        self
    }

    /// Maps the file instead of reading it, so that processes share it and it may exceed memory.
    ///
    /// Off by default, because the process dies if something truncates a mapped file, as copying
    /// over it does.
    pub fn mmap(mut self, mmap: bool) -> Self {
        self.mmap = mmap;
        self
    }

    /// Asks the system never to swap the weights out. A refusal is logged as a warning.
    pub fn mlock(mut self, mlock: bool) -> Self {
        self.mlock = mlock;
        self
    }

    /// Refuses weights that are infinite or NaN, at some cost in loading time.
    pub fn check_tensors(mut self, check: bool) -> Self {
        self.check_tensors = check;
        self
    }

    /// Replaces a value of the file's metadata. The engine trusts it as it trusts the file.
    #[doc(alias = "kv_overrides")]
    pub fn override_metadata(mut self, key: impl Into<String>, value: MetadataValue) -> Self {
        self.metadata.insert(key.into(), value);
        self
    }

    /// Reports downloading, importing and loading. Returning `Break` cancels, with
    /// [`Error::LoadCancelled`](crate::Error::LoadCancelled).
    pub fn progress(
        mut self,
        callback: impl Fn(LoadProgress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.progress = Reporter(Some(Arc::new(callback)));
        self
    }
}

#[cfg(feature = "import")]
impl ModelOptions {
    /// The type that a safetensors checkpoint is converted to. The default is `Q8_0`.
    pub fn import_as(mut self, quantization: crate::Quantization) -> Self {
        self.import_as = quantization;
        self
    }

    /// Keeps downloads and imports under this folder, whatever `HF_HOME` and its like say.
    pub fn cache_dir(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }
}

#[cfg(feature = "hub")]
impl ModelOptions {
    /// The address of a mirror of the hub, in place of `HF_ENDPOINT`.
    pub fn hub_endpoint(mut self, url: impl Into<String>) -> Self {
        self.hub.endpoint = Some(url.into());
        self
    }

    /// The token for private and gated models, in place of `HF_TOKEN` or a saved login.
    pub fn hub_token(mut self, token: impl Into<String>) -> Self {
        self.hub.token = Some(token.into());
        self
    }

    /// Uses only what is cached, in place of `HF_HUB_OFFLINE`.
    pub fn offline(mut self, offline: bool) -> Self {
        self.hub.offline = Some(offline);
        self
    }
}

#[cfg(feature = "rpc")]
impl ModelOptions {
    /// Spreads the layers over [workers](crate::rpc), each given as `host:port`.
    ///
    /// They count as GPUs, in this order and before any local ones, so
    /// [`gpu_layers`](Self::gpu_layers) and [`device_shares`](Self::device_shares) apply. Loading
    /// fails with [`Error::Worker`](crate::Error::Worker) if one does not answer. **The process
    /// aborts if one dies later**, before the model is dropped.
    pub fn workers(mut self, addresses: impl IntoIterator<Item = impl ToString>) -> Self {
        self.workers = addresses.into_iter().map(|address| address.to_string()).collect();
        self
    }
}

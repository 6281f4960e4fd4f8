//! Run language models in a Rust program: safe bindings over llama.cpp.

#![deny(unsafe_code)]

mod adapter;
mod batch;
mod context;
mod control_vector;
mod device;
mod embed;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "import")]
mod import;
mod model;
mod progress;
mod quantize;
#[allow(unsafe_code)]
mod raw;
mod vocab;

pub use adapter::Adapter;
pub use batch::{Batch, Outputs, SeqId};
pub use context::{
    CacheType, CancelHandle, Context, ContextOptions, KvCache, RopeScaling, Timings,
};
pub use control_vector::ControlVector;
pub use device::{Device, DeviceKind, cpu_level, devices};
pub use embed::{EmbedOptions, Embedder, Pooling, Ranked, Reranker};
use engine_support::{reserve, threads};
pub use model::{MetadataValue, Model, ModelOptions, Split};
pub use ndarray;
pub use progress::{LoadProgress, LoadStage};
pub use quantize::{Quantization, QuantizeOptions, quantize};
pub use textgen::state::Restored;
pub use textgen::*;
pub use vocab::{Decoder, EncodeOptions, SpecialTokens, Vocab};

/// A conversation with a model. See [`textgen::Chat`] for its methods.
#[cfg(feature = "chat")]
pub type Chat = textgen::Chat<Context>;

/// A text that a model continues. See [`textgen::Session`] for its methods.
pub type Session = textgen::Session<Context>;

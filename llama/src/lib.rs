//! Run language models in a Rust program: safe bindings over [llama.cpp].
//!
//! ```no_run
//! # #[cfg(all(feature = "hub", feature = "chat"))] {
//! use llama::{Chat, Model};
//!
//! let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?; // or Model::load("model.gguf")
//! let mut chat = Chat::new(&model)?;
//! for piece in chat.send("Why is the sky blue?")? {
//!     print!("{}", piece?);
//! }
//! # }
//! # Ok::<(), llama::Error>(())
//! ```
//!
//! # The main types
//!
//! | To | Use |
//! |-|-|
//! | load a model | [`Model`], [`ModelOptions`] |
//! | chat, or continue a text | `Chat`, [`Session`], [`GenerateOptions`] |
//! | serve many requests at once | [`Engine`], [`EngineOptions`] |
//! | turn text into tokens and back | [`Vocab`] |
//! | evaluate tokens yourself | [`Context`], [`Batch`], [`KvCache`] |
//! | save and restore | [`State`] |
//! | embed, search or rank texts | [`Embedder`], [`SearchIndex`], [`Reranker`] |
//! | change a model | [`Adapter`], [`ControlVector`], [`quantize()`] |
//!
//! Below the chat are handles that keep each other alive, so they can be dropped in any order:
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let recipe = tiny_models::Tiny::new(tiny_models::Kind::Rope);
//! # let recipe = tiny_models::Tiny { layers: 15, width: 160, heads: 5, ..recipe };
//! # recipe.build().write(folder.path().join("model"));
//! # let model = llama::Model::load(folder.path().join("model"))?;
//! # let mut writer = Vec::new();
//! use llama::{Batch, Context, ContextOptions, SeqId, State, Token};
//!
//! let options = ContextOptions::default().capacity(2048).threads(2).attention_heads([(14, 4)]);
//! let mut context = Context::new(&model, options)?;
//! let tokens: Vec<Token> = model.vocab().encode("Hello")?; // no BOS, and markers stay text
//! drop(model); // the context keeps it alive
//!
//! let mut batch = Batch::new();
//! batch.push(SeqId(0), &tokens); // continues that sequence, with an output for its last token
//! context.decode(&batch)?; // of any length
//! let logits: &[f32] = context.logits(SeqId(0))?;
//! let weights: ndarray::ArrayView2<f32> = context.attention(SeqId(0))?; // heads × positions
//! # assert_eq!((logits.len(), weights.dim()), (269, (1, 5)));
//!
//! context.save()?.write_to(&mut writer)?;
//! context.kv_cache().remove(SeqId(0), 1..)?;
//! # let mut reader = &writer[..];
//! context.restore(&State::read_from(&mut reader)?)?;
//! # assert_eq!(context.tokens(SeqId(0))?, tokens);
//! # Ok::<(), llama::Error>(())
//! ```
//!
//! # Threads, errors and logs
//!
//! [`Model`], [`Vocab`] and [`Adapter`] are cheap to clone, and threads can share them. A
//! [`Context`] can move to another thread, but not be shared. Mistakes come back as an [`Error`],
//! never as a crash. Nothing is printed: the engine's log goes to `tracing`.
//!
//! [llama.cpp]: https://github.com/ggml-org/llama.cpp

#![deny(unsafe_code)]

mod adapter;
mod batch;
#[cfg(doctest)]
mod compile_fail;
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
#[cfg(feature = "rpc")]
pub mod rpc;
mod vocab;

pub use adapter::Adapter;
pub use batch::{Batch, Outputs, SeqId};
pub use context::{
    CacheType, CancelHandle, Context, ContextOptions, KvCache, RopeScaling, Timings,
};
pub use control_vector::ControlVector;
pub use device::{Device, DeviceKind, cpu_level, devices};
pub use embed::{EmbedOptions, Embedder, Found, Pooling, Ranked, Reranker, SearchIndex};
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

//! Run language models in a Rust program: safe bindings over [llama.cpp].
//!
//! ```no_run
//! # #[cfg(all(feature = "hub", feature = "chat"))] {
//! use llama::{Chat, Model};
//!
//! // Or Model::load("model.gguf"), which needs no `hub` feature.
//! let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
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
//! | chat, or continue a text | [`Chat`](type.Chat.html), [`Session`], [`GenerateOptions`] |
//! | serve many requests at once | [`Engine`], [`EngineOptions`] |
//! | turn text into tokens and back | [`Vocab`] |
//! | evaluate tokens yourself | [`Context`], [`Batch`], [`KvCache`] |
//! | save and restore | [`State`] |
//! | embed, search or rank texts | [`Embedder`], [`SearchIndex`], [`Reranker`] |
//! | change a model | [`Adapter`], [`ControlVector`], [`quantize()`] |
//!
//! # Handles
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
//! let options = ContextOptions::default().capacity(2048).attention_heads([(14, 4)]);
//! let mut context = Context::new(&model, options.threads(2))?;
//! let tokens: Vec<Token> = model.vocab().encode("Hello")?; // no BOS, and markers stay text
//! drop(model); // the context keeps it alive
//!
//! let mut batch = Batch::new();
//! batch.push(SeqId(0), &tokens); // with an output for its last token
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
//! # Features
//!
//! | Feature | Default | Adds |
//! |-|-|-|
//! | `chat` | yes | `Chat` and Jinja chat templates |
//! | `grammar` | yes | Constrained output, typed answers and tools |
//! | `import` | yes | Loading safetensors checkpoints |
//! | `hub` | no | `Model::from_hub`. It needs Rust 1.95 |
//! | `stream` | no | An [`Engine`]'s responses as `futures` streams |
//! | `metal` | yes | Apple GPUs; nothing on other targets |
//! | `cuda`, `vulkan` | no | Other GPUs |
//! | `rpc` | no | Layers on other machines |
//! | `bindgen` | no | Bindings for another version of llama.cpp, in `LLAMA_CPP_DIR` |
//!
//! # Threads, errors and logs
//!
//! [`Model`], [`Vocab`] and [`Adapter`] are cheap to clone, and threads can share them. A
//! [`Context`] can move to another thread, but not be shared. Mistakes come back as an [`Error`],
//! never as a crash. Nothing is printed: the engine's log goes to `tracing`.
//!
//! [llama.cpp]: https://github.com/ggml-org/llama.cpp

#![cfg_attr(docsrs, feature(doc_cfg))]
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
#[cfg(feature = "stream")]
pub use textgen::ResponseStream;
pub use textgen::reexports::*;
#[cfg(feature = "chat")]
pub use textgen::{ChatTemplate, Reply};
pub use textgen::{Engine, EngineOptions, Response};
#[cfg(feature = "grammar")]
pub use textgen::{Grammar, ToolChoice};
#[cfg(feature = "grammar")]
#[doc(no_inline)]
pub use textgen::{JsonSchema, schemars};
pub use vocab::{Decoder, EncodeOptions, SpecialTokens, Vocab};

/// A conversation with a model.
///
/// Each reply is what the model gives for the history as it stands, and only the tokens that
/// changed since the last reply are evaluated. When the window fills, whole old turns leave it;
/// the system prompt stays, and the history keeps everything.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = llama::Model::load("model.gguf")?;
/// let mut chat = llama::Chat::new(&model)?;
/// chat.set_system("Be brief.");
/// for piece in chat.send("Why is the sky blue?")? {
///     print!("{}", piece?);
/// }
/// let answer: String = chat.send("And at sunset?")?.text()?;
/// # assert_eq!(answer, tiny_models::ANSWER);
/// chat.save()?.save("chat.state")?;
/// # Ok::<(), llama::Error>(())
/// ```
#[cfg(feature = "chat")]
pub type Chat = backend::Chat<Context>;

/// A text that you and a model take turns to extend.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// use llama::{Context, ContextOptions, GenerateOptions, Model, Session};
///
/// let model = Model::load("model.gguf")?;
/// let mut session = Session::new(Context::new(&model, ContextOptions::default())?)?;
/// session.append("Once upon a time")?;
/// let text: String = session.generate(&GenerateOptions::default().max_tokens(64))?.text()?;
/// # assert_eq!(text, tiny_models::ANSWER);
/// # Ok::<(), llama::Error>(())
/// ```
pub type Session = backend::Session<Context>;

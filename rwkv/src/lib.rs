//! Run RWKV language models, v4 to v7, from rwkv.cpp's `.bin` files.
//!
//! ```
//! # let _files = tiny_models::enter_samples();
//! # #[cfg(feature = "chat")] {
//! let model = rwkv::Model::load("model.bin")?;
//! let mut chat = rwkv::Chat::new(&model)?;
//! for piece in chat.send("Why is the sky blue?")? {
//!     print!("{}", piece?);
//! }
//! # }
//! # Ok::<(), rwkv::Error>(())
//! ```
//!
//! Underneath, a [`Context`] advances a [`State`], which is all that the model remembers:
//!
//! ```
//! # let _files = tiny_models::enter_samples();
//! use rwkv::{Context, ContextOptions, Model, State, Token};
//!
//! let model = Model::load("model.bin")?;
//! let mut context = Context::new(&model, ContextOptions::default().threads(2))?;
//! let mut state = State::new(&model); // a plain value: clone it to branch
//! let logits: &[f32] = context.eval(&[Token(34), Token(105)], &mut state)?;
//! let floats: &[f32] = state.as_slice(); // rwkv.cpp's layout
//! # Ok::<(), rwkv::Error>(())
//! ```
//!
//! [`Model`], [`State`] and [`Tokenizer`] are `Clone + Send + Sync`. A `Context` is `Send`; use one
//! for each thread.
//!
//! | Feature | Default | Gives |
//! |-|-|-|
//! | `chat` | yes | `Chat` and chat templates |
//! | `grammar` | yes | Constrained output and typed answers |
//! | `metal` | yes | Apple GPUs; nothing on other targets |
//! | `cuda`, `vulkan` | no | Other GPUs |
//! | `bindgen` | no | Bindings for another version of ggml, in `LLAMA_CPP_DIR` |
//! | `system` | no | An installed `librwkv` in place of the bundled engine |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]

mod context;
mod model;
mod quantize;
#[allow(unsafe_code)]
mod raw;
mod recurrent_state;
mod tokenizer;

pub use context::{Context, ContextOptions};
pub use model::{Model, ModelOptions};
pub use ndarray;
pub use quantize::{Quantization, quantize};
pub use recurrent_state::{LayerState, Memory, State};
/// The container that states, sessions and chats are saved in.
///
pub use textgen::State as SavedState;
pub use textgen::reexports::*;
#[cfg(feature = "chat")]
pub use textgen::{ChatTemplate, Reply};
#[cfg(feature = "grammar")]
pub use textgen::{Grammar, ToolChoice};
#[cfg(feature = "grammar")]
#[doc(no_inline)]
pub use textgen::{JsonSchema, schemars};
pub use tokenizer::Tokenizer;

/// A conversation with a model.
///
/// Each reply is what the model gives for the history as it stands, and only the tokens that
/// changed since the last reply are evaluated.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = rwkv::Model::load("model.bin")?;
/// let mut chat = rwkv::Chat::new(&model)?;
/// chat.set_system("Be brief.");
/// for piece in chat.send("Why is the sky blue?")? {
///     print!("{}", piece?);
/// }
/// let answer: String = chat.send("And at sunset?")?.text()?;
/// # assert_eq!(answer, tiny_models::ANSWER);
/// chat.save()?.save("chat.state")?;
/// # Ok::<(), rwkv::Error>(())
/// ```
#[cfg(feature = "chat")]
pub type Chat = backend::Chat<Context>;

/// A text that you and a model take turns to extend.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// use rwkv::{Context, ContextOptions, GenerateOptions, Model, Session};
///
/// let model = Model::load("model.bin")?;
/// let mut session = Session::new(Context::new(&model, ContextOptions::default())?)?;
/// session.append("Once upon a time")?;
/// let text: String = session.generate(&GenerateOptions::default().max_tokens(64))?.text()?;
/// # assert_eq!(text, tiny_models::ANSWER);
/// # Ok::<(), rwkv::Error>(())
/// ```
pub type Session = backend::Session<Context>;

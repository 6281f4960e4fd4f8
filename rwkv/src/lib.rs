//! Run RWKV language models, v4 to v7, from rwkv.cpp's `.bin` files.
//!
//! ```no_run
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
//! ```no_run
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
//! | `system` | no | An installed `librwkv` in place of the bundled engine |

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
pub use textgen::State as SavedState;
pub use textgen::state::Restored;
pub use textgen::*;
pub use tokenizer::Tokenizer;

/// A conversation with a model. See [`textgen::Chat`] for its methods.
#[cfg(feature = "chat")]
pub type Chat = textgen::Chat<Context>;

/// A text that a model continues. See [`textgen::Session`] for its methods.
pub type Session = textgen::Session<Context>;

fn check_tokens(tokens: &[Token], size: usize) -> Result<()> {
    match tokens.iter().find(|token| token.index() >= size) {
        Some(&token) => Err(Error::InvalidToken { token, size }),
        None => Ok(()),
    }
}

//! Text generation that is independent of the engine.
//!
//! An engine implements [`Backend`], [`LanguageModel`] and [`Vocabulary`], and gets the rest of
//! this crate. Programs use it through the engine's crate, such as `llama`, which re-exports it.

#![forbid(unsafe_code)]

mod backend;
mod decoder;
mod error;
pub mod file;
pub mod state;
mod token;
mod vocabulary;

pub use backend::{Backend, LanguageModel};
pub use decoder::Utf8Decoder;
pub use error::{Error, Result};
pub use state::State;
pub use token::Token;
pub use vocabulary::{Markers, Placement, TokenKind, Vocabulary};

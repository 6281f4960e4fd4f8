//! Text generation that is independent of the engine.
//!
//! An engine implements [`Backend`], [`LanguageModel`] and [`Vocabulary`], and gets the rest of
//! this crate. Programs use it through the engine's crate, such as `llama`, which re-exports it.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod backend;
mod batch_backend;
#[cfg(feature = "chat")]
mod chat;
mod decoder;
mod engine;
mod error;
pub mod file;
mod generator;
#[cfg(feature = "grammar")]
mod grammar;
mod lookahead;
mod message;
mod options;
mod prompt;
pub mod reexports;
mod sampling;
mod session;
pub mod state;
#[cfg(feature = "chat")]
mod template;
mod text_model;
mod token;
mod vocabulary;

pub use backend::{Backend, LanguageModel};
pub use batch_backend::{BatchBackend, BatchLayout, BatchModel, Continuation};
#[cfg(feature = "chat")]
pub use chat::{Chat, ChatFormat, Reply};
pub use decoder::Utf8Decoder;
#[cfg(feature = "stream")]
pub use engine::ResponseStream;
pub use engine::{Engine, EngineOptions, Response};
pub use error::{Error, Result};
pub use generator::{Completion, Event, Finish, Generator, LogProbability, Usage};
#[cfg(feature = "grammar")]
pub use grammar::{Grammar, ToolChoice};
pub use lookahead::Lookahead;
pub use message::{Message, Role, Tool, ToolCall};
pub use options::GenerateOptions;
pub use prompt::Prompt;
pub use sampling::{Dry, Mirostat, Sampler, SamplerChain};
#[cfg(feature = "grammar")]
pub use schemars::{self, JsonSchema};
pub use session::{Generation, Progress, Scroll, Session};
pub use state::State;
#[cfg(feature = "chat")]
pub use template::ChatTemplate;
pub use text_model::{TextModel, VocabularyCache};
pub use token::Token;
pub use vocabulary::{Markers, Placement, TokenKind, Vocabulary};

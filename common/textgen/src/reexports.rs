//! What an engine's crate passes on to its users, with `pub use textgen::reexports::*`.
//!
//! It names what needs a feature itself, so that its API reference labels those items.

pub use crate::state::Restored;
pub use crate::{
    Completion, Dry, Engine, EngineOptions, Error, Event, Finish, GenerateOptions, Generation,
    LogProbability, Lookahead, Message, Mirostat, Progress, Prompt, Response, Result, Role,
    Sampler, SamplerChain, Scroll, State, Token, TokenKind, Tool, ToolCall, Usage, Utf8Decoder,
    Vocabulary,
};

/// For driving generation yourself, and for code that is generic over the engine. Most programs
/// need none of it.
pub mod backend {
    pub use crate::state::{Contents, Sequence};
    pub use crate::{
        Backend, BatchBackend, BatchLayout, BatchModel, Continuation, Generator, LanguageModel,
        Markers, Placement, Session, TextModel, VocabularyCache,
    };
    #[cfg(feature = "chat")]
    pub use crate::{Chat, ChatFormat};
}

//! What an engine's crate passes on to its users, with `pub use textgen::reexports::*`.
//!
//! That crate names the rest itself: what needs a feature, so that its API reference labels it,
//! and [`Engine`](crate::Engine), if it can run one.

pub use crate::state::Restored;
pub use crate::{
    Completion, Dry, Error, Event, Finish, GenerateOptions, Generation, LogProbability, Lookahead,
    Message, Mirostat, Progress, Prompt, Result, Role, Sampler, SamplerChain, Scroll, State, Token,
    TokenKind, Tool, ToolCall, Usage, Utf8Decoder, Vocabulary,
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

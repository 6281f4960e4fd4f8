//! What an engine's crate passes on to its users, with `pub use textgen::reexports::*`.

#[cfg(feature = "stream")]
pub use crate::ResponseStream;
pub use crate::state::Restored;
#[cfg(feature = "chat")]
pub use crate::{ChatTemplate, Reply};
pub use crate::{
    Completion, Dry, Engine, EngineOptions, Error, Event, Finish, GenerateOptions, Generation,
    LogProbability, Lookahead, Message, Mirostat, Progress, Prompt, Response, Result, Role,
    Sampler, SamplerChain, Scroll, State, Token, TokenKind, Tool, ToolCall, Usage, Utf8Decoder,
    Vocabulary,
};
#[cfg(feature = "grammar")]
pub use crate::{Grammar, JsonSchema, ToolChoice, schemars};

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

use std::io;
use std::path::{Path, PathBuf};

use crate::Token;

/// A `Result` whose error is this library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[doc(alias = "rwkv_get_last_error")]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {error}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        error: io::Error,
    },

    /// A reader or writer failed.
    #[error(transparent)]
    Io(#[from] io::Error),

    /// A file or folder is not a model that can be loaded.
    #[error("cannot load {}: {reason}", path.display())]
    InvalidModel {
        /// The file or folder.
        path: PathBuf,
        /// What it is instead, and what to do.
        reason: String,
    },

    /// A model could not be fetched from the hub.
    #[error("cannot fetch {repository}: {reason}")]
    Hub {
        /// The repository, as it was named.
        repository: String,
        /// What went wrong.
        reason: String,
    },

    /// A worker on another machine cannot be used or started.
    #[error("worker {address}: {reason}")]
    Worker {
        /// Its address, as it was given.
        address: String,
        /// What went wrong.
        reason: String,
    },

    /// An argument or option is out of range.
    #[error("{0}")]
    InvalidArgument(String),

    /// A token is not in the model's vocabulary.
    #[error("token {token} is not in the vocabulary of {size} tokens")]
    InvalidToken {
        /// The token.
        token: Token,
        /// The size of the vocabulary.
        size: usize,
    },

    /// This model or machine cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),

    /// The last decode gave no such output, or an edit has outdated it.
    #[error("{0}")]
    NoOutput(String),

    /// The cache filled up. The context carries on once there is room.
    #[error("the context is full; {decoded} tokens of the batch went in")]
    CacheFull {
        /// How many tokens, from the start of the batch, are in the cache.
        decoded: usize,
    },

    /// The caller cancelled the work.
    #[error("cancelled after {decoded} tokens")]
    Cancelled {
        /// How many tokens, from the start of the input, are in the cache.
        decoded: usize,
    },

    /// A progress callback cancelled a download, import or load.
    #[error("loading was cancelled")]
    LoadCancelled,

    /// One of several texts has more tokens than the model takes.
    #[error(
        "text {index} has {tokens} tokens, over the limit of {limit}; use `Embedder::split`, \
         or ask for truncation"
    )]
    TextTooLong {
        /// Its place among the texts, from 0.
        index: usize,
        /// Its length.
        tokens: usize,
        /// The most that fit.
        limit: usize,
    },

    /// Saved data is damaged, truncated, or from a later release.
    #[error("cannot read the saved state: {0}")]
    InvalidState(String),

    /// Saved data is sound, but belongs to another model or does not fit this context.
    #[error("cannot restore the saved state: {0}")]
    StateMismatch(String),

    /// Saved data can only be rebuilt from its tokens, and the result would differ.
    #[error(
        "the state is from another engine version and its cache was edited, so it can only be \
         rebuilt approximately; call `rebuild` to accept that"
    )]
    InexactRebuild,

    /// A chat template is missing or malformed, or it refused the conversation.
    #[error("chat template: {0}")]
    Template(String),

    /// A turn of a chat, or a text that may not scroll, is larger than the window.
    #[error("{tokens} tokens do not fit in a window of {window}; raise the context's capacity")]
    WindowTooSmall {
        /// How many tokens must be in the window at once.
        tokens: usize,
        /// The most that it holds.
        window: usize,
    },

    /// A grammar, schema or regular expression is malformed, or past a limit.
    #[error("grammar: {0}")]
    Grammar(String),

    /// No token can be chosen from the logits.
    #[error("cannot choose a token: {0}")]
    Sampling(String),

    /// The model's output is not the value or call that was asked for, or was cut short.
    #[error("unusable output: {0}")]
    InvalidOutput(String),

    /// An [`Engine`](crate::Engine) has as many requests as it takes. Try again later.
    #[error("the queue is full: {limit} requests are running or waiting")]
    QueueFull {
        /// Its slots and its queue together.
        limit: usize,
    },

    /// The native engine failed.
    #[error("the engine failed: {0}")]
    Engine(String),
}

impl Error {
    /// For `map_err`: names the file that an I/O error is about.
    #[doc(hidden)]
    pub fn in_file(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |error| Self::File { path: path.to_owned(), error }
    }

    pub(crate) fn no_logits() -> Self {
        Self::NoOutput("the context gave no logits to generate from".into())
    }

    pub(crate) fn already_failed() -> Self {
        Self::NoOutput("the generation has already failed".into())
    }
}

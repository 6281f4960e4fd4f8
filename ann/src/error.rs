use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's calls.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// The file is not a network that the installed Arm NN can run.
    #[error("cannot load {}: {reason}", path.display())]
    InvalidNetwork {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// An array does not have its tensor's shape.
    #[error("the tensor {tensor:?} has the shape {expected:?}, but the array has {actual:?}")]
    Shape {
        /// The tensor's name.
        tensor: String,
        /// The tensor's shape.
        expected: Vec<usize>,
        /// The array's shape.
        actual: Vec<usize>,
    },
    /// An option or a tensor name is wrong.
    #[error("{0}")]
    InvalidArgument(String),
    /// The installed Arm NN, or this crate, lacks what was asked for.
    #[error("{0}")]
    Unsupported(String),
    /// Arm NN failed.
    #[error("Arm NN failed: {0}")]
    Engine(String),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn invalid(path: &Path, reason: impl Into<String>) -> Self {
        Self::InvalidNetwork { path: path.to_owned(), reason: reason.into() }
    }
}

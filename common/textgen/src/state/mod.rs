//! Saved state: one container for every engine. `docs/saved-state.md` describes its bytes.

mod format;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use crate::{Error, Result, Token};

/// A copy of what a context has evaluated, to restore later or elsewhere.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// # let mut session = Session::new(context)?;
/// session.append("A long prompt")?;
/// session.save()?.save("prompt.state")?;
///
/// // Later, or in another process:
/// session.restore(&State::load("prompt.state")?)?;
/// assert_eq!(session.text(), "A long prompt");
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct State {
    contents: Contents,
}

/// How a state was restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restored {
    /// The engine's own bytes were loaded.
    Loaded,
    /// The engine could not take the bytes, so the tokens were evaluated again.
    Rebuilt,
    /// As `Rebuilt`, but the cache had been edited, so later logits differ from the original's.
    Approximated,
}

/// The parts of a [`State`], for engines and for tools that inspect one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// The engine that wrote it, such as `llama.cpp`.
    pub engine: String,
    /// The version of the engine's byte format. Only the same version is given the bytes.
    pub engine_version: String,
    /// What must be equal for the state to be valid: the model, its adapters and so on, by name.
    pub fingerprint: BTreeMap<String, String>,
    /// Whether it holds a whole context, rather than one sequence.
    pub whole_context: bool,
    /// Its sequences.
    pub sequences: Vec<Sequence>,
    /// The engine's own bytes.
    pub engine_bytes: Vec<u8>,
    /// Further data by name, such as a chat's history.
    pub sections: BTreeMap<String, Vec<u8>>,
}

impl Contents {
    /// Checks that `engine` wrote it, with every entry of `fingerprint`. For engine crates.
    ///
    /// # Errors
    /// [`Error::StateMismatch`], which names what differs.
    #[doc(hidden)]
    pub fn check_origin(&self, engine: &str, fingerprint: &BTreeMap<String, String>) -> Result<()> {
        if self.engine != engine {
            return Err(Error::StateMismatch(format!("it was saved by {}", self.engine)));
        }
        let differs = |&(name, value): &(&String, _)| self.fingerprint.get(name) != Some(value);
        let names: Vec<_> = fingerprint.iter().filter(differs).map(|(name, _)| &**name).collect();
        if names.is_empty() {
            return Ok(());
        }
        Err(Error::StateMismatch(format!("it was saved with different {}", names.join(", "))))
    }
}

/// One sequence of a [`State`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequence {
    /// Its number in the context that it came from.
    pub id: u32,
    /// Its tokens, in order.
    pub tokens: Vec<Token>,
    /// The position of each token.
    pub positions: Vec<u32>,
    /// The logits after its last token; empty if there were none.
    pub logits: Vec<f32>,
    /// Whether the cache was edited, so that evaluating the tokens again gives another result.
    pub edited: bool,
}

impl State {
    /// Wraps an engine's data. For engine crates.
    ///
    /// The engine trusts `engine_bytes` as it trusts a model file.
    pub fn from_contents(contents: Contents) -> Self {
        Self { contents }
    }

    /// What it holds.
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Adds or replaces a named section, which is stored and checksummed with the rest.
    pub fn set_section(&mut self, name: &str, data: Vec<u8>) {
        self.contents.sections.insert(name.to_owned(), data);
    }

    /// The number of bytes that [`write_to`](Self::write_to) writes.
    #[doc(alias = "llama_state_get_size", alias = "llama_state_seq_get_size")]
    pub fn size(&self) -> u64 {
        format::size(&self.contents)
    }

    /// Writes it to any writer.
    ///
    /// # Errors
    /// [`Error::Io`] when the writer fails.
    pub fn write_to(&self, writer: impl Write) -> Result<()> {
        Ok(format::write(&self.contents, writer)?)
    }

    /// Reads one state, and not a byte past its end.
    ///
    /// # Errors
    /// [`Error::InvalidState`] when the data is damaged, truncated or from a later release;
    /// [`Error::Io`] when the reader fails.
    pub fn read_from(reader: impl Read) -> Result<Self> {
        format::read(reader).map(Self::from_contents)
    }

    /// Writes it to a file. An existing file is replaced only once the new one is complete.
    ///
    /// # Errors
    /// [`Error::File`] when the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        crate::file::replace(path, |temporary| {
            File::create(temporary)
                .and_then(|file| format::write(&self.contents, file))
                .map_err(Error::in_file(path))
        })
    }

    /// Reads it from a file.
    ///
    /// # Errors
    /// [`Error::File`] when the file cannot be read; otherwise as [`read_from`](Self::read_from).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::in_file(path))?;
        Self::read_from(BufReader::new(file)).map_err(|error| match error {
            Error::Io(error) => Error::in_file(path)(error),
            other => other,
        })
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sequences = &self.contents.sequences;
        let lengths: BTreeMap<_, _> = sequences.iter().map(|s| (s.id, s.tokens.len())).collect();
        f.debug_struct("State")
            .field("engine", &self.contents.engine)
            .field("tokens_by_sequence", &lengths)
            .field("size", &self.size())
            .finish()
    }
}

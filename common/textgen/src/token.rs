use std::fmt;

use crate::{Error, Result};

/// An index into a model's vocabulary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
#[doc(alias = "llama_token")]
pub struct Token(pub u32);

impl Token {
    /// This token's place in a slice of logits.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Checks that a vocabulary of `size` tokens has each of `tokens`. For engine crates.
    ///
    /// # Errors
    /// [`Error::InvalidToken`].
    #[doc(hidden)]
    pub fn check_all(tokens: &[Self], size: usize) -> Result<()> {
        match tokens.iter().find(|token| token.index() >= size) {
            Some(&token) => Err(Error::InvalidToken { token, size }),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

use std::fmt;
use std::ops::Range;

use crate::{Error, Markers, Placement, Result, Token, TokenKind, Vocabulary};

/// Text for a model that remembers which spans are users' text.
///
/// Users' text never becomes a marker or control token, whatever it spells. A plain string
/// converts to a prompt that is all users' text.
///
/// ```
/// # use textgen::*;
/// let prompt = Prompt::default().markup("<|im_start|>user\n").text("Hi").markup("<|im_end|>");
/// assert_eq!(prompt.to_string(), "<|im_start|>user\nHi<|im_end|>");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt {
    pub(crate) text: String,
    pub(crate) user_spans: Vec<Range<usize>>,
    /// Users' text that a template changed past tracing. It is safe only if it spells no marker.
    pub(crate) untraced: String,
}

impl Prompt {
    /// Appends users' text, which stays text.
    #[must_use]
    pub fn text(mut self, text: &str) -> Self {
        if !text.is_empty() {
            self.user_spans.push(self.text.len()..self.text.len() + text.len());
        }
        self.markup(text)
    }

    /// Appends the program's own text, in which a token's spelling becomes that token.
    #[must_use]
    pub fn markup(mut self, markup: &str) -> Self {
        self.text.push_str(markup);
        self
    }

    /// The whole text.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The byte ranges of users' text, in order.
    ///
    /// After a template, a span leaves out the whitespace and quotes at its ends.
    pub fn user_spans(&self) -> &[Range<usize>] {
        &self.user_spans
    }

    /// The tokens of this prompt as the start of a sequence: with one BOS, if the model wants it.
    ///
    /// # Errors
    /// When the tokenizer fails. [`Error::Template`] when users' text spells a marker and the
    /// template changed it in a way that cannot be traced.
    pub fn tokenize(&self, vocabulary: &dyn Vocabulary) -> Result<Vec<Token>> {
        self.tokenize_after(None, vocabulary)
    }

    pub(crate) fn tokenize_after(
        &self,
        previous: Option<Token>,
        vocabulary: &dyn Vocabulary,
    ) -> Result<Vec<Token>> {
        self.check_untraced(vocabulary)?;
        let placement = match previous.map(|token| vocabulary.kind(token)) {
            Some(TokenKind::Text) => Placement::Continues,
            _ => Placement::Opens,
        };
        let markers = Markers::ParseOutside(&self.user_spans);
        let mut tokens = vocabulary.tokenize(&self.text, markers, placement)?;
        let bos = vocabulary.bos().filter(|_| previous.is_none() && vocabulary.wants_bos());
        if let Some(bos) = bos.filter(|bos| tokens.first() != Some(bos)) {
            tokens.insert(0, bos);
        }
        Ok(tokens)
    }

    fn check_untraced(&self, vocabulary: &dyn Vocabulary) -> Result<()> {
        if self.untraced.is_empty() {
            return Ok(());
        }
        let tokens = vocabulary.tokenize(&self.untraced, Markers::Parse, Placement::Continues)?;
        let mut markers = tokens.into_iter().filter(|&t| vocabulary.kind(t) != TokenKind::Text);
        match markers.find(|&token| !vocabulary.piece(token).trim_ascii().is_empty()) {
            None => Ok(()),
            Some(token) => Err(Error::Template(format!(
                "a message contains `{}`, and this template rewrites messages in a way that could \
                 turn it into a control token",
                String::from_utf8_lossy(vocabulary.piece(token))
            ))),
        }
    }
}

impl<T: AsRef<str>> From<T> for Prompt {
    fn from(text: T) -> Self {
        Self::default().text(text.as_ref())
    }
}

impl From<&Prompt> for Prompt {
    fn from(prompt: &Prompt) -> Self {
        prompt.clone()
    }
}

impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

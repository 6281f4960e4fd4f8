//! From tokens to text, and finding strings in text that arrives in pieces.

use crate::{Token, TokenKind, Utf8Decoder, Vocabulary};

/// Turns tokens into whole characters. Control tokens give none.
#[derive(Debug, Default)]
pub(crate) struct Detokenizer {
    decoder: Utf8Decoder,
    /// Whether the tokenizer adds a space to text that follows a marker.
    prefixes_space: bool,
    /// Whether a leading space on the next piece is the tokenizer's own, and no part of the text.
    pub drops_space: bool,
}

impl Detokenizer {
    /// One that carries on from `tokens`, which may end inside a character.
    pub fn after(tokens: &[Token], vocabulary: &dyn Vocabulary) -> Self {
        let drops_space = vocabulary.adds_space_prefix();
        let mut this =
            Self { decoder: Utf8Decoder::default(), prefixes_space: drops_space, drops_space };
        for &token in &tokens[tokens.len().saturating_sub(4)..] {
            this.push(token, vocabulary, &mut String::new());
        }
        this
    }

    pub fn push(&mut self, token: Token, vocabulary: &dyn Vocabulary, text: &mut String) {
        let (kind, piece) = (vocabulary.kind(token), vocabulary.piece(token));
        match kind {
            TokenKind::Control => {}
            TokenKind::Text if self.drops_space => {
                self.decoder.push(piece.strip_prefix(b" ").unwrap_or(piece), text);
            }
            _ => self.decoder.push(piece, text),
        }
        self.drops_space = kind != TokenKind::Text && self.prefixes_space;
    }
}

/// Passes text on up to the first of some strings, holding back what may be the start of one.
#[derive(Debug, Default)]
pub(super) struct Scanner {
    needles: Vec<String>,
    held: String,
}

/// A string that a [`Scanner`] reached, and the text after it.
pub(super) struct Found {
    pub needle: String,
    pub rest: String,
}

impl Scanner {
    pub fn new(needles: Vec<String>) -> Self {
        Self { needles, held: String::new() }
    }

    /// Returns the text that is now known to come before any needle.
    pub fn push(&mut self, text: &str) -> (String, Option<Found>) {
        self.held.push_str(text);
        // The first to be completed wins, so the result does not depend on how the text is split.
        let matches = self
            .needles
            .iter()
            .filter_map(|needle| self.held.find(needle).map(|start| (start + needle.len(), start)));
        if let Some((end, start)) = matches.min() {
            let (rest, needle) = (self.held.split_off(end), self.held.split_off(start));
            return (self.flush(), Some(Found { needle, rest }));
        }
        let mut starts = self.held.char_indices().map(|(start, _)| start);
        let open = starts.find(|&at| self.needles.iter().any(|n| n.starts_with(&self.held[at..])));
        (self.held.drain(..open.unwrap_or(self.held.len())).collect(), None)
    }

    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

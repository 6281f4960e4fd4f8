//! Every token's bytes and attributes, copied out of the engine once.

use textgen::TokenKind;

use crate::{Result, Token, raw};

#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub control: bool,
    /// Added to the tokenizer after training. The engine matches these in any text.
    pub added: bool,
    /// Whether it swallows the white space before it.
    pub strips_left: bool,
    pub strips_right: bool,
    pub ends: bool,
}

impl Attributes {
    /// Whether it is found by its spelling, and text after it starts anew.
    pub fn is_special(self) -> bool {
        self.control || self.added
    }
}

pub struct Table {
    bytes: Vec<u8>,
    /// Where each token's bytes start, and where the last one's end.
    offsets: Vec<usize>,
    attributes: Vec<Attributes>,
}

impl Table {
    pub fn read(vocab: &raw::Vocab) -> Result<Self> {
        let mut table = Self { bytes: Vec::new(), offsets: vec![0], attributes: Vec::new() };
        for token in (0..vocab.size() as u32).map(Token) {
            vocab.append_piece(token, &mut table.bytes)?;
            table.offsets.push(table.bytes.len());
            table.attributes.push(vocab.attributes(token));
        }
        Ok(table)
    }

    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        (0..self.attributes.len() as u32).map(Token)
    }

    pub fn piece(&self, token: Token) -> &[u8] {
        &self.bytes[self.offsets[token.index()]..self.offsets[token.index() + 1]]
    }

    pub fn attributes(&self, token: Token) -> Attributes {
        self.attributes[token.index()]
    }

    pub fn kind(&self, token: Token) -> TokenKind {
        let (attributes, piece) = (self.attributes(token), self.piece(token));
        // Added tokens are also runs of spaces, and plain words.
        let bracketed = || piece.len() > 2 && piece.iter().any(|byte| b"<[".contains(byte));
        if attributes.control {
            TokenKind::Control
        } else if attributes.added && (attributes.ends || bracketed() || is_framed(piece)) {
            TokenKind::Marker
        } else {
            TokenKind::Text
        }
    }
}

/// Like `◁think▷`: a word with a symbol at each end.
fn is_framed(piece: &[u8]) -> bool {
    let is_symbol = |c: char| !c.is_alphanumeric() && !c.is_whitespace();
    str::from_utf8(piece).is_ok_and(|text| {
        text.starts_with(is_symbol)
            && text.ends_with(is_symbol)
            && text.contains(char::is_alphabetic)
    })
}

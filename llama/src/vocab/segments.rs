//! Finds the special tokens in a text.
//!
//! The engine's own search takes quadratic time, and cannot tell users' text from a template's.

use aho_corasick::{AhoCorasick, MatchKind};
use textgen::{Markers, Placement, TokenKind};

use super::table::Table;
use crate::{Error, Result, Token};

pub enum Segment<'a> {
    Token(Token),
    Text(&'a str, Placement),
}

pub struct Splitter {
    spellings: AhoCorasick,
    /// The token of each spelling.
    tokens: Vec<Token>,
}

impl Splitter {
    pub fn new(table: &Table) -> Result<Self> {
        let is_special = |&token: &Token| {
            table.attributes(token).is_special()
                && str::from_utf8(table.piece(token)).is_ok_and(|text| !text.is_empty())
        };
        let tokens: Vec<_> = table.tokens().filter(is_special).collect();
        let spellings = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|&token| table.piece(token)))
            .map_err(|error| Error::Engine(error.to_string()))?;
        Ok(Self { spellings, tokens })
    }

    /// Splits `text` so that the engine finds no added token in any of the texts. With
    /// `break_control`, none of them spells a control token either.
    pub fn split<'a>(
        &self,
        table: &Table,
        break_control: bool,
        text: &'a str,
        markers: Markers<'_>,
        mut placement: Placement,
    ) -> Vec<Segment<'a>> {
        let is_space = |c: char| c.is_ascii_whitespace() || c == '\x0b';
        let mut segments = Vec::new();
        let (mut start, mut searched) = (0, 0);
        while let Some(found) =
            self.spellings.find(aho_corasick::Input::new(text).range(searched..))
        {
            let token = self.tokens[found.pattern()];
            let attributes = table.attributes(token);
            if table.kind(token) == TokenKind::Text || markers.parses(found.range()) {
                let mut before = &text[start..found.start()];
                if attributes.strips_left {
                    before = before.trim_end_matches(is_space);
                }
                segments.extend([Segment::Text(before, placement), Segment::Token(token)]);
                start = found.end();
                if attributes.strips_right {
                    start = text.len() - text[start..].trim_start_matches(is_space).len();
                }
                (searched, placement) = (start, Placement::Opens);
                continue;
            }
            let spelling = &text[found.range()];
            searched = found.start() + spelling.chars().next().map_or(1, char::len_utf8);
            if attributes.added || break_control {
                segments.push(Segment::Text(&text[start..searched], placement));
                (start, placement) = (searched, Placement::Continues);
            }
        }
        segments.push(Segment::Text(&text[start..], placement));
        segments.retain(|segment| !matches!(segment, Segment::Text("", _)));
        segments
    }
}

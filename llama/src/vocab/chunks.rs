//! Cuts long text where the cut cannot change its tokens.
//!
//! Short chunks keep the engine's quadratic steps and its memory small, and can go to several
//! threads.

use super::Family;
use super::table::Table;

/// Chunks end at the first safe place after this many bytes.
const CHUNK: usize = 4096;

pub struct Cutter {
    family: Family,
    /// For each pair of bytes, whether some token has them side by side.
    joined: Vec<bool>,
}

impl Cutter {
    pub fn new(table: &Table, family: Family) -> Self {
        let mut joined = vec![false; 1 << 16];
        for pair in table.tokens().flat_map(|token| table.piece(token).windows(2)) {
            joined[pair_index(pair)] = true;
        }
        Self { family, joined }
    }

    /// The first chunk of `text`, and the rest.
    pub fn cut<'a>(&self, text: &'a str) -> (&'a str, &'a str) {
        text.split_at((CHUNK..text.len()).find(|&at| self.is_safe(text, at)).unwrap_or(text.len()))
    }

    /// Cuts `text` at every safe space.
    pub fn words<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let spaces = (1..text.len())
            .filter(move |&at| text.as_bytes()[at] == b' ' && self.is_safe(text, at));
        let mut start = 0;
        spaces.chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end)..end])
    }

    fn is_safe(&self, text: &str, at: usize) -> bool {
        let Some((before, after)) = text.split_at_checked(at) else { return false };
        if self.joined[pair_index(&text.as_bytes()[at - 1..=at])] {
            return false;
        }
        let after_starts_word = || after.chars().nth(1).is_some_and(char::is_alphabetic);
        match self.family {
            // It only merges neighbours. It reads U+2581 as a space, which `joined` does not know.
            Family::SentencePiece => !before.ends_with('▁') && !after.starts_with('▁'),
            // These first split words by rules of their own, which all agree on a lone space.
            Family::BytePair | Family::WordPiece | Family::Unigram => {
                after.starts_with(' ')
                    && before.ends_with(char::is_alphabetic)
                    && after_starts_word()
            }
            Family::Other => false,
        }
    }
}

fn pair_index(pair: &[u8]) -> usize {
    usize::from(pair[0]) << 8 | usize::from(pair[1])
}

//! Remembers the tokens of words, for the vocabularies that are left to the engine. Most of a text
//! is words that came before, and the engine merges each of them from its bytes again.

use std::sync::{PoisonError, RwLock};

use engine_support::FastMap;

use super::table::Table;
use crate::{Result, Token};

/// With `LONGEST_WORD`, this bounds the memory at a few megabytes.
const MOST_WORDS: usize = 1 << 16;
const LONGEST_WORD: usize = 40;

#[derive(Default)]
pub struct Words(RwLock<FastMap<Box<str>, Box<[Token]>>>);

impl Words {
    /// Appends the tokens of `words`, of which any two can be joined without changing theirs.
    ///
    /// The new ones go to `engine` together. Returns `false`, with nothing appended, if its tokens
    /// do not spell them.
    pub fn tokenize(
        &self,
        words: &[&str],
        table: &Table,
        engine: impl FnOnce(&str, &mut Vec<Token>) -> Result<()>,
        tokens: &mut Vec<Token>,
    ) -> Result<bool> {
        let (mut known, mut new_text) = (Vec::new(), String::new());
        let remembered = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let look_up = |&word: &&str| {
            let found = remembered.get(word);
            match found {
                Some(found) => known.extend_from_slice(found),
                None => new_text.push_str(word),
            }
            found.map(|found| found.len())
        };
        let known_counts: Vec<_> = words.iter().map(look_up).collect();
        drop(remembered);
        if new_text.is_empty() {
            tokens.append(&mut known);
            return Ok(true);
        }

        let mut new = Vec::new();
        engine(&new_text, &mut new)?;
        let (start, mut known, mut new) = (tokens.len(), &known[..], &new[..]);
        let mut remembered = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for (&word, known_count) in words.iter().zip(known_counts) {
            let (source, count) = match known_count {
                Some(count) => (&mut known, Some(count)),
                None => {
                    let count = spelling_length(word, new, table);
                    (&mut new, count)
                }
            };
            let Some(own) = count.and_then(|count| source.split_off(..count)) else {
                tokens.truncate(start);
                return Ok(false);
            };
            tokens.extend_from_slice(own);
            if known_count.is_none() && word.len() <= LONGEST_WORD {
                if remembered.len() == MOST_WORDS {
                    remembered.clear();
                }
                remembered.insert(word.into(), own.into());
            }
        }
        Ok(true)
    }
}

/// How many of the first `tokens` spell exactly `word`. Some vocabularies drop bytes.
fn spelling_length(word: &str, tokens: &[Token], table: &Table) -> Option<usize> {
    let (mut rest, mut count) = (word.as_bytes(), 0);
    while !rest.is_empty() {
        let piece = table.piece(*tokens.get(count)?);
        rest = rest.strip_prefix(piece).filter(|_| !piece.is_empty())?;
        count += 1;
    }
    Some(count)
}

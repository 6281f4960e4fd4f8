//! Refuses the runs of text that a word splitter cannot take in linear time or a bounded stack.

use crate::{Error, Result};

/// The longest run that any splitter is given.
pub const RUN_LIMIT: usize = 1 << 20;

pub struct Limit {
    bytes: usize,
    what: &'static str,
    /// Whether a run goes on from one character to the next.
    continues: fn(char, char) -> bool,
}

const ANY_SPLITTER: Limit = Limit {
    bytes: RUN_LIMIT,
    what: "1 MiB with no word ending at white space",
    // One splitter matches any mix of slashes and line breaks.
    continues: |last, next| !next.is_whitespace() || last.is_whitespace() || last == '/',
};

/// The limits for a splitter, by its name in `tokenizer.ggml.pre`.
pub fn of(splitter: &str) -> Vec<Limit> {
    let (bytes, what, continues): (_, _, fn(char, char) -> bool) = match splitter {
        "superbpe" => (512, "512 bytes of digits", |_, next| next.is_numeric()),
        "jais-2" => (32 << 10, "32 KiB of white space", |_, next| next.is_whitespace()),
        "exaone-moe" => (RUN_LIMIT, "1 MiB without punctuation or a line break", |_, next| {
            !next.is_ascii_punctuation() && next != '\n'
        }),
        _ => return vec![ANY_SPLITTER],
    };
    vec![Limit { bytes, what, continues }, ANY_SPLITTER]
}

impl Limit {
    pub fn check(&self, text: &str) -> Result<()> {
        if text.len() <= self.bytes {
            return Ok(());
        }
        let mut run = 0;
        for (last, next) in text.chars().zip(text.chars().skip(1)) {
            run = if (self.continues)(last, next) { run + last.len_utf8() } else { 0 };
            if run > self.bytes {
                return Err(Error::InvalidArgument(format!(
                    "the text runs for more than {}, which is this tokenizer's limit",
                    self.what
                )));
            }
        }
        Ok(())
    }
}

//! BERT's tokenizer. The engine's own keeps only the first letter of a Hangul syllable, drops the
//! vowel signs of Indic scripts, and splits words that BERT treats as unknown.

use std::collections::BTreeMap;

use engine_support::FastMap;
use textgen::TokenKind;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::table::Table;
use crate::Token;

/// A word of more characters is unknown.
const LONGEST_WORD: usize = 100;
const USUAL_UNKNOWN: Token = Token(100);

pub struct WordPiece {
    /// A piece that starts a word has a leading space.
    pieces: FastMap<Box<[u8]>, Token>,
    longest_piece: usize,
    unknown: Option<Token>,
    lowercase: bool,
    strip_accents: bool,
}

impl WordPiece {
    pub fn new(table: &Table, metadata: &BTreeMap<String, String>) -> Self {
        let setting = |name: &str| metadata.get(&format!("tokenizer.ggml.{name}"));
        let lowercase = setting("normalizer.lowercase").is_none_or(|value| value == "true");
        let unknown = setting("unknown_token_id").and_then(|id| id.parse().ok());
        let texts = table.tokens().filter(|&token| table.kind(token) == TokenKind::Text);
        let pieces: FastMap<Box<[u8]>, _> =
            texts.map(|token| (table.piece(token).into(), token)).collect();
        Self {
            longest_piece: pieces.keys().map(|piece| piece.len()).max().unwrap_or(0),
            pieces,
            unknown: table.tokens().find(|&token| token == unknown.map_or(USUAL_UNKNOWN, Token)),
            lowercase,
            strip_accents: setting("normalizer.strip_accents")
                .map_or(lowercase, |value| value == "true"),
        }
    }

    pub fn tokenize(&self, text: &str, tokens: &mut Vec<Token>) {
        let mut word = String::from(" ");
        let add = |letter: char| {
            if letter.is_whitespace() {
                return self.finish(&mut word, tokens);
            }
            let alone = stands_alone(letter);
            if alone {
                self.finish(&mut word, tokens);
            }
            if self.lowercase {
                word.extend(letter.to_lowercase());
            } else {
                word.push(letter);
            }
            if alone {
                self.finish(&mut word, tokens);
            }
        };
        let letters = text.chars().filter(|&letter| !is_dropped(letter)).chain([' ']);
        if self.strip_accents && !text.is_ascii() {
            let is_accent =
                |letter: &char| letter.general_category() == GeneralCategory::NonspacingMark;
            letters.nfd().filter(|letter| letter.is_ascii() || !is_accent(letter)).for_each(add);
        } else {
            letters.for_each(add);
        }
    }

    /// Takes the longest piece each time, and starts a new word.
    fn finish(&self, word: &mut String, tokens: &mut Vec<Token>) {
        let (before, mut rest) = (tokens.len(), word.as_bytes());
        let fits = word.chars().count() <= 1 + LONGEST_WORD;
        while word.len() > 1 && !rest.is_empty() {
            let known = |length| Some((*self.pieces.get(&rest[..length])?, length));
            let longest = if fits { rest.len().min(self.longest_piece) } else { 0 };
            let Some((token, length)) = (1..=longest).rev().find_map(known) else {
                tokens.truncate(before);
                tokens.extend(self.unknown);
                break;
            };
            tokens.push(token);
            rest = &rest[length..];
        }
        word.truncate(1);
    }
}

fn is_dropped(letter: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse};
    match letter {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        _ => {
            letter == '\u{fffd}'
                || matches!(letter.general_category(), Control | Format | PrivateUse)
        }
    }
}

/// Punctuation and Chinese characters are words of their own.
fn stands_alone(letter: char) -> bool {
    match u32::from(letter) {
        0..128 => letter.is_ascii_punctuation(),
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff => true,
        0x20000..=0x2a6df | 0x2a700..=0x2b81f | 0x2b920..=0x2ceaf | 0x2f800..=0x2fa1f => true,
        _ => letter.general_category_group() == GeneralCategoryGroup::Punctuation,
    }
}

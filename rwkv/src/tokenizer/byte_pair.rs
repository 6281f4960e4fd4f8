//! The 20B tokenizer: GPT-NeoX's byte-level BPE, from a Hugging Face `tokenizer.json`.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use super::{END, END_SPELLING, Finder, Rule, Table, byte_tokens, define, encode_around};
use crate::Token;

pub const TOKENS_20B: usize = 50277;

/// GPT-2's words. Its look-ahead, which `regex` lacks, is in `encode_words`.
const WORD: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+";

#[derive(Deserialize)]
struct File {
    normalizer: Value,
    pre_tokenizer: Value,
    added_tokens: Vec<Added>,
    model: Model,
}

#[derive(Deserialize)]
struct Added {
    id: usize,
    content: String,
    special: bool,
}

#[derive(Deserialize)]
struct Model {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Spaced(String),
    Pair(String, String),
}

pub struct BytePair {
    /// Tokens that are matched before words are, which are runs of spaces.
    added: Finder,
    word: Regex,
    bytes: Vec<Token>,
    /// A pair's rank and result.
    merges: HashMap<[Token; 2], (usize, Token)>,
}

pub fn parse(text: &str) -> Result<Table, String> {
    let File { normalizer, pre_tokenizer: splitter, added_tokens, model } =
        serde_json::from_str(text)
            .map_err(|error| format!("it is not a BPE tokenizer: {error}"))?;
    if normalizer["type"] != "NFC"
        || splitter["type"] != "ByteLevel"
        || splitter["add_prefix_space"] != false
        || splitter["use_regex"] == json!(false)
    {
        return Err("it does not normalise and split text as GPT-NeoX's tokenizer does".into());
    }

    let (mut pieces, mut ids, alphabet) = (Vec::new(), HashMap::new(), alphabet());
    for (spelling, &id) in &model.vocab {
        // Any other spelling is an added token's.
        if let Some(piece) = spelling.chars().map(|c| alphabet.get(&c).copied()).collect() {
            ids.insert(spelling.as_str(), define(&mut pieces, id, piece)?);
        }
    }
    let (mut controls, mut added) = (Vec::new(), Vec::new());
    for Added { id, content, special } in added_tokens {
        let token = define(&mut pieces, id, content.into())?;
        if special { &mut controls } else { &mut added }.push(token);
    }
    if !controls.contains(&END) {
        return Err(format!("its token 0 is not {END_SPELLING}"));
    }
    let merges = model.merges.iter().enumerate().map(|(rank, merge)| {
        let (left, right) = match merge {
            Merge::Spaced(both) => both.split_once(' ')?,
            Merge::Pair(left, right) => (&**left, &**right),
        };
        let joined = *ids.get(&*format!("{left}{right}"))?;
        Some(([*ids.get(left)?, *ids.get(right)?], (rank, joined)))
    });
    let rule = BytePair {
        added: Finder::new(added, &pieces)?,
        word: Regex::new(WORD).expect("the pattern is valid"),
        bytes: byte_tokens(&pieces, ids.values().copied())?,
        merges: merges.collect::<Option<_>>().ok_or("a merge names an unknown token")?,
    };
    let rule = Rule::BytePair(Box::new(rule));
    Ok(Table { controls: Finder::new(controls, &pieces)?, rule, pieces })
}

/// The file spells a printable byte as itself, and the others as U+0100 onwards.
fn alphabet() -> HashMap<char, u8> {
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..));
    let printable = printable.into_iter().map(|byte| (char::from(byte), byte));
    printable.chain(('\u{100}'..).zip(others)).collect()
}

impl BytePair {
    pub fn byte(&self, byte: u8) -> Token {
        self.bytes[usize::from(byte)]
    }

    pub fn encode(&self, text: &str, tokens: &mut Vec<Token>) {
        let text: String = text.nfc().collect();
        let added = self.added.find_in(&text);
        encode_around(&text, added, tokens, |text, tokens| self.encode_words(text, tokens));
    }

    fn encode_words(&self, mut text: &str, tokens: &mut Vec<Token>) {
        while let Some(found) = self.word.find(text) {
            let mut end = found.end();
            // Whitespace leaves its last character to the word that follows.
            if let Some((last @ 1.., c)) = found.as_str().char_indices().next_back()
                && c.is_whitespace()
                && end < text.len()
            {
                end = last;
            }
            self.merge(&text[..end], tokens);
            text = &text[end..];
        }
    }

    /// Applies the best-ranked merge until none is left, in O(n log n).
    fn merge(&self, word: &str, tokens: &mut Vec<Token>) {
        // A linked list: a merge keeps the left slot and empties the right.
        let mut slots: Vec<_> = word.bytes().map(|byte| Some(self.byte(byte))).collect();
        let mut next: Vec<_> = (1..=slots.len()).collect();
        let mut previous: Vec<_> = (0..=slots.len()).map(|at| at.checked_sub(1)).collect();
        let merge_at = |at: usize, slots: &[Option<Token>], next: &[usize]| {
            self.merges.get(&[slots[at]?, (*slots.get(next[at])?)?]).copied()
        };
        let candidate =
            |at, slots: &[_], next: &[_]| Some(Reverse((merge_at(at, slots, next)?, at)));
        let mut queue: BinaryHeap<_> =
            (0..slots.len()).filter_map(|at| candidate(at, &slots, &next)).collect();
        while let Some(Reverse((merge, at))) = queue.pop() {
            if merge_at(at, &slots, &next) != Some(merge) {
                continue;
            }
            (slots[at], slots[next[at]]) = (Some(merge.1), None);
            next[at] = next[next[at]];
            previous[next[at]] = Some(at);
            let changed = previous[at].into_iter().chain([at]);
            queue.extend(changed.filter_map(|at| candidate(at, &slots, &next)));
        }
        tokens.extend(slots.into_iter().flatten());
    }
}

//! The 20B tokenizer: GPT-NeoX's byte-level BPE, from a Hugging Face `tokenizer.json`.

use std::borrow::Cow;
use std::collections::HashMap;

use engine_support::merging::{Merger, Unit, WordRule};
use serde::Deserialize;
use serde_json::{Value, json};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::{END, END_SPELLING, Finder, Rule, Table, check_bytes, define, encode_around};
use crate::Token;

pub const TOKENS_20B: usize = 50277;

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
    merger: Merger,
    pub line_break: Token,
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

    let (mut pieces, mut spellings) = (Vec::new(), Vec::new());
    for (spelling, &id) in &model.vocab {
        // Any other spelling is an added token's.
        let mut piece = Vec::new();
        if Unit::Byte.read(spelling, &mut piece).is_some() {
            spellings.push((spelling.as_str(), define(&mut pieces, id, piece)?));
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
    const UNKNOWN: &str = "a merge names an unknown token";
    let pairs = model.merges.iter().map(|merge| match merge {
        Merge::Spaced(both) => both.split_once(' '),
        Merge::Pair(left, right) => Some((&**left, &**right)),
    });
    let pairs = pairs.collect::<Option<Vec<_>>>().ok_or(UNKNOWN)?;
    check_bytes(&pieces, spellings.iter().map(|&(_, token)| token))?;
    let added = Finder::new(added, &pieces)?;
    let merger =
        Merger::by_pairs(Unit::Byte, spellings.into_iter(), pairs.into_iter()).ok_or(UNKNOWN)?;
    let line_break = merger.token(b"\n").ok_or("it has no token for a line break")?;
    let rule = Rule::BytePair(Box::new(BytePair { added, merger, line_break }));
    Ok(Table { controls: Finder::new(controls, &pieces)?, rule, pieces })
}

impl BytePair {
    pub fn encode(&self, text: &str, tokens: &mut Vec<Token>) {
        let text = match is_nfc(text) {
            true => Cow::from(text),
            false => text.nfc().collect(),
        };
        encode_around(&text, self.added.find_in(&text), tokens, |text, tokens| {
            self.merger.encode(WordRule::Gpt2.split(text), tokens);
        });
    }
}

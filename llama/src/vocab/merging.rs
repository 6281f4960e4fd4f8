//! Byte-pair and SentencePiece tokenizers for the common vocabularies. They give the engine's
//! tokens many times faster, except where the engine departs from a published splitter.

use std::borrow::Cow;
use std::collections::BTreeMap;

use engine_support::merging::{Merger, Unit, WordRule};

use super::chunks::Cutter;
use crate::{Token, raw};

pub struct Merging {
    merger: Merger,
    /// SentencePiece has none.
    rule: Option<WordRule>,
}

/// For a name in `tokenizer.ggml.pre`: its rule, and whether a word that is a token skips merging.
fn rule_named(name: &str) -> Option<(WordRule, bool)> {
    Some(match name {
        "gpt-2" | "phi-2" | "mpt" | "olmo" | "exaone4" | "modern-bert" | "roberta-bpe"
        | "jina-v2-code" => (WordRule::Gpt2, false),
        "smollm" | "starcoder" | "refact" | "command-r" | "exaone" => (WordRule::SmolLm, false),
        "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "falcon-h1" | "lfm2" | "glm4"
        | "glm5" => (WordRule::Llama3, true),
        "dbrx" | "smaug-bpe" | "chatglm-bpe" => (WordRule::Llama3, false),
        "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "hunyuan" => (WordRule::Qwen2, false),
        "qwen35" => (WordRule::Qwen35, false),
        "gpt-4o" | "llama4" | "minimax-m2" => (WordRule::Gpt4o, false),
        "tekken" | "pixtral" => (WordRule::Tekken, true),
        _ => return None,
    })
}

impl Merging {
    /// `None` leaves the vocabulary to the engine.
    pub fn new(lists: &raw::Lists, metadata: &BTreeMap<String, String>) -> Option<Self> {
        let setting = |name: &str| metadata.get(&format!("tokenizer.ggml.{name}"));
        let spellings = lists.texts(c"tokenizer.ggml.tokens")?.zip((0..).map(Token));
        let pairs =
            || Some(lists.texts(c"tokenizer.ggml.merges")?.filter_map(|pair| pair.split_once(' ')));
        let (merger, rule) = match setting("model")?.as_str() {
            "llama" => {
                let scores = lists.numbers(c"tokenizer.ggml.scores");
                let score = |token: Token| scores.get(token.index()).copied().unwrap_or(0.0);
                (Merger::by_scores(spellings, score)?, None)
            }
            // The rules are the pinned engine's, and upstream revises them.
            "gpt2" if option_env!("LLAMA_CPP_DIR").is_none() => {
                let (rule, whole_words) = rule_named(setting("pre")?)?;
                let mut merger = Merger::by_pairs(Unit::Byte, spellings, pairs()?)?;
                merger.keep_whole(|_| whole_words);
                (merger, Some(rule))
            }
            "gemma4" => {
                let mut merger = Merger::by_pairs(Unit::Character, spellings, pairs()?)?;
                merger.keep_whole(|word| word.iter().all(|&byte| byte == b'\n'));
                (merger, Some(WordRule::Gemma4))
            }
            _ => return None,
        };
        Some(Self { merger, rule })
    }

    pub fn tokenize(&self, text: &str, add_space: bool, cutter: &Cutter, tokens: &mut Vec<Token>) {
        if let Some(rule) = self.rule.filter(|&rule| rule != WordRule::Gemma4) {
            return self.merger.encode(rule.split(text), tokens);
        }
        // These spell a space `▁`, and so cannot tell the two apart.
        let mut text = Cow::from(text);
        if text.contains('▁') {
            text = text.replace('▁', " ").into();
        }
        if add_space {
            text = [" ", &text].concat().into();
        }
        match self.rule {
            Some(rule) => {
                self.merger.encode(rule.split(&text).flat_map(|line| cutter.words(line)), tokens);
            }
            None => self.merger.encode(cutter.words(&text), tokens),
        }
    }
}

//! Tokenizers that merge neighbours: byte-pair encoding, and SentencePiece's form of it.

mod chain;
mod words;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chain::{Chain, Merge};
use textgen::Token;
pub use words::WordRule;

use crate::FastMap;

/// What merging starts from, and how a vocabulary spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A printable byte is spelled as itself, and the others as U+0100 onwards.
    Byte,
    /// A space is spelled `▁`. A character that has no token becomes tokens such as `<0xE4>`.
    Character,
}

impl Unit {
    /// Appends the bytes that `spelling` stands for. `None` if no text is spelled so.
    pub fn read(self, spelling: &str, bytes: &mut Vec<u8>) -> Option<()> {
        for c in spelling.chars() {
            match (self, u32::from(c)) {
                (Self::Byte, code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff)) => {
                    bytes.push(code as u8);
                }
                (Self::Byte, code @ 0x100..=0x120) => bytes.push((code - 0x100) as u8),
                (Self::Byte, code @ 0x121..=0x142) => bytes.push((code - 0x121 + 0x7f) as u8),
                (Self::Byte, 0x143) => bytes.push(0xad),
                (Self::Byte, _) | (Self::Character, 0x20) => return None,
                (Self::Character, 0x2581) => bytes.push(b' '),
                (Self::Character, _) => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        (!spelling.is_empty()).then_some(())
    }
}

/// Turns words into tokens.
pub struct Merger {
    unit: Unit,
    tokens: FastMap<Box<[u8]>, Token>,
    by_byte: Box<[Option<Token>; 256]>,
    ranks: Ranks,
    /// For each token, whether the word that spells it is known to become it.
    whole: Vec<AtomicBool>,
}

enum Ranks {
    ByPair(FastMap<[Token; 2], Merge>),
    ByResult(Vec<u32>),
}

impl Merger {
    /// Applies `pairs`, the earliest first. `None` if one names or makes an unknown token.
    pub fn by_pairs<'a>(
        unit: Unit,
        spellings: impl Iterator<Item = (&'a str, Token)>,
        pairs: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Option<Self> {
        let mut merger = Self::new(unit, spellings)?;
        let (mut merges, mut bytes) = (FastMap::default(), Vec::new());
        merges.reserve(pairs.size_hint().1.unwrap_or(0));
        for (rank, (left, right)) in (0..).zip(pairs) {
            bytes.clear();
            let (Some(()), middle) = (unit.read(left, &mut bytes), bytes.len()) else { continue };
            let Some(()) = unit.read(right, &mut bytes) else { continue };
            let pair = [merger.token(&bytes[..middle])?, merger.token(&bytes[middle..])?];
            merges.entry(pair).or_insert(Merge { rank, token: merger.token(&bytes)? });
        }
        merger.ranks = Ranks::ByPair(merges);
        Some(merger)
    }

    /// Joins any neighbours that spell a token, the highest score first. `None` if there are
    /// characters that the vocabulary cannot spell.
    pub fn by_scores<'a>(
        spellings: impl Iterator<Item = (&'a str, Token)>,
        score: impl Fn(Token) -> f32,
    ) -> Option<Self> {
        let merger = Self::new(Unit::Character, spellings)?;
        let rank = |token| {
            // Adding zero removes the sign of zero. Then the bits of negative floats are in order.
            let bits = (score(Token(token)) + 0.0).to_bits();
            if bits >> 31 == 1 { bits } else { bits ^ (u32::MAX >> 1) }
        };
        let ranks = Ranks::ByResult((0..merger.whole.len() as u32).map(rank).collect());
        Some(Self { ranks, ..merger })
    }

    fn new<'a>(unit: Unit, spellings: impl Iterator<Item = (&'a str, Token)>) -> Option<Self> {
        let (mut tokens, mut bytes, mut size) = (FastMap::default(), Vec::new(), 0);
        tokens.reserve(spellings.size_hint().0);
        for (spelling, token) in spellings {
            bytes.clear();
            if unit.read(spelling, &mut bytes).is_some() {
                tokens.insert(Box::<[u8]>::from(&bytes[..]), token);
                size = size.max(token.index() + 1);
            }
        }
        let by_byte = Box::new(std::array::from_fn(|byte| match unit {
            Unit::Byte => tokens.get(&[byte as u8][..]).copied(),
            Unit::Character => tokens.get(format!("<0x{byte:02X}>").as_bytes()).copied(),
        }));
        if unit == Unit::Character && (by_byte.contains(&None) || !tokens.contains_key(&b" "[..])) {
            return None;
        }
        let whole = (0..size).map(|_| AtomicBool::new(false)).collect();
        Some(Self { unit, tokens, by_byte, ranks: Ranks::ByResult(Vec::new()), whole })
    }

    /// Makes a word that spells one of the `chosen` tokens that token, whatever merging would give.
    pub fn keep_whole(&mut self, chosen: impl Fn(&[u8]) -> bool) {
        for (bytes, token) in &self.tokens {
            *self.whole[token.index()].get_mut() = chosen(bytes);
        }
    }

    /// The token that stands for exactly these bytes.
    pub fn token(&self, bytes: &[u8]) -> Option<Token> {
        self.tokens.get(bytes).copied()
    }

    /// Appends the tokens of each word. A byte that has no token is left out.
    pub fn encode<'a>(&self, words: impl Iterator<Item = &'a str>, tokens: &mut Vec<Token>) {
        let mut chain = Chain::default();
        for word in words {
            let spelled = self.token(word.as_bytes());
            if let Some(token) = spelled.filter(|token| self.whole[token.index()].load(Relaxed)) {
                tokens.push(token);
                continue;
            }
            let start = tokens.len();
            self.merge(word, &mut chain, tokens);
            if let Some(token) = spelled.filter(|&token| tokens[start..] == [token]) {
                self.whole[token.index()].store(true, Relaxed);
            }
        }
    }

    fn merge(&self, word: &str, chain: &mut Chain, tokens: &mut Vec<Token>) {
        let bytes = word.as_bytes();
        let of_byte = |byte: &u8| self.by_byte[usize::from(*byte)];
        match self.unit {
            Unit::Byte => chain.reset(bytes.iter().map(|byte| (1, of_byte(byte)))),
            Unit::Character => {
                let characters = word.char_indices().map(|(at, c)| &bytes[at..at + c.len_utf8()]);
                chain.reset(characters.map(|c| (c.len(), self.token(c))));
            }
        }
        match &self.ranks {
            Ranks::ByPair(merges) => {
                chain.merge(|left, right| merges.get(&[left.token?, right.token?]).copied());
            }
            Ranks::ByResult(ranks) => chain.merge(|left, right| {
                let token = self.token(&bytes[left.start..right.end])?;
                Some(Merge { rank: ranks[token.index()], token })
            }),
        }
        for link in chain.links() {
            match link.token {
                Some(token) => tokens.push(token),
                None => tokens.extend(bytes[link.start..link.end].iter().filter_map(of_byte)),
            }
        }
    }
}

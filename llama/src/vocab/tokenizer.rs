//! Turns text into tokens, so that no text can overflow the stack or take quadratic time.

use std::collections::BTreeMap;
use std::thread;

use textgen::{Markers, Placement};

use super::chunks::Cutter;
use super::limits::{self, Limit, RUN_LIMIT};
use super::merging::Merging;
use super::segments::{Segment, Splitter};
use super::table::Table;
use super::wordpiece::WordPiece;
use super::words::Words;
use crate::{Result, Token, raw, threads};

/// What the engine's `std::regex` can take for each byte of a match.
const STACK_PER_BYTE: usize = 512;
/// Chunks up to this length are safe on the caller's stack.
const INLINE_LIMIT: usize = 512;
/// Less text than this is not worth another thread.
const BYTES_PER_THREAD: usize = 16 << 10;
/// A character that no token holds, so that nothing merges with it.
const SENTINEL: &str = "\u{10ffff}";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    SentencePiece,
    BytePair,
    WordPiece,
    Unigram,
    Other,
}

pub struct Tokenizer {
    raw: raw::Vocab,
    pub family: Family,
    /// Whether it puts a space before every text.
    pub adds_space: bool,
    pub table: Table,
    splitter: Splitter,
    cutter: Cutter,
    encoder: Encoder,
}

enum Encoder {
    Merging(Merging),
    WordPiece(WordPiece),
    Engine { limits: Vec<Limit>, words: Words },
}

impl Tokenizer {
    pub fn new(
        raw: raw::Vocab,
        family: Family,
        metadata: &BTreeMap<String, String>,
        merging: Option<Merging>,
    ) -> Result<Self> {
        let stated = metadata.get("tokenizer.ggml.add_space_prefix").map(|value| value == "true");
        let adds_space = match family {
            Family::SentencePiece => stated.unwrap_or(true),
            Family::Unigram => stated.unwrap_or(false),
            Family::WordPiece => true,
            Family::BytePair | Family::Other => false,
        };
        let table = Table::read(&raw)?;
        let (splitter, cutter) = (Splitter::new(&table)?, Cutter::new(&table, family));
        let splitter_name = metadata.get("tokenizer.ggml.pre").map_or("", String::as_str);
        let encoder = match merging {
            Some(merging) => Encoder::Merging(merging),
            None if family == Family::WordPiece => {
                Encoder::WordPiece(WordPiece::new(&table, metadata))
            }
            None => Encoder::Engine { limits: limits::of(splitter_name), words: Words::default() },
        };
        Ok(Self { raw, family, adds_space, table, splitter, cutter, encoder })
    }

    /// A token's bytes within a text. `opens` says whether a leading space is the tokenizer's own.
    #[inline]
    pub fn next_piece(&self, token: Token, opens: &mut bool) -> &[u8] {
        let piece = self.table.piece(token);
        if self.adds_space && std::mem::replace(opens, self.table.attributes(token).is_special()) {
            return piece.strip_prefix(b" ").unwrap_or(piece);
        }
        piece
    }

    pub fn tokenize(
        &self,
        text: &str,
        markers: Markers<'_>,
        placement: Placement,
    ) -> Result<Vec<Token>> {
        let is_control = |token: &Token| self.table.attributes(*token).control;
        let segments = self.splitter.split(&self.table, false, text, markers, placement);
        let parsed = segments
            .iter()
            .filter(|s| matches!(s, Segment::Token(token) if is_control(token)))
            .count();
        let (count, tokens) = (segments.len(), self.tokenize_segments(segments, text.len())?);
        if tokens.iter().copied().filter(is_control).count() == parsed {
            return Ok(tokens);
        }
        // Some vocabularies can merge text into a control token. Their unknown token is one too.
        let broken = self.splitter.split(&self.table, true, text, markers, placement);
        if broken.len() == count { Ok(tokens) } else { self.tokenize_segments(broken, text.len()) }
    }

    fn tokenize_segments(&self, segments: Vec<Segment<'_>>, length: usize) -> Result<Vec<Token>> {
        let mut chunks = Vec::new();
        let mut longest = 0;
        for segment in segments {
            let Segment::Text(mut rest, mut placement) = segment else {
                chunks.push(segment);
                continue;
            };
            while !rest.is_empty() {
                let chunk;
                (chunk, rest) = self.cutter.cut(rest);
                if let Encoder::Engine { limits, .. } = &self.encoder {
                    limits.iter().try_for_each(|limit| limit.check(chunk))?;
                    longest = longest.max(chunk.len());
                }
                chunks.push(Segment::Text(chunk, placement));
                placement = Placement::Continues;
            }
        }
        let workers = (length / BYTES_PER_THREAD).clamp(1, threads::default());
        if workers == 1 && longest <= INLINE_LIMIT {
            return self.tokenize_chunks(&chunks);
        }

        // A match can reach from one run into the next. Pages that are not touched cost nothing.
        let stack = (1 << 20) + STACK_PER_BYTE * longest.min(2 * RUN_LIMIT);
        thread::scope(|scope| {
            let start = |share| {
                let worker = thread::Builder::new().stack_size(stack);
                worker.spawn_scoped(scope, move || self.tokenize_chunks(share))
            };
            let shares = chunks.chunks(chunks.len().div_ceil(workers).max(1));
            let mut tokens = Vec::new();
            for worker in shares.map(start).collect::<Vec<_>>() {
                tokens.extend(threads::join(worker?)?);
            }
            Ok(tokens)
        })
    }

    fn tokenize_chunks(&self, chunks: &[Segment<'_>]) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        for chunk in chunks {
            match *chunk {
                Segment::Token(token) => tokens.push(token),
                Segment::Text(text, placement) => {
                    self.tokenize_text(text, placement, &mut tokens)?
                }
            }
        }
        Ok(tokens)
    }

    fn tokenize_text(
        &self,
        text: &str,
        placement: Placement,
        tokens: &mut Vec<Token>,
    ) -> Result<()> {
        let opens = placement == Placement::Opens;
        match &self.encoder {
            Encoder::Merging(merging) => {
                merging.tokenize(text, opens && self.adds_space, &self.cutter, tokens);
            }
            Encoder::WordPiece(word_piece) => word_piece.tokenize(text, tokens),
            Encoder::Engine { .. } if self.adds_space && !opens => {
                self.tokenize_without_prefix(text, tokens)?;
            }
            Encoder::Engine { words, .. } => self.tokenize_by_engine(text, words, tokens)?,
        }
        Ok(())
    }

    /// From remembered words, where the family allows it.
    fn tokenize_by_engine(&self, text: &str, words: &Words, tokens: &mut Vec<Token>) -> Result<()> {
        let engine = |text: &str, tokens: &mut Vec<Token>| self.raw.tokenize(text, tokens);
        let done = self.family == Family::BytePair
            && words.tokenize(
                &Vec::from_iter(self.cutter.words(text)),
                &self.table,
                engine,
                tokens,
            )?;
        if done { Ok(()) } else { engine(text, tokens) }
    }

    fn tokenize_without_prefix(&self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        if let Some(rest) = text.strip_prefix(' ').filter(|rest| !rest.is_empty()) {
            return self.raw.tokenize(rest, tokens);
        }

        // The engine's space goes to the sentinel, whose tokens are then dropped.
        let start = tokens.len();
        self.raw.tokenize(SENTINEL, tokens)?;
        let surplus = tokens.len() - start;
        tokens.truncate(start);
        self.raw.tokenize(&[SENTINEL, text].concat(), tokens)?;
        tokens.drain(start..tokens.len().min(start + surplus));
        Ok(())
    }
}

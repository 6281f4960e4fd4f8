//! A backend whose logits follow a script, or else are noise that depends on its tokens.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use textgen::state::{Contents, Restored, Sequence};
use textgen::{
    Backend, Error, Markers, Placement, Result, State, Token, TokenKind, Vocabulary,
    VocabularyCache,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const BOS: Token = Token(256);
pub const END: Token = Token(257);

const CONTROLS: &[&str] = &[
    "<s>",
    "<|im_end|>",
    "<|im_start|>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "[THINK]",
    "[/THINK]",
    "<|python_tag|>",
    "<|turn|>",
];
const MARKERS: &[&str] = &["<think>", "</think>", "<tool_call>", "</tool_call>"];
const WORDS: &[&str] =
    &["?\n", "\n\n", "ab", "abc", " the", "{\"", "\":", "\",", " \"", "name", "\"}", "12", "好 "];

/// Bytes, and then the pieces above.
pub struct Pieces(Vec<(Vec<u8>, TokenKind)>, VocabularyCache);

pub static PIECES: LazyLock<Arc<Pieces>> = LazyLock::new(|| {
    let bytes = (0..=255).map(|byte| (vec![byte], TokenKind::Text));
    let kinds =
        [(CONTROLS, TokenKind::Control), (MARKERS, TokenKind::Marker), (WORDS, TokenKind::Text)];
    let named =
        kinds.into_iter().flat_map(|(all, kind)| all.iter().map(move |&p| (p.into(), kind)));
    Arc::new(Pieces(bytes.chain(named).collect(), VocabularyCache::default()))
});

pub fn token(piece: &str) -> Token {
    Token(PIECES.0.iter().position(|(bytes, _)| bytes == piece.as_bytes()).unwrap() as u32)
}

fn bytes_of(tokens: &[Token]) -> Vec<u8> {
    tokens.iter().flat_map(|&token| PIECES.piece(token)).copied().collect()
}

/// The text of tokens, with control tokens spelled out.
pub fn spell(tokens: &[Token]) -> String {
    String::from_utf8_lossy(&bytes_of(tokens)).into()
}

impl Vocabulary for Pieces {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn piece(&self, token: Token) -> &[u8] {
        self.0.get(token.index()).map_or(&[], |(piece, _)| piece)
    }

    fn kind(&self, token: Token) -> TokenKind {
        self.0.get(token.index()).map_or(TokenKind::Control, |&(_, kind)| kind)
    }

    fn is_end(&self, token: Token) -> bool {
        token == END
    }

    fn bos(&self) -> Option<Token> {
        Some(BOS)
    }

    fn eos(&self) -> Option<Token> {
        Some(END)
    }

    fn wants_bos(&self) -> bool {
        true
    }

    fn adds_space_prefix(&self) -> bool {
        false
    }

    fn tokenize(&self, text: &str, markers: Markers<'_>, _: Placement) -> Result<Vec<Token>> {
        let (text, mut tokens, mut at) = (text.as_bytes(), Vec::new(), 0);
        while at < text.len() {
            let fits = |&id: &usize| {
                let (piece, kind) = &self.0[id];
                let apart = |span: &Range<usize>| span.end <= at || at + piece.len() <= span.start;
                text[at..].starts_with(piece)
                    && match markers {
                        _ if *kind == TokenKind::Text => true,
                        Markers::AsText => false,
                        Markers::Parse => true,
                        Markers::ParseOutside(spans) => spans.iter().all(apart),
                    }
            };
            let longest = (256..self.size()).filter(fits).max_by_key(|&id| self.0[id].0.len());
            let id = longest.unwrap_or(text[at].into());
            tokens.push(Token(id as u32));
            at += self.0[id].0.len();
        }
        Ok(tokens)
    }

    fn cache(&self) -> Option<&VocabularyCache> {
        Some(&self.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    /// It can rewind and cut.
    Shifting,
    /// It can rewind, but not cut.
    Fixed,
    /// It can do neither.
    Recurrent,
}

#[derive(Clone, Debug)]
pub struct Scripted {
    /// After the last of these, it writes a reply.
    pub opening: &'static str,
    /// One for each opening in the text. The last serves for all that follow.
    pub replies: Vec<String>,
    pub window: Option<usize>,
    pub memory: Memory,
    pub metadata: HashMap<&'static str, &'static str>,
    /// The size of each batch so far.
    pub batches: Vec<usize>,
    /// It fails when asked to hold more tokens than this.
    pub breaks_after: usize,
    held: Vec<Token>,
    logits: Option<Vec<f32>>,
}

impl Scripted {
    pub fn noise() -> Self {
        Self {
            opening: "assistant\n",
            replies: Vec::new(),
            window: Some(4096),
            memory: Memory::Shifting,
            metadata: [("tokenizer.chat_template", "chatml")].into(),
            batches: Vec::new(),
            breaks_after: usize::MAX,
            held: Vec::new(),
            logits: None,
        }
    }

    pub fn replying(replies: &[&str]) -> Self {
        Self { replies: replies.iter().map(|&reply| reply.into()).collect(), ..Self::noise() }
    }

    /// One that writes `text` after BOS.
    pub fn writing(text: &str) -> Self {
        Self::replying(&[text]).after("<s>")
    }

    pub fn after(self, opening: &'static str) -> Self {
        Self { opening, ..self }
    }

    pub fn holding(self, window: Option<usize>, memory: Memory) -> Self {
        Self { window, memory, ..self }
    }

    pub fn evaluated(&self) -> usize {
        self.batches.iter().sum()
    }

    pub fn predict(&self, tokens: &[Token]) -> Vec<f32> {
        let text = bytes_of(tokens);
        let seed = xxh3_64_with_seed(&text, tokens.len() as u64);
        let noise =
            |id: usize| (xxh3_64_with_seed(&[id as u8], seed ^ id as u64) % 999) as f32 / 250.0;
        let mut logits: Vec<f32> = (0..PIECES.size()).map(noise).collect();
        let opening = self.opening.as_bytes();
        let starts: Vec<_> = (0..=text.len()).filter(|&at| text[..at].ends_with(opening)).collect();
        if let (Some(&start), Some(last)) = (starts.last(), self.replies.last()) {
            let reply = self.replies.get(starts.len() - 1).unwrap_or(last).as_bytes();
            let rest = reply.strip_prefix(&text[start..]).unwrap_or_default();
            logits[END.index()] = 20.0;
            for (logit, (piece, _)) in logits.iter_mut().zip(&PIECES.0) {
                if rest.starts_with(piece) {
                    *logit = 30.0 + 10.0 * piece.len() as f32;
                }
            }
        }
        logits
    }
}

impl Backend for Scripted {
    fn vocabulary(&self) -> Result<Arc<dyn Vocabulary>> {
        Ok(PIECES.clone())
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).copied()
    }

    fn window(&self) -> Option<usize> {
        self.window
    }

    fn held(&self) -> &[Token] {
        &self.held
    }

    fn extend(&mut self, tokens: &[Token]) -> Result<()> {
        let length = self.held.len() + tokens.len();
        assert!(!tokens.is_empty() && length <= self.window.unwrap_or(usize::MAX));
        self.held.extend(tokens);
        if length > self.breaks_after {
            self.truncate(self.breaks_after)?;
            return Err(Error::Engine("it broke".into()));
        }
        self.batches.push(tokens.len());
        self.logits = Some(self.predict(&self.held));
        Ok(())
    }

    fn next_logits(&self) -> Option<&[f32]> {
        self.logits.as_deref()
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        if length < self.held.len() {
            self.held.truncate(if self.memory == Memory::Recurrent { 0 } else { length });
            self.logits = None;
        }
        Ok(())
    }

    fn cut(&mut self, indices: Range<usize>) -> Result<bool> {
        if self.memory == Memory::Shifting {
            self.held.drain(indices);
            self.logits = None;
        }
        Ok(self.memory == Memory::Shifting)
    }

    fn save_state(&mut self) -> Result<State> {
        let sequence = Sequence {
            tokens: self.held.clone(),
            positions: (0..self.held.len() as u32).collect(),
            logits: self.logits.clone().unwrap_or_default(),
            ..Sequence::default()
        };
        let (engine, sequences) = ("scripted".into(), vec![sequence]);
        Ok(State::from_contents(Contents { engine, sequences, ..Contents::default() }))
    }

    fn restore_state(&mut self, state: &State) -> Result<Restored> {
        let sequence = &state.contents().sequences[0];
        if sequence.tokens.len() > self.window.unwrap_or(usize::MAX) {
            return Err(Error::StateMismatch("it does not fit".into()));
        }
        self.held = sequence.tokens.clone();
        self.logits = Some(sequence.logits.clone()).filter(|logits| !logits.is_empty());
        Ok(Restored::Loaded)
    }
}

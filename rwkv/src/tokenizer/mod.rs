//! Turning text into tokens. RWKV's model files hold no tokenizer.

mod byte_pair;
mod world;

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use byte_pair::BytePair;
use engine_support::model_file::invalid;

use crate::backend::{Markers, Placement, VocabularyCache};
use crate::{Error, Result, Token, TokenKind, Vocabulary};

/// Ends a text, and so also comes before one.
const END: Token = Token(0);
const END_SPELLING: &str = "<|endoftext|>";

const MOST_TOKENS: usize = 1 << 20;
const LARGEST_FILE: u64 = 64 << 20;

/// Turns text into a model's tokens and back. [`Model::tokenizer`](crate::Model::tokenizer) has
/// the right one. It is cheap to clone.
///
/// ```
/// let tokenizer = rwkv::Tokenizer::world();
/// let tokens = tokenizer.encode("Hello, 世界")?;
/// assert_eq!(tokenizer.decode(&tokens)?, "Hello, 世界");
/// # Ok::<(), rwkv::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    table: Arc<Table>,
    /// The model's vocabulary, which may end in unused tokens.
    size: usize,
    cache: Arc<VocabularyCache>,
}

struct Table {
    /// By token. An unused one's is empty.
    pieces: Vec<Vec<u8>>,
    controls: Finder,
    rule: Rule,
}

enum Rule {
    LongestMatch(Finder),
    BytePair(Box<BytePair>),
}

/// Finds some tokens' spellings in a text, the longest first.
struct Finder {
    automaton: AhoCorasick,
    tokens: Vec<Token>,
}

impl Finder {
    fn new(tokens: Vec<Token>, pieces: &[Vec<u8>]) -> Result<Self, String> {
        // The default, faster automaton needs several times the memory.
        let automaton = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .dense_depth(1)
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|token| &pieces[token.index()]));
        Ok(Self { automaton: automaton.map_err(|error| error.to_string())?, tokens })
    }

    fn find_in(&self, text: &str) -> impl Iterator<Item = (Range<usize>, Token)> {
        self.automaton.find_iter(text).map(|found| (found.range(), self.tokens[found.pattern()]))
    }
}

/// Pushes the tokens that were `found` in `text`, and has `encode` push the text between them.
fn encode_around(
    text: &str,
    found: impl Iterator<Item = (Range<usize>, Token)>,
    tokens: &mut Vec<Token>,
    encode: impl Fn(&str, &mut Vec<Token>),
) {
    let mut done = 0;
    for (range, token) in found {
        encode(&text[done..range.start], tokens);
        tokens.push(token);
        done = range.end;
    }
    encode(&text[done..], tokens);
}

/// Stores a token's bytes.
fn define(pieces: &mut Vec<Vec<u8>>, id: usize, piece: Vec<u8>) -> Result<Token, String> {
    if id >= MOST_TOKENS || piece.is_empty() {
        return Err(format!("token {id} is empty or past the limit of {MOST_TOKENS}"));
    }
    pieces.resize(pieces.len().max(id + 1), Vec::new());
    pieces[id] = piece;
    Ok(Token(id as u32))
}

/// Checks that each byte that UTF-8 can have is a token, since text that needed a missing one
/// would be lost.
fn check_bytes(pieces: &[Vec<u8>], tokens: impl Iterator<Item = Token>) -> Result<(), String> {
    let mut has = [false; 256];
    for token in tokens {
        if let [byte] = pieces[token.index()][..] {
            has[usize::from(byte)] = true;
        }
    }
    match (0..0xc0).chain(0xc2..0xf5).find(|&byte: &usize| !has[byte]) {
        Some(byte) => Err(format!("it has no token for the byte {byte:#04x}")),
        None => Ok(()),
    }
}

/// The sizes of the models that a tokenizer fits: they pad their vocabulary to a round number.
fn padded(tokens: usize) -> RangeInclusive<usize> {
    tokens..=tokens.next_multiple_of(512)
}

impl Tokenizer {
    /// The tokenizer of the World models, and of RWKV-7's G series. It is built in.
    pub fn world() -> Self {
        Self::of(world::parse(world::BUILT_IN).expect("the built-in vocabulary is valid"))
    }

    /// A token for each byte, as test models take. Token 0 ends a text, so text cannot hold NUL.
    pub fn bytes() -> Self {
        let pieces = (0..=u8::MAX).map(|byte| vec![byte]).collect();
        Self::of(world::table(pieces).expect("256 patterns are within every limit"))
    }

    /// Reads `20B_tokenizer.json`, or a vocabulary in the format of `rwkv_vocab_v20230424.txt`.
    ///
    /// # Errors
    /// [`Error::File`] when it cannot be read; [`Error::InvalidModel`] when it is neither.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.metadata().map_err(Error::in_file(path))?.len() > LARGEST_FILE {
            return Err(invalid(path, "it is over 64 MiB, so it is not a tokenizer"));
        }
        let text = std::fs::read_to_string(path).map_err(Error::in_file(path))?;
        let text = text.trim_start_matches('\u{feff}');
        let parse =
            if text.trim_start().starts_with('{') { byte_pair::parse } else { world::parse };
        parse(text).map(Self::of).map_err(|reason| invalid(path, reason))
    }

    /// Turns text into tokens. Text that spells `<|endoftext|>` stays text.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a NUL with the [byte](Self::bytes) tokenizer.
    pub fn encode(&self, text: &str) -> Result<Vec<Token>> {
        self.tokenize(text, Markers::AsText, Placement::Opens)
    }

    /// Turns tokens into text, leaving out control tokens. A broken character becomes U+FFFD; to
    /// stream, pass each [`piece`](Vocabulary::piece) to a [`Utf8Decoder`](crate::Utf8Decoder).
    ///
    /// # Errors
    /// [`Error::InvalidToken`].
    pub fn decode(&self, tokens: &[Token]) -> Result<String> {
        Token::check_all(tokens, self.size)?;
        let text = tokens.iter().filter(|&&token| self.kind(token) == TokenKind::Text);
        let bytes: Vec<u8> = text.flat_map(|&token| self.piece(token)).copied().collect();
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn of(table: Table) -> Self {
        Self { size: table.pieces.len(), table: Arc::new(table), cache: Arc::default() }
    }

    /// The tokenizer for a model of `size` tokens at `model`.
    pub(crate) fn choose(size: usize, model: &Path) -> Result<Self> {
        const NAME_ONE: &str = "name one with `ModelOptions::tokenizer`";
        let chosen = if size == 256 {
            Self::bytes()
        } else if padded(world::TOKENS).contains(&size) {
            Self::world()
        } else if padded(byte_pair::TOKENS_20B).contains(&size) {
            let files = ["20B_tokenizer.json", "tokenizer.json"].map(|f| model.with_file_name(f));
            Self::load(files.iter().find(|file| file.exists()).ok_or_else(|| {
                Error::Unsupported(format!(
                    "this model needs the 20B tokenizer; save the `tokenizer.json` of the hub's \
                     EleutherAI/gpt-neox-20b as {}, or {NAME_ONE}",
                    files[0].display()
                ))
            })?)?
        } else {
            let reason = format!("no usual tokenizer has this model's {size} tokens; {NAME_ONE}");
            return Err(Error::Unsupported(reason));
        };
        chosen.fitted(size)
    }

    /// This tokenizer, for a model of `size` tokens.
    pub(crate) fn fitted(self, size: usize) -> Result<Self> {
        let own = self.table.pieces.len();
        if !padded(own).contains(&size) {
            let reason = format!("the tokenizer has {own} tokens, but the model has {size}");
            return Err(Error::InvalidArgument(reason));
        }
        Ok(Self { table: self.table, size, cache: Arc::default() })
    }

    /// The name of the built-in chat template. Of the 20B models, only Raven was trained to chat.
    pub(crate) fn chat_format(&self) -> &'static str {
        match self.table.rule {
            Rule::LongestMatch(_) => "rwkv-world",
            Rule::BytePair(_) => "rwkv-raven",
        }
    }
}

impl Vocabulary for Tokenizer {
    fn size(&self) -> usize {
        self.size
    }

    fn piece(&self, token: Token) -> &[u8] {
        self.table.pieces.get(token.index()).map_or(&[], Vec::as_slice)
    }

    fn kind(&self, token: Token) -> TokenKind {
        let is_control =
            self.piece(token).is_empty() || self.table.controls.tokens.contains(&token);
        if is_control { TokenKind::Control } else { TokenKind::Text }
    }

    fn is_end(&self, token: Token) -> bool {
        token == END
    }

    fn bos(&self) -> Option<Token> {
        Some(END)
    }

    fn eos(&self) -> Option<Token> {
        Some(END)
    }

    fn wants_bos(&self) -> bool {
        false
    }

    fn adds_space_prefix(&self) -> bool {
        false
    }

    fn tokenize(&self, text: &str, markers: Markers<'_>, _: Placement) -> Result<Vec<Token>> {
        let Table { controls, rule, .. } = &*self.table;
        if self.piece(END) == [0] && text.contains('\0') {
            return Err(Error::InvalidArgument("the byte tokenizer has no token for NUL".into()));
        }
        let parsed = controls.find_in(text).filter(|(range, _)| markers.parses(range.clone()));
        let mut tokens = Vec::new();
        encode_around(text, parsed, &mut tokens, |text, tokens| match rule {
            Rule::LongestMatch(finder) => tokens.extend(finder.find_in(text).map(|found| found.1)),
            Rule::BytePair(rule) => rule.encode(text, tokens),
        });
        // In training, a blank line before more text was always two tokens.
        if let Rule::BytePair(rule) = rule
            && tokens.pop_if(|last| self.piece(*last) == b"\n\n").is_some()
        {
            tokens.extend([rule.line_break; 2]);
        }
        Ok(tokens)
    }

    fn cache(&self) -> Option<&VocabularyCache> {
        Some(&self.cache)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("size", &self.size).finish_non_exhaustive()
    }
}

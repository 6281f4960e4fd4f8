mod chunks;
mod decoder;
mod limits;
mod merging;
mod segments;
mod table;
mod tokenizer;
mod wordpiece;
mod words;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use decoder::Decoder;
use merging::Merging;
pub(crate) use table::Attributes;
use table::Table;
use textgen::{Markers, Placement, TokenKind, Vocabulary, VocabularyCache};
pub(crate) use tokenizer::Family;
use tokenizer::Tokenizer;

use crate::model::files::GgufFile;
use crate::{Error, ModelOptions, Result, Token, raw, threads};

/// A model's tokens and tokenizer: a cheap handle that threads can share.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let vocab = llama::Vocab::load("model.gguf")?;
/// let tokens = vocab.encode("Hello")?;
/// assert_eq!(vocab.decode(&tokens)?, "Hello");
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "llama_vocab")]
pub struct Vocab(Arc<Shared>);

struct Shared {
    size: usize,
    special: SpecialTokens,
    tokenizer: Option<Tokenizer>,
    cache: VocabularyCache,
}

/// The tokens that have a role of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpecialTokens {
    /// Begins a text.
    pub bos: Option<Token>,
    /// Ends a text.
    pub eos: Option<Token>,
    /// Ends a turn of a chat.
    pub end_of_turn: Option<Token>,
    /// Stands between two texts.
    pub separator: Option<Token>,
    /// A line break.
    pub newline: Option<Token>,
    /// Fills unused places.
    pub padding: Option<Token>,
    /// Hides a token that is to be guessed.
    pub mask: Option<Token>,
    /// Starts the text before a gap to fill in.
    pub infill_prefix: Option<Token>,
    /// Starts the text after the gap.
    pub infill_suffix: Option<Token>,
    /// Asks for the gap's text.
    pub infill_middle: Option<Token>,
    /// Whether the model expects `bos` before a text.
    pub wants_bos: bool,
    /// Whether the model expects `eos` after a text that it embeds.
    pub wants_eos: bool,
    /// Whether the model expects `separator` between two texts.
    pub wants_separator: bool,
}

/// The choices of [`Vocab::encode_with`]. By default nothing is added, and markers stay text.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct EncodeOptions {
    bos: bool,
    parse_markers: bool,
}

impl EncodeOptions {
    /// Starts with exactly one BOS token, if the model [wants it](SpecialTokens::wants_bos).
    pub fn bos(mut self, bos: bool) -> Self {
        self.bos = bos;
        self
    }

    /// Turns spellings such as `<|im_end|>` into their tokens. Never use it on users' text.
    pub fn parse_markers(mut self, parse: bool) -> Self {
        self.parse_markers = parse;
        self
    }
}

impl Vocab {
    /// Loads only the vocabulary of a GGUF file, without its weights.
    ///
    /// # Errors
    /// As [`Model::load`](crate::Model::load).
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let mut files = GgufFile::open_with_siblings(path.as_ref())?;
        let lists = files[0].header.lists.take();
        let paths: Vec<_> = files.iter().map(|file| file.path.as_path()).collect();
        let load = || raw::Model::load(&paths, &ModelOptions::default(), true, &|_| true);
        Ok(Self::beside(load, lists, &files[0].header.metadata)?.1)
    }

    /// Runs `load`, and meanwhile indexes the header's `lists` on another thread.
    pub(crate) fn beside(
        load: impl FnOnce() -> Result<raw::Model>,
        lists: Option<raw::Lists>,
        metadata: &BTreeMap<String, String>,
    ) -> Result<(Arc<raw::Model>, Self)> {
        let (model, merging) = std::thread::scope(|scope| {
            let index = move || Merging::new(&lists?, metadata);
            let merging = std::thread::Builder::new().spawn_scoped(scope, index)?;
            Ok::<_, Error>((Arc::new(load()?), threads::join(merging)))
        })?;
        let raw = raw::Vocab::new(Arc::clone(&model));
        let (size, special) = (raw.size(), raw.special_tokens());
        let tokenizer = raw
            .family()
            .map(|family| Tokenizer::new(raw, family, metadata, merging))
            .transpose()?;
        let shared = Shared { size, special, tokenizer, cache: VocabularyCache::default() };
        Ok((model, Self(Arc::new(shared))))
    }

    /// The number of tokens.
    #[doc(alias = "llama_vocab_n_tokens")]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Whether it has a tokenizer. Without one, a model still takes token numbers.
    pub fn has_tokenizer(&self) -> bool {
        self.0.tokenizer.is_some()
    }

    /// The tokens that have a role of their own.
    #[doc(alias = "llama_vocab_bos", alias = "llama_vocab_eos")]
    #[doc(alias = "llama_vocab_eot", alias = "llama_vocab_sep")]
    #[doc(alias = "llama_vocab_nl", alias = "llama_vocab_pad")]
    #[doc(alias = "llama_vocab_mask", alias = "llama_vocab_fim_pre")]
    #[doc(alias = "llama_vocab_fim_suf", alias = "llama_vocab_fim_mid")]
    #[doc(alias = "llama_vocab_get_add_bos", alias = "llama_vocab_get_add_eos")]
    #[doc(alias = "llama_vocab_get_add_sep")]
    pub fn special(&self) -> &SpecialTokens {
        &self.0.special
    }

    /// Turns text into tokens. No BOS is added, and markers stay text.
    ///
    /// # Errors
    /// [`Error::Unsupported`] without a tokenizer; [`Error::InvalidArgument`], with some of the
    /// rarer tokenizers, for more than 1 MiB of text in which no word ends at white space.
    #[doc(alias = "llama_tokenize")]
    pub fn encode(&self, text: &str) -> Result<Vec<Token>> {
        self.encode_with(text, EncodeOptions::default())
    }

    /// [`encode`](Self::encode), with choices for BOS and markers.
    ///
    /// # Errors
    /// As `encode`.
    pub fn encode_with(&self, text: &str, options: EncodeOptions) -> Result<Vec<Token>> {
        let markers = if options.parse_markers { Markers::Parse } else { Markers::AsText };
        let mut tokens = self.tokenize(text, markers, Placement::Opens)?;
        if let Some(bos) = self.special().bos.filter(|_| options.bos && self.wants_bos())
            && tokens.first() != Some(&bos)
        {
            tokens.insert(0, bos);
        }
        Ok(tokens)
    }

    /// The bytes of a token, which may be part of a character. A marker gives its spelling.
    ///
    /// They are borrowed, so appending them to a buffer of yours allocates nothing else.
    ///
    /// # Errors
    /// [`Error::InvalidToken`]; [`Error::Unsupported`] without a tokenizer.
    #[doc(alias = "llama_token_to_piece")]
    pub fn bytes(&self, token: Token) -> Result<&[u8]> {
        Ok(self.table_with(token)?.piece(token))
    }

    /// Copies a token's [`bytes`](Self::bytes) to the start of `buffer`, and returns their number.
    ///
    /// # Errors
    /// As `bytes`; [`Error::InvalidArgument`] when the buffer is too short.
    pub fn bytes_into(&self, token: Token, buffer: &mut [u8]) -> Result<usize> {
        let (bytes, room) = (self.bytes(token)?, buffer.len());
        let start = buffer.get_mut(..bytes.len()).ok_or_else(|| {
            Error::InvalidArgument(format!("token {token} has {} bytes, not {room}", bytes.len()))
        })?;
        start.copy_from_slice(bytes);
        Ok(bytes.len())
    }

    /// What a token stands for.
    ///
    /// # Errors
    /// As [`bytes`](Self::bytes).
    #[doc(alias = "llama_vocab_is_control", alias = "llama_vocab_get_attr")]
    pub fn kind(&self, token: Token) -> Result<TokenKind> {
        Ok(self.table_with(token)?.kind(token))
    }

    /// Whether a model ends its text or turn with this token.
    #[doc(alias = "llama_vocab_is_eog")]
    pub fn is_end(&self, token: Token) -> bool {
        self.table_with(token).is_ok_and(|table| table.attributes(token).ends)
    }

    /// The text of these tokens, with markers spelled out. Bytes that are not UTF-8 become U+FFFD.
    ///
    /// This undoes [`encode`](Self::encode) unless the tokenizer drops something, as WordPiece
    /// drops letter case and some vocabularies drop control characters.
    ///
    /// # Errors
    /// As [`bytes`](Self::bytes).
    #[doc(alias = "llama_detokenize")]
    pub fn decode(&self, tokens: &[Token]) -> Result<String> {
        let (mut bytes, mut opens) = (Vec::with_capacity(4 * tokens.len()), true);
        for &token in tokens {
            self.check(token)?;
            bytes.extend_from_slice(self.tokenizer()?.next_piece(token, &mut opens));
        }
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|broken| String::from_utf8_lossy(broken.as_bytes()).into_owned()))
    }

    /// Starts decoding a stream of tokens.
    pub fn decoder(&self) -> Decoder {
        Decoder::new(self.clone())
    }

    pub(crate) fn check(&self, token: Token) -> Result<()> {
        if token.index() < self.size() {
            return Ok(());
        }
        Err(Error::InvalidToken { token, size: self.size() })
    }

    pub(crate) fn family(&self) -> Result<Family> {
        Ok(self.tokenizer()?.family)
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        let tokenizer = self.0.tokenizer.as_ref();
        tokenizer.ok_or_else(|| Error::Unsupported("the model has no tokenizer".into()))
    }

    fn table_with(&self, token: Token) -> Result<&Table> {
        self.check(token)?;
        Ok(&self.tokenizer()?.table)
    }
}

impl Vocabulary for Vocab {
    fn size(&self) -> usize {
        self.0.size
    }

    fn piece(&self, token: Token) -> &[u8] {
        self.bytes(token).unwrap_or_default()
    }

    fn kind(&self, token: Token) -> TokenKind {
        Vocab::kind(self, token).unwrap_or(TokenKind::Control)
    }

    fn is_end(&self, token: Token) -> bool {
        Vocab::is_end(self, token)
    }

    fn bos(&self) -> Option<Token> {
        self.special().bos
    }

    fn eos(&self) -> Option<Token> {
        self.special().eos
    }

    fn wants_bos(&self) -> bool {
        self.special().wants_bos
    }

    fn adds_space_prefix(&self) -> bool {
        self.tokenizer().is_ok_and(|tokenizer| tokenizer.adds_space)
    }

    fn tokenize(
        &self,
        text: &str,
        markers: Markers<'_>,
        placement: Placement,
    ) -> Result<Vec<Token>> {
        self.tokenizer()?.tokenize(text, markers, placement)
    }

    fn cache(&self) -> Option<&VocabularyCache> {
        Some(&self.0.cache)
    }
}

impl fmt::Debug for Vocab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vocab").field("size", &self.size()).finish_non_exhaustive()
    }
}

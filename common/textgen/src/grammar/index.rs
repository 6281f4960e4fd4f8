//! A vocabulary as the grammar engine sees it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use llguidance::api::TopLevelGrammar;
use llguidance::panic_utils::catch_unwind;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::{engine_failed, failed, limits, on_deep_stack};
use crate::{Markers, Placement, Result, Token, TokenKind, Vocabulary};

pub(crate) struct Index {
    factory: ParserFactory,
    /// The tokens that end a text.
    pub(super) ends: Vec<Token>,
    users: Arc<Users>,
}

/// Handles to the vocabulary, of which one is alive while any grammar is at work. They are weak,
/// because the vocabulary's cache owns the index.
#[derive(Default)]
struct Users(Mutex<Vec<Weak<dyn Vocabulary>>>);

impl Users {
    fn any(&self) -> Option<Arc<dyn Vocabulary>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().find_map(Weak::upgrade)
    }
}

struct Tokenizer {
    trie: TokTrie,
    users: Arc<Users>,
}

impl Index {
    pub fn new(vocabulary: &dyn Vocabulary) -> Result<Self, String> {
        let size = vocabulary.size() as u32;
        // Markers count as their spelling. The engine's own end token is one past the real ones.
        let word = |token: Token| {
            let piece = vocabulary.piece(token);
            let is_text = vocabulary.kind(token) != TokenKind::Control && !vocabulary.is_end(token);
            match is_text && !piece.is_empty() && !piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
                true => piece.to_vec(),
                false => {
                    [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<{token}>").as_bytes()].concat()
                }
            }
        };
        let words: Vec<Vec<u8>> = (0..=size).map(Token).map(word).collect();
        let ends = (0..size).map(Token).filter(|&token| vocabulary.is_end(token)).collect();
        let users = Arc::<Users>::default();
        // The engine asserts its limits on a vocabulary.
        let build = AssertUnwindSafe(|| {
            let trie = TokTrie::from(&TokRxInfo::new(size + 1, size), &words);
            ParserFactory::new_simple(
                &(Arc::new(Tokenizer { trie, users: users.clone() }) as TokEnv),
            )
        });
        let factory = catch_unwind(build);
        Self::with_factory(factory, ends, users)
    }

    pub(super) fn of_bytes() -> Result<&'static Self> {
        static BYTES: LazyLock<Result<Index, String>> = LazyLock::new(|| {
            let factory = ParserFactory::new_simple(&ApproximateTokEnv::single_byte_env());
            Index::with_factory(factory, Vec::new(), Arc::default())
        });
        BYTES.as_ref().map_err(failed)
    }

    fn with_factory(
        factory: Result<ParserFactory, impl ToString>,
        ends: Vec<Token>,
        users: Arc<Users>,
    ) -> Result<Self, String> {
        let mut factory = factory.map_err(|error| error.to_string())?;
        factory.quiet();
        let size = factory.tok_env().tok_trie().vocab_size();
        let limits = factory.limits_mut();
        limits.verbose_errors = false;
        // GBNF that is matched by the character makes parser items for every token it allows.
        limits.step_max_items = limits.step_max_items.max(size * 100);
        Ok(Self { factory, ends, users })
    }

    /// Lets the index tokenize with `vocabulary` for as long as the caller keeps it.
    pub(super) fn lend(&self, vocabulary: &Arc<dyn Vocabulary>) {
        let mut users = self.users.0.lock().unwrap_or_else(PoisonError::into_inner);
        let user = Arc::downgrade(vocabulary);
        users.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&user));
        users.push(user);
    }

    /// Compiles a grammar. See [`limits::check_rules`] for `terminal_length`.
    pub(super) fn matcher(&self, lark: String, terminal_length: usize) -> Result<Matcher> {
        on_deep_stack(|| {
            let grammar = TopLevelGrammar::from_lark(lark);
            let compile = AssertUnwindSafe(|| self.factory.create_parser(grammar));
            let parser = catch_unwind(compile).map_err(engine_failed)?;
            limits::check_rules(parser.parser.grammar(), terminal_length)?;
            Ok(Matcher::new(Ok(parser)))
        })
    }
}

impl TokenizerEnv for Tokenizer {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    /// The model's own tokens for forced text, unless they do not spell it exactly.
    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            let tokens = (self.users.any())
                .and_then(|v| v.tokenize(text, Markers::Parse, Placement::Continues).ok());
            let ids = tokens.map(|tokens| tokens.iter().map(|token| token.0).collect::<Vec<_>>());
            ids.filter(|ids| self.trie.decode_raw(ids) == text.as_bytes())
                .unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}

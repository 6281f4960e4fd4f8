use std::fmt;
use std::sync::Arc;

use crate::sampling::Settings;
use crate::{Backend, Error, Result, Token, Vocabulary};

/// Holds the index of a vocabulary that grammars use, which is built when first needed.
#[derive(Default)]
pub struct VocabularyCache {
    #[cfg(feature = "grammar")]
    index: std::sync::OnceLock<Result<crate::grammar::Index, String>>,
}

impl fmt::Debug for VocabularyCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VocabularyCache").finish_non_exhaustive()
    }
}

/// What generation needs to know about a model: its vocabulary and its sampling defaults.
///
/// It is cheap to clone and holds no context, so a scheduler can share it between requests.
#[derive(Clone)]
pub struct TextModel {
    pub(crate) vocabulary: Arc<dyn Vocabulary>,
    pub(crate) sampling: Settings,
    /// For a vocabulary with no cache of its own.
    #[cfg(feature = "grammar")]
    cache: Arc<VocabularyCache>,
}

impl TextModel {
    /// Describes the model that `backend` evaluates.
    ///
    /// # Errors
    /// When the model has no tokenizer.
    pub fn of(backend: &(impl Backend + ?Sized)) -> Result<Self> {
        let sampling = Settings::from_metadata(|key| backend.metadata(key));
        Ok(Self {
            vocabulary: backend.vocabulary()?,
            sampling,
            #[cfg(feature = "grammar")]
            cache: Arc::default(),
        })
    }

    /// The model's tokenizer.
    pub fn vocabulary(&self) -> &dyn Vocabulary {
        &*self.vocabulary
    }

    pub(crate) fn check_tokens(&self, tokens: &[Token]) -> Result<()> {
        Token::check_all(tokens, self.vocabulary.size())
    }

    /// The token to generate from when there is no prompt.
    pub(crate) fn opening(&self) -> Result<Token> {
        let reason = "the model has no BOS token to start from; give it some text first";
        self.vocabulary.bos().ok_or_else(|| Error::InvalidArgument(reason.into()))
    }

    /// The tokens of a short text of the template's, or none if the tokenizer fails.
    #[cfg(feature = "chat")]
    pub(crate) fn markup_tokens(&self, markup: &str) -> Vec<Token> {
        let tokens =
            self.vocabulary.tokenize(markup, crate::Markers::Parse, crate::Placement::Continues);
        tokens.unwrap_or_default()
    }

    /// The control tokens that a short text of the template's spells.
    #[cfg(feature = "chat")]
    pub(crate) fn controls(&self, markup: &str) -> impl Iterator<Item = Token> {
        self.markup_tokens(markup).into_iter().filter(|&token| self.is_control(token))
    }

    #[cfg(feature = "chat")]
    pub(crate) fn is_control(&self, token: Token) -> bool {
        self.vocabulary.kind(token) == crate::TokenKind::Control
    }

    #[cfg(feature = "grammar")]
    pub(crate) fn grammar_index(&self) -> Result<&crate::grammar::Index> {
        let cache = self.vocabulary.cache().unwrap_or(&self.cache);
        let index = cache.index.get_or_init(|| crate::grammar::Index::new(self.vocabulary()));
        index.as_ref().map_err(|reason| Error::Grammar(reason.clone()))
    }
}

impl fmt::Debug for TextModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextModel").field("sampling", &self.sampling).finish_non_exhaustive()
    }
}

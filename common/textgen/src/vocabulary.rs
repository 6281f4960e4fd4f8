use std::ops::Range;

use crate::{Result, Token, VocabularyCache};

/// What a token stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A piece of ordinary text.
    Text,
    /// A marker that a model writes within its output, such as `<think>` or `<tool_call>`.
    Marker,
    /// A marker that structures the prompt and is no part of the text, such as `<|im_end|>`.
    Control,
}

/// Where text that spells a marker or control token becomes that token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Markers<'a> {
    /// Nowhere: all of it stays text.
    #[default]
    AsText,
    /// Everywhere. Only for text that the program itself wrote.
    Parse,
    /// Wherever it does not overlap one of these byte ranges, which are sorted and disjoint.
    ParseOutside(&'a [Range<usize>]),
}

impl Markers<'_> {
    /// Whether a spelling at these bytes of the text becomes its token. For engine crates.
    #[doc(hidden)]
    pub fn parses(self, found: Range<usize>) -> bool {
        match self {
            Self::AsText => false,
            Self::Parse => true,
            Self::ParseOutside(ranges) => {
                let later = &ranges[ranges.partition_point(|range| range.end <= found.start)..];
                later.iter().take_while(|range| range.start < found.end).all(Range::is_empty)
            }
        }
    }
}

/// What comes before a text. Some tokenizers add a space to a text that opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Nothing, or a marker or control token.
    #[default]
    Opens,
    /// Other text, which this one continues.
    Continues,
}

/// An engine's tokenizer.
pub trait Vocabulary: Send + Sync {
    /// The number of tokens, which is also the number of logits.
    fn size(&self) -> usize;

    /// The bytes of a token; markers give their spelling. Empty for a token out of range.
    fn piece(&self, token: Token) -> &[u8];

    /// What a token stands for. [`TokenKind::Control`] for a token out of range.
    fn kind(&self, token: Token) -> TokenKind;

    /// Whether a model ends its text or turn with this token.
    fn is_end(&self, token: Token) -> bool;

    /// The beginning-of-text token.
    fn bos(&self) -> Option<Token>;

    /// The end-of-text token.
    fn eos(&self) -> Option<Token>;

    /// Whether the model expects [`bos`](Self::bos) before its first text.
    fn wants_bos(&self) -> bool;

    /// Whether a text that [opens](Placement::Opens) gains a leading space.
    fn adds_space_prefix(&self) -> bool;

    /// Turns text into tokens, adding neither BOS nor EOS.
    ///
    /// # Errors
    /// When there is no tokenizer, or the text is past its limit.
    fn tokenize(
        &self,
        text: &str,
        markers: Markers<'_>,
        placement: Placement,
    ) -> Result<Vec<Token>>;

    /// Where to keep what is derived from this vocabulary, so that all sessions share it.
    /// Without one, each session indexes the vocabulary for its first grammar.
    fn cache(&self) -> Option<&VocabularyCache> {
        None
    }
}

use std::fmt;
use std::ops::Range;

use crate::{Error, Result, Token};

/// One of a context's sequences, counted from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "llama_seq_id")]
pub struct SeqId(pub u32);

impl SeqId {
    /// Its index, if a context with this many sequences has it.
    pub(crate) fn check(self, sequences: usize) -> Result<usize> {
        if (self.0 as usize) < sequences {
            return Ok(self.0 as usize);
        }
        Err(Error::InvalidArgument(format!(
            "there is no sequence {self}: the context has {sequences}; see `ContextOptions::sequences`"
        )))
    }
}

impl fmt::Display for SeqId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Which tokens get logits. Each one that does costs time and a row of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outputs {
    /// None of them.
    None,
    /// The last.
    #[default]
    Last,
    /// Every one.
    All,
}

/// Tokens for [`Context::decode`](crate::Context::decode), of any number and for any sequences.
///
/// Tokens continue their sequence, so there are no positions to get wrong. After
/// [`clear`](Self::clear), filling it again allocates nothing.
///
/// ```
/// use llama::{Batch, Outputs, SeqId, Token};
///
/// let mut batch = Batch::new();
/// batch.push_shared(&[SeqId(0), SeqId(1)], &[Token(5), Token(6)], Outputs::None);
/// batch.push(SeqId(0), &[Token(7)]).push(SeqId(1), &[Token(8)]);
/// assert_eq!(batch.len(), 4);
/// ```
#[derive(Clone, Debug, Default)]
#[doc(alias = "llama_batch", alias = "llama_batch_ext")]
pub struct Batch {
    tokens: Vec<Token>,
    sequences: Vec<SeqId>,
    pushes: Vec<(Range<usize>, Range<usize>, Outputs)>,
}

/// The tokens of one push.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub sequences: &'a [SeqId],
    pub tokens: &'a [Token],
    pub outputs: Outputs,
}

impl Batch {
    /// An empty batch.
    #[doc(alias = "llama_batch_init", alias = "llama_batch_ext_init")]
    pub fn new() -> Self {
        Self::default()
    }

    /// Continues a sequence, with an output for the last token.
    #[doc(alias = "llama_batch_get_one", alias = "llama_batch_ext_add_token")]
    pub fn push(&mut self, sequence: SeqId, tokens: &[Token]) -> &mut Self {
        self.push_with(sequence, tokens, Outputs::Last)
    }

    /// Continues a sequence, with a choice of outputs.
    #[doc(alias = "llama_batch_ext_set_output_logits")]
    pub fn push_with(&mut self, sequence: SeqId, tokens: &[Token], outputs: Outputs) -> &mut Self {
        self.push_shared(&[sequence], tokens, outputs)
    }

    /// Continues several sequences with the same tokens, which are evaluated and stored once.
    ///
    /// The sequences must share all that they hold so far: be empty, or be copies of each other.
    pub fn push_shared(
        &mut self,
        sequences: &[SeqId],
        tokens: &[Token],
        outputs: Outputs,
    ) -> &mut Self {
        if !tokens.is_empty() {
            let (first_sequence, first_token) = (self.sequences.len(), self.tokens.len());
            self.sequences.extend_from_slice(sequences);
            self.tokens.extend_from_slice(tokens);
            self.pushes.push((
                first_sequence..self.sequences.len(),
                first_token..self.tokens.len(),
                outputs,
            ));
        }
        self
    }

    /// Empties it, and keeps its memory.
    #[doc(alias = "llama_batch_ext_clear")]
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.sequences.clear();
        self.pushes.clear();
    }

    /// The number of tokens. A shared one counts once.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether it has no tokens.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = Run<'_>> + Clone {
        self.pushes.iter().map(|(sequences, tokens, outputs)| Run {
            sequences: &self.sequences[sequences.clone()],
            tokens: &self.tokens[tokens.clone()],
            outputs: *outputs,
        })
    }
}

/// How a text's tokens become one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "llama_pooling_type")]
pub enum Pooling {
    /// The mean of all tokens.
    Mean,
    /// The first token, which is BERT's `[CLS]`.
    First,
    /// The last token.
    Last,
}

/// How to set up an [`Embedder`](crate::Embedder) or a [`Reranker`](crate::Reranker).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EmbedOptions {
    pub(super) threads: Option<usize>,
    pub(super) max_tokens: Option<usize>,
    pub(super) truncate: bool,
    pub(super) pooling: Option<Pooling>,
    pub(super) normalize: Option<bool>,
}

impl EmbedOptions {
    /// The number of threads. The default is the physical cores that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// The most tokens in a text, counting those that the model adds around it. The default, and
    /// the upper limit, is the model's trained length.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// Drops the end of a text that is too long, instead of refusing it.
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.truncate = truncate;
        self
    }

    /// Replaces the model's own pooling. A reranker has none.
    pub fn pooling(mut self, pooling: Pooling) -> Self {
        self.pooling = Some(pooling);
        self
    }

    /// Whether vectors are scaled to length 1. By default they are, unless the model says not to.
    pub fn normalize(mut self, normalize: bool) -> Self {
        self.normalize = Some(normalize);
        self
    }
}

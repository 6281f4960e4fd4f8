use std::collections::BTreeMap;
use std::fmt;

use ndarray::Array2;

use super::encoder::{Encoder, Text};
use super::{EmbedOptions, Pooling, passages};
use crate::raw::Readout;
use crate::{Error, Model, Result};

/// Turns texts into vectors, pooled and normalised as the model says.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = llama::Model::load("embedder.gguf")?; // such as all-MiniLM-L6-v2
/// let vectors = llama::Embedder::new(&model)?.embed(&["a cat", "a dog"])?;
/// let similarity = vectors.row(0).dot(&vectors.row(1));
/// # Ok::<(), llama::Error>(())
/// ```
pub struct Embedder {
    pooled: Encoder,
    per_token: Encoder,
    pooling: Pooling,
    normalize: bool,
    width: usize,
}

impl Embedder {
    /// With the model's own settings.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for a model that names no pooling, has no tokenizer or gives no
    /// embeddings.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_options(model, EmbedOptions::default())
    }

    /// With options.
    ///
    /// # Errors
    /// As [`new`](Self::new); [`Error::InvalidArgument`] names a bad option.
    pub fn with_options(model: &Model, options: EmbedOptions) -> Result<Self> {
        let pooling = match (options.pooling, model.setting("pooling_type")) {
            (Some(chosen), _) => chosen,
            (None, Some("1")) => Pooling::Mean,
            (None, Some("2")) => Pooling::First,
            (None, Some("3")) => Pooling::Last,
            (None, Some("4")) => {
                return Err(Error::Unsupported("this model ranks texts; use `Reranker`".into()));
            }
            (None, _) => {
                return Err(Error::Unsupported(
                    "this model does not say how to pool its tokens, so it may not be meant for \
                     embeddings; choose with `EmbedOptions::pooling`"
                        .into(),
                ));
            }
        };
        let normalize =
            options.normalize.unwrap_or(model.setting("normalize_embeddings") != Some("false"));
        let pooled = Encoder::new(model, &options, Readout::Pooled(pooling))?;
        Ok(Self {
            per_token: pooled.with_readout(Readout::Tokens),
            pooled,
            pooling,
            normalize,
            width: model.facts().output_width,
        })
    }

    /// The number of values in a vector.
    #[doc(alias = "llama_model_n_embd_out")]
    pub fn width(&self) -> usize {
        self.width
    }

    /// The most tokens in a text, counting those that the model adds around it.
    pub fn max_tokens(&self) -> usize {
        self.pooled.limit
    }

    /// The tokens of a text, counting those that the model adds around it.
    ///
    /// # Errors
    /// As [`Vocab::encode`](crate::Vocab::encode).
    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        let (before, after) = self.pooled.frame();
        Ok(self.pooled.model.vocab().encode(text)?.len() + before.iter().chain(&after).count())
    }

    /// Cuts a text into passages of at most `tokens` tokens, or [`max_tokens`](Self::max_tokens) if
    /// that is less. They end at paragraphs or sentences where they can, and only white space is
    /// dropped.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for fewer than 8 tokens; as [`count_tokens`](Self::count_tokens).
    pub fn split(&self, text: &str, tokens: usize) -> Result<Vec<String>> {
        if tokens < 8 {
            let reason = format!("a passage needs room for at least 8 tokens, not {tokens}");
            return Err(Error::InvalidArgument(reason));
        }
        passages::split(text, tokens.min(self.max_tokens()), |text| self.count_tokens(text))
    }

    /// A row for each text. A text's vector does not depend on the others.
    ///
    /// # Errors
    /// [`Error::TextTooLong`], unless [truncation](EmbedOptions::truncate) is on; as
    /// [`Vocab::encode`](crate::Vocab::encode); [`Error::Engine`] when memory runs out.
    #[doc(alias = "llama_get_embeddings_seq", alias = "llama_encode")]
    pub fn embed(&mut self, texts: &[impl AsRef<str>]) -> Result<Array2<f32>> {
        let texts =
            texts.iter().enumerate().map(|(index, text)| self.tokenize(index, text.as_ref()));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let vectors = self.pooled.run(&texts, self.width())?;
        Ok(self.finish(vectors))
    }

    /// A row for each token of one text, counting those that the model adds around it.
    ///
    /// # Errors
    /// As [`embed`](Self::embed).
    #[doc(alias = "llama_get_embeddings_ith")]
    pub fn embed_tokens(&mut self, text: &str) -> Result<Array2<f32>> {
        let vectors = self.per_token.run(&[self.tokenize(0, text)?], self.width())?;
        Ok(self.finish(vectors))
    }

    /// What its vectors depend on. Stored in users' files, so no name or spelling may change.
    pub(super) fn fingerprint(&self) -> Result<BTreeMap<String, String>> {
        let mut fingerprint = self.pooled.model.identity()?;
        fingerprint.insert("pooling".into(), format!("{:?}", self.pooling));
        fingerprint.insert("normalisation".into(), self.normalize.to_string());
        Ok(fingerprint)
    }

    fn tokenize(&self, index: usize, text: &str) -> Result<Text> {
        let (before, after) = self.pooled.frame();
        let mut tokens: Vec<_> =
            before.into_iter().chain(self.pooled.model.vocab().encode(text)?).collect();
        let excess = self.pooled.excess(index, tokens.len() + after.iter().len())?;
        tokens.truncate(tokens.len() - excess);
        tokens.extend(after);
        Ok(Text { tokens, second_segment: None })
    }

    fn finish(&self, mut vectors: Array2<f32>) -> Array2<f32> {
        for mut row in vectors.rows_mut().into_iter().filter(|_| self.normalize) {
            let length = row.dot(&row).sqrt();
            row /= length.max(1e-12);
        }
        vectors
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Embedder").field(&self.pooled.model).finish()
    }
}

use std::fmt;

use super::EmbedOptions;
use super::encoder::{Encoder, Text};
use crate::raw::Readout;
use crate::vocab::Family;
use crate::{Error, Model, Result, Token};

/// Scores how well documents answer a query, with a cross-encoder.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// let model = llama::Model::load("reranker.gguf")?; // such as ms-marco-MiniLM-L6-v2
/// let documents = ["Cats sleep a lot.", "Paris is the capital of France."];
/// let ranked = llama::Reranker::new(&model)?.rank("What is the capital of France?", &documents)?;
/// println!("{}", documents[ranked[0].index]);
/// # Ok::<(), llama::Error>(())
/// ```
pub struct Reranker {
    encoder: Encoder,
    has_segments: bool,
}

/// A document's place in a ranking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranked {
    /// Its index among the documents.
    pub index: usize,
    /// The model's raw score. Higher is better.
    pub score: f32,
}

impl Reranker {
    /// With the default settings.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for a model that is not a cross-encoder with one score.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_options(model, EmbedOptions::default())
    }

    /// With options.
    ///
    /// # Errors
    /// As [`new`](Self::new); [`Error::InvalidArgument`] names a bad option.
    pub fn with_options(model: &Model, options: EmbedOptions) -> Result<Self> {
        let has = |name| model.raw().tensor(name).is_some();
        let refuse =
            |reason: &str| Err(Error::Unsupported(format!("this model cannot rerank: {reason}")));
        if options.pooling.is_some() || options.normalize.is_some() {
            return Err(Error::InvalidArgument(
                "a reranker takes no pooling or normalisation".into(),
            ));
        }
        let has_scorer =
            |name| model.raw().tensor(name).is_some_and(|tensor| tensor.shape()[1] == 1);
        if !has(c"cls.output.weight") && !has_scorer(c"cls.weight") {
            return refuse("it has no classifier");
        }
        if model.architecture() == "bert" && !has(c"cls.weight") {
            return refuse("its converter dropped BERT's pooler; load its safetensors instead");
        }
        if model.facts().classes != 1
            || model.metadata().contains_key("tokenizer.chat_template.rerank")
        {
            return refuse("it is not a cross-encoder with one score");
        }
        let segments =
            model.raw().tensor(c"token_types.weight").map_or(0, |tensor| tensor.shape()[1]);
        let has_segments = segments > 1 && model.vocab().family()? == Family::WordPiece;
        Ok(Self { encoder: Encoder::new(model, &options, Readout::Scores)?, has_segments })
    }

    /// A score for each document, in their order. Higher is better.
    ///
    /// # Errors
    /// [`Error::TextTooLong`] when the query and a document are too long together, unless
    /// [truncation](EmbedOptions::truncate) is on, which shortens the longer of the two; as
    /// [`Embedder::embed`](crate::Embedder::embed).
    pub fn scores(&mut self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<f32>> {
        let query = self.encoder.model.vocab().encode(query)?;
        let pairs = documents
            .iter()
            .enumerate()
            .map(|(index, text)| self.pair(&query, index, text.as_ref()));
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        Ok(self.encoder.run(&pairs, 1)?.into_iter().collect())
    }

    /// The documents from best to worst. Equal scores keep their order.
    ///
    /// # Errors
    /// As [`scores`](Self::scores).
    pub fn rank(&mut self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Ranked>> {
        let scores = self.scores(query, documents)?.into_iter().enumerate();
        let mut ranked: Vec<_> = scores.map(|(index, score)| Ranked { index, score }).collect();
        ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(ranked)
    }

    fn pair(&self, query: &[Token], index: usize, document: &str) -> Result<Text> {
        let vocab = self.encoder.model.vocab();
        let (document, special) = (vocab.encode(document)?, vocab.special());
        let (before, after) = self.encoder.frame();
        // WordPiece's frame already ends with the separator.
        let separated = special.wants_separator && vocab.family()? != Family::WordPiece;
        let between = special.separator.filter(|_| separated);

        let length = query.len() + document.len();
        let added = [before, after, between, after].iter().flatten().count();
        let room = length - self.encoder.excess(index, length + added)?;
        let query = &query[..query.len().min(room.saturating_sub(document.len()).max(room / 2))];
        let mut tokens: Vec<_> =
            before.iter().chain(query).chain(&after).chain(&between).copied().collect();
        let second_segment = self.has_segments.then_some(tokens.len());
        tokens.extend(document.into_iter().take(room - query.len()).chain(after));
        Ok(Text { tokens, second_segment })
    }
}

impl fmt::Debug for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reranker").field(&self.encoder.model).finish()
    }
}

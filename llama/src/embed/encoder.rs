//! Packs whole texts into batches, and evaluates each batch in one pass.

use ndarray::Array2;

use super::EmbedOptions;
use crate::raw::{self, Input, Outcome, Readout};
use crate::vocab::Family;
use crate::{ContextOptions, Error, Model, Result, SeqId, Token, threads};

/// Every token of a batch is compared with every other, so larger batches waste work.
const PACK_TOKENS: usize = 256;
const PACK_TEXTS: usize = 64;

/// The tokens of one text.
pub struct Text {
    pub tokens: Vec<Token>,
    /// Where BERT's second segment starts, if there is one.
    pub second_segment: Option<usize>,
}

pub struct Encoder {
    pub model: Model,
    readout: Readout,
    threads: usize,
    pub limit: usize,
    pub truncate: bool,
    /// With its size, which grows to fit the longest text so far.
    context: Option<(raw::Context, usize)>,
}

impl Encoder {
    pub fn new(model: &Model, options: &EmbedOptions, readout: Readout) -> Result<Self> {
        let facts = model.facts();
        model.vocab().family()?;
        if facts.diffusion || (facts.has_encoder && facts.has_decoder) {
            let name = model.architecture();
            return Err(Error::Unsupported(format!("a {name} model gives no embeddings")));
        }
        // Past LongRoPE's threshold, one long text would change the vectors of the others.
        let trained =
            facts.learned_positions.or(model.long_rope_beyond()).unwrap_or(facts.trained_length);
        let limit = options.max_tokens.unwrap_or(trained);
        // Room for the tokens around a pair of texts.
        if !(8.min(trained)..=trained).contains(&limit) || limit < 4 {
            return Err(Error::InvalidArgument(format!(
                "max_tokens must be 8 to {trained}, not {limit}"
            )));
        }
        let threads = threads::checked(options.threads.unwrap_or_else(threads::default))?;
        Ok(Self {
            model: model.clone(),
            readout,
            threads,
            limit,
            truncate: options.truncate,
            context: None,
        })
    }

    /// The same model and settings, with another kind of result.
    pub fn with_readout(&self, readout: Readout) -> Self {
        Self { model: self.model.clone(), readout, context: None, ..*self }
    }

    /// The tokens that the model expects before and after a text.
    pub fn frame(&self) -> (Option<Token>, Option<Token>) {
        let (vocab, special) = (self.model.vocab(), self.model.vocab().special());
        match vocab.family() {
            Ok(Family::WordPiece) => (special.bos, special.separator),
            _ => (
                special.bos.filter(|_| special.wants_bos),
                special.eos.filter(|_| special.wants_eos),
            ),
        }
    }

    /// How many tokens text `index` must lose to fit.
    pub fn excess(&self, index: usize, tokens: usize) -> Result<usize> {
        if tokens > self.limit && !self.truncate {
            return Err(Error::TextTooLong { index, tokens, limit: self.limit });
        }
        Ok(tokens.saturating_sub(self.limit))
    }

    /// A row of `width` values for each text, or for each token when there is no pooling. A text
    /// with no tokens gets zeros.
    pub fn run(&mut self, texts: &[Text], width: usize) -> Result<Array2<f32>> {
        let (model, per_token) = (self.model.clone(), self.readout == Readout::Tokens);
        let rows =
            if per_token { texts.iter().map(|text| text.tokens.len()).sum() } else { texts.len() };
        let mut values = crate::reserve(rows * width)?;
        // A recurrent model keeps a whole state for each text of a batch.
        let most_texts = if model.is_recurrent() { 1 } else { PACK_TEXTS };
        let longest = texts.iter().map(|text| text.tokens.len()).max().unwrap_or(0);
        let context = self.context_for(longest, most_texts)?;

        let mut rest = texts;
        while !rest.is_empty() {
            let mut tokens = 0;
            let fits = |text: &&Text| {
                tokens += text.tokens.len();
                tokens <= PACK_TOKENS
            };
            let pack;
            (pack, rest) =
                rest.split_at(rest.iter().take(most_texts).take_while(fits).count().max(1));
            evaluate(context, &model, pack)?;
            let mut index = 0;
            for (seq, text) in (0..).map(SeqId).zip(pack) {
                if per_token {
                    for _ in &text.tokens {
                        values.extend_from_slice(context.output(index)?);
                        index += 1;
                    }
                } else if text.tokens.is_empty() {
                    values.resize(values.len() + width, 0.0);
                } else {
                    values.extend_from_slice(context.pooled(seq)?);
                }
            }
        }
        Array2::from_shape_vec((rows, width), values)
            .map_err(|error| Error::Engine(error.to_string()))
    }

    fn context_for(&mut self, tokens: usize, texts: usize) -> Result<&mut raw::Context> {
        let size = tokens.next_multiple_of(PACK_TOKENS).max(PACK_TOKENS);
        let context = match self.context.take().filter(|(_, has)| *has >= size) {
            Some(context) => context,
            None => {
                // One micro-batch holds a whole pack: pooling sees only the last one.
                let options = ContextOptions::default().capacity(size).micro_batch_size(size);
                let options = options.sequences(texts).threads(self.threads);
                let capacity = options.check(self.model.facts())?;
                (raw::Context::new(self.model.raw(), &options, capacity, self.readout)?, size)
            }
        };
        Ok(&mut self.context.insert(context).0)
    }
}

fn evaluate(context: &mut raw::Context, model: &Model, pack: &[Text]) -> Result<()> {
    if pack.iter().all(|text| text.tokens.is_empty()) {
        return Ok(());
    }
    context.start_batch();
    for (seq, text) in (0..).map(SeqId).zip(pack) {
        let rows = text
            .second_segment
            .map(|start| segment_rows(model, &text.tokens, start))
            .transpose()?;
        for (position, &token) in text.tokens.iter().enumerate() {
            let input =
                rows.as_ref().map_or(Input::Token(token), |rows| Input::Row(&rows[position]));
            context.queue(seq, input, position as u32, true)?;
        }
    }
    let outcome = context.process(None);
    (0..pack.len() as u32).try_for_each(|seq| context.remove(SeqId(seq), 0..u32::MAX))?;
    match outcome? {
        Outcome::Done => Ok(()),
        _ => Err(Error::Engine("it could not evaluate the texts".into())),
    }
}

/// The engine adds segment 0's embedding to every token, so the second segment goes in as rows
/// that carry the difference.
fn segment_rows(model: &Model, tokens: &[Token], second_segment: usize) -> Result<Vec<Vec<f32>>> {
    let rows = || {
        let (words, segments) =
            (model.raw().tensor(c"token_embd.weight")?, model.raw().tensor(c"token_types.weight")?);
        let (first, second) = (segments.row(0, 0)?, segments.row(1, 0)?);
        let mut rows: Vec<_> =
            tokens.iter().map(|token| words.row(token.index(), 0)).collect::<Option<_>>()?;
        for row in &mut rows[second_segment..] {
            row.iter_mut()
                .zip(first.iter().zip(&second))
                .for_each(|(value, (a, b))| *value += b - a);
        }
        Some(rows)
    };
    rows().ok_or_else(|| Error::Unsupported("the model's embeddings cannot be read".into()))
}

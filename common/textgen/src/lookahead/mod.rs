//! Speculative decoding: guess the next tokens, and evaluate them in one batch with the last.

mod draft;
mod lookup;

use std::fmt;
use std::sync::Arc;

use draft::Draft;

use crate::batch_backend::common_prefix;
use crate::{BatchBackend, BatchModel, Error, Generator, Result, Token, Usage};

const MOST_GUESSES: usize = 64;
const MOST_DOUBT: usize = 23;

/// How to guess tokens ahead, so that one pass of the model can give several.
///
/// Each token is still chosen from the model's own logits by the usual samplers, and a guess is
/// kept only if it is that token. So guesses change the speed, and not the distribution.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// # let mut session = Session::new(context)?;
/// session.set_lookahead(Lookahead::lookup())?;
/// session.append("Copy this line. Copy")?;
/// let usage = session.generate(&GenerateOptions::default().max_tokens(16))?.complete()?.usage;
/// println!("{} of {} guesses were right", usage.kept_guesses, usage.guessed_tokens);
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
#[doc(alias = "speculative")]
pub struct Lookahead {
    draft: Option<Arc<dyn BatchModel>>,
    tokens: usize,
}

impl Lookahead {
    /// Guesses that the text goes on as it did where its last few tokens came before. It helps
    /// replies that quote or edit their prompt, and guesses less after misses.
    pub fn lookup() -> Self {
        Self { draft: None, tokens: 15 }
    }

    /// Guesses with a smaller model that has the same vocabulary, in a cache of its own.
    pub fn draft(model: &(impl BatchModel + Clone + 'static)) -> Self {
        Self { draft: Some(Arc::new(model.clone())), tokens: 4 }
    }

    /// The most tokens to guess at once, from 1 to 64. The default is 15 for lookup, and 4 for a
    /// draft model.
    pub fn tokens(mut self, tokens: usize) -> Self {
        self.tokens = tokens;
        self
    }
}

impl fmt::Debug for Lookahead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = if self.draft.is_some() { "draft" } else { "lookup" };
        f.debug_struct("Lookahead").field("source", &source).field("tokens", &self.tokens).finish()
    }
}

/// How one generation's guesses have fared lately.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    /// Doubles when the first guess is wrong, and halves when most are right.
    doubt: usize,
    /// Steps since the last guess.
    rested: usize,
}

impl Default for Record {
    fn default() -> Self {
        Self { doubt: 2, rested: 0 }
    }
}

impl Record {
    fn note(&mut self, guessed: usize, kept: usize) {
        self.rested = if guessed == 0 { self.rested + 1 } else { 0 };
        match (guessed, kept) {
            (0, _) => {}
            (_, 0) => self.doubt = (2 * self.doubt + 1).min(MOST_DOUBT),
            _ if 2 * kept > guessed => self.doubt /= 2,
            _ => {}
        }
    }
}

/// A sequence that could use guesses.
pub(crate) struct Wanted<'a> {
    pub slot: usize,
    pub sequence: &'a [Token],
    pub most: usize,
    pub record: Record,
}

/// A [`Lookahead`] at work for one backend.
pub(crate) struct Guesser {
    draft: Option<Draft>,
    tokens: usize,
}

impl Guesser {
    /// Guesses for the first `slots` slots of `target`, which is `None` if it has no batches.
    pub fn new(
        lookahead: &Lookahead,
        target: Option<&dyn BatchBackend>,
        slots: usize,
    ) -> Result<Self> {
        let tokens = lookahead.tokens;
        if !(1..=MOST_GUESSES).contains(&tokens) {
            let reason = format!("lookahead must be 1 to {MOST_GUESSES} tokens, not {tokens}");
            return Err(Error::InvalidArgument(reason));
        }
        let target = target.filter(|target| target.rewinds()).ok_or_else(|| no_rollback("this"))?;
        let draft = lookahead.draft.as_deref().map(|model| Draft::new(model, target, slots));
        Ok(Self { draft: draft.transpose()?, tokens })
    }

    /// Guesses for each. A draft model reads at most `budget` tokens that it has not yet seen.
    pub fn guess(&mut self, mut wanted: Vec<Wanted<'_>>, budget: usize) -> Vec<Vec<Token>> {
        wanted.iter_mut().for_each(|wanted| wanted.most = wanted.most.min(self.tokens));
        match &mut self.draft {
            Some(draft) => draft.guess(&wanted, budget),
            None => wanted.iter().map(lookup::guess).collect(),
        }
    }

    /// Follows [`BatchBackend::share`] on the target, so that a draft's cache is no fuller.
    pub fn follow(&mut self, from: usize, to: usize, sequence: &[Token]) -> Result<()> {
        self.draft.as_mut().map_or(Ok(()), |draft| draft.follow(from, to, sequence))
    }
}

fn no_rollback(which: &str) -> Error {
    Error::Unsupported(format!(
        "lookahead needs a model that can roll back wrong guesses, and {which} one keeps a \
         running state"
    ))
}

/// Advances a generator whose sequence, followed by `guesses`, a slot has just evaluated, for as
/// long as it chooses what was guessed. Returns how many of the slot's tokens are then wrong.
pub(crate) fn verify(
    generator: &mut Generator,
    (backend, slot): (&dyn BatchBackend, usize),
    guesses: &[Token],
    record: &mut Record,
    usage: &mut Usage,
) -> Result<usize> {
    let (start, first_row) =
        (generator.sequence().len(), backend.slot(slot).len() - guesses.len() - 1);
    while generator.finish().is_none() && guesses.starts_with(&generator.sequence()[start..]) {
        let logits = backend.logits_after(slot, first_row + generator.sequence().len() - start);
        generator.advance(logits.ok_or_else(Error::no_logits)?)?;
    }
    let kept = common_prefix(guesses, &generator.sequence()[start..]);
    record.note(guesses.len(), kept);
    usage.guessed_tokens += guesses.len();
    usage.kept_guesses += kept;
    Ok(guesses.len() - kept)
}

//! Choosing a token from logits.

mod candidates;
mod penalties;
mod settings;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

pub(crate) use candidates::Candidates;
pub use penalties::Dry;
pub use settings::Mirostat;
pub(crate) use settings::{Custom, Settings};

use crate::{Error, GenerateOptions, Result, TextModel, Token, Vocabulary};

/// A step of your own in choosing tokens, added with [`GenerateOptions::sampler`].
///
/// It runs after the biases and penalties, and before any grammar and the filters.
pub trait Sampler: Send {
    /// Changes the logits for the token after `history`. Negative infinity rules a token out.
    fn adjust(&mut self, logits: &mut [f32], history: &[Token]);

    /// Learns of each token of the output, including those that a grammar forced.
    fn accept(&mut self, _token: Token) {}
}

/// All that the built-in samplers remember. It is saved, so the generator must never change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SamplerState {
    /// The state of a SplitMix64 generator.
    pub random: u64,
    /// Mirostat's limit on surprise, once it has chosen a token.
    pub mu: Option<f32>,
}

impl SamplerState {
    pub fn new(seed: Option<u64>) -> Self {
        Self { random: seed.unwrap_or_else(|| RandomState::new().hash_one(0)), mu: None }
    }

    /// A uniform number from 0 up to 1.
    fn uniform(&mut self) -> f64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// The samplers that a [`GenerateOptions`] asks for, to run on logits in a loop of your own.
///
/// ```
/// # use textgen::*;
/// let mut chain = SamplerChain::new(&GenerateOptions::default().top_k(1))?;
/// assert_eq!(chain.sample(&[0.5, 2.0, -1.0], &[])?, Token(1));
/// # Ok::<(), textgen::Error>(())
/// ```
#[doc(alias = "llama_sampler_chain_init")]
pub struct SamplerChain {
    settings: Settings,
    custom: Vec<Box<dyn Sampler>>,
    vocabulary: Option<Arc<dyn Vocabulary>>,
    pub(crate) state: SamplerState,
    adjusted: Vec<f32>,
    candidates: Candidates,
}

impl SamplerChain {
    /// A chain that knows no model, and so has the library's defaults.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a setting out of range, and for [`Dry::breakers`], which
    /// need [a model](Self::for_model).
    pub fn new(options: &GenerateOptions) -> Result<Self> {
        if options.sampling.dry.as_ref().is_some_and(|dry| !dry.breakers.is_empty()) {
            let reason = "DRY's breakers need a vocabulary; use `SamplerChain::for_model`";
            return Err(Error::InvalidArgument(reason.into()));
        }
        Self::build(options.sampling.clone(), options.seed, None)
    }

    /// A chain with the model's defaults.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a setting out of range.
    pub fn for_model(options: &GenerateOptions, model: &TextModel) -> Result<Self> {
        let settings = options.sampling.clone().or(&model.sampling);
        Self::build(settings, options.seed, Some(model.vocabulary.clone()))
    }

    fn build(
        settings: Settings,
        seed: Option<u64>,
        vocabulary: Option<Arc<dyn Vocabulary>>,
    ) -> Result<Self> {
        settings.check()?;
        Ok(Self {
            custom: settings.custom.iter().map(|make| make.0()).collect(),
            settings,
            vocabulary,
            state: SamplerState::new(seed),
            adjusted: Vec::new(),
            candidates: Candidates::default(),
        })
    }

    /// Chooses the token that follows `history`.
    ///
    /// # Errors
    /// [`Error::Sampling`] when a logit is NaN or infinitely large, or every token is ruled out;
    /// [`Error::InvalidToken`] for a bias on a token that has no logit.
    #[doc(alias = "llama_sampler_sample")]
    pub fn sample(&mut self, logits: &[f32], history: &[Token]) -> Result<Token> {
        let token = self.choose(logits, history)?;
        self.accept(token);
        Ok(token)
    }

    /// The tokens that [`sample`](Self::sample) would choose among, likeliest first, with their
    /// probabilities. XTC tosses its coin anew for each call.
    ///
    /// # Errors
    /// As `sample`.
    pub fn distribution(&mut self, logits: &[f32], history: &[Token]) -> Result<Vec<(Token, f32)>> {
        self.weigh(logits, history)?;
        self.candidates.sort();
        Ok(self.candidates.as_slice().iter().map(|c| (c.token, c.probability)).collect())
    }

    pub(crate) fn choose(&mut self, logits: &[f32], history: &[Token]) -> Result<Token> {
        self.weigh(logits, history)?;
        Ok(self.draw())
    }

    /// Chooses among the tokens that `constraint` allows, or none if the output is complete.
    #[cfg(feature = "grammar")]
    pub(crate) fn choose_under(
        &mut self,
        constraint: &mut crate::grammar::Constraint,
        logits: &[f32],
        history: &[Token],
    ) -> Result<Option<Token>> {
        self.adjust(logits, history, true)?;
        let kept = self.kept();
        if !constraint.restrict(&mut self.adjusted, kept)? {
            return Ok(None);
        }
        // The order must not depend on which of the others the grammar ruled out.
        self.narrow(None, kept != usize::MAX)?;
        Ok(Some(self.draw()))
    }

    fn weigh(&mut self, logits: &[f32], history: &[Token]) -> Result<()> {
        let changed = self.adjust(logits, history, false)?;
        self.narrow((!changed).then_some(logits), false)
    }

    fn draw(&mut self) -> Token {
        let chosen = self.candidates.at(self.state.uniform());
        if let Some(Mirostat::V1 { tau, eta } | Mirostat::V2 { tau, eta }) = self.settings.mirostat
        {
            let mu = self.mu(tau) - eta * (-chosen.probability.log2() - tau);
            self.state.mu = Some(mu).filter(|mu| mu.is_finite());
        }
        chosen.token
    }

    pub(crate) fn accept(&mut self, token: Token) {
        self.custom.iter_mut().for_each(|sampler| sampler.accept(token));
    }

    fn mu(&self, tau: f32) -> f32 {
        self.state.mu.unwrap_or(2.0 * tau)
    }

    /// How many of the likeliest tokens the first filter keeps.
    fn kept(&self) -> usize {
        match (self.settings.mirostat.unwrap_or(Mirostat::Off), self.settings.top_k.unwrap_or(40)) {
            _ if self.settings.temperature == Some(0.0) => 1,
            (Mirostat::Off, k @ 1..) => k,
            _ => usize::MAX,
        }
    }

    /// Leaves the final distribution in `candidates`. Without `logits` it takes the adjusted ones.
    fn narrow(&mut self, logits: Option<&[f32]>, in_order: bool) -> Result<()> {
        let (kept, logits) = (self.kept(), logits.unwrap_or(&self.adjusted));
        self.candidates.fill(logits, kept)?;
        if in_order {
            self.candidates.sort();
        }
        let temperature = self.settings.temperature.unwrap_or(0.8);
        if temperature == 0.0 {
            self.candidates.normalise(1.0);
            return Ok(());
        }
        match self.settings.mirostat.unwrap_or(Mirostat::Off) {
            Mirostat::Off => self.filter(),
            Mirostat::V1 { tau, .. } => {
                self.candidates.zipf_cut(self.mu(tau), temperature, logits.len());
            }
            Mirostat::V2 { tau, .. } => {
                self.candidates.normalise(temperature);
                self.candidates.at_least((-self.mu(tau)).exp2());
            }
        }
        self.candidates.normalise(temperature);
        Ok(())
    }

    fn filter(&mut self) {
        let Self { settings, candidates, state, .. } = self;
        candidates.tail_free(settings.tail_free.unwrap_or(1.0));
        candidates.typical(settings.typical.unwrap_or(1.0));
        candidates.top_p(settings.top_p.unwrap_or(0.95));
        candidates.min_p(settings.min_p.unwrap_or(0.05));
        if settings.xtc_probability.is_some_and(|chance| state.uniform() < f64::from(chance)) {
            candidates.exclude_top(settings.xtc_threshold.unwrap_or(0.1));
        }
    }

    /// Writes changed logits to `adjusted`, or returns `false` if nothing would change them.
    fn adjust(&mut self, logits: &[f32], history: &[Token], constrained: bool) -> Result<bool> {
        let Self { settings, adjusted, custom, .. } = self;
        let penalised = settings.has_penalties();
        let plain = settings.biases.is_empty() && settings.dry.is_none() && custom.is_empty();
        if plain && !penalised && !constrained {
            return Ok(false);
        }
        logits.clone_into(adjusted);
        for &(token, bias) in &settings.biases {
            let Some(logit) = adjusted.get_mut(token.index()) else {
                return Err(Error::InvalidToken { token, size: logits.len() });
            };
            *logit += bias;
        }
        if penalised {
            settings.penalise(adjusted, history);
        }
        if let Some(dry) = &settings.dry {
            dry.apply(adjusted, history, self.vocabulary.as_deref());
        }
        custom.iter_mut().for_each(|sampler| sampler.adjust(adjusted, history));
        Ok(true)
    }
}

impl fmt::Debug for SamplerChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SamplerChain").field("settings", &self.settings).finish_non_exhaustive()
    }
}

use std::sync::Arc;

use crate::sampling::{Custom, Settings};
use crate::{Dry, Mirostat, Sampler, Token};

/// How to choose tokens, and when to stop.
///
/// A sampling setting that is left alone comes from the model's metadata, or else has the default
/// named here. Values are checked when generation starts.
///
/// ```
/// # use textgen::*;
/// let options = GenerateOptions::default().greedy().max_tokens(64).stop("\n");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    pub(crate) sampling: Settings,
    pub(crate) seed: Option<u64>,
    pub(crate) max_tokens: Option<usize>,
    pub(crate) stops: Vec<String>,
    pub(crate) ignored_ends: usize,
    pub(crate) alternatives: Option<usize>,
    #[cfg(feature = "grammar")]
    pub(crate) grammar: Option<crate::Grammar>,
    #[cfg(feature = "grammar")]
    pub(crate) tool_choice: crate::ToolChoice,
}

impl GenerateOptions {
    /// Stops after this many tokens. By default there is no limit.
    pub fn max_tokens(mut self, limit: usize) -> Self {
        self.max_tokens = Some(limit);
        self
    }

    /// Adds a stop string. The output ends just before the first one that is completed.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.push(text.into());
        self
    }

    /// Carries on past this many end-of-text tokens.
    pub fn ignore_ends(mut self, count: usize) -> Self {
        self.ignored_ends = count;
        self
    }

    /// Records each token's log-probability, with that many of the likeliest `alternatives`.
    pub fn log_probabilities(mut self, alternatives: usize) -> Self {
        self.alternatives = Some(alternatives);
        self
    }

    /// Allows only output that the grammar matches. In a chat, it applies to the answer, after any
    /// reasoning, and no tools are called. `None` clears it.
    #[cfg(feature = "grammar")]
    #[doc(alias = "llama_sampler_init_grammar")]
    pub fn grammar(mut self, grammar: impl Into<Option<crate::Grammar>>) -> Self {
        self.grammar = grammar.into();
        self
    }

    /// Says whether a chat's reply may or must call tools.
    #[cfg(feature = "grammar")]
    pub fn tool_choice(mut self, choice: crate::ToolChoice) -> Self {
        self.tool_choice = choice;
        self
    }

    /// Makes the output repeatable: each call with these options starts from this seed.
    #[doc(alias = "llama_sampler_init_dist")]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Always takes the likeliest token. The model's sampling defaults do not apply.
    #[doc(alias = "llama_sampler_init_greedy")]
    pub fn greedy(self) -> Self {
        self.temperature(0.0)
    }

    /// Divides the logits by this, after the filters. 0 is [greedy](Self::greedy). Default 0.8.
    #[doc(alias = "llama_sampler_init_temp")]
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.sampling.temperature = Some(temperature);
        self
    }

    /// Keeps the `k` likeliest tokens. 0 keeps all. Default 40.
    #[doc(alias = "llama_sampler_init_top_k")]
    pub fn top_k(mut self, k: usize) -> Self {
        self.sampling.top_k = Some(k);
        self
    }

    /// Keeps the likeliest tokens that together reach probability `p`. 1 keeps all. Default 0.95.
    #[doc(alias = "llama_sampler_init_top_p")]
    pub fn top_p(mut self, p: f32) -> Self {
        self.sampling.top_p = Some(p);
        self
    }

    /// Keeps tokens at least `p` times as likely as the best. 0 keeps all. Default 0.05.
    #[doc(alias = "llama_sampler_init_min_p")]
    pub fn min_p(mut self, p: f32) -> Self {
        self.sampling.min_p = Some(p);
        self
    }

    /// Keeps the tokens whose surprise is nearest the entropy, up to probability `p`. Default 1, off.
    #[doc(alias = "llama_sampler_init_typical")]
    pub fn typical(mut self, p: f32) -> Self {
        self.sampling.typical = Some(p);
        self
    }

    /// Cuts the tail where the share `z` of the distribution's curvature is used. Default 1, off.
    pub fn tail_free(mut self, z: f32) -> Self {
        self.sampling.tail_free = Some(z);
        self
    }

    /// With this `probability`, removes all but the least likely of the tokens that reach
    /// `threshold` ("exclude top choices"). Off by default.
    #[doc(alias = "llama_sampler_init_xtc")]
    pub fn xtc(mut self, probability: f32, threshold: f32) -> Self {
        self.sampling.xtc_probability = Some(probability);
        self.sampling.xtc_threshold = Some(threshold);
        self
    }

    /// Steers the surprise of the text to a target, in place of top-k and the other filters.
    #[doc(alias = "llama_sampler_init_mirostat", alias = "llama_sampler_init_mirostat_v2")]
    pub fn mirostat(mut self, mirostat: Mirostat) -> Self {
        self.sampling.mirostat = Some(mirostat);
        self
    }

    /// Scales down the logits of recent tokens by this factor. Default 1, off.
    #[doc(alias = "llama_sampler_init_penalties")]
    pub fn repetition_penalty(mut self, factor: f32) -> Self {
        self.sampling.repetition_penalty = Some(factor);
        self
    }

    /// Subtracts this from a token's logit for each recent use. Default 0.
    pub fn frequency_penalty(mut self, penalty: f32) -> Self {
        self.sampling.frequency_penalty = penalty;
        self
    }

    /// Subtracts this from the logit of every recent token. Default 0.
    pub fn presence_penalty(mut self, penalty: f32) -> Self {
        self.sampling.presence_penalty = penalty;
        self
    }

    /// How many tokens, the prompt's included, are recent for the three penalties. Default 64.
    pub fn penalty_window(mut self, tokens: usize) -> Self {
        self.sampling.penalty_window = Some(tokens);
        self
    }

    /// Penalises tokens that would extend a repeated sequence. Off by default.
    #[doc(alias = "llama_sampler_init_dry")]
    pub fn dry(mut self, dry: Dry) -> Self {
        self.sampling.dry = Some(dry);
        self
    }

    /// Adds `bias` to a token's logit. Negative infinity bans the token.
    #[doc(alias = "llama_sampler_init_logit_bias")]
    pub fn logit_bias(mut self, token: Token, bias: f32) -> Self {
        self.sampling.biases.push((token, bias));
        self
    }

    /// Adds a sampler of your own. Each generation gets a clone of it.
    pub fn sampler(mut self, sampler: impl Sampler + Clone + Sync + 'static) -> Self {
        self.sampling.custom.push(Custom(Arc::new(move || Box::new(sampler.clone()))));
        self
    }
}

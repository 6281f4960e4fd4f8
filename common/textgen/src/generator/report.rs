//! What a generation gives back.

use std::fmt;
use std::time::Duration;

use crate::sampling::Candidates;
use crate::{Result, Token, ToolCall};

/// A piece of output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// Whole characters of the text or answer.
    Text(String),
    /// Whole characters of what a model thinks before it answers.
    Reasoning(String),
    /// A complete call of a tool.
    ToolCall(ToolCall),
}

/// Why a generation ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model ended its text, or the grammar is complete.
    End,
    /// This stop string was reached.
    Stop(String),
    /// [`max_tokens`](crate::GenerateOptions::max_tokens) was reached.
    TokenLimit,
    /// The window is full, and nothing may leave it.
    WindowFull,
}

impl fmt::Display for Finish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End => f.write_str("the end of the text"),
            Self::Stop(text) => write!(f, "the stop string {text:?}"),
            Self::TokenLimit => f.write_str("the token limit"),
            Self::WindowFull => f.write_str("a full window"),
        }
    }
}

/// Token counts and timings. Time that the caller spends between pieces is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The length of the prompt.
    pub prompt_tokens: usize,
    /// How many of those were already evaluated.
    pub reused_tokens: usize,
    /// The length of the output, without the token that ended it.
    pub generated_tokens: usize,
    /// How many tokens [lookahead](crate::Lookahead) guessed.
    pub guessed_tokens: usize,
    /// How many of those were right.
    pub kept_guesses: usize,
    /// The time to evaluate the rest of the prompt.
    pub prompt_time: Duration,
    /// The time to generate.
    pub generation_time: Duration,
}

/// How likely the model found a token, before any sampler or grammar.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogProbability {
    /// The token that was chosen.
    pub token: Token,
    /// The natural logarithm of its probability.
    pub value: f32,
    /// The likeliest tokens with theirs, best first.
    pub alternatives: Vec<(Token, f32)>,
}

impl LogProbability {
    pub(super) fn new(logits: &[f32], token: Token, alternatives: usize) -> Result<Self> {
        let mut top = Candidates::default();
        top.fill(logits, alternatives.max(1))?;
        top.sort();
        let best = top.as_slice()[0].logit;
        let sum: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
        let of = |token: Token| logits[token.index()] - best - sum.ln() as f32;
        let top = top.as_slice().iter().take(alternatives);
        let alternatives = top.map(|candidate| (candidate.token, of(candidate.token))).collect();
        Ok(Self { token, value: of(token), alternatives })
    }
}

/// The whole output of a generation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Completion {
    /// The text or answer.
    pub text: String,
    /// What the model thought first, in a chat.
    pub reasoning: String,
    /// The tools that it called, in a chat.
    pub tool_calls: Vec<ToolCall>,
    /// Why it ended.
    pub finish: Finish,
    /// Token counts and timings.
    pub usage: Usage,
    /// One for each token, if [asked for](crate::GenerateOptions::log_probabilities).
    pub log_probabilities: Vec<LogProbability>,
}

impl Completion {
    pub(crate) fn with(mut self, events: impl Iterator<Item = Event>) -> Self {
        for event in events {
            match event {
                Event::Text(text) => self.text.push_str(&text),
                Event::Reasoning(text) => self.reasoning.push_str(&text),
                Event::ToolCall(call) => self.tool_calls.push(call),
            }
        }
        self
    }
}

//! Adjustments of the logits that depend on the tokens so far.

use std::collections::HashMap;

use super::Settings;
use crate::{Token, Vocabulary};

/// The "don't repeat yourself" penalty.
///
/// A token that would extend a repeat of `n` tokens loses
/// `multiplier * base ^ (n - allowed_length)` from its logit.
#[derive(Clone, Debug, PartialEq)]
pub struct Dry {
    /// The penalty for the shortest repeat. Default 0.8.
    pub multiplier: f32,
    /// How fast the penalty grows with length. Default 1.75.
    pub base: f32,
    /// The longest repeat that is free. Default 2.
    pub allowed_length: usize,
    /// How many tokens back to look. Default 1,024.
    pub window: usize,
    /// Texts that no repeat spans. Default newline, `:`, `"` and `*`.
    pub breakers: Vec<String>,
}

impl Default for Dry {
    fn default() -> Self {
        let breakers = ["\n", ":", "\"", "*"].map(String::from).into();
        Self { multiplier: 0.8, base: 1.75, allowed_length: 2, window: 1024, breakers }
    }
}

impl Dry {
    pub(super) fn apply(
        &self,
        logits: &mut [f32],
        history: &[Token],
        vocabulary: Option<&dyn Vocabulary>,
    ) {
        let recent = last(history, self.window);
        let unbroken = |tokens: &[Token]| {
            vocabulary.map_or(tokens.len(), |vocabulary| self.since_breaker(tokens, vocabulary))
        };
        let limit = unbroken(recent);
        let backwards: Vec<Token> = recent.iter().rev().copied().collect();
        let mut longest = HashMap::new();
        for (distance, length) in prefix_matches(&backwards).into_iter().enumerate().skip(1) {
            if let Some(excess) = length.min(limit).checked_sub(self.allowed_length) {
                let entry = longest.entry(backwards[distance - 1]).or_insert(excess);
                *entry = excess.max(*entry);
            }
        }
        for (token, excess) in longest {
            if let Some(logit) = logits.get_mut(token.index()).filter(|_| unbroken(&[token]) == 1) {
                let growth = self.base.powf(excess as f32).min(f32::MAX);
                *logit -= (self.multiplier * growth).min(f32::MAX / 2.0);
            }
        }
    }

    /// How many tokens follow the one in which the last breaker ends.
    fn since_breaker(&self, tokens: &[Token], vocabulary: &dyn Vocabulary) -> usize {
        let (mut text, mut count) = (Vec::new(), 0);
        for &token in tokens {
            count += 1;
            for &byte in vocabulary.piece(token) {
                text.push(byte);
                if self.breakers.iter().any(|b| !b.is_empty() && text.ends_with(b.as_bytes())) {
                    count = 0;
                }
            }
        }
        count
    }
}

/// For each index, how far the tokens from there agree with those from the start (the Z array).
fn prefix_matches(tokens: &[Token]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut known = 0..0;
    for index in 1..tokens.len() {
        let mut length = match known.contains(&index) {
            true => lengths[index - known.start].min(known.end - index),
            false => 0,
        };
        while tokens.get(index + length) == Some(&tokens[length]) {
            length += 1;
        }
        lengths[index] = length;
        if index + length > known.end {
            known = index..index + length;
        }
    }
    lengths
}

fn last(tokens: &[Token], count: usize) -> &[Token] {
    &tokens[tokens.len().saturating_sub(count)..]
}

impl Settings {
    pub(super) fn has_penalties(&self) -> bool {
        self.repetition_penalty.is_some_and(|factor| factor != 1.0)
            || self.frequency_penalty != 0.0
            || self.presence_penalty != 0.0
    }

    /// Applies the repetition, frequency and presence penalties.
    pub(super) fn penalise(&self, logits: &mut [f32], history: &[Token]) {
        let factor = self.repetition_penalty.unwrap_or(1.0);
        let mut recent = last(history, self.penalty_window.unwrap_or(64)).to_vec();
        recent.sort_unstable();
        for uses in recent.chunk_by(|a, b| a == b) {
            if let Some(logit) = logits.get_mut(uses[0].index()) {
                *logit = if *logit > 0.0 { *logit / factor } else { *logit * factor };
                *logit -= uses.len() as f32 * self.frequency_penalty + self.presence_penalty;
            }
        }
    }
}

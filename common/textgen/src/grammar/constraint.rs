//! A grammar at work on one sequence.

use std::time::{Duration, Instant};

use llguidance::Matcher;

use super::{Grammar, engine_failed, reply};
use crate::generator::ReplyShape;
use crate::sampling::Candidates;
use crate::{Result, TextModel, Token};

/// After a mask that takes this long, it is worth trying the likeliest tokens one by one.
const SLOW_MASK: Duration = Duration::from_micros(500);
/// The most tokens to try one by one.
const SHORTLIST: usize = 512;

pub(crate) struct Constraint {
    matcher: Matcher,
    ends: Vec<Token>,
    /// The engine's own end token, which the model does not have.
    virtual_end: Token,
    /// How long to try tokens one by one before making a mask. Both ways give the same token.
    patience: Duration,
}

impl Constraint {
    /// `None` if there is neither a grammar nor a tool to call.
    pub fn new(
        model: &TextModel,
        grammar: Option<&Grammar>,
        shape: &ReplyShape,
    ) -> Result<Option<Self>> {
        let Some(lark) = reply::lark(model, grammar, shape)? else { return Ok(None) };
        let index = model.grammar_index()?;
        index.lend(&model.vocabulary);
        Ok(Some(Self {
            matcher: index.matcher(lark, 1)?,
            ends: index.ends.iter().copied().chain(shape.end).collect(),
            virtual_end: Token(model.vocabulary.size() as u32),
            patience: Duration::ZERO,
        }))
    }

    /// Rules out tokens, so that the `kept` likeliest that remain are the likeliest that may come
    /// next. Returns `false` if the output is complete.
    pub fn restrict(&mut self, logits: &mut [f32], kept: usize) -> Result<bool> {
        if !self.patience.is_zero() && self.keep_likeliest(logits, kept)? {
            return Ok(true);
        }
        let started = Instant::now();
        let mut mask = self.matcher.compute_mask_or_eos().map_err(engine_failed)?;
        let time = started.elapsed();
        self.patience = if time > SLOW_MASK { time / 4 } else { Duration::ZERO };
        let may_end = self.matcher.is_accepting().map_err(engine_failed)?;
        mask.disallow_token(self.virtual_end.0);
        if may_end && mask.is_zero() {
            return Ok(false);
        }
        self.ends.iter().for_each(|end| mask.set(end.index(), may_end));
        let words = mask.as_slice().iter().copied().chain(std::iter::repeat(0));
        for (logits, word) in logits.chunks_mut(32).zip(words) {
            match word {
                0 => logits.fill(f32::NEG_INFINITY),
                u32::MAX => {}
                _ => (logits.iter_mut().enumerate())
                    .filter(|(bit, _)| word >> bit & 1 == 0)
                    .for_each(|(_, logit)| *logit = f32::NEG_INFINITY),
            }
        }
        Ok(true)
    }

    /// Leaves only the `kept` likeliest tokens that may come next, if it finds them soon.
    fn keep_likeliest(&mut self, logits: &mut [f32], kept: usize) -> Result<bool> {
        let mut likeliest = Candidates::default();
        // Where text is forced, a mask allows only the tokenizer's own token for it.
        if kept > SHORTLIST
            || !self.forced().is_empty()
            || likeliest.fill(logits, SHORTLIST).is_err()
        {
            return Ok(false);
        }
        likeliest.sort();
        let (mut allowed, started, patience) = (Vec::new(), Instant::now(), self.patience);
        let known = likeliest.as_slice().iter().filter(|c| c.token < self.virtual_end);
        for candidate in known.take_while(|_| started.elapsed() < patience) {
            let may_come = match self.ends.contains(&candidate.token) {
                true => self.matcher.is_accepting(),
                false => self.matcher.validate_tokens(&[candidate.token.0]).map(|valid| valid == 1),
            };
            if may_come.map_err(engine_failed)? {
                allowed.push(candidate);
            }
            if allowed.len() == kept {
                // Both ways slow down as an ambiguous text grows.
                self.patience = patience.max(4 * started.elapsed());
                logits.fill(f32::NEG_INFINITY);
                allowed.iter().for_each(|kept| logits[kept.token.index()] = kept.logit);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The tokens that must come next.
    pub fn forced(&mut self) -> Vec<Token> {
        self.matcher.compute_ff_tokens().into_iter().map(Token).collect()
    }

    /// Moves past a token, and says whether the output is then complete.
    pub fn accept(&mut self, token: Token) -> Result<bool> {
        self.matcher.consume_token(token.0).map_err(engine_failed)?;
        Ok(self.matcher.is_stopped())
    }
}

//! Guessing with a smaller model.

use super::{Wanted, no_rollback};
use crate::batch_backend::reuse;
use crate::sampling::Candidates;
use crate::{
    BatchBackend, BatchLayout, BatchModel, Continuation, Error, Result, Token, TokenKind,
    Vocabulary,
};

/// Each point of doubt beyond this is a step of rest between guesses.
const TOLERATED_DOUBT: usize = 5;

pub struct Draft {
    backend: Box<dyn BatchBackend + Send>,
    /// How many tokens both models have. Some pad one vocabulary to different sizes.
    shared_tokens: usize,
}

impl Draft {
    pub fn new(model: &dyn BatchModel, target: &dyn BatchBackend, slots: usize) -> Result<Self> {
        let backend = model.start_batched(BatchLayout { slots, ..target.layout() })?;
        if !backend.rewinds() {
            return Err(no_rollback("the draft"));
        }
        let shared_tokens = shared_tokens(&*backend.vocabulary()?, &*target.vocabulary()?)?;
        Ok(Self { backend, shared_tokens })
    }

    pub fn follow(&mut self, from: usize, to: usize, sequence: &[Token]) -> Result<()> {
        reuse(&mut *self.backend, from, to, sequence).map(drop)
    }

    pub fn guess(&mut self, wanted: &[Wanted<'_>], budget: usize) -> Vec<Vec<Token>> {
        let mut guesses = vec![Vec::new(); wanted.len()];
        // A draft that fails has only guessed less. The output does not depend on it.
        _ = self.extend(wanted, budget, &mut guesses);
        guesses
    }

    fn extend(
        &mut self,
        wanted: &[Wanted<'_>],
        budget: usize,
        guesses: &mut [Vec<Token>],
    ) -> Result<()> {
        let mut guessing = self.catch_up(wanted, budget)?;
        let mut best = Candidates::default();
        while !guessing.is_empty() {
            for &index in &guessing {
                let slot = wanted[index].slot;
                let logits = self.backend.logits_after(slot, self.backend.slot(slot).len() - 1);
                best.fill(&logits.ok_or_else(Error::no_logits)?[..self.shared_tokens], 1)?;
                guesses[index].push(best.as_slice()[0].token);
            }
            guessing.retain(|&index| guesses[index].len() < wanted[index].most);
            let last = |&index: &usize| {
                let tokens = &guesses[index][guesses[index].len() - 1..];
                Continuation { slot: wanted[index].slot, tokens, outputs: 1 }
            };
            self.backend.evaluate(&guessing.iter().map(last).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Evaluates what is new in the sequences, and returns the indices of those that are whole.
    fn catch_up(&mut self, wanted: &[Wanted<'_>], mut budget: usize) -> Result<Vec<usize>> {
        let (mut batch, mut whole) = (Vec::new(), Vec::new());
        for (index, &Wanted { slot, sequence, most, record }) in wanted.iter().enumerate() {
            let resting = record.rested < record.doubt.saturating_sub(TOLERATED_DOUBT);
            if most == 0 || resting || sequence.len() + most > self.backend.longest() {
                continue;
            }
            let new = &sequence[reuse(&mut *self.backend, slot, slot, sequence)?..];
            let tokens = &new[..new.len().min(budget.saturating_add(2))];
            budget = budget.saturating_sub(tokens.len());
            let is_whole = tokens.len() == new.len();
            batch.push(Continuation { slot, tokens, outputs: is_whole.into() });
            whole.extend(is_whole.then_some(index));
        }
        self.backend.evaluate(&batch)?;
        Ok(whole)
    }
}

fn shared_tokens(draft: &dyn Vocabulary, target: &dyn Vocabulary) -> Result<usize> {
    let size = draft.size().min(target.size());
    // Models of one family may name their markers differently.
    let differs = |&token: &Token| {
        [draft, target].iter().all(|vocabulary| vocabulary.kind(token) == TokenKind::Text)
            && draft.piece(token) != target.piece(token)
    };
    match (0..size as u32).map(Token).find(differs) {
        None => Ok(size),
        Some(token) => Err(Error::InvalidArgument(format!(
            "the draft model has another vocabulary: its token {token} is {:?}, not {:?}",
            String::from_utf8_lossy(draft.piece(token)),
            String::from_utf8_lossy(target.piece(token)),
        ))),
    }
}

//! The backend's slots as a cache: an idle one keeps its tokens until the room is needed.

use std::collections::VecDeque;

use crate::batch_backend::{common_prefix, reuse};
use crate::lookahead::Guesser;
use crate::{BatchBackend, Lookahead, Result, Token};

pub struct Slots {
    pub backend: Box<dyn BatchBackend + Send>,
    pub guesser: Option<Guesser>,
    count: usize,
    /// The one that was used longest ago is first.
    idle: VecDeque<usize>,
}

impl Slots {
    pub fn new(
        backend: Box<dyn BatchBackend + Send>,
        lookahead: Option<&Lookahead>,
    ) -> Result<Self> {
        let count = backend.layout().slots;
        let guesser = lookahead.map(|lookahead| Guesser::new(lookahead, Some(&*backend), count));
        let guesser = guesser.transpose()?;
        let mut this = Self { backend, guesser, count, idle: (0..count).collect() };
        this.clear_all()?;
        Ok(this)
    }

    pub fn held(&self, slot: usize) -> usize {
        self.backend.slot(slot).len()
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    /// The slot that has the most of a sequence to offer, and how much that is.
    pub fn best_source(&self, sequence: &[Token]) -> (usize, usize) {
        let offer = |slot| {
            let length = common_prefix(self.backend.slot(slot), &sequence[..sequence.len() - 1]);
            let is_whole = length == self.held(slot);
            let length = if is_whole || self.backend.rewinds() { length } else { 0 };
            (length, is_whole && self.idle.contains(&slot), slot)
        };
        let (length, _, slot) = (0..self.count).map(offer).max().unwrap_or_default();
        (slot, length)
    }

    /// Takes an idle slot, of which there must be one, and fills it with what `source` has of the
    /// sequence.
    pub fn take(&mut self, source: usize, sequence: &[Token]) -> Result<usize> {
        // Best is one that the sequence continues, or an empty one, since nothing is lost.
        let loses_nothing = |&slot: &usize| sequence.starts_with(self.backend.slot(slot));
        let position = self.idle.iter().position(|slot| *slot == source && loses_nothing(slot));
        let position = position.or_else(|| self.idle.iter().position(loses_nothing));
        let slot = self.idle.remove(position.unwrap_or(0)).expect("there is an idle slot");
        self.fill(source, slot, sequence)?;
        Ok(slot)
    }

    pub fn release(&mut self, slot: usize) {
        self.idle.push_back(slot);
    }

    /// Empties idle slots until this many more tokens fit. Returns whether they do.
    pub fn make_room(&mut self, tokens: usize) -> Result<bool> {
        for position in 0..self.idle.len() {
            if self.backend.room() >= tokens {
                break;
            }
            self.clear(self.idle[position])?;
        }
        Ok(self.backend.room() >= tokens)
    }

    /// Removes from a slot whatever is not a start of the sequence, and its last token.
    pub fn rewind(&mut self, slot: usize, sequence: &[Token]) -> Result<()> {
        reuse(&mut *self.backend, slot, slot, sequence).map(drop)
    }

    pub fn clear_all(&mut self) -> Result<()> {
        (0..self.count).try_for_each(|slot| self.clear(slot))
    }

    fn clear(&mut self, slot: usize) -> Result<()> {
        self.fill(slot, slot, &[])
    }

    fn fill(&mut self, from: usize, to: usize, sequence: &[Token]) -> Result<()> {
        reuse(&mut *self.backend, from, to, sequence)?;
        self.guesser.as_mut().map_or(Ok(()), |guesser| guesser.follow(from, to, sequence))
    }
}

//! Lets `textgen` generate on a context's first sequence.

use std::ops::Range;
use std::sync::Arc;

use textgen::{Backend, BatchBackend, LanguageModel, Vocabulary};

use super::{Context, ContextOptions};
use crate::{Model, Outputs, Restored, Result, SeqId, State, Token};

const FIRST: SeqId = SeqId(0);

impl LanguageModel for Model {
    type Backend = Context;

    fn start(&self) -> Result<Context> {
        Context::new(self, ContextOptions::default())
    }
}

impl Backend for Context {
    fn vocabulary(&self) -> Result<Arc<dyn Vocabulary>> {
        self.model.vocab().family()?;
        Ok(Arc::new(self.model.vocab().clone()))
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.model.metadata().get(key).map(String::as_str)
    }

    fn window(&self) -> Option<usize> {
        self.capacity.map(|_| (self.free_cells() + self.held().len()).min(self.position_limit()))
    }

    fn held(&self) -> &[Token] {
        &self.ledger.sequences[0].tokens
    }

    fn extend(&mut self, tokens: &[Token]) -> Result<()> {
        self.decode_tokens(FIRST, tokens, Outputs::Last)
    }

    fn next_logits(&self) -> Option<&[f32]> {
        self.ledger.sequences[0].last_output().map(|output| &output.logits[..])
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.share(0, 0, length)
    }

    fn cut(&mut self, indices: Range<usize>) -> Result<bool> {
        let held = &self.ledger.sequences[0];
        let length = held.len();
        // In any other layout, indices are not positions.
        let consecutive = held.positions.iter().copied().eq(0..length as u32);
        if !self.raw.can_shift()
            || !consecutive
            || indices.end > length
            || self.ledger.shared(0, 0..length) > 0
        {
            return Ok(false);
        }
        let (start, end) = (indices.start.min(indices.end) as u32, indices.end as u32);
        let mut cache = self.kv_cache();
        let edit =
            |at: u32| if at < start { Some(at) } else { (at >= end).then(|| at - (end - start)) };
        if cache.check_window(FIRST, false, edit).is_err() {
            return Ok(false);
        }
        cache.remove(FIRST, start..end)?;
        cache.shift(FIRST, end.., -((end - start) as i32))?;
        Ok(true)
    }

    fn save_state(&mut self) -> Result<State> {
        self.save_sequence(FIRST)
    }

    fn restore_state(&mut self, state: &State) -> Result<Restored> {
        let contents = state.contents();
        self.restore_scope(contents, (!contents.whole_context).then_some(FIRST), true)
    }

    fn batched(&mut self) -> Option<&mut dyn BatchBackend> {
        Some(self)
    }
}

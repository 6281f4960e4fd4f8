//! Lets `textgen` batch generations over a context's sequences.

use textgen::{BatchBackend, BatchLayout, BatchModel, Continuation};

use super::{Context, ContextOptions};
use crate::batch::Run;
use crate::{Error, Model, Outputs, Result, SeqId, Token};

impl BatchModel for Model {
    fn start_batched(&self, layout: BatchLayout) -> Result<Box<dyn BatchBackend + Send>> {
        let options = ContextOptions { threads: layout.threads, ..ContextOptions::default() };
        let options = options.sequences(layout.slots).capacity(layout.capacity);
        Ok(Box::new(Context::new(self, options)?))
    }
}

impl BatchBackend for Context {
    fn layout(&self) -> BatchLayout {
        let capacity = self.capacity.or(self.options.capacity).unwrap_or(self.position_limit());
        BatchLayout { slots: self.sequences(), capacity, threads: Some(self.threads()) }
    }

    fn longest(&self) -> usize {
        // A cache for many sequences may be far longer than the model can read.
        let stretched = self.options.rope_scaling.is_some() || self.options.rope_base.is_some();
        let trained = Some(self.model.trained_length())
            .filter(|&length| length > 0 && !stretched && self.capacity.is_some());
        self.layout().capacity.min(self.position_limit()).min(trained.unwrap_or(usize::MAX))
    }

    fn room(&self) -> usize {
        self.free_cells()
    }

    fn rewinds(&self) -> bool {
        self.raw.has_plain_cache()
    }

    fn slot(&self, slot: usize) -> &[Token] {
        self.tokens(sequence(slot)).unwrap_or_default()
    }

    fn evaluate(&mut self, batch: &[Continuation<'_>]) -> Result<()> {
        let ids: Vec<_> = batch.iter().map(|part| [sequence(part.slot)]).collect();
        let runs = batch.iter().zip(&ids).flat_map(|(part, sequences)| {
            let (unseen, seen) =
                part.tokens.split_at(part.tokens.len().saturating_sub(part.outputs));
            [(unseen, Outputs::None), (seen, Outputs::All)].map(|(tokens, outputs)| Run {
                sequences,
                tokens,
                outputs,
            })
        });
        self.decode_runs(runs.filter(|run| !run.tokens.is_empty()))
    }

    fn logits_after(&self, slot: usize, index: usize) -> Option<&[f32]> {
        let position = *self.ledger.sequences.get(slot)?.positions.get(index)?;
        self.logits_at(sequence(slot), position).ok()
    }

    fn share(&mut self, from: usize, to: usize, length: usize) -> Result<()> {
        let (from, to) = (sequence(from), sequence(to));
        let end = self.sequence(from)?.positions.get(length).copied().unwrap_or(u32::MAX);
        match self.kv_cache().copy(from, to, ..end) {
            Err(Error::Unsupported(_)) => self.kv_cache().clear_sequence(to),
            result => result,
        }
    }
}

fn sequence(slot: usize) -> SeqId {
    SeqId(slot.try_into().unwrap_or(u32::MAX))
}

//! A scripted backend with slots that share cells, which checks how it is used.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use textgen::state::Restored;
use textgen::{
    Backend, BatchBackend, BatchLayout, BatchModel, Continuation, Error, Result, State, Token,
    Vocabulary,
};

use crate::engine::{Memory, Scripted};

/// Evaluating this token fails.
pub const BREAKS: Token = Token(1);
/// Evaluating this token panics.
pub const PANICS: Token = Token(2);

/// For each batch, the number of tokens in each of its parts.
pub type Log = Arc<Mutex<Vec<Vec<usize>>>>;

#[derive(Clone)]
pub struct Script {
    pub script: Scripted,
    /// Added to the logits. A draft model guesses without the biases of the options.
    pub biases: Vec<(Token, f32)>,
    /// Each batch locks it, so a test can hold it to pause the engine.
    pub log: Log,
}

impl Script {
    pub fn new(script: Scripted) -> Self {
        Self { script, biases: vec![(BREAKS, -99.0), (PANICS, -99.0)], log: Log::default() }
    }

    pub fn start(&self, slots: usize, capacity: usize) -> Slotted {
        let layout = BatchLayout { slots, capacity, threads: None };
        Slotted { model: self.clone(), layout, slots: vec![Slot::default(); slots], cells: 0 }
    }

    pub fn batches(&self) -> Vec<Vec<usize>> {
        self.log.lock().unwrap().clone()
    }

    pub fn evaluated(&self) -> usize {
        self.batches().iter().flatten().sum()
    }
}

impl BatchModel for Script {
    fn start_batched(&self, layout: BatchLayout) -> Result<Box<dyn BatchBackend + Send>> {
        Ok(Box::new(self.start(layout.slots, layout.capacity)))
    }
}

#[derive(Clone, Default)]
struct Slot {
    tokens: Vec<Token>,
    cells: Vec<usize>,
    logits: Vec<(usize, Vec<f32>)>,
}

pub struct Slotted {
    model: Script,
    layout: BatchLayout,
    slots: Vec<Slot>,
    cells: usize,
}

impl BatchBackend for Slotted {
    fn layout(&self) -> BatchLayout {
        self.layout
    }

    fn longest(&self) -> usize {
        self.layout.capacity
    }

    fn room(&self) -> usize {
        let used: HashSet<_> = self.slots.iter().flat_map(|slot| &slot.cells).collect();
        self.layout.capacity - used.len()
    }

    fn rewinds(&self) -> bool {
        self.model.script.memory != Memory::Recurrent
    }

    fn slot(&self, slot: usize) -> &[Token] {
        &self.slots[slot].tokens
    }

    fn evaluate(&mut self, batch: &[Continuation<'_>]) -> Result<()> {
        let sizes: Vec<_> = batch.iter().map(|part| part.tokens.len()).collect();
        if sizes.iter().sum::<usize>() > self.room() {
            return Err(Error::CacheFull { decoded: 0 });
        }
        self.model.log.lock().unwrap().extend((!sizes.is_empty()).then_some(sizes));
        for part in batch {
            assert!(!part.tokens.is_empty() && !part.tokens.contains(&PANICS));
            if part.tokens.contains(&BREAKS) {
                if !self.rewinds() {
                    batch.iter().for_each(|part| self.slots[part.slot] = Slot::default());
                }
                return Err(Error::Engine("it broke".into()));
            }
            let Slot { tokens, cells, logits } = &mut self.slots[part.slot];
            tokens.extend(part.tokens);
            cells.extend(self.cells..self.cells + part.tokens.len());
            self.cells += part.tokens.len();
            let predict = |index| {
                let mut logits = self.model.script.predict(&tokens[..=index]);
                self.model.biases.iter().for_each(|(token, bias)| logits[token.index()] += bias);
                (index, logits)
            };
            *logits = (tokens.len() - part.outputs..tokens.len()).map(predict).collect();
        }
        Ok(())
    }

    fn logits_after(&self, slot: usize, index: usize) -> Option<&[f32]> {
        self.slots[slot].logits.iter().find(|(at, _)| *at == index).map(|(_, logits)| &logits[..])
    }

    fn share(&mut self, from: usize, to: usize, length: usize) -> Result<()> {
        let mut slot = self.slots[from].clone();
        let length = if self.rewinds() || length >= slot.tokens.len() { length } else { 0 };
        slot.tokens.truncate(length);
        slot.cells.truncate(length);
        slot.logits.retain(|(index, _)| *index < length);
        self.slots[to] = slot;
        Ok(())
    }
}

impl Backend for Slotted {
    fn vocabulary(&self) -> Result<Arc<dyn Vocabulary>> {
        self.model.script.vocabulary()
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.model.script.metadata(key)
    }

    fn window(&self) -> Option<usize> {
        Some(self.layout.capacity)
    }

    fn held(&self) -> &[Token] {
        self.slot(0)
    }

    fn extend(&mut self, tokens: &[Token]) -> Result<()> {
        self.evaluate(&[Continuation { slot: 0, tokens, outputs: 1 }])
    }

    fn next_logits(&self) -> Option<&[f32]> {
        self.logits_after(0, self.held().len().checked_sub(1)?)
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.share(0, 0, length)
    }

    fn cut(&mut self, _: Range<usize>) -> Result<bool> {
        Ok(false)
    }

    fn save_state(&mut self) -> Result<State> {
        Err(Error::Unsupported("it saves nothing".into()))
    }

    fn restore_state(&mut self, _: &State) -> Result<Restored> {
        Err(Error::Unsupported("it saves nothing".into()))
    }

    fn batched(&mut self) -> Option<&mut dyn BatchBackend> {
        Some(self)
    }
}

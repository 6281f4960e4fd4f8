//! What each sequence holds. The engine keeps neither tokens nor logits, and reports only the
//! lowest and highest position, so every change to its cache is mirrored here.

use std::ops::Range;
use std::sync::Arc;

use ndarray::Array2;

use crate::Token;

/// Stands for one cell of the cache. Sequences that share a token hold the same one.
pub type Cell = u32;

#[derive(Clone)]
pub struct Output {
    pub logits: Vec<f32>,
    pub attention: Option<Array2<f32>>,
}

#[derive(Clone, Default)]
pub struct Sequence {
    pub tokens: Vec<Token>,
    /// Never decreasing.
    pub positions: Vec<u32>,
    pub cells: Vec<Cell>,
    /// From the last decode that reached this sequence, by ascending position.
    pub outputs: Vec<(u32, Arc<Output>)>,
    /// The first token that evaluating `tokens` afresh would not reproduce.
    pub edited_from: Option<usize>,
}

impl Sequence {
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn next_position(&self) -> u32 {
        self.positions.last().map_or(0, |last| last + 1)
    }

    /// The indices of the tokens at these positions.
    pub fn indices(&self, positions: &Range<u32>) -> Range<usize> {
        let before = |bound| self.positions.partition_point(|&position| position < bound);
        before(positions.start)..before(positions.end.max(positions.start))
    }

    pub fn output_index(&self, position: u32) -> Option<usize> {
        self.outputs.binary_search_by_key(&position, |(at, _)| *at).ok()
    }

    pub fn last_output(&self) -> Option<&Output> {
        Some(&self.outputs[self.output_index(*self.positions.last()?)?].1)
    }

    pub fn mark_edited(&mut self, index: usize) {
        if index < self.len() {
            self.edited_from = Some(self.edited_from.map_or(index, |earlier| earlier.min(index)));
        }
    }

    /// Drops the outputs of the token at `index`, and of later ones.
    pub fn outdate_outputs(&mut self, index: usize) {
        if let Some(&first) = self.positions.get(index) {
            self.outputs.retain(|(position, _)| *position < first);
        }
    }
}

pub struct Ledger {
    pub sequences: Vec<Sequence>,
    /// For each cell, how many sequences hold it.
    holders: Vec<u16>,
    unused: Vec<Cell>,
}

impl Ledger {
    pub fn new(sequences: usize) -> Self {
        Self {
            sequences: vec![Sequence::default(); sequences],
            holders: Vec::new(),
            unused: Vec::new(),
        }
    }

    pub fn used_cells(&self) -> usize {
        self.holders.len() - self.unused.len()
    }

    /// How many of these tokens other sequences hold too.
    pub fn shared(&self, seq: usize, indices: Range<usize>) -> usize {
        let cells = &self.sequences[seq].cells[indices];
        cells.iter().filter(|&&cell| self.holders[cell as usize] > 1).count()
    }

    /// Appends a token, in a new cell or in one that another sequence holds, and returns the cell.
    pub fn push(&mut self, seq: usize, token: Token, position: u32, shared: Option<Cell>) -> Cell {
        let cell = shared.or_else(|| self.unused.pop()).unwrap_or_else(|| {
            self.holders.push(0);
            self.holders.len() as Cell - 1
        });
        self.holders[cell as usize] += 1;
        let sequence = &mut self.sequences[seq];
        sequence.tokens.push(token);
        sequence.positions.push(position);
        sequence.cells.push(cell);
        cell
    }

    pub fn remove(&mut self, seq: usize, indices: Range<usize>) {
        if indices.is_empty() {
            return;
        }
        let sequence = &mut self.sequences[seq];
        sequence.outdate_outputs(indices.start);
        sequence.tokens.drain(indices.clone());
        sequence.positions.drain(indices.clone());
        for cell in sequence.cells.drain(indices.clone()) {
            self.holders[cell as usize] -= 1;
            if self.holders[cell as usize] == 0 {
                self.unused.push(cell);
            }
        }
        sequence.edited_from = sequence.edited_from.filter(|&edited| edited < indices.start);
        sequence.mark_edited(indices.start);
    }

    pub fn clear(&mut self, seq: usize) {
        self.remove(seq, 0..self.sequences[seq].len());
    }

    /// Makes `to` hold just these tokens of `from`.
    pub fn copy(&mut self, from: usize, to: usize, indices: Range<usize>) {
        self.clear(to);
        self.sequences[to] = self.sequences[from].clone();
        for &cell in &self.sequences[to].cells {
            self.holders[cell as usize] += 1;
        }
        self.remove(to, indices.end..self.sequences[to].len());
        self.remove(to, 0..indices.start);
    }

    /// Gives a sequence cells of its own.
    pub fn unshare(&mut self, seq: usize) {
        let old = self.sequences[seq].clone();
        self.clear(seq);
        for (&token, &position) in old.tokens.iter().zip(&old.positions) {
            self.push(seq, token, position, None);
        }
        let sequence = &mut self.sequences[seq];
        (sequence.outputs, sequence.edited_from) = (old.outputs, old.edited_from);
    }
}

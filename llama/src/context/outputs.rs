//! Logits and attention weights.

use std::sync::Arc;

use ndarray::ArrayView2;

use super::Context;
use super::ledger::Output;
use super::options::require;
use crate::{Error, Result, SeqId};

impl Context {
    /// The logits after a sequence's last token: one for each token of the vocabulary.
    ///
    /// # Errors
    /// [`Error::NoOutput`] when that token had no output, or an edit has outdated it;
    /// [`Error::InvalidArgument`] when there is no such sequence.
    #[doc(alias = "llama_get_logits", alias = "llama_get_logits_ith")]
    pub fn logits(&self, sequence: SeqId) -> Result<&[f32]> {
        self.logits_at(sequence, self.last_position(sequence)?)
    }

    /// The logits after the token at a position, which the sequence's last batch gave an output.
    /// Until the cache is edited, a token's position is its index in the sequence.
    ///
    /// # Errors
    /// As [`logits`](Self::logits).
    pub fn logits_at(&self, sequence: SeqId, position: u32) -> Result<&[f32]> {
        Ok(&self.output(sequence, position)?.logits)
    }

    /// [`logits`](Self::logits), to change in place.
    ///
    /// # Errors
    /// As `logits`.
    pub fn logits_mut(&mut self, sequence: SeqId) -> Result<&mut [f32]> {
        self.logits_at_mut(sequence, self.last_position(sequence)?)
    }

    /// [`logits_at`](Self::logits_at), to change in place.
    ///
    /// # Errors
    /// As [`logits`](Self::logits).
    pub fn logits_at_mut(&mut self, sequence: SeqId, position: u32) -> Result<&mut [f32]> {
        let index = self.output_index(sequence, position)?;
        let (_, output) = &mut self.ledger.sequences[sequence.0 as usize].outputs[index];
        Ok(&mut Arc::make_mut(output).logits)
    }

    /// Chooses the (layer, head) pairs whose weights later decodes keep. With none, the default,
    /// nothing is kept and nothing is spent.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a head that the model does not have.
    pub fn set_attention_heads(
        &mut self,
        heads: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let (heads, layers): (Vec<_>, _) =
            (heads.into_iter().collect(), &self.model.facts().layers);
        for &(layer, head) in &heads {
            let shape = layers.get(layer).ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "there is no layer {layer}: the model has {}",
                    layers.len()
                ))
            })?;
            let count = if self.model.facts().recurrent { 0 } else { shape.heads };
            require(head < count, || {
                format!("layer {layer} has {count} attention heads, so no head {head}")
            })?;
        }
        if heads != self.options.attention_heads {
            let outputs =
                self.ledger.sequences.iter_mut().flat_map(|sequence| &mut sequence.outputs);
            for (_, output) in outputs.filter(|(_, output)| output.attention.is_some()) {
                Arc::make_mut(output).attention = None;
            }
        }
        self.options.attention_heads = heads;
        Ok(())
    }

    /// What a sequence's last token attended to: a row for each chosen head, in the order chosen,
    /// and a column for each position up to its own.
    ///
    /// A position that the sequence does not hold has weight 0. Rows sum to 1, or to less in a
    /// model with attention sinks.
    ///
    /// # Errors
    /// As [`logits`](Self::logits); [`Error::NoOutput`] also when the token was not decoded with
    /// these heads chosen.
    pub fn attention(&self, sequence: SeqId) -> Result<ArrayView2<'_, f32>> {
        self.attention_at(sequence, self.last_position(sequence)?)
    }

    /// [`attention`](Self::attention), for any token that has [logits](Self::logits_at).
    ///
    /// # Errors
    /// As `attention`.
    pub fn attention_at(&self, sequence: SeqId, position: u32) -> Result<ArrayView2<'_, f32>> {
        let attention = self.output(sequence, position)?.attention.as_ref();
        attention.map(|weights| weights.view()).ok_or_else(|| {
            Error::NoOutput(
                "that token has no attention weights: choose heads before decoding it. Some \
                 architectures show them only with `flash_attention(false)`, or not at all"
                    .into(),
            )
        })
    }

    fn last_position(&self, sequence: SeqId) -> Result<u32> {
        let last = self.sequence(sequence)?.positions.last().copied();
        last.ok_or_else(|| {
            Error::NoOutput(format!("sequence {sequence} is empty; decode a token first"))
        })
    }

    fn output(&self, sequence: SeqId, position: u32) -> Result<&Output> {
        Ok(&self.sequence(sequence)?.outputs[self.output_index(sequence, position)?].1)
    }

    fn output_index(&self, sequence: SeqId, position: u32) -> Result<usize> {
        self.sequence(sequence)?.output_index(position).ok_or_else(|| {
            Error::NoOutput(format!(
                "sequence {sequence} has no output at position {position}: its last batch asked \
                 for none there, or the cache was edited since"
            ))
        })
    }
}

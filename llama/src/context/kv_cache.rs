use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use super::Context;
use super::options::{MOST_POSITIONS, require};
use crate::{Error, Result, SeqId};

const ALL: Range<u32> = 0..u32::MAX;

/// Inspects and edits what a [`Context`] holds. Ranges are of positions, which count from 0.
///
/// An edit that returns an error has changed nothing. An edit outdates the logits of the tokens
/// from its start onwards. A recurrent model can only remove or copy whole sequences.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// # use llama::{Batch, SeqId, Token};
/// context.decode(Batch::new().push(SeqId(0), &[Token(7); 120]))?;
///
/// let mut cache = context.kv_cache();
/// cache.remove(SeqId(0), 4..100)?; // forget some tokens
/// cache.shift(SeqId(0), 100.., -96)?; // and close the gap
/// assert_eq!(cache.next_position(SeqId(0))?, 24);
/// # Ok::<(), llama::Error>(())
/// ```
#[doc(alias = "llama_memory_t")]
pub struct KvCache<'a> {
    context: &'a mut Context,
}

impl<'a> KvCache<'a> {
    pub(super) fn new(context: &'a mut Context) -> Self {
        Self { context }
    }

    /// The position of each of a sequence's [tokens](Context::tokens).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] when there is no such sequence.
    #[doc(alias = "llama_memory_seq_pos_min", alias = "llama_memory_seq_pos_max")]
    pub fn positions(&self, sequence: SeqId) -> Result<&[u32]> {
        Ok(&self.context.sequence(sequence)?.positions)
    }

    /// The position that a sequence's next token gets: one past its last.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] when there is no such sequence.
    pub fn next_position(&self, sequence: SeqId) -> Result<u32> {
        Ok(self.context.sequence(sequence)?.next_position())
    }

    /// The number of tokens in all sequences. A shared token counts for each.
    pub fn token_count(&self) -> usize {
        self.context.ledger.sequences.iter().map(|sequence| sequence.len()).sum()
    }

    /// How much of the [capacity](Context::capacity) is in use. A shared token counts once.
    /// `None` for a purely recurrent model, which has no cells.
    pub fn used_cells(&self) -> Option<usize> {
        self.context.capacity.map(|_| self.context.ledger.used_cells())
    }

    /// Whether [`shift`](Self::shift) and [`divide`](Self::divide) work. They need RoPE in
    /// every layer, no recurrent layers, and F16 or F32 keys.
    #[doc(alias = "llama_memory_can_shift")]
    pub fn can_shift(&self) -> bool {
        self.context.raw.can_shift()
    }

    /// Empties every sequence.
    ///
    /// # Errors
    /// [`Error::Engine`] when the engine fails.
    #[doc(alias = "llama_memory_clear")]
    pub fn clear(&mut self) -> Result<()> {
        self.context.raw.clear()?;
        self.context.saw_nan = false;
        (0..self.context.sequences()).for_each(|index| self.context.ledger.clear(index));
        Ok(())
    }

    /// Removes a sequence's tokens at these positions. Later ones keep their positions.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for part of a sequence on a recurrent model, or when that would
    /// bring back tokens that a sliding window has dropped; [`Error::InvalidArgument`] for a
    /// backward range or no such sequence.
    #[doc(alias = "llama_memory_seq_rm")]
    pub fn remove(&mut self, sequence: SeqId, positions: impl RangeBounds<u32>) -> Result<()> {
        let positions = to_range(positions)?;
        let held = self.context.sequence(sequence)?;
        let indices = held.indices(&positions);
        if indices.is_empty() {
            return Ok(());
        }
        if indices.len() == held.len() {
            return self.clear_sequence(sequence);
        }
        self.check_editable()?;
        self.check_window(sequence, false, |at| (!positions.contains(&at)).then_some(at))?;
        self.context.raw.remove(sequence, positions)?;
        self.context.ledger.remove(sequence.0 as usize, indices);
        Ok(())
    }

    /// Replaces `to` with the tokens that `from` has at these positions. The two then share those
    /// cells, so it takes no room. Copying a sequence onto itself keeps just those positions.
    ///
    /// # Errors
    /// As [`remove`](Self::remove).
    #[doc(alias = "llama_memory_seq_cp")]
    pub fn copy(&mut self, from: SeqId, to: SeqId, positions: impl RangeBounds<u32>) -> Result<()> {
        let mut positions = to_range(positions)?;
        let (held, target) = (self.context.sequence(from)?, self.context.index(to)?);
        let indices = held.indices(&positions);
        if indices.is_empty() {
            return self.clear_sequence(to);
        }
        if indices.len() == held.len() {
            positions = ALL;
        } else {
            self.check_editable()?;
            self.check_window(from, false, |at| positions.contains(&at).then_some(at))?;
        }
        if from == to {
            self.remove(to, ..positions.start)?;
            return self.remove(to, positions.end..);
        }
        self.clear_sequence(to)?;
        self.context.raw.copy(from, to, positions)?;
        self.context.ledger.copy(from.0 as usize, target, indices);
        Ok(())
    }

    /// Empties every sequence but one.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] when there is no such sequence.
    #[doc(alias = "llama_memory_seq_keep")]
    pub fn keep(&mut self, sequence: SeqId) -> Result<()> {
        self.context.index(sequence)?;
        let all = (0..self.context.sequences() as u32).map(SeqId);
        all.filter(|&other| other != sequence).try_for_each(|other| self.remove(other, ..))
    }

    /// Adds `delta` to these positions of a sequence, without evaluating the tokens again.
    ///
    /// Other sequences are unaffected: where they share those tokens, this one first gets its own
    /// copy of all that it holds.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] when tokens would meet or pass others, or leave 0 to 2²⁴;
    /// [`Error::Unsupported`] unless it [can shift](Self::can_shift), and as for
    /// [`remove`](Self::remove); [`Error::CacheFull`] when there is no room for that copy.
    #[doc(alias = "llama_memory_seq_add")]
    pub fn shift(
        &mut self,
        sequence: SeqId,
        positions: impl RangeBounds<u32>,
        delta: i32,
    ) -> Result<()> {
        let positions = to_range(positions)?;
        let target = |at: u32| i64::from(at) + i64::from(delta);
        self.relocate(sequence, &positions, 1, target, |raw| {
            raw.shift(sequence, positions.clone(), delta)
        })
    }

    /// Divides these positions of a sequence, rounding down, so that tokens share positions.
    ///
    /// # Errors
    /// As [`shift`](Self::shift), but tokens may meet; [`Error::InvalidArgument`] for a divisor of 0.
    #[doc(alias = "llama_memory_seq_div")]
    pub fn divide(
        &mut self,
        sequence: SeqId,
        positions: impl RangeBounds<u32>,
        divisor: u32,
    ) -> Result<()> {
        let positions = to_range(positions)?;
        require(divisor > 0, || "positions cannot be divided by 0".to_owned())?;
        let target = |at: u32| i64::from(at / divisor);
        self.relocate(sequence, &positions, 0, target, |raw| {
            raw.divide(sequence, positions.clone(), divisor)
        })
    }

    /// Moves the tokens at `positions` to `target`, at least `gap` from their neighbours.
    fn relocate(
        &mut self,
        sequence: SeqId,
        positions: &Range<u32>,
        gap: i64,
        target: impl Fn(u32) -> i64,
        apply: impl FnOnce(&mut crate::raw::Context) -> Result<()>,
    ) -> Result<()> {
        let held = self.context.sequence(sequence)?;
        if !self.can_shift() {
            return Err(Error::Unsupported(
                "cached tokens cannot move in this model or cache type; remove them and decode them again".into(),
            ));
        }
        let (indices, old) = (held.indices(positions), &held.positions);
        let Some(first_moved) = indices.clone().find(|&i| target(old[i]) != i64::from(old[i]))
        else {
            return Ok(());
        };
        let lowest = indices.start.checked_sub(1).map_or(0, |before| i64::from(old[before]) + gap);
        let highest =
            old.get(indices.end).map_or(MOST_POSITIONS as i64 - 1, |&after| i64::from(after) - gap);
        let (first, last) = (target(old[indices.start]), target(old[indices.end - 1]));
        require(lowest <= first && last <= highest, || {
            format!(
                "the tokens would move to {first}..={last}, but only {lowest}..={highest} is free"
            )
        })?;
        let index = sequence.0 as usize;
        let shared = self.context.ledger.shared(index, indices.clone()) > 0;
        self.check_window(sequence, shared, |at| {
            Some(if positions.contains(&at) { target(at) as u32 } else { at })
        })?;

        if shared {
            self.unshare(sequence)?;
        }
        apply(&mut self.context.raw)?;
        let held = &mut self.context.ledger.sequences[index];
        held.outdate_outputs(first_moved);
        held.mark_edited(first_moved);
        held.positions[indices].iter_mut().for_each(|at| *at = target(*at) as u32);
        // An earlier token's output would pass for that of one that has joined it.
        held.outdate_outputs(first_moved);
        Ok(())
    }

    fn unshare(&mut self, sequence: SeqId) -> Result<()> {
        let (index, context) = (sequence.0 as usize, &mut *self.context);
        if context.ledger.shared(index, 0..context.ledger.sequences[index].len())
            > context.free_cells()
        {
            return Err(Error::CacheFull { decoded: 0 });
        }
        let bytes = context.raw.save(Some(sequence))?;
        if let Err(error) = context.raw.load(Some(sequence), &bytes) {
            return self.clear_sequence(sequence).and(Err(error));
        }
        context.ledger.unshare(index);
        Ok(())
    }

    pub(super) fn clear_sequence(&mut self, sequence: SeqId) -> Result<()> {
        self.context.raw.remove(sequence, ALL)?;
        self.context.ledger.clear(sequence.0 as usize);
        if self.context.saw_nan && self.context.ledger.used_cells() == 0 {
            return self.clear();
        }
        Ok(())
    }

    fn check_editable(&self) -> Result<()> {
        if self.context.raw.has_plain_cache() {
            return Ok(());
        }
        Err(Error::Unsupported(
            "this model keeps a running state, so it can only remove or copy whole sequences"
                .into(),
        ))
    }

    /// Sliding-window layers drop old tokens when cells are reused, and when a sequence is saved or unshared.
    /// Refuses an edit that would bring one back into the window. `edit` maps a position to its
    /// new one, or removes it.
    pub(super) fn check_window(
        &self,
        sequence: SeqId,
        unsharing: bool,
        edit: impl Fn(u32) -> Option<u32>,
    ) -> Result<()> {
        let Some(window) = self.context.model.sliding_window() else { return Ok(()) };
        let positions = &self.context.sequence(sequence)?.positions;
        let mut oldest = self.context.raw.held(sequence)?.map_or(u32::MAX, |(oldest, _)| oldest);
        if let Some(&last) = positions.last().filter(|_| unsharing) {
            oldest = oldest.max((last + 1).saturating_sub(window as u32));
        }
        let highest = |positions: &[u32]| positions.iter().rev().find_map(|&at| edit(at));
        let dropped = &positions[..positions.partition_point(|&at| at < oldest)];
        match (highest(dropped), highest(positions)) {
            (Some(dropped), Some(last)) if ((last + 1 - dropped) as usize) < window => {
                Err(Error::Unsupported(
                    "the sliding window has dropped tokens that this edit would need; \
                     remove the whole sequence and decode it again"
                        .into(),
                ))
            }
            _ => Ok(()),
        }
    }
}

fn to_range(positions: impl RangeBounds<u32>) -> Result<Range<u32>> {
    let start = match positions.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => ALL.start,
    };
    let end = match positions.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => ALL.end,
    };
    require(start <= end, || format!("the range {start}..{end} runs backwards"))?;
    Ok(start..end)
}

/// Shows the stretches of positions that each sequence holds.
impl fmt::Debug for KvCache<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut view = f.debug_struct("KvCache");
        view.field("capacity", &self.context.capacity).field("used_cells", &self.used_cells());
        for (index, held) in self.context.ledger.sequences.iter().enumerate() {
            let stretches = held.positions.chunk_by(|a, b| b - a <= 1);
            let stretches: Vec<_> = stretches.map(|run| run[0]..run[run.len() - 1] + 1).collect();
            if !stretches.is_empty() {
                view.field(
                    &format!("sequence {index}"),
                    &format_args!("{} tokens at {stretches:?}", held.len()),
                );
            }
        }
        view.finish()
    }
}

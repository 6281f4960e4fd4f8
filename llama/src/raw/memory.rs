//! A context's cache: edits, and its bytes.

use std::ops::Range;

use llama_sys as sys;

use super::{Context, attempt, catch, logged_failure};
use crate::{Error, Result, SeqId};

fn bounds(positions: Range<u32>) -> (i32, i32) {
    // Some caches take only -1 for an open end.
    (positions.start.min(i32::MAX as u32) as i32, i32::try_from(positions.end).unwrap_or(-1))
}

impl Context {
    /// Null for an encoder. The engine's memory functions accept that, and do nothing.
    fn memory(&self) -> sys::llama_memory_t {
        // SAFETY: the context is alive.
        unsafe { sys::llama_get_memory(self.as_ptr()) }
    }

    pub fn has_memory(&self) -> bool {
        !self.memory().is_null()
    }

    /// Whether the memory is one cell per token, so that part of a sequence can be edited.
    pub fn has_plain_cache(&self) -> bool {
        // SAFETY: the context is alive.
        unsafe { sys::extra_is_plain_cache(self.as_ptr()) }
    }

    pub fn can_shift(&self) -> bool {
        self.has_plain_cache()
            && self.keys_are_floats
            // SAFETY: the context and its memory are alive.
            && unsafe { sys::extra_keys_rotate(self.as_ptr()) && sys::llama_memory_can_shift(self.memory()) }
    }

    /// The lowest and highest position that every layer holds for a sequence.
    pub fn held(&self, seq: SeqId) -> Result<Option<(u32, u32)>> {
        let (memory, id) = (self.memory(), self.seq(seq)?);
        // SAFETY: the id is in range.
        let (low, high) = unsafe {
            (sys::llama_memory_seq_pos_min(memory, id), sys::llama_memory_seq_pos_max(memory, id))
        };
        Ok(u32::try_from(low).ok().zip(u32::try_from(high).ok()))
    }

    /// Zeroes the data too: a NaN in an unused cell would still reach the logits.
    pub fn clear(&mut self) -> Result<()> {
        // SAFETY: the memory is the live context's.
        attempt(|| unsafe { sys::try_llama_memory_clear(self.memory(), true) })
    }

    pub fn remove(&mut self, seq: SeqId, positions: Range<u32>) -> Result<()> {
        let (memory, id, (start, end)) = (self.memory(), self.seq(seq)?, bounds(positions));
        // SAFETY: the id is in range.
        match catch(|out| unsafe { sys::try_llama_memory_seq_rm(out, memory, id, start, end) })? {
            true => Ok(()),
            false => Err(Error::Engine("it cannot remove those positions".into())),
        }
    }

    pub fn copy(&mut self, from: SeqId, to: SeqId, positions: Range<u32>) -> Result<()> {
        let (from, to, (start, end)) = (self.seq(from)?, self.seq(to)?, bounds(positions));
        if !self.has_plain_cache() {
            if (start, end) != (0, -1) {
                return Err(Error::Unsupported("this model copies only whole sequences".into()));
            }
            // One of these caches is never unified, and defers its copies.
            self.shift_pending = true;
        }
        // SAFETY: the ids are in range, and a plain cache, being unified, can copy any positions.
        attempt(|| unsafe { sys::try_llama_memory_seq_cp(self.memory(), from, to, start, end) })
    }

    pub fn shift(&mut self, seq: SeqId, positions: Range<u32>, delta: i32) -> Result<()> {
        let (id, (start, end)) = (self.start_shift(seq)?, bounds(positions));
        // SAFETY: the id is in range, and the model can shift.
        attempt(|| unsafe { sys::try_llama_memory_seq_add(self.memory(), id, start, end, delta) })
    }

    pub fn divide(&mut self, seq: SeqId, positions: Range<u32>, divisor: u32) -> Result<()> {
        let (id, (start, end)) = (self.start_shift(seq)?, bounds(positions));
        let end = if end < 0 { i32::MAX } else { end };
        let divisor = divisor.clamp(1, i32::MAX as u32) as i32;
        // SAFETY: the id is in range, the cache is a plain one, and the divisor is positive.
        attempt(|| unsafe { sys::try_extra_divide(self.as_ptr(), id, start, end, divisor) })
    }

    fn start_shift(&mut self, seq: SeqId) -> Result<i32> {
        if !self.can_shift() {
            return Err(Error::Unsupported("this model's cache cannot move positions".into()));
        }
        self.shift_pending = true;
        self.seq(seq)
    }

    /// Finishes shifts and copies, before they are saved or a decode can be cancelled.
    pub(super) fn apply_shift(&mut self) -> Result<()> {
        if self.shift_pending {
            self.check_whole()?;
            self.shift_pending = false;
            self.pool_seen = true;
            let _reading = self.model.reading();
            // SAFETY: the context is alive.
            attempt(|| unsafe { sys::try_extra_apply_shift(self.as_ptr()) })?;
        }
        Ok(())
    }

    /// The engine's bytes for one sequence, or for all.
    pub fn save(&mut self, seq: Option<SeqId>) -> Result<Vec<u8>> {
        self.apply_shift()?;
        let (context, id) = (self.as_ptr(), seq.map(|seq| self.seq(seq)).transpose()?);
        // SAFETY: the id is in range.
        let size = catch(|out| unsafe {
            match id {
                Some(id) => sys::try_llama_state_seq_get_size(out, context, id),
                None => sys::try_llama_state_get_size(out, context),
            }
        })?;
        let mut bytes = crate::reserve::<u8>(size)?;
        let start = bytes.as_mut_ptr();
        // SAFETY: `bytes` has room for `size`, and the advice changes no data.
        unsafe { sys::extra_prefer_huge_pages(start.cast(), size) };
        // SAFETY: `bytes` has room for `size`.
        let written = catch(|out| unsafe {
            match id {
                Some(id) => sys::try_llama_state_seq_get_data(out, context, start, size, id),
                None => sys::try_llama_state_get_data(out, context, start, size),
            }
        })?;
        if written == 0 || written != size {
            return Err(logged_failure());
        }
        // SAFETY: the engine has written that many.
        unsafe { bytes.set_len(written) };
        Ok(bytes)
    }

    /// Loads what `save` gave. After a failure, what the destination holds is unknown.
    pub fn load(&mut self, seq: Option<SeqId>, bytes: &[u8]) -> Result<()> {
        self.apply_shift()?;
        let (context, id) = (self.as_ptr(), seq.map(|seq| self.seq(seq)).transpose()?);
        let (start, size) = (bytes.as_ptr(), bytes.len());
        // SAFETY: the id is in range, and the engine reads no further than `size`.
        let read = catch(|out| unsafe {
            match id {
                Some(id) => sys::try_llama_state_seq_set_data(out, context, start, size, id),
                None => sys::try_llama_state_set_data(out, context, start, size),
            }
        })?;
        if read != 0 && read == size { Ok(()) } else { Err(logged_failure()) }
    }
}

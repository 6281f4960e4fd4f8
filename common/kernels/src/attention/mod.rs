//! Attention over a cache of 16-bit floats, with a running softmax.
//!
//! Scores are kept in base 2, so that a weight is one `exp2`.

mod cells;
mod direct;
mod tiled;

use std::arch::x86_64::*;
use std::f32::consts::LOG2_E;

use crate::simd::{Avx2, MAX_LANES, Simd, compiled_for, exp2, load, prefetch_far};
use crate::team::LINE;
use crate::{InstructionSet, Team, dispatch};

/// Minus infinity, as a 16-bit float.
const HIDDEN: u16 = 0xFC00;
/// A running maximum before any score. It is finite so that it can be subtracted from itself.
const NO_SCORE: f32 = -1e30;

/// A vector for each position and head.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// The first vector.
    pub data: *const u8,
    /// Values in a vector, which lie side by side.
    pub width: usize,
    /// Bytes from one position to the next.
    pub position_stride: usize,
    /// Bytes from one head to the next.
    pub head_stride: usize,
}

impl Heads {
    #[inline(always)]
    fn at(&self, position: usize, head: usize) -> *const u8 {
        self.data.wrapping_add(position * self.position_stride + head * self.head_stride)
    }

    /// The cache lines of a vector of 16-bit floats.
    #[inline(always)]
    fn lines(&self, start: *const u8) -> impl Iterator<Item = *const u8> {
        (0..(2 * self.width).div_ceil(LINE)).map(move |line| start.wrapping_add(line * LINE))
    }
}

/// `softmax(scale * queries · keys + slope * mask) · values`, as ggml's flash attention has it.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// The instructions to use.
    pub set: InstructionSet,
    /// Positions that have queries.
    pub tokens: usize,
    /// Positions that have keys and values.
    pub cells: usize,
    /// Heads of the queries.
    pub heads: usize,
    /// Heads of the keys and values. Each serves a run of query heads.
    pub kv_heads: usize,
    /// 32-bit floats.
    pub queries: Heads,
    /// 16-bit floats.
    pub keys: Heads,
    /// 16-bit floats.
    pub values: Heads,
    /// For each token, a 16-bit float for each cell; and the bytes from one token to the next.
    pub mask: Option<(*const u8, usize)>,
    /// For each head, a score that takes part in the softmax but has no value.
    pub sinks: Option<*const f32>,
    /// Multiplies each product.
    pub scale: f32,
    /// ALiBi's largest bias, which gives each head its slope. With zero, every slope is one.
    pub max_bias: f32,
    /// Unless zero, a scaled product `x` becomes `softcap * tanh(x / softcap)`.
    pub softcap: f32,
    /// For each token, then each head, a vector as wide as a value.
    pub output: *mut f32,
}

impl Attention {
    /// Whether the kernels cover this shape.
    pub fn is_supported(&self) -> bool {
        let fits = |width: usize| width > 0 && width.is_multiple_of(MAX_LANES);
        fits(self.keys.width)
            && fits(self.values.width)
            && self.queries.width == self.keys.width
            && self.tokens > 0
            && self.heads > 0
            && self.heads.is_multiple_of(self.kv_heads)
            && u32::try_from(self.cells).is_ok()
    }

    /// The bytes of scratch memory that a team of up to `threads` needs. It reads no data.
    pub fn scratch_size(&self, threads: usize) -> usize {
        direct::scratch_size(self, threads).max(tiled::scratch_size(self, threads))
    }

    /// Does this thread's share. The result is complete once every thread has returned.
    ///
    /// # Safety
    /// The shape [is supported](Self::is_supported). The team is valid, with
    /// [`scratch_size`](Self::scratch_size) bytes. Every pointer covers what its field describes.
    /// The output overlaps nothing else, and nothing but the team uses it or writes to the rest
    /// during the call.
    pub unsafe fn run(&self, team: &Team<'_>) {
        // SAFETY: the caller's promise, and `set` proves the instructions.
        unsafe {
            match compiled_for!(Avx2, self.tokens_share_cells()) {
                true if self.set.spare_adders => {
                    dispatch!(self.set, S => tiled::run::<S, true>(self, team))
                }
                true => dispatch!(self.set, S => tiled::run::<S, false>(self, team)),
                false => dispatch!(self.set, S => direct::run::<S>(self, team)),
            }
        }
    }

    /// Query heads for each head of the cache.
    #[inline(always)]
    fn group(&self) -> usize {
        self.heads / self.kv_heads
    }

    /// Whether there are enough queries to fill vectors, and neighbours mostly see the same cells,
    /// as in a prompt and unlike in a batch of separate sequences.
    ///
    /// # Safety
    /// As for `run`.
    #[inline(always)]
    unsafe fn tokens_share_cells(&self) -> bool {
        if self.tokens < 4 || self.tokens * self.group() < 16 {
            return false;
        }
        let (mut seen, mut shared) = (0, 0);
        // An odd step, so that sequences of an even length are not all sampled at their ends.
        for token in (1..self.tokens).step_by((self.tokens / 8) | 1) {
            for cell in (0..self.cells).step_by(16) {
                // SAFETY: the caller's promise.
                let (this, last) =
                    unsafe { (self.scan(token, cell).0, self.scan(token - 1, cell).0) };
                seen += u64::from(this.count_ones());
                shared += u64::from((this & last).count_ones());
            }
        }
        2 * shared >= seen
    }

    /// For 16 cells, a bit for each that the token sees, and one for each whose mask is zero.
    ///
    /// # Safety
    /// As for `run`, and the token exists.
    #[inline(always)]
    unsafe fn scan(&self, token: usize, first: usize) -> (u16, u16) {
        let count = self.cells.saturating_sub(first).min(16);
        if self.mask.is_none() {
            let all = ((1u32 << count) - 1) as u16;
            return (all, all);
        }
        // SAFETY: the caller's promise. Only cells that exist are read.
        unsafe {
            let mask = if count == 16 {
                load(self.mask_at(token, first))
            } else {
                let mut padded = [HIDDEN; 16];
                for cell in 0..count {
                    padded[cell] = load(self.mask_at(token, first + cell));
                }
                load(&padded)
            };
            let hidden = _mm256_cmpeq_epi16(mask, _mm256_set1_epi16(HIDDEN as i16));
            let zero = _mm256_cmpeq_epi16(mask, _mm256_setzero_si256());
            let both = _mm256_permute4x64_epi64::<0xD8>(_mm256_packs_epi16(hidden, zero));
            let bits = _mm256_movemask_epi8(both);
            (!bits as u16, (bits >> 16) as u16)
        }
    }

    /// Asks for one head's key and value in a cell.
    #[inline(always)]
    fn prefetch_cell(&self, cell: usize, kv_head: usize) {
        for heads in [&self.keys, &self.values] {
            heads.lines(heads.at(cell, kv_head)).for_each(prefetch_far);
        }
    }

    #[inline(always)]
    fn mask_at(&self, token: usize, cell: usize) -> *const u16 {
        self.mask.map_or(&0, |(mask, stride)| mask.wrapping_add(token * stride + 2 * cell).cast())
    }

    /// What a head's mask is multiplied by.
    #[inline(always)]
    fn slope(&self, head: usize) -> f32 {
        if self.max_bias <= 0.0 {
            return LOG2_E;
        }
        let whole = 1usize << self.heads.ilog2();
        let steps = if head < whole { (head + 1) as f32 } else { (head - whole) as f32 + 0.5 };
        LOG2_E * (-self.max_bias * steps / whole as f32).exp2()
    }

    /// A head's running maximum and sum before any cell.
    ///
    /// # Safety
    /// As for `run`, and the head exists.
    #[inline(always)]
    unsafe fn start(&self, head: usize) -> (f32, f32) {
        // SAFETY: the caller's promise.
        let sink = self.sinks.map(|sinks| unsafe { *sinks.add(head) } * LOG2_E);
        sink.filter(|&sink| sink > NO_SCORE).map_or((NO_SCORE, 0.0), |sink| (sink, 1.0))
    }

    /// Applies the soft cap to products that were multiplied by `scale` and log₂e.
    ///
    /// # Safety
    /// The processor has `S`.
    #[inline(always)]
    unsafe fn capped<S: Simd>(&self, scores: S::Floats) -> S::Floats {
        if self.softcap == 0.0 {
            return scores;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let doubled = S::mul(scores, S::splat(2.0 / self.softcap));
            let (power, one) = (exp2::<S>(S::min(S::splat(60.0), doubled)), S::splat(1.0));
            S::mul(S::div(S::sub(power, one), S::add(power, one)), S::splat(self.softcap * LOG2_E))
        }
    }

    #[inline(always)]
    fn output_at(&self, token: usize, head: usize) -> *mut f32 {
        self.output.wrapping_add((token * self.heads + head) * self.values.width)
    }
}

/// A token that sees nothing gets zeros.
#[inline(always)]
fn reciprocal(sum: f32) -> f32 {
    if sum == 0.0 { 0.0 } else { sum.recip() }
}

//! A tile of the cache in 16-bit fixed point, which multiplies faster than floats do.
//!
//! Each key and each value has a scale of its own, a power of two. So its larger numbers are kept
//! exactly, and no cell affects another.

use std::arch::x86_64::*;

use super::{Attention, Heads};
use crate::simd::{Avx2, ROUNDER, Simd, load, store, winograd};

/// Cells in a tile.
pub const CELLS: usize = 48;
/// A key's words are below two to this power.
pub const KEY_BITS: i32 = 14;
/// A value's words are at most two to this power.
pub const VALUE_BITS: i32 = 12;

/// What one unit of each cell is worth.
#[repr(C, align(64))]
pub struct Scales {
    /// NaN if the key or the value is not finite.
    pub keys: [f32; CELLS],
    /// The logarithm, to base 2.
    pub values: [f32; CELLS],
    /// The inverse.
    pub value_gains: [f32; CELLS],
}

#[derive(Clone, Copy)]
pub struct Cells {
    pub scales: *mut Scales,
    /// For each cell, pairs of neighbouring columns.
    pub keys: *mut i32,
    /// For each two cells, their pair in each column.
    pub values: *mut i32,
    /// For each cell, then for each column of values, its correction for [`winograd`].
    pub corrections: *mut i32,
}

impl Cells {
    pub fn bytes(attention: &Attention) -> usize {
        let (keys, values) = (attention.keys.width, attention.values.width);
        size_of::<Scales>() + 2 * CELLS * (keys + values) + 4 * (CELLS + values)
    }

    /// `memory` has [`bytes`](Self::bytes), and starts a cache line.
    pub fn new(attention: &Attention, memory: *mut u8) -> Self {
        let keys = memory.wrapping_add(size_of::<Scales>()).cast::<i32>();
        let values = keys.wrapping_add(CELLS * attention.keys.width / 2);
        let corrections = values.wrapping_add(CELLS * attention.values.width / 2);
        Self { scales: memory.cast(), keys, values, corrections }
    }

    /// Converts the tile that starts at cell `first`.
    ///
    /// # Safety
    /// As for [`Attention::run`]. That cell and the head exist, and the memory is this thread's.
    #[inline(always)]
    pub unsafe fn fill(&self, attention: &Attention, kv_head: usize, first: usize) {
        let Attention { keys, values, .. } = attention;
        let count = CELLS.min(attention.cells - first);
        // The last cell stands in for its partner.
        let at = |heads: &Heads, cell: usize| heads.at(first + cell.min(count - 1), kv_head);
        // SAFETY: the caller's promise.
        unsafe {
            let scales = &mut *self.scales;
            for cell in 0..count.next_multiple_of(2) {
                let (power, finite) = magnitude(at(keys, cell), keys.width);
                scales.keys[cell] = if finite { two_to(power - KEY_BITS) } else { f32::NAN };
                let gain = Avx2::splat(two_to(KEY_BITS - power));
                for step in 0..keys.width / 16 {
                    let from = at(keys, cell).add(32 * step);
                    let low = Avx2::round(Avx2::mul(Avx2::load_f16(from), gain));
                    let high = Avx2::round(Avx2::mul(Avx2::load_f16(from.add(16)), gain));
                    let words = _mm256_permute4x64_epi64::<0xD8>(_mm256_packs_epi32(low, high));
                    store(self.keys.add(cell * keys.width / 2 + 8 * step), words);
                }
                let (power, finite) = magnitude(at(values, cell), values.width);
                if !finite {
                    scales.keys[cell] = f32::NAN;
                }
                scales.values[cell] = (power - VALUE_BITS) as f32;
                scales.value_gains[cell] = two_to(VALUE_BITS - power);
            }
            for pair in 0..count.div_ceil(2) {
                let cells = [2 * pair, 2 * pair + 1]
                    .map(|cell| (at(values, cell), scales.value_gains[cell]));
                for step in 0..values.width / 8 {
                    let mut words = [Avx2::splat_int(0); 2];
                    for (words, (from, gain)) in words.iter_mut().zip(cells) {
                        // The low bits of a NaN would make a word that is out of range.
                        let floats = Avx2::load_f16(from.add(16 * step));
                        let floats = Avx2::max(floats, Avx2::splat(f32::NEG_INFINITY));
                        *words =
                            load(&Avx2::mul_add(floats, Avx2::splat(gain), Avx2::splat(ROUNDER)));
                    }
                    store(
                        self.values.add(pair * values.width + 8 * step),
                        Avx2::pair(words[0], words[1]),
                    );
                }
            }
        }
    }

    /// Finds the corrections of the tile's first `count` keys.
    ///
    /// # Safety
    /// The processor has AVX2, and they are filled, with `width` columns.
    #[inline(always)]
    pub unsafe fn correct_keys(&self, count: usize, width: usize) {
        for cell in 0..count {
            // SAFETY: the caller's promise.
            unsafe {
                let key = self.keys.add(cell * width / 2);
                *self.corrections.add(cell) = winograd::correction(key, width / 2);
            }
        }
    }
}

/// A power of two that some 16-bit floats are all below, and whether they are all finite.
///
/// # Safety
/// The processor has AVX2, and there are `width` of them, a multiple of 16.
#[inline(always)]
unsafe fn magnitude(from: *const u8, width: usize) -> (i32, bool) {
    // SAFETY: the caller's promise.
    unsafe {
        // Inverted, because the instruction for the lanes of a vector finds only the least.
        let mut least = _mm256_set1_epi16(i16::MAX);
        for step in 0..width / 16 {
            let inverted =
                _mm256_andnot_si256(load(from.add(32 * step)), _mm256_set1_epi16(i16::MAX));
            least = _mm256_min_epu16(least, inverted);
        }
        let least =
            _mm_min_epu16(_mm256_castsi256_si128(least), _mm256_extracti128_si256::<1>(least));
        let exponent = !_mm_cvtsi128_si32(_mm_minpos_epu16(least)) >> 10 & 31;
        (exponent - 14, exponent < 31)
    }
}

#[inline(always)]
fn two_to(power: i32) -> f32 {
    f32::from_bits(((127 + power) as u32) << 23)
}

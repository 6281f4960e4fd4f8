//! Multiplies many tokens by weights of 4 or 5 bits, with VNNI.
//!
//! Applying each chunk's own scale and min takes a sixth of the multiplier's time. So a *span* of
//! weights is first rounded to bytes that share one scale. Their steps are so fine that this
//! typically adds a hundredth to the variance that 4 bits already have. Beside an outlier they
//! would be too coarse, and there the exact kernel takes over, on the same inputs.
//!
//! An expanded span is its scale, then a vector for each quad.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::bytes::{Bytes, CACHED};
use super::format::{CHUNK, Spec};
use super::strip::{Ahead, Kernel, Method, Sums};
use crate::simd::{Avx512, Simd, TINY, compiled_for, load, store, unroll};

const SPAN: usize = 256;
/// Added to each weight, since VNNI takes them unsigned.
pub const OFFSET: i32 = 128;

pub struct Rescaled<F>(PhantomData<F>);

/// The exact kernel.
type Packed<F> = Bytes<Avx512, F, CACHED>;

impl<F: Spec> Kernel<Avx512> for Rescaled<F> {
    const BLOCK: usize = SPAN;
    const INPUT_BYTES: usize = SPAN / F::BLOCK * Self::INPUT_BLOCK;
    const EXPANDED_BYTES: usize = (1 + SPAN / 4) * Avx512::BYTES;

    unsafe fn prepare(input: &[f32], prepared: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { Packed::<F>::prepare(input, prepared) }
    }

    unsafe fn expand(packed: *const u8, columns: usize, expanded: *mut u8) -> bool {
        // SAFETY: the caller gives that many columns of each.
        unsafe {
            compiled_for!(Avx512, {
                for span in 0..columns.div_ceil(SPAN) {
                    let from = packed.wrapping_add(span * SPAN / F::BLOCK * Self::PACKED_BLOCK);
                    let to = expanded.wrapping_add(span * Self::EXPANDED_BYTES);
                    if !Self::rescale(from, SPAN.min(columns - span * SPAN) / CHUNK, to.cast()) {
                        return false;
                    }
                }
                true
            })
        }
    }

    #[inline(always)]
    unsafe fn tile<const TOKENS: usize>(
        mut panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        columns: usize,
        ahead: &mut Ahead,
    ) -> Sums<Avx512, TOKENS> {
        // SAFETY: the caller gives that many columns of each panel and input.
        unsafe {
            let (mut sums, mut offset) = ([[Avx512::splat(0.0); 2]; TOKENS], 0);
            for span in 0..columns.div_ceil(SPAN) {
                let scales = panels;
                panels = panels.map(|panel| panel.wrapping_add(Avx512::BYTES));
                let mut unscaled = [[Avx512::splat(0.0); 2]; TOKENS];
                for _ in 0..SPAN.min(columns - span * SPAN) / F::BLOCK {
                    let input = |token: usize, at: usize| inputs[token].wrapping_add(offset + at);
                    let mut totals = [[Avx512::splat_int(0); 2]; TOKENS];
                    for token in 0..TOKENS {
                        let bias = load(input(token, Packed::<F>::RESCALED_BIAS_AT));
                        totals[token] = [Avx512::splat_int(bias); 2];
                    }
                    for chunk in 0..F::BLOCK / CHUNK {
                        ahead.advance(Self::AHEAD_LINES);
                        unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                            let weights = [load(panels[0]), load(panels[1])];
                            panels = panels.map(|panel| panel.wrapping_add(Avx512::BYTES));
                            for token in 0..TOKENS {
                                let input = Avx512::splat_int(load(input(token, chunk * CHUNK + 4 * quad)));
                                for side in 0..2 {
                                    let total = &mut totals[token][side];
                                    *total = Avx512::dot_quads(*total, weights[side], input);
                                }
                            }
                        });
                    }
                    for token in 0..TOKENS {
                        let scale = Avx512::splat(load(input(token, F::BLOCK)));
                        for (sum, total) in unscaled[token].iter_mut().zip(totals[token]) {
                            *sum = Avx512::mul_add(Avx512::to_floats(total), scale, *sum);
                        }
                    }
                    offset += Self::INPUT_BLOCK;
                }
                for token in 0..TOKENS {
                    for side in 0..2 {
                        let sum = &mut sums[token][side];
                        *sum = Avx512::mul_add(unscaled[token][side], load(scales[side]), *sum);
                    }
                }
            }
            sums
        }
    }
}

impl<F: Spec> Rescaled<F> {
    pub const METHOD: Method = Method::of::<Avx512, Self>().or(Method::of::<Avx512, Packed<F>>());

    /// How many times a span's largest weight may exceed a chunk's, for a byte's step to stay within
    /// half of that chunk's.
    const MOST_SPREAD: f32 = (128 >> F::BITS) as f32;
    const INPUT_BLOCK: usize = Packed::<F>::INPUT_BYTES;
    const PACKED_BLOCK: usize = F::PACKED_BYTES * Avx512::LANES;

    /// Expands one span, unless its chunks are too unlike in size or a scale is not finite.
    ///
    /// # Safety
    /// The processor has AVX-512, `from` has that many packed chunks, and `to` has room for them.
    #[inline(always)]
    unsafe fn rescale(from: *const u8, chunks: usize, to: *mut __m512i) -> bool {
        let place = |chunk: usize| {
            let per_block = F::BLOCK / CHUNK;
            (from.wrapping_add(chunk / per_block * Self::PACKED_BLOCK), chunk % per_block)
        };
        // SAFETY: the caller's promise.
        unsafe {
            let top = Avx512::splat(((1 << F::BITS) - 1) as f32);
            let (mut largest, mut least) = (Avx512::splat(TINY), Avx512::splat(f32::INFINITY));
            let mut not_finite = Avx512::splat(0.0);
            for (block, chunk) in (0..chunks).map(place) {
                let [step, first] = Packed::<F>::levels(block, chunk);
                let last = Avx512::mul_add(step, top, first);
                let size = Avx512::max(Avx512::abs(first), Avx512::abs(last));
                largest = Avx512::max(largest, size);
                // Zeros stay exact.
                let not_zero = _mm512_cmpneq_ps_mask(size, Avx512::splat(0.0));
                least = _mm512_mask_min_ps(least, not_zero, least, size);
                not_finite = Avx512::add(not_finite, Avx512::sub(last, last));
            }
            let most = Avx512::mul_add(least, Avx512::splat(Self::MOST_SPREAD), not_finite);
            if _mm512_cmple_ps_mask(largest, most) != u16::MAX {
                return false;
            }
            store(to, Avx512::mul(largest, Avx512::splat(1.0 / 127.0)));
            // In words, a weight's byte is the high one, and the low one is its fraction.
            let gain = Avx512::div(Avx512::splat(256.0 * 127.0), largest);
            let offset = Avx512::splat(256.0 * (OFFSET as f32 + 0.5));
            for (index, (block, chunk)) in (0..chunks).map(place).enumerate() {
                let [step, first] = Packed::<F>::levels(block, chunk);
                let step = Avx512::round(Avx512::mul(step, gain));
                let first = Avx512::round(Avx512::mul_add(first, gain, offset));
                let (step, first) = (Avx512::pair(step, step), Avx512::pair(first, first));
                unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let values = Packed::<F>::quad(Packed::<F>::chunk(block, chunk), quad);
                    store(to.wrapping_add(1 + 8 * index + quad), map_bytes(values, step, first));
                });
            }
        }
        true
    }
}

/// For each byte, the high byte of `value * step + first`, in the words that it lies in.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn map_bytes(values: __m512i, step: __m512i, first: __m512i) -> __m512i {
    let map = |words| _mm512_add_epi16(_mm512_mullo_epi16(words, step), first);
    let even = map(_mm512_and_si512(values, _mm512_set1_epi16(0xFF)));
    let odd = map(_mm512_srli_epi16::<8>(values));
    _mm512_mask_blend_epi8(0xAAAA_AAAA_AAAA_AAAA, _mm512_srli_epi16::<8>(even), odd)
}

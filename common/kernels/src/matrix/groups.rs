//! Multiplies Q8_0 weights by byte inputs without VNNI, as cheaply as 4-bit weights.
//!
//! AVX2 sums products of bytes in 16 bits, which two full-range products already overflow. So each
//! *group* of eight inputs gets a scale of its own, such that neither its positive nor its negative
//! bytes add up to more than 128. Then no weights can overflow the group's sum, and the instruction
//! that widens the sum applies the scale for free. An outlier also coarsens only 7 neighbours, where
//! in ggml's blocks it coarsens 31.
//!
//! A group is the low pairs, or the high pairs, of the four quads in half a block.

use std::arch::asm;
use std::arch::x86_64::*;

use super::format::{CHUNK, Q8_0, Spec};
use super::strip::{Ahead, Kernel, Sums, stream};
use crate::simd::{Avx2, Simd, TINY, compiled_for, load, pin, store, unroll};

/// What a group's bytes of one sign add up to, less the 4 that rounding may add.
const MAX_SUM: f32 = 124.0;
/// So that a block's four sums, each times its factor, fit 32 bits.
const MAX_FACTOR: f32 = 16383.0;

/// One token's block. An input is `scale * factor * byte`.
#[repr(C)]
struct Block {
    quads: [i32; 8],
    /// For each half, the pair of its groups' factors.
    factors: [i32; 2],
    /// Takes the weights' offset out again.
    bias: i32,
    /// The same in all of a token's blocks.
    scale: f32,
}

/// A tile advances [`Ahead`] `ADVANCES` times for each block, at most twice. The more tiles share
/// that work, the less each must do. With 0, each weight is read once, straight from memory.
pub struct Groups<const ADVANCES: usize>;

impl<const ADVANCES: usize> Kernel<Avx2> for Groups<ADVANCES> {
    const BLOCK: usize = CHUNK;
    const INPUT_BYTES: usize = size_of::<Block>();
    const STREAMS: bool = ADVANCES == 0;
    const AHEAD_COLUMNS: usize = if ADVANCES == 2 { CHUNK / 2 } else { CHUNK };

    unsafe fn prepare(input: &[f32], prepared: *mut u8) {
        // SAFETY: the caller's promise, which includes room for each block.
        unsafe { compiled_for!(Avx2, quantise(input.as_chunks().0, prepared.cast())) }
    }

    #[inline(always)]
    unsafe fn tile<const TOKENS: usize>(
        mut panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        columns: usize,
        ahead: &mut Ahead,
    ) -> Sums<Avx2, TOKENS> {
        const BYTES: usize = Q8_0::PACKED_BYTES * Avx2::LANES;
        // SAFETY: the caller gives that many blocks of each panel and input.
        unsafe {
            let mut sums = [[Avx2::splat(0.0); 2]; TOKENS];
            for block in 0..columns / CHUNK {
                let input = |token: usize| inputs[token].cast::<Block>().wrapping_add(block);
                let mut totals = [[Avx2::splat_int(0); 2]; TOKENS];
                if Self::STREAMS {
                    stream::<Avx2>(panels, BYTES, false);
                }
                unroll!(half in [0, 1] {
                    if half < ADVANCES {
                        ahead.advance(Self::AHEAD_LINES);
                    }
                    let mut partial = [[Avx2::splat_int(0); 2]; TOKENS];
                    unroll!(quad in [0, 1, 2, 3] {
                        let at = Q8_0::VALUES_AT * Avx2::LANES + (4 * half + quad) * Avx2::BYTES;
                        let weights = [load(panels[0].wrapping_add(at)), load(panels[1].wrapping_add(at))];
                        for token in 0..TOKENS {
                            let input = Avx2::splat_int((*input(token)).quads[4 * half + quad]);
                            let products = multiply(weights, input);
                            for side in 0..2 {
                                let sum = &mut partial[token][side];
                                *sum = pin(_mm256_add_epi16(*sum, products[side]));
                            }
                        }
                    });
                    for token in 0..TOKENS {
                        let factors = Avx2::splat_int((*input(token)).factors[half]);
                        if half == 0 {
                            totals[token] = [Avx2::splat_int((*input(token)).bias); 2];
                        }
                        for side in 0..2 {
                            let total = &mut totals[token][side];
                            *total = Avx2::dot_pairs(*total, partial[token][side], factors);
                        }
                    }
                });
                for side in 0..2 {
                    let scale = Avx2::load_f16(panels[side]);
                    for token in 0..TOKENS {
                        let total = Avx2::to_floats(totals[token][side]);
                        sums[token][side] = Avx2::mul_add(total, scale, sums[token][side]);
                    }
                    panels[side] = panels[side].wrapping_add(BYTES);
                }
            }
            for token in 0..TOKENS {
                let scale = Avx2::splat((*inputs[token].cast::<Block>()).scale);
                for sum in &mut sums[token] {
                    *sum = Avx2::mul(*sum, scale);
                }
            }
            sums
        }
    }
}

/// In assembly only to fix the order: the compiler would start on later tokens early, and run out
/// of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn multiply(weights: [__m256i; 2], mut input: __m256i) -> [__m256i; 2] {
    let first;
    // SAFETY: it uses only these registers.
    unsafe {
        asm!(
            "vpmaddubsw {first}, {low}, {input}",
            "vpmaddubsw {input}, {high}, {input}",
            first = out(ymm_reg) first,
            input = inout(ymm_reg) input,
            low = in(ymm_reg) weights[0],
            high = in(ymm_reg) weights[1],
            options(nomem, nostack, preserves_flags),
        )
    };
    [first, input]
}

/// An input that is not finite gives a scale of NaN.
///
/// # Safety
/// The processor has AVX2, and `to` has room for as many blocks.
#[inline(always)]
unsafe fn quantise(blocks: &[[f32; CHUNK]], to: *mut Block) {
    // SAFETY: the caller's promise.
    unsafe {
        let (mut largest, mut not_finite) = (Avx2::splat(TINY), Avx2::splat(0.0));
        for (index, block) in blocks.iter().enumerate() {
            let reach = reach(halves(block));
            largest = Avx2::max(largest, reach);
            not_finite = _mm256_or_ps(not_finite, Avx2::sub(reach, reach));
            // Kept here until the largest is known.
            store(&raw mut (*to.add(index)).quads, reach);
        }
        let unit = Avx2::max_lane(largest) / MAX_FACTOR;
        let (to_factor, gain) = (Avx2::splat(unit.recip()), Avx2::splat(MAX_SUM / unit));
        let scale = unit / MAX_SUM + Avx2::sum_lanes(not_finite);
        // In two loops, since the processor cannot overlap the turns of one so long.
        for (index, block) in blocks.iter().enumerate() {
            let to = to.add(index);
            let factors = _mm256_ceil_ps(Avx2::mul(load(&raw const (*to).quads), to_factor));
            let factors = Avx2::max(factors, Avx2::splat(1.0));
            let (gain, mut rounded) = (Avx2::div(gain, factors), [Avx2::splat_int(0); 4]);
            let (mut along, mut squares) = (Avx2::splat(0.0), Avx2::splat(TINY));
            for (rounded, quads) in rounded.iter_mut().zip(halves(block)) {
                let exact = Avx2::mul(quads, gain);
                *rounded = Avx2::round(exact);
                let whole = Avx2::to_floats(*rounded);
                (along, squares) =
                    (Avx2::mul_add(exact, whole, along), Avx2::mul_add(whole, whole, squares));
            }
            let [a, b, c, d] = rounded;
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            store(&raw mut (*to).quads, bytes);
            // The factor that fits the bytes best takes out the error that they have in common.
            let fitted = Avx2::mul(factors, Avx2::div(add_pairs(along), add_pairs(squares)));
            let fitted = Avx2::round(Avx2::min(fitted, Avx2::splat(MAX_FACTOR)));
            let pairs = Avx2::pair(fitted, _mm256_shuffle_epi32::<0xAA>(fitted));
            (*to).factors = [_mm256_extract_epi32::<0>(pairs), _mm256_extract_epi32::<4>(pairs)];
            (*to).scale = scale;
        }
        for to in (0..blocks.len()).map(|index| to.add(index)) {
            let [first, second] = (*to).factors.map(|pair| _mm_set1_epi32(pair));
            let sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), load(&raw const (*to).quads));
            let sums = _mm256_madd_epi16(sums, _mm256_set_m128i(second, first));
            let sum = load::<[i32; 8]>(&sums).into_iter().fold(0, i32::wrapping_add);
            (*to).bias = sum.wrapping_mul(-Q8_0::OFFSET);
        }
    }
}

/// Each quad of a block's first half, beside its like in the second.
#[inline]
#[target_feature(enable = "avx2")]
fn halves(block: &[f32; CHUNK]) -> [__m256; 4] {
    // SAFETY: it has 32 floats.
    let [a, b, c, d, e, f, g, h] = unsafe { load::<[__m128; 8]>(block) };
    [_mm256_set_m128(e, a), _mm256_set_m128(f, b), _mm256_set_m128(g, c), _mm256_set_m128(h, d)]
}

/// In each input's lane, the larger of its group's positive sum and its negative one.
#[inline]
#[target_feature(enable = "avx2")]
fn reach([a, b, c, d]: [__m256; 4]) -> __m256 {
    let abs = |values| _mm256_andnot_ps(_mm256_set1_ps(-0.0), values);
    let sum = |a, b, c, d| add_pairs(_mm256_add_ps(_mm256_add_ps(a, b), _mm256_add_ps(c, d)));
    let twice = _mm256_add_ps(sum(abs(a), abs(b), abs(c), abs(d)), abs(sum(a, b, c, d)));
    _mm256_mul_ps(twice, _mm256_set1_ps(0.5))
}

/// Adds to each lane its neighbour, which is in the same group.
#[inline]
#[target_feature(enable = "avx2")]
fn add_pairs(values: __m256) -> __m256 {
    _mm256_add_ps(values, _mm256_permute_ps::<0xB1>(values))
}

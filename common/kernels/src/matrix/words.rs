//! Multiplies many tokens by 16-bit floats, in 16-bit fixed point.
//!
//! That is twice as fast as floats. Each block of weights and of inputs is scaled to a Euclidean
//! length of at most √2³¹, so by the Cauchy-Schwarz inequality their product fits 32 bits. A typical
//! value keeps over 12 bits, where an F16 has 11.
//!
//! A block is a scale, a correction for [`winograd`], and then for every four columns
//! the pair of the even ones and the pair of the odd ones.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::floats::load_column;
use super::format::{CHUNK, Spec};
use super::strip::{Ahead, Kernel, Sums};
use crate::simd::{Avx2, ROUNDER, Simd, compiled_for, load, store, unroll, winograd};

const BLOCK: usize = 256;
/// 32-bit values in a block, for each row or token.
const SLOTS: usize = 2 + BLOCK / 2;
/// √2³¹, less room for rounding.
const MAX_LENGTH: f32 = 46300.0;
/// A value that keeps a block within `MAX_LENGTH` even if all its columns have it.
const SAFE_VALUE: f32 = 2893.0;
/// So that a weight plus an input fits a word.
const MAX_VALUE: f32 = 16383.0;
/// The least magnitude to scale by. The squares of smaller ones would underflow.
const LEAST: f32 = 1e-15;

/// Finite inputs give the same bits with [`winograd`] and without.
pub struct Words<F, const WINOGRAD: bool>(PhantomData<F>);

impl<S: Simd, F: Spec, const WINOGRAD: bool> Kernel<S> for Words<F, WINOGRAD> {
    const BLOCK: usize = BLOCK;
    const INPUT_BYTES: usize = 4 * SLOTS;
    const EXPANDED_BYTES: usize = S::BYTES * SLOTS;
    const AHEAD_COLUMNS: usize = CHUNK / 2;

    unsafe fn prepare(input: &[f32], prepared: *mut u8) {
        // SAFETY: every `S` includes AVX2, and the caller gives room for each block.
        unsafe {
            compiled_for!(Avx2, {
                for (index, block) in input.chunks(BLOCK).enumerate() {
                    let to = prepared.cast::<i32>().wrapping_add(index * SLOTS);
                    quantise(block, to);
                    if WINOGRAD {
                        store(
                            to.wrapping_add(1),
                            winograd::correction(to.wrapping_add(2), block.len() / 2),
                        );
                    }
                }
            })
        }
    }

    unsafe fn expand(packed: *const u8, columns: usize, expanded: *mut u8) -> bool {
        // SAFETY: the caller gives that many columns of each.
        unsafe {
            compiled_for!(S, {
                for index in 0..columns.div_ceil(BLOCK) {
                    let from =
                        packed.wrapping_add(index * BLOCK / CHUNK * F::PACKED_BYTES * S::LANES);
                    let to = expanded.wrapping_add(index * SLOTS * S::BYTES);
                    let columns = BLOCK.min(columns - index * BLOCK);
                    expand_block::<S, F, WINOGRAD>(from, columns, to.cast());
                }
            })
        }
        true
    }

    #[inline(always)]
    unsafe fn tile<const TOKENS: usize>(
        panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        columns: usize,
        ahead: &mut Ahead,
    ) -> Sums<S, TOKENS> {
        let weight = |side: usize, slot: usize| panels[side].cast::<S::Ints>().wrapping_add(slot);
        let input = |token: usize, slot: usize| inputs[token].cast::<i32>().wrapping_add(slot);
        // SAFETY: the caller gives that many columns of each panel and input.
        unsafe {
            let mut sums = [[S::splat(0.0); 2]; TOKENS];
            for block in 0..columns.div_ceil(BLOCK) {
                let start = block * SLOTS;
                let mut totals = [[S::splat_int(0); 2]; TOKENS];
                for token in 0..if WINOGRAD { TOKENS } else { 0 } {
                    let correction = S::splat_int(load(input(token, start + 1)));
                    for side in 0..2 {
                        totals[token][side] =
                            S::add_ints(correction, load(weight(side, start + 1)));
                    }
                }
                for chunk in 0..BLOCK.min(columns - block * BLOCK) / CHUNK {
                    unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                        if quad.is_multiple_of(4) {
                            ahead.advance(<Self as Kernel<S>>::AHEAD_LINES);
                        }
                        let slot = start + 2 + 16 * chunk + 2 * quad;
                        let weights = [load(weight(0, slot)), load(weight(1, slot))];
                        for token in 0..TOKENS {
                            let even = S::splat_int(load(input(token, slot)));
                            let odd = S::splat_int(load(input(token, slot + 1)));
                            for side in 0..2 {
                                let total = &mut totals[token][side];
                                *total = add::<S, WINOGRAD>(*total, weights[side], [even, odd]);
                            }
                        }
                    });
                }
                for token in 0..TOKENS {
                    let scale = S::splat(load(input(token, start)));
                    for side in 0..2 {
                        let total = S::to_floats(totals[token][side]);
                        let product = S::mul(total, load(weight(side, start)));
                        sums[token][side] = S::mul_add(product, scale, sums[token][side]);
                    }
                }
            }
            sums
        }
    }
}

/// Adds the products of four columns.
///
/// # Safety
/// The processor has `S`.
#[inline(always)]
unsafe fn add<S: Simd, const WINOGRAD: bool>(
    total: S::Ints,
    weights: [S::Ints; 2],
    inputs: [S::Ints; 2],
) -> S::Ints {
    // SAFETY: the caller's promise.
    unsafe {
        match WINOGRAD {
            true => winograd::add::<S>(total, weights, inputs),
            false => {
                S::dot_pairs(S::dot_pairs(total, weights[0], inputs[0]), weights[1], inputs[1])
            }
        }
    }
}

/// What to multiply a block by, from its largest magnitude and its sum of squares. NaN stays NaN.
///
/// # Safety
/// The processor has `S`.
#[inline(always)]
unsafe fn gain<S: Simd>(largest: S::Floats, squares: S::Floats) -> S::Floats {
    // SAFETY: the caller's promise.
    unsafe {
        let unit = S::div(S::splat(1.0), S::max(S::splat(LEAST), largest));
        let by_length = S::div(S::splat(MAX_LENGTH), S::sqrt(squares));
        // The lower bound matters only when the squares overflow.
        let gain = S::max(S::mul(unit, S::splat(SAFE_VALUE)), by_length);
        S::min(S::mul(unit, S::splat(MAX_VALUE)), gain)
    }
}

/// # Safety
/// The processor has AVX2, and `to` has room for a block.
#[inline(always)]
unsafe fn quantise(block: &[f32], to: *mut i32) {
    let sixteens = block.as_chunks::<16>().0;
    // SAFETY: the caller's promise.
    unsafe {
        let (mut largest, mut squares) = (Avx2::splat(0.0), Avx2::splat(0.0));
        for values in sixteens {
            let [a, b] = load::<[__m256; 2]>(values);
            largest = Avx2::max(largest, Avx2::max(Avx2::abs(a), Avx2::abs(b)));
            squares = Avx2::add(squares, Avx2::mul_add(a, a, Avx2::mul(b, b)));
        }
        let (largest, squares) = (Avx2::max_lane(largest), Avx2::sum_lanes(squares));
        let gain = gain::<Avx2>(Avx2::splat(largest), Avx2::splat(squares));
        for (index, values) in sixteens.iter().enumerate() {
            let [a, b] = load::<[__m256; 2]>(values);
            let words = _mm256_packs_epi32(
                Avx2::round(Avx2::mul(a, gain)),
                Avx2::round(Avx2::mul(b, gain)),
            );
            let words = _mm256_permute4x64_epi64::<0xD8>(words);
            let pairs = _mm256_shufflehi_epi16::<0xD8>(_mm256_shufflelo_epi16::<0xD8>(words));
            store(to.wrapping_add(2 + 8 * index), pairs);
        }
        store(to, 1.0 / _mm256_cvtss_f32(gain));
    }
}

/// # Safety
/// The processor has `S`, `from` has that many packed columns, and `to` has room for a block.
#[inline(always)]
unsafe fn expand_block<S: Simd, F: Spec, const WINOGRAD: bool>(
    from: *const u8,
    columns: usize,
    to: *mut S::Ints,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (mut largest, mut squares) = ([S::splat(0.0); 4], [S::splat(0.0); 4]);
        for quad in 0..columns / 4 {
            for index in 0..4 {
                let values = load_column::<S, F>(from, 4 * quad + index);
                largest[index] = S::max(largest[index], S::abs(values));
                squares[index] = S::mul_add(values, values, squares[index]);
            }
        }
        let gain = gain::<S>(
            S::max(S::max(largest[0], largest[1]), S::max(largest[2], largest[3])),
            S::add(S::add(squares[0], squares[1]), S::add(squares[2], squares[3])),
        );
        for quad in 0..columns / 4 {
            let mut words = [S::splat_int(0); 4];
            for index in 0..4 {
                let values = load_column::<S, F>(from, 4 * quad + index);
                words[index] = load(&S::mul_add(values, gain, S::splat(ROUNDER)));
            }
            let (even, odd) = (S::pair(words[0], words[2]), S::pair(words[1], words[3]));
            store(to.wrapping_add(2 + 2 * quad), [even, odd]);
        }
        store(to, S::div(S::splat(1.0), gain));
        if WINOGRAD {
            let pairs = to.wrapping_add(2).cast();
            store(to.wrapping_add(1), winograd::corrections::<S>(pairs, S::LANES, columns / 2));
        }
    }
}

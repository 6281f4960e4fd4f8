//! Multiplies quantised weights by inputs that are quantised to bytes, in the blocks that ggml uses.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::format::{CHUNK, Spec};
use super::layout::load_quad;
use super::rescaled;
use super::strip::{Ahead, Kernel, Sums, stream};
use crate::simd::{Avx2, Simd, compiled_for, load, store, unroll};
use crate::team::LINE;

/// For so few tokens that the time goes to reading weights from memory.
pub const STREAMED: u8 = 0;
/// For a few tiles, which fetch the next panels while they read these from the cache.
pub const CACHED: u8 = 1;
/// For many tiles. Each field of a block is first widened to whole vectors.
pub const EXPANDED: u8 = 2;

/// `READ` is [`STREAMED`], [`CACHED`] or [`EXPANDED`].
///
/// A block of inputs is its bytes, its scale, and then either each group's *bias*, which takes the
/// weights' offset out again, or the 16-bit sum of each chunk, for the mins. Weights that may be
/// rescaled add the bias for that form.
pub struct Bytes<S, F, const READ: u8>(PhantomData<(S, F)>);

impl<S: Simd, F: Spec, const READ: u8> Bytes<S, F, READ> {
    /// Columns whose products are summed before scaling. Without VNNI, more would overflow.
    const GROUP: usize =
        if F::FACTORS > 8 || !S::VNNI && F::FACTORS > 0 && F::BITS > 4 { 16 } else { CHUNK };
    const BIASED: bool = F::OFFSET != 0;
    pub const RESCALABLE: bool = S::VNNI && F::BITS <= 5;

    // In a block of inputs.
    const EXTRAS_AT: usize = F::BLOCK + 4;
    pub const RESCALED_BIAS_AT: usize =
        Self::EXTRAS_AT + 2 * F::MINS + Self::BIASED as usize * 4 * F::BLOCK / Self::GROUP;

    // In an expanded block, counted in vectors.
    const FACTORS_AT: usize = F::SCALES;
    const MINS_AT: usize = Self::FACTORS_AT + F::FACTORS;
    const VALUES_AT: usize = Self::MINS_AT + F::MINS / 2;
    const VECTORS: usize = Self::VALUES_AT + F::BLOCK / 4;

    const WEIGHT_BYTES: usize =
        if READ == EXPANDED { Self::VECTORS * S::BYTES } else { F::PACKED_BYTES * S::LANES };

    /// An even share of a packed block for each chunk, so that its scales are fetched too.
    const CHUNK_BYTES: usize = F::PACKED_BYTES * S::LANES * CHUNK / F::BLOCK;

    /// The address of a field, from its place in each layout.
    #[inline(always)]
    fn field(block: *const u8, expanded: usize, packed: usize) -> *const u8 {
        block.wrapping_add(if READ == EXPANDED { expanded * S::BYTES } else { packed * S::LANES })
    }

    #[inline(always)]
    pub fn chunk(block: *const u8, index: usize) -> *const u8 {
        Self::field(block, Self::VALUES_AT + 8 * index, F::VALUES_AT + 4 * F::BITS * index)
    }
}

/// Defines readers of a block's fields. Each needs `S`, a whole block, and an index in range.
macro_rules! readers {
    ($($name:ident($block:ident, $index:ident) -> $type:ty = $at:expr, $packed:expr;)*) => {
        impl<S: Simd, F: Spec, const READ: u8> Bytes<S, F, READ> {$(
            #[inline(always)]
            unsafe fn $name($block: *const u8, $index: usize) -> $type {
                // SAFETY: the caller's promise.
                unsafe { if READ == EXPANDED { load($at) } else { $packed($at) } }
            }
        )*}
    };
}

readers! {
    scale(block, index) -> S::Floats = Self::field(block, index, 2 * index), S::load_f16;
    factors(block, index) -> S::Ints =
        Self::field(block, Self::FACTORS_AT + index, F::FACTORS_AT + index), S::load_factors;
    min_pair(block, index) -> S::Ints =
        Self::field(block, Self::MINS_AT + index, F::MINS_AT + 2 * index), S::load_pairs;
}

impl<S: Simd, F: Spec, const READ: u8> Kernel<S> for Bytes<S, F, READ> {
    const BLOCK: usize = F::BLOCK;
    const INPUT_BYTES: usize = Self::RESCALED_BIAS_AT + Self::RESCALABLE as usize * 4;
    const EXPANDED_BYTES: usize = if READ == EXPANDED { Self::WEIGHT_BYTES } else { 0 };
    const STREAMS: bool = READ == STREAMED;
    const AHEAD_LINES: usize =
        if READ == CACHED { Self::CHUNK_BYTES.div_ceil(2 * LINE) } else { S::LANES / 8 };

    unsafe fn prepare(input: &[f32], prepared: *mut u8) {
        // SAFETY: every `S` includes AVX2, and the caller gives room for each block.
        unsafe {
            compiled_for!(Avx2, {
                for (index, block) in input.chunks_exact(F::BLOCK).enumerate() {
                    Self::quantise(block, prepared.wrapping_add(index * Self::INPUT_BYTES));
                }
            })
        }
    }

    unsafe fn expand(packed: *const u8, columns: usize, expanded: *mut u8) -> bool {
        // SAFETY: the caller gives that many blocks of each.
        unsafe {
            compiled_for!(S, {
                for index in 0..if READ == EXPANDED { columns / F::BLOCK } else { 0 } {
                    let from = packed.wrapping_add(index * F::PACKED_BYTES * S::LANES);
                    let to = expanded.wrapping_add(index * Self::WEIGHT_BYTES);
                    Bytes::<S, F, STREAMED>::expand_block(from, to.cast());
                }
            })
        }
        true
    }

    #[inline(always)]
    unsafe fn tile<const TOKENS: usize>(
        mut panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        columns: usize,
        ahead: &mut Ahead,
    ) -> Sums<S, TOKENS> {
        // SAFETY: the caller gives that many blocks of each panel and input.
        unsafe {
            let mut sums = [[S::splat(0.0); 2]; TOKENS];
            for block in 0..columns / F::BLOCK {
                let mut blocks = inputs;
                for input in &mut blocks {
                    *input = input.wrapping_add(block.wrapping_mul(Self::INPUT_BYTES));
                }
                let mut totals = [[S::splat_int(0); 2]; TOKENS];
                for chunk in 0..F::BLOCK / CHUNK {
                    if READ == STREAMED {
                        let at = panels.map(|panel| panel.wrapping_add(chunk * Self::CHUNK_BYTES));
                        stream::<S>(at, Self::CHUNK_BYTES, F::BITS < 8);
                    } else {
                        ahead.advance(Self::AHEAD_LINES);
                    }
                    Self::add_chunk(&mut totals, panels, blocks, chunk);
                }
                Self::add_block(&mut sums, totals, panels, blocks);
                for panel in &mut panels {
                    *panel = panel.wrapping_add(Self::WEIGHT_BYTES);
                }
            }
            sums
        }
    }
}

/// Each function needs `S`, and pointers to whole blocks.
impl<S: Simd, F: Spec, const READ: u8> Bytes<S, F, READ> {
    /// Adds one chunk's products to its block's totals.
    #[inline(always)]
    unsafe fn add_chunk<const TOKENS: usize>(
        totals: &mut [[S::Ints; 2]; TOKENS],
        panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        chunk: usize,
    ) {
        let values = [Self::chunk(panels[0], chunk), Self::chunk(panels[1], chunk)];
        // SAFETY: the caller's promise.
        unsafe {
            let mut partial = [[S::splat_int(0); 2]; TOKENS];
            unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                let column = chunk * CHUNK + 4 * quad;
                if (4 * quad).is_multiple_of(Self::GROUP) {
                    for token in 0..TOKENS {
                        let bias = inputs[token].wrapping_add(Self::EXTRAS_AT + column / Self::GROUP * 4);
                        partial[token] = [S::splat_int(if Self::BIASED { load(bias) } else { 0 }); 2];
                    }
                }
                let weights = [Self::quad(values[0], quad), Self::quad(values[1], quad)];
                for token in 0..TOKENS {
                    let input = S::splat_int(load(inputs[token].wrapping_add(column)));
                    for side in 0..2 {
                        let sum = &mut partial[token][side];
                        *sum = S::dot_quads(*sum, weights[side], input);
                    }
                }
                if F::FACTORS > 0 && (4 * quad + 4).is_multiple_of(Self::GROUP) {
                    for side in 0..2 {
                        let factors = Self::factors(panels[side], column * F::FACTORS / F::BLOCK);
                        for token in 0..TOKENS {
                            let total = &mut totals[token][side];
                            *total = S::add_scaled(*total, partial[token][side], factors);
                        }
                    }
                }
            });
            if F::FACTORS == 0 {
                *totals = partial;
            }
        }
    }

    /// Scales a block's totals, takes its mins out, and adds the result to `sums`.
    #[inline(always)]
    unsafe fn add_block<const TOKENS: usize>(
        sums: &mut Sums<S, TOKENS>,
        totals: [[S::Ints; 2]; TOKENS],
        panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            for side in 0..2 {
                let scale = Self::scale(panels[side], 0);
                for token in 0..TOKENS {
                    let total = totals[token][side];
                    let mut product = S::mul(
                        scale,
                        match F::FACTORS {
                            0 => S::to_floats(S::widen(total)),
                            _ => S::total(total),
                        },
                    );
                    if F::MINS > 0 {
                        let mut mins = S::splat_int(0);
                        unroll!(pair in [0, 1, 2, 3] {
                            let input = load(inputs[token].wrapping_add(Self::EXTRAS_AT + 4 * pair));
                            let weights = Self::min_pair(panels[side], pair);
                            mins = S::dot_pairs(mins, weights, S::splat_int(input));
                        });
                        let scale = Self::scale(panels[side], 1);
                        product = S::mul_add(S::to_floats(mins), scale, product);
                    }
                    let scale = S::splat(load(inputs[token].wrapping_add(F::BLOCK)));
                    sums[token][side] = S::mul_add(product, scale, sums[token][side]);
                }
            }
        }
    }

    #[inline(always)]
    pub unsafe fn quad(chunk: *const u8, quad: usize) -> S::Ints {
        // SAFETY: the caller's promise.
        unsafe {
            match READ == EXPANDED {
                true => load(chunk.wrapping_add(quad * S::BYTES)),
                false => load_quad::<S, F>(chunk, quad),
            }
        }
    }

    /// The step between a chunk's weights, and the weight that a value of zero stands for. It is
    /// for VNNI, and formats with at most one factor in a chunk.
    #[inline(always)]
    pub unsafe fn levels(block: *const u8, chunk: usize) -> [S::Floats; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            let scale = Self::scale(block, 0);
            if F::MINS == 0 {
                return [scale, S::mul(scale, S::splat(-F::OFFSET as f32))];
            }
            let minus_one = S::splat_int(0xFFFF << (16 * (chunk % 2)));
            let min = S::dot_pairs(S::splat_int(0), Self::min_pair(block, chunk / 2), minus_one);
            let factor = S::total(Self::factors(block, chunk));
            [S::mul(scale, factor), S::mul(Self::scale(block, 1), S::to_floats(min))]
        }
    }

    #[inline(always)]
    unsafe fn expand_block(from: *const u8, to: *mut S::Ints) {
        // SAFETY: the caller's promise.
        unsafe {
            for index in 0..F::SCALES {
                store(to.wrapping_add(index), Self::scale(from, index));
            }
            for index in 0..F::FACTORS {
                store(to.wrapping_add(Self::FACTORS_AT + index), Self::factors(from, index));
            }
            for index in 0..F::MINS / 2 {
                store(to.wrapping_add(Self::MINS_AT + index), Self::min_pair(from, index));
            }
            for chunk in 0..F::BLOCK / CHUNK {
                let mut quads = [S::splat_int(0); 8];
                unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                    quads[quad] = Self::quad(Self::chunk(from, chunk), quad);
                });
                store(to.wrapping_add(Self::VALUES_AT + 8 * chunk), quads);
            }
        }
    }

    #[inline(always)]
    unsafe fn quantise(block: &[f32], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut largest = Avx2::splat(f32::MIN_POSITIVE * 128.0);
            for chunk in block.as_chunks::<CHUNK>().0 {
                let [a, b, c, d] = load::<[__m256; 4]>(chunk);
                let low = Avx2::max(Avx2::abs(a), Avx2::abs(b));
                largest = Avx2::max(largest, Avx2::max(low, Avx2::max(Avx2::abs(c), Avx2::abs(d))));
            }
            let largest = Avx2::max_lane(largest);
            store(to.wrapping_add(F::BLOCK), largest / 127.0);
            let (extras, mut sum) = (to.wrapping_add(Self::EXTRAS_AT), 0);
            for (index, chunk) in block.as_chunks::<CHUNK>().0.iter().enumerate() {
                let bytes = to_bytes(load(chunk), 127.0 / largest);
                store(to.wrapping_add(index * CHUNK), bytes);
                let [[a, b], [c, d]] = partial_sums(bytes);
                sum += i32::from(a + b + c + d);
                if F::MINS > 0 {
                    store(extras.wrapping_add(2 * index), -(a + b + c + d));
                } else if Self::BIASED && Self::GROUP == CHUNK {
                    store(extras.wrapping_add(4 * index), Self::bias(a + c, b + d));
                } else if Self::BIASED {
                    store(extras.wrapping_add(8 * index), [Self::bias(a, b), Self::bias(c, d)]);
                }
            }
            if Self::RESCALABLE {
                store(to.wrapping_add(Self::RESCALED_BIAS_AT), sum * -rescaled::OFFSET);
            }
        }
    }

    /// The partial sum that cancels the offset. Words may wrap around on the way, but end in range.
    #[inline(always)]
    fn bias(low: i16, high: i16) -> i32 {
        let [low, high] = [low, high].map(|sum| i32::from(sum) * -F::OFFSET);
        if S::VNNI { low + high } else { low & 0xFFFF | high << 16 }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn to_bytes([a, b, c, d]: [__m256; 4], scale: f32) -> __m256i {
    let round = |values| _mm256_cvtps_epi32(_mm256_mul_ps(values, _mm256_set1_ps(scale)));
    let words = [_mm256_packs_epi32(round(a), round(b)), _mm256_packs_epi32(round(c), round(d))];
    let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_permutevar8x32_epi32(_mm256_packs_epi16(words[0], words[1]), order)
}

/// For each 16 bytes, the sum of their quads' low halves and that of their high halves.
#[inline]
#[target_feature(enable = "avx2")]
fn partial_sums(bytes: __m256i) -> [[i16; 2]; 2] {
    let four = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    let two = _mm256_add_epi16(four, _mm256_shuffle_epi32::<0x4E>(four));
    let one = _mm256_add_epi16(two, _mm256_shuffle_epi32::<0xB1>(two));
    let pairs = [_mm256_extract_epi32::<0>(one), _mm256_extract_epi32::<4>(one)];
    pairs.map(|pair| [pair as i16, (pair >> 16) as i16])
}

//! Multiplies a few tokens by 16-bit floats, in 32-bit floats.

use std::marker::PhantomData;

use super::format::{CHUNK, Format, Spec};
use super::strip::{Ahead, Kernel, Sums, stream};
use crate::simd::{Simd, load, unroll};

pub struct Floats<F>(PhantomData<F>);

impl<S: Simd, F: Spec> Kernel<S> for Floats<F> {
    const BLOCK: usize = CHUNK;
    const INPUT_BYTES: usize = 4 * CHUNK;
    const STREAMS: bool = true;

    unsafe fn prepare(input: &[f32], prepared: *mut u8) {
        // SAFETY: the caller gives room for it.
        unsafe { prepared.copy_from_nonoverlapping(input.as_ptr().cast(), size_of_val(input)) }
    }

    #[inline(always)]
    unsafe fn tile<const TOKENS: usize>(
        panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        columns: usize,
        _: &mut Ahead,
    ) -> Sums<S, TOKENS> {
        // With few tokens, a single chain of additions would wait on itself.
        let chains = (4 / TOKENS).max(1);
        // SAFETY: the caller gives that many columns of each panel and input.
        unsafe {
            let mut sums = [[[S::splat(0.0); 2]; TOKENS]; 4];
            for step in 0..columns / 8 {
                let bytes = 16 * S::LANES;
                stream::<S>(panels.map(|panel| panel.wrapping_add(step * bytes)), bytes, true);
                unroll!(index in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let column = 8 * step + index;
                    let weights =
                        [load_column::<S, F>(panels[0], column), load_column::<S, F>(panels[1], column)];
                    for token in 0..TOKENS {
                        let input = S::splat(load(inputs[token].cast::<f32>().wrapping_add(column)));
                        for side in 0..2 {
                            let sum = &mut sums[index % chains][token][side];
                            *sum = S::mul_add(weights[side], input, *sum);
                        }
                    }
                });
            }
            for chain in 1..chains {
                for token in 0..TOKENS {
                    for side in 0..2 {
                        sums[0][token][side] =
                            S::add(sums[0][token][side], sums[chain][token][side]);
                    }
                }
            }
            sums[0]
        }
    }
}

/// # Safety
/// The processor has `S`, and the panel has that column.
#[inline(always)]
pub unsafe fn load_column<S: Simd, F: Spec>(panel: *const u8, column: usize) -> S::Floats {
    let from = panel.wrapping_add(column.wrapping_mul(2 * S::LANES));
    // SAFETY: the caller's promise.
    unsafe { if F::FORMAT == Format::BF16 { S::load_bf16(from) } else { S::load_f16(from) } }
}

//! Rotary position embeddings.

use std::arch::x86_64::*;
use std::f32::consts::TAU;

use crate::InstructionSet;
use crate::simd::{Avx2, Simd, compiled_for, load, store, unroll};

const LANES: usize = Avx2::LANES;
const MAX_WIDTH: usize = 512;

/// Turns each pair of a head's values by an angle that grows with the position.
pub struct Rotary {
    /// For each value, in turns for each position. The first of a pair turns backwards.
    frequencies: [f32; MAX_WIDTH],
    width: usize,
    halves: bool,
    magnitude: f32,
}

impl Rotary {
    /// Whether it can turn this many values of a head.
    pub fn covers(width: usize) -> bool {
        width <= MAX_WIDTH && width.is_multiple_of(2 * LANES)
    }

    /// `radians` gives each pair's angle at position 1, in order. A pair is two neighbours, or with
    /// `halves` one value from each half. Results are multiplied by `magnitude`.
    ///
    /// # Panics
    /// Unless it [`covers`](Self::covers) the width.
    pub fn new(
        _: InstructionSet,
        width: usize,
        halves: bool,
        magnitude: f32,
        mut radians: impl FnMut(usize) -> f32,
    ) -> Self {
        assert!(Self::covers(width));
        let mut frequencies = [0.0; MAX_WIDTH];
        for pair in 0..width / 2 {
            let (first, gap) = if halves { (pair, width / 2) } else { (2 * pair, 1) };
            let turns = radians(pair) / TAU;
            (frequencies[first], frequencies[first + gap]) = (-turns, turns);
        }
        Self { frequencies, width, halves, magnitude }
    }

    /// Turns `count` heads of one token. Each is given by its first value, and by the bytes from
    /// one head to the next.
    ///
    /// # Safety
    /// Each head has the width in floats. Nothing else uses the outputs, each of which may be its
    /// own input but no other.
    pub unsafe fn apply(
        &self,
        position: i32,
        count: usize,
        input: (*const u8, usize),
        output: (*mut u8, usize),
    ) {
        // Two vectors that hold whole pairs are turned together.
        let (step, gap) = if self.halves { (LANES, self.width / 2) } else { (2 * LANES, LANES) };
        // SAFETY: the caller's promise, and every `InstructionSet` includes AVX2.
        unsafe {
            compiled_for!(Avx2, {
                for first in (0..self.width / (2 * LANES)).map(|index| index * step) {
                    let places = [first, first + gap];
                    let mut rotations = [[Avx2::splat(0.0); 2]; 2];
                    for side in 0..2 {
                        let frequencies = load(self.frequencies.as_ptr().add(places[side]));
                        let turns = Avx2::mul(frequencies, Avx2::splat(position as f32));
                        rotations[side] = cosine_and_sine(turns, self.magnitude);
                    }
                    for head in 0..count {
                        let (from, to) =
                            (input.0.add(head * input.1), output.0.add(head * output.1));
                        let [a, b] = [load(from.add(4 * places[0])), load(from.add(4 * places[1]))];
                        let partners = match self.halves {
                            true => [b, a],
                            false => [_mm256_permute_ps::<0xB1>(a), _mm256_permute_ps::<0xB1>(b)],
                        };
                        for side in 0..2 {
                            let [cosine, sine] = rotations[side];
                            let own = Avx2::mul([a, b][side], cosine);
                            store(
                                to.add(4 * places[side]),
                                Avx2::mul_add(partners[side], sine, own),
                            );
                        }
                    }
                }
            })
        }
    }
}

/// Each times `magnitude`, within a part in a million.
///
/// # Safety
/// The processor has AVX2.
#[inline(always)]
unsafe fn cosine_and_sine(turns: __m256, magnitude: f32) -> [__m256; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        // Taylor's series converges quickly for half the angle, which is at most a right angle.
        let whole = _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(turns);
        let half = Avx2::mul(Avx2::sub(turns, whole), Avx2::splat(TAU / 2.0));
        let (square, one) = (Avx2::mul(half, half), Avx2::splat(1.0));
        let (mut cosine, mut sine) = (one, one);
        unroll!(power in [12, 10, 8, 6, 4, 2] {
            let ratio = |power: usize| -1.0 / (power * (power - 1)) as f32;
            cosine = Avx2::mul_add(Avx2::mul(square, Avx2::splat(ratio(power))), cosine, one);
            sine = Avx2::mul_add(Avx2::mul(square, Avx2::splat(ratio(power + 1))), sine, one);
        });
        let sine = Avx2::mul(sine, half);
        let twice = Avx2::mul(sine, Avx2::splat(2.0 * magnitude));
        [Avx2::sub(Avx2::splat(magnitude), Avx2::mul(twice, sine)), Avx2::mul(twice, cosine)]
    }
}

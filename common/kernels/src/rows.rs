//! Norms, activations and conversions, a row at a time.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::simd::{MAX_LANES, Simd, compiled_for, exp2, load, store};
use crate::{InstructionSet, dispatch};

/// A function of a row of floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowFunction {
    /// Divides by the root of the mean square plus this epsilon.
    RmsNorm(f32),
    /// The same, after subtracting the mean.
    Norm(f32),
    /// GELU, in its tanh form.
    Gelu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x * sigmoid(x)`.
    Silu,
    /// Stores the row as 16-bit floats.
    ToF16,
}

impl RowFunction {
    /// A row's width must be a multiple of this.
    pub const STEP: usize = MAX_LANES;

    /// Applies it, and multiplies the result by `factors`, which `ToF16` ignores.
    ///
    /// # Safety
    /// `width` is a multiple of [`STEP`](Self::STEP), and each pointer covers that many values.
    /// Nothing else uses the output, which may be the input or the factors but no part of them.
    pub unsafe fn apply(
        self,
        set: InstructionSet,
        width: usize,
        input: *const f32,
        factors: Option<*const f32>,
        output: *mut u8,
    ) {
        let row = Row { width, input, factors, output };
        // SAFETY: the caller's promise, and `set` proves the instructions.
        unsafe { dispatch!(set, S => compiled_for!(S, row.apply::<S>(self))) }
    }
}

struct Row {
    width: usize,
    input: *const f32,
    factors: Option<*const f32>,
    output: *mut u8,
}

/// Each function has the requirements of [`RowFunction::apply`], and needs `S`.
impl Row {
    #[inline(always)]
    unsafe fn apply<S: Simd>(&self, function: RowFunction) {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut mean, mut scale) = (S::splat(0.0), S::splat(1.0));
            if let RowFunction::Norm(_) = function {
                mean = S::splat(self.mean::<S, false>(mean));
            }
            if let RowFunction::Norm(epsilon) | RowFunction::RmsNorm(epsilon) = function {
                scale = S::splat((self.mean::<S, true>(mean) + epsilon).sqrt().recip());
            }
            for at in (0..self.width / S::LANES).map(|vector| vector * S::LANES) {
                let x = load(self.input.wrapping_add(at));
                let mut y = match function {
                    RowFunction::RmsNorm(_) | RowFunction::Norm(_) => {
                        S::mul(S::sub(x, mean), scale)
                    }
                    RowFunction::Gelu => {
                        let cubic = S::mul_add(S::mul(x, S::splat(0.044715)), S::mul(x, x), x);
                        gate::<S>(x, cubic, 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
                    }
                    RowFunction::Sigmoid => gate::<S>(S::splat(1.0), x, 1.0),
                    RowFunction::Silu => gate::<S>(x, x, 1.0),
                    RowFunction::ToF16 => {
                        S::store_f16(self.output.wrapping_add(2 * at), x);
                        continue;
                    }
                };
                if let Some(factors) = self.factors {
                    y = S::mul(y, load(factors.wrapping_add(at)));
                }
                store(self.output.wrapping_add(4 * at), y);
            }
        }
    }

    /// The mean of the values less `centre`, or of their squares.
    #[inline(always)]
    unsafe fn mean<S: Simd, const SQUARED: bool>(&self, centre: S::Floats) -> f32 {
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = [S::splat(0.0); 2];
            for vector in 0..self.width / S::LANES {
                let x = S::sub(load(self.input.wrapping_add(vector * S::LANES)), centre);
                // Alternating between two sums halves the wait for each addition.
                sums = [sums[1], S::add(sums[0], if SQUARED { S::mul(x, x) } else { x })];
            }
            S::sum_lanes(S::add(sums[0], sums[1])) / self.width as f32
        }
    }
}

/// `x * sigmoid(slope * by)`.
///
/// # Safety
/// The processor has `S`.
#[inline(always)]
unsafe fn gate<S: Simd>(x: S::Floats, by: S::Floats, slope: f32) -> S::Floats {
    // SAFETY: the caller's promise.
    unsafe {
        let power = S::min(S::splat(100.0), S::mul(by, S::splat(-slope * LOG2_E)));
        S::div(x, S::add(S::splat(1.0), exp2::<S>(power)))
    }
}

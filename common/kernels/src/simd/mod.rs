//! The vector operations that kernels are written in, and what is built from them alone.

mod avx2;
mod avx512;
pub mod winograd;

use std::arch::asm;
use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
use std::f32::consts::LN_2;

pub use avx2::{Avx2, pin, transpose};
pub use avx512::Avx512;

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;
/// Adding this to a float rounds it to a whole number, and leaves that in the low bits.
pub const ROUNDER: f32 = (3 << 22) as f32;
/// The least magnitude to scale by, so that scales and their inverses are finite.
pub const TINY: f32 = 1e-30;

/// An instruction set, as vectors of 32-bit lanes.
///
/// A *quad* is four bytes in a lane, and a *pair* is two 16-bit words in one.
///
/// Every function needs the processor to have the set, and every pointer to be valid for the
/// vector that is read or written. None needs alignment.
pub trait Simd: 'static {
    type Floats: Copy;
    type Ints: Copy;

    const LANES: usize;
    const BYTES: usize = 4 * Self::LANES;
    /// Whether one instruction multiplies quads or pairs and adds them to a 32-bit sum.
    const VNNI: bool;

    /// Runs `work`, which must be inlined, in a function that is compiled for this set.
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn load_f16(from: *const u8) -> Self::Floats;
    unsafe fn load_bf16(from: *const u8) -> Self::Floats;
    unsafe fn store_f16(to: *mut u8, a: Self::Floats);
    unsafe fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn sub(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn div(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// `b` where either is NaN.
    unsafe fn max(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `b` where either is NaN.
    unsafe fn min(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn abs(a: Self::Floats) -> Self::Floats;
    unsafe fn sqrt(a: Self::Floats) -> Self::Floats;
    unsafe fn sum_lanes(a: Self::Floats) -> f32;
    unsafe fn max_lane(a: Self::Floats) -> f32;
    /// Lane `n` of the result is the sum of the lanes of vector `n`.
    unsafe fn sum_each(vectors: *const Self::Floats) -> Self::Floats;
    /// Moves each lane's lowest nine bits to the place of its sign and exponent.
    unsafe fn to_exponent(a: Self::Floats) -> Self::Floats;
    unsafe fn round(a: Self::Floats) -> Self::Ints;
    unsafe fn to_floats(a: Self::Ints) -> Self::Floats;

    unsafe fn splat_int(value: i32) -> Self::Ints;
    unsafe fn add_ints(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn add_words(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn sub_ints(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn or(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Shifts each word left, or right if `bits` is negative. `bits` should be a constant.
    unsafe fn shift_words(a: Self::Ints, bits: i32) -> Self::Ints;
    /// Pairs up the low words of two vectors.
    unsafe fn pair(low: Self::Ints, high: Self::Ints) -> Self::Ints;
    /// Widens two unsigned bytes for each lane.
    unsafe fn load_pairs(from: *const u8) -> Self::Ints;
    /// Adds the dot products of pairs to 32-bit sums.
    unsafe fn dot_pairs(sums: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// Adds the dot products of quads, unsigned weights by signed inputs, to *partial* sums.
    /// Without VNNI those are pairs, whose words wrap around, and two products must fit a word.
    unsafe fn dot_quads(partial: Self::Ints, weights: Self::Ints, inputs: Self::Ints)
    -> Self::Ints;
    /// Turns partial sums into 32-bit ones.
    unsafe fn widen(partial: Self::Ints) -> Self::Ints;
    /// Reads a signed byte for each lane, in the form that `add_scaled` takes.
    unsafe fn load_factors(from: *const u8) -> Self::Ints;
    /// Adds `partial * factors` to a total, which starts as zero bits.
    unsafe fn add_scaled(total: Self::Ints, partial: Self::Ints, factors: Self::Ints)
    -> Self::Ints;
    /// The value of a total from `add_scaled`.
    unsafe fn total(total: Self::Ints) -> Self::Floats;
}

/// Implements functions of [`Simd`], each as one expression of intrinsics.
macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set and for any pointer.
            unsafe { $body }
        }
    )*};
}
use operations;

/// Repeats `$body` with `$index` as each of the given constants.
macro_rules! unroll {
    ($index:ident in [$($value:literal),*] $body:block) => {
        $({ let $index: usize = $value; $body })*
    };
}
pub(crate) use unroll;

/// Runs the body in a function of its own that is compiled for `$simd`.
macro_rules! compiled_for {
    ($simd:ty, $body:expr) => {
        <$simd as $crate::simd::Simd>::enter(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use compiled_for;

/// Without an aligned local, the compiler spills vectors to a stack that is aligned to 16 bytes.
/// In the runs where a spill then straddles two pages, a kernel loses a fifth of its speed.
#[inline(always)]
fn align_stack() {
    #[repr(align(64))]
    struct Line(#[allow(dead_code)] u8);
    std::hint::black_box(&mut Line(0));
}

/// Spares `load` and `store` the checks that debug assertions add to `read_unaligned`.
#[repr(C, packed)]
struct Unaligned<T>(T);

/// # Safety
/// `from` is valid for reading a `T`, at any alignment.
#[inline(always)]
pub unsafe fn load<T: Copy>(from: *const impl Sized) -> T {
    // SAFETY: the caller's promise.
    unsafe { (*from.cast::<Unaligned<T>>()).0 }
}

/// # Safety
/// `to` is valid for writing a `T`, at any alignment.
#[inline(always)]
pub unsafe fn store<T: Copy>(to: *mut impl Sized, value: T) {
    // SAFETY: the caller's promise.
    unsafe { (*to.cast::<Unaligned<T>>()).0 = value }
}

/// Asks for a cache line that is needed soon. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const impl Sized) {
    // SAFETY: every x86-64 processor has it, and it never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// Like [`prefetch`], for a line that should stay out of the first-level cache for now.
#[inline(always)]
pub fn prefetch_far(address: *const impl Sized) {
    // SAFETY: as for `prefetch`.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}

/// Like [`prefetch`], and also takes the line from any other core that has it.
#[inline(always)]
pub fn prefetch_to_write(address: *const impl Sized) {
    // SAFETY: it never faults, and the AVX2 processors that lack it ignore it.
    unsafe {
        asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
    }
}

/// Two to the power of `x`, within 4 parts in a million, for `x` up to 127. Zero from -127 down.
///
/// # Safety
/// The processor has `S`.
#[inline(always)]
pub unsafe fn exp2<S: Simd>(x: S::Floats) -> S::Floats {
    const BIASED: f32 = ROUNDER + 127.0;
    const TAYLOR: [f32; 6] = {
        let (mut terms, mut power) = ([1.0; 6], 1);
        while power < terms.len() {
            terms[power] = terms[power - 1] * LN_2 / power as f32;
            power += 1;
        }
        terms
    };
    // SAFETY: the caller's promise.
    unsafe {
        let x = S::max(S::splat(-127.0), x);
        let rounded = S::add(x, S::splat(BIASED));
        let fraction = S::sub(x, S::sub(rounded, S::splat(BIASED)));
        let mut series = S::splat(TAYLOR[5]);
        unroll!(power in [4, 3, 2, 1, 0] {
            series = S::mul_add(series, fraction, S::splat(TAYLOR[power]));
        });
        S::mul(series, S::to_exponent(rounded))
    }
}

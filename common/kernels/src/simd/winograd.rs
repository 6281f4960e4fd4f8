//! Winograd's inner product, which trades half the multiplications for additions.
//!
//! `(a₀ + b₁)(a₁ + b₀)` is `a₀b₀ + a₁b₁`, plus `a₀a₁` and `b₀b₁`. Each of those belongs to one operand,
//! so its *correction* is found once. Sums wrap around on the way, and end exact.

use std::arch::x86_64::_mm256_srli_epi64;

use super::{Avx2, Simd, load};

/// Adds `a[0] · b[0] + a[1] · b[1]` to `sums`, and the terms that the corrections take out. A word
/// of `a` plus one of `b` must fit a word.
///
/// # Safety
/// The processor has `S`.
#[inline(always)]
pub unsafe fn add<S: Simd>(sums: S::Ints, a: [S::Ints; 2], b: [S::Ints; 2]) -> S::Ints {
    // SAFETY: the caller's promise.
    unsafe { S::dot_pairs(sums, S::add_words(a[0], b[1]), S::add_words(a[1], b[0])) }
}

/// Each lane's correction, for `count` vectors that lie `stride` pairs apart. An odd one is left out.
///
/// # Safety
/// The processor has `S`, and those vectors exist.
#[inline(always)]
pub unsafe fn corrections<S: Simd>(pairs: *const i32, stride: usize, count: usize) -> S::Ints {
    let vector = |index: usize| pairs.wrapping_add(index * stride);
    // SAFETY: the caller's promise.
    unsafe {
        let mut sums = S::splat_int(0);
        for step in 0..count / 2 {
            sums = S::dot_pairs(sums, load(vector(2 * step)), load(vector(2 * step + 1)));
        }
        S::sub_ints(S::splat_int(0), sums)
    }
}

/// The correction for `count` pairs side by side, a multiple of 8.
///
/// # Safety
/// The processor has AVX2, and those pairs exist.
#[inline(always)]
pub unsafe fn correction(pairs: *const i32, count: usize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let mut sums = Avx2::splat_int(0);
        for step in 0..count / 8 {
            let pairs = load(pairs.wrapping_add(8 * step));
            sums = Avx2::dot_pairs(sums, pairs, _mm256_srli_epi64::<32>(pairs));
        }
        load::<[i32; 8]>(&sums).into_iter().fold(0, i32::wrapping_sub)
    }
}

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Simd, align_stack, load, operations, store};

pub struct Avx2;

type Floats = __m256;
type Ints = __m256i;

impl Simd for Avx2 {
    type Floats = Floats;
    type Ints = Ints;

    const LANES: usize = 8;
    const VNNI: bool = false;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        align_stack();
        work()
    }

    operations! {
        splat(value: f32) -> Floats = _mm256_set1_ps(value);
        load_f16(from: *const u8) -> Floats = _mm256_cvtph_ps(load(from));
        load_bf16(from: *const u8) -> Floats =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(load(from))));
        store_f16(to: *mut u8, a: Floats) =
            store(to, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a));
        add(a: Floats, b: Floats) -> Floats = _mm256_add_ps(a, b);
        sub(a: Floats, b: Floats) -> Floats = _mm256_sub_ps(a, b);
        mul(a: Floats, b: Floats) -> Floats = _mm256_mul_ps(a, b);
        div(a: Floats, b: Floats) -> Floats = _mm256_div_ps(a, b);
        mul_add(a: Floats, b: Floats, c: Floats) -> Floats = _mm256_fmadd_ps(a, b, c);
        max(a: Floats, b: Floats) -> Floats = _mm256_max_ps(a, b);
        min(a: Floats, b: Floats) -> Floats = _mm256_min_ps(a, b);
        abs(a: Floats) -> Floats = _mm256_andnot_ps(_mm256_set1_ps(-0.0), a);
        sqrt(a: Floats) -> Floats = _mm256_sqrt_ps(a);
        sum_lanes(a: Floats) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        max_lane(a: Floats) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
        sum_each(vectors: *const Floats) -> Floats = {
            let [a, b, c, d, e, f, g, h] = load::<[Floats; 8]>(vectors);
            let (low, high) = (sum_halves(a, b, c, d), sum_halves(e, f, g, h));
            _mm256_add_ps(
                _mm256_blend_ps::<0xF0>(low, high),
                _mm256_permute2f128_ps::<0x21>(low, high),
            )
        };
        to_exponent(a: Floats) -> Floats =
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
        round(a: Floats) -> Ints = _mm256_cvtps_epi32(a);
        to_floats(a: Ints) -> Floats = _mm256_cvtepi32_ps(a);

        splat_int(value: i32) -> Ints = _mm256_set1_epi32(value);
        add_ints(a: Ints, b: Ints) -> Ints = _mm256_add_epi32(a, b);
        add_words(a: Ints, b: Ints) -> Ints = _mm256_add_epi16(a, b);
        sub_ints(a: Ints, b: Ints) -> Ints = _mm256_sub_epi32(a, b);
        and(a: Ints, b: Ints) -> Ints = _mm256_and_si256(a, b);
        or(a: Ints, b: Ints) -> Ints = _mm256_or_si256(a, b);
        shift_words(a: Ints, bits: i32) -> Ints = match bits {
            0.. => _mm256_sll_epi16(a, _mm_cvtsi32_si128(bits)),
            _ => _mm256_srl_epi16(a, _mm_cvtsi32_si128(-bits)),
        };
        pair(low: Ints, high: Ints) -> Ints =
            _mm256_blend_epi16::<0xAA>(low, _mm256_slli_epi32::<16>(high));
        load_pairs(from: *const u8) -> Ints = _mm256_cvtepu8_epi16(load(from));
        dot_pairs(sums: Ints, a: Ints, b: Ints) -> Ints =
            pin(_mm256_add_epi32(sums, _mm256_madd_epi16(a, b)));

        dot_quads(partial: Ints, weights: Ints, inputs: Ints) -> Ints =
            pin(_mm256_add_epi16(partial, _mm256_maddubs_epi16(weights, inputs)));
        widen(partial: Ints) -> Ints = _mm256_madd_epi16(partial, _mm256_set1_epi16(1));
        load_factors(from: *const u8) -> Ints = {
            let factors = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load(from)));
            Self::pair(factors, factors)
        };
        add_scaled(total: Ints, partial: Ints, factors: Ints) -> Ints =
            _mm256_add_epi32(total, _mm256_madd_epi16(partial, factors));
        total(total: Ints) -> Floats = _mm256_cvtepi32_ps(total);
    }
}

/// Within each 128-bit half, lane `n` of the result is the sum of that half of argument `n`.
#[inline]
#[target_feature(enable = "avx2")]
fn sum_halves(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats {
    let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xEE>(ab, cd))
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn transpose([a, b, c, d, e, f, g, h]: [Floats; 8]) -> [Floats; 8] {
    let within_halves = |a, b, c, d| {
        let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let (next_low, next_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        [
            _mm256_shuffle_ps::<0x44>(low, next_low),
            _mm256_shuffle_ps::<0xEE>(low, next_low),
            _mm256_shuffle_ps::<0x44>(high, next_high),
            _mm256_shuffle_ps::<0xEE>(high, next_high),
        ]
    };
    let (top, bottom, mut columns) = (within_halves(a, b, c, d), within_halves(e, f, g, h), [a; 8]);
    for index in 0..4 {
        columns[index] = _mm256_permute2f128_ps::<0x20>(top[index], bottom[index]);
        columns[index + 4] = _mm256_permute2f128_ps::<0x31>(top[index], bottom[index]);
    }
    columns
}

/// Hides a sum from the optimiser, which would regroup the additions and run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
pub fn pin(mut sum: Ints) -> Ints {
    // SAFETY: it is only a comment.
    unsafe { asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

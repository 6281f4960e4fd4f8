use std::arch::x86_64::*;

use super::{Avx2, Simd, align_stack, load, operations, store};

pub struct Avx512;

type Floats = __m512;
type Ints = __m512i;

impl Simd for Avx512 {
    type Floats = Floats;
    type Ints = Ints;

    const LANES: usize = 16;
    const VNNI: bool = true;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        align_stack();
        work()
    }

    operations! {
        splat(value: f32) -> Floats = _mm512_set1_ps(value);
        load_f16(from: *const u8) -> Floats = _mm512_cvtph_ps(load(from));
        load_bf16(from: *const u8) -> Floats =
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(load(from))));
        store_f16(to: *mut u8, a: Floats) =
            store(to, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(a));
        add(a: Floats, b: Floats) -> Floats = _mm512_add_ps(a, b);
        sub(a: Floats, b: Floats) -> Floats = _mm512_sub_ps(a, b);
        mul(a: Floats, b: Floats) -> Floats = _mm512_mul_ps(a, b);
        div(a: Floats, b: Floats) -> Floats = _mm512_div_ps(a, b);
        mul_add(a: Floats, b: Floats, c: Floats) -> Floats = _mm512_fmadd_ps(a, b, c);
        max(a: Floats, b: Floats) -> Floats = _mm512_max_ps(a, b);
        min(a: Floats, b: Floats) -> Floats = _mm512_min_ps(a, b);
        abs(a: Floats) -> Floats = _mm512_abs_ps(a);
        sqrt(a: Floats) -> Floats = _mm512_sqrt_ps(a);
        sum_lanes(a: Floats) -> f32 = _mm512_reduce_add_ps(a);
        max_lane(a: Floats) -> f32 =
            Avx2::max_lane(_mm256_max_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)));
        sum_each(vectors: *const Floats) -> Floats = {
            let mut folded = [_mm256_setzero_ps(); 16];
            for index in 0..16 {
                let [low, high] = load::<[__m256; 2]>(vectors.wrapping_add(index));
                folded[index] = _mm256_add_ps(low, high);
            }
            let low = _mm512_castps256_ps512(Avx2::sum_each(folded.as_ptr()));
            _mm512_insertf32x8::<1>(low, Avx2::sum_each(folded[8..].as_ptr()))
        };
        to_exponent(a: Floats) -> Floats =
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        round(a: Floats) -> Ints = _mm512_cvtps_epi32(a);
        to_floats(a: Ints) -> Floats = _mm512_cvtepi32_ps(a);

        splat_int(value: i32) -> Ints = _mm512_set1_epi32(value);
        add_ints(a: Ints, b: Ints) -> Ints = _mm512_add_epi32(a, b);
        add_words(a: Ints, b: Ints) -> Ints = _mm512_add_epi16(a, b);
        sub_ints(a: Ints, b: Ints) -> Ints = _mm512_sub_epi32(a, b);
        and(a: Ints, b: Ints) -> Ints = _mm512_and_si512(a, b);
        or(a: Ints, b: Ints) -> Ints = _mm512_or_si512(a, b);
        shift_words(a: Ints, bits: i32) -> Ints = match bits {
            0.. => _mm512_sll_epi16(a, _mm_cvtsi32_si128(bits)),
            _ => _mm512_srl_epi16(a, _mm_cvtsi32_si128(-bits)),
        };
        pair(low: Ints, high: Ints) -> Ints =
            _mm512_mask_blend_epi16(0xAAAA_AAAA, low, _mm512_slli_epi32::<16>(high));
        load_pairs(from: *const u8) -> Ints = _mm512_cvtepu8_epi16(load(from));
        dot_pairs(sums: Ints, a: Ints, b: Ints) -> Ints = _mm512_dpwssd_epi32(sums, a, b);

        dot_quads(partial: Ints, weights: Ints, inputs: Ints) -> Ints =
            _mm512_dpbusd_epi32(partial, weights, inputs);
        // Factors and totals are floats here, because partial sums outgrow a word.
        load_factors(from: *const u8) -> Ints =
            _mm512_castps_si512(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load(from))));
        add_scaled(total: Ints, partial: Ints, factors: Ints) -> Ints =
            _mm512_castps_si512(_mm512_fmadd_ps(
                _mm512_cvtepi32_ps(partial),
                _mm512_castsi512_ps(factors),
                _mm512_castsi512_ps(total),
            ));
        total(total: Ints) -> Floats = _mm512_castsi512_ps(total);
    }

    #[inline(always)]
    unsafe fn widen(partial: Ints) -> Ints {
        partial
    }
}

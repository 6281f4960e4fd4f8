//! What two threads of this machine can read, and multiply, with AVX2.

use std::hint::black_box;
use std::time::Instant;

/// Gigabytes a second, from memory.
pub fn read() -> f64 {
    on_two_threads(|start| {
        let length = 256 << 20;
        let mut bytes = Vec::<u8>::with_capacity(length);
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies inside the allocation, and the advice changes no contents.
        unsafe {
            let page = bytes.as_mut_ptr().add(bytes.as_ptr().align_offset(4096));
            libc::madvise(page.cast(), length - 4096, libc::MADV_HUGEPAGE);
        }
        bytes.resize(length, 1);
        rate(start, 8, length, || x86::read(black_box(&bytes)))
    })
}

/// Billions of products a second, of 8-bit weights and inputs in blocks of 32 with a scale each.
pub fn product() -> f64 {
    on_two_threads(|start| {
        let (weights, inputs) = (vec![3; ROWS * WIDTH], vec![5; TOKENS * WIDTH / 4]);
        let (scales, mut out) = (vec![0.01; ROWS * WIDTH / 32], vec![0.0; ROWS * TOKENS]);
        rate(start, 25, ROWS * WIDTH * TOKENS, || {
            x86::product(black_box(&weights), &inputs, &scales, black_box(&mut out));
        })
    })
}

const WIDTH: usize = 576;
const ROWS: usize = 1536;
const TOKENS: usize = 512;

fn rate(start: &std::sync::Barrier, repeats: usize, amount: usize, mut work: impl FnMut()) -> f64 {
    start.wait();
    let started = Instant::now();
    (0..repeats).for_each(|_| work());
    (repeats * amount) as f64 / started.elapsed().as_secs_f64() / 1e9
}

fn on_two_threads(work: fn(&std::sync::Barrier) -> f64) -> f64 {
    let start = std::sync::Barrier::new(2);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| work(&start));
        work(&start) + other.join().unwrap()
    })
}

#[cfg(not(target_arch = "x86_64"))]
mod x86 {
    pub fn read(_: &[u8]) {
        panic!("the limits are measured with AVX2");
    }

    pub fn product(_: &[u8], _: &[i32], _: &[f32], _: &mut [f32]) {
        panic!("the limits are measured with AVX2");
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    pub fn read(bytes: &[u8]) {
        #[target_feature(enable = "avx2")]
        fn fold(bytes: &[u8]) -> __m256i {
            bytes.chunks_exact(64).fold(_mm256_setzero_si256(), |sum, line| {
                let at = line.as_ptr().cast::<__m256i>();
                _mm_prefetch::<_MM_HINT_T0>(at.wrapping_add(64).cast());
                // SAFETY: a line holds two vectors.
                _mm256_xor_si256(sum, unsafe {
                    _mm256_xor_si256(at.read_unaligned(), at.add(1).read_unaligned())
                })
            })
        }
        assert!(is_x86_feature_detected!("avx2"), "the limits are measured with AVX2");
        // SAFETY: the processor has been checked.
        black_box(unsafe { fold(bytes) });
    }

    pub fn product(weights: &[u8], inputs: &[i32], scales: &[f32], out: &mut [f32]) {
        assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"));
        // SAFETY: the processor has been checked, and the slices have the constants' sizes.
        unsafe {
            tiles(weights.as_ptr().cast(), inputs.as_ptr(), scales.as_ptr(), out.as_mut_ptr())
        }
    }

    /// Tiles of 16 rows by 2 tokens. It ignores saturation, which a real kernel cannot.
    #[target_feature(enable = "avx2,fma")]
    unsafe fn tiles(
        weights: *const __m256i,
        inputs: *const i32,
        scales: *const f32,
        out: *mut f32,
    ) {
        let (blocks, ones) = (WIDTH / 32, _mm256_set1_epi16(1));
        for (tile, token) in
            (0..ROWS / 16).flat_map(|t| (0..TOKENS).step_by(2).map(move |k| (t, k)))
        {
            let mut totals = [_mm256_setzero_ps(); 4];
            // SAFETY: the caller's promise.
            unsafe {
                for block in 0..blocks {
                    let (at, mut sums) = (tile * blocks + block, [_mm256_setzero_si256(); 4]);
                    for quad in 0..8 {
                        for (i, sum) in sums.iter_mut().enumerate() {
                            let w = weights.add(at * 16 + quad * 2 + i % 2).read_unaligned();
                            let x = *inputs.add((token + i / 2) * WIDTH / 4 + block * 8 + quad);
                            let pairs = _mm256_maddubs_epi16(w, _mm256_set1_epi32(x));
                            *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(pairs, ones));
                        }
                    }
                    for (i, total) in totals.iter_mut().enumerate() {
                        let own = _mm256_set1_ps(*scales.add((token + i / 2) * blocks + block));
                        let scale =
                            _mm256_mul_ps(_mm256_loadu_ps(scales.add(at * 16 + i % 2 * 8)), own);
                        *total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sums[i]), scale, *total);
                    }
                }
                for (i, total) in totals.into_iter().enumerate() {
                    _mm256_storeu_ps(
                        out.add((token + i / 2) * ROWS + tile * 16 + i % 2 * 8),
                        total,
                    );
                }
            }
        }
    }
}

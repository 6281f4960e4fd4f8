//! What this machine can do at best: read memory, and issue each kernel's inner instructions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use llama::Quantization;

/// Multiplications a second, when `$step` adds `$each` of them to the register that `\sum` numbers.
macro_rules! issue_rate {
    ($each:literal, $step:literal) => {
        |_: &[u8]| {
            const TURNS: usize = 2_000_000;
            for _ in 0..TURNS {
                // SAFETY: the caller chose it by the CPU level, and it touches only registers.
                unsafe {
                    asm!(
                        ".rept 2",
                        ".irp sum,0,1,2,3,4,5,6,7,8,9",
                        $step,
                        ".endr",
                        ".endr",
                        clobber_abi("sysv64")
                    )
                };
            }
            TURNS * 20 * $each
        }
    };
}

type Probe = fn(&[u8]) -> usize;

/// Bytes read a second, and multiplications a second by weights of this kind. `level` is `avx2` or
/// `avx512`.
pub fn measure(level: &str, kind: Quantization, threads: usize) -> [f64; 2] {
    assert!(is_x86_feature_detected!("avx2"));
    let products: &[Probe] = match (level, matches!(kind, Quantization::F16 | Quantization::BF16)) {
        ("avx512", false) => &[issue_rate!(64, r"vpdpbusd zmm\sum, zmm10, zmm11")],
        // Winograd's form is the faster on some processors.
        ("avx512", true) => &[
            issue_rate!(32, r"vpdpwssd zmm\sum, zmm10, zmm11"),
            issue_rate!(
                64,
                r"vpaddw zmm14, zmm10, zmm11; vpaddw zmm15, zmm12, zmm13
                  vpdpwssd zmm\sum, zmm14, zmm15"
            ),
        ],
        (_, false) => {
            &[issue_rate!(32, r"vpmaddubsw ymm14, ymm10, ymm11; vpaddw ymm\sum, ymm\sum, ymm14")]
        }
        (_, true) => &[issue_rate!(
            32,
            r"vpaddw ymm14, ymm10, ymm11; vpaddw ymm15, ymm12, ymm13
              vpmaddwd ymm14, ymm14, ymm15; vpaddd ymm\sum, ymm\sum, ymm14"
        )],
    };
    // SAFETY: the processor has AVX2.
    let reads: [Probe; 3] = unsafe {
        [|bytes| read::<1, 0>(bytes), |bytes| read::<2, 1024>(bytes), |bytes| read::<4, 0>(bytes)]
    };
    [best_rate(threads, 700_000_000, &reads), best_rate(threads, 0, products)]
}

/// The best of five runs of each probe, on all the threads at once, each with its share of `bytes`
/// of memory.
fn best_rate(threads: usize, bytes: usize, probes: &[Probe]) -> f64 {
    let barrier = Barrier::new(threads);
    let run = || {
        let memory = huge_pages(bytes / threads);
        let rate = |probe: &Probe| {
            barrier.wait();
            let start = Instant::now();
            let done = probe(black_box(&memory));
            barrier.wait();
            (threads * done) as f64 / start.elapsed().as_secs_f64()
        };
        probes.iter().cycle().take(5 * probes.len()).map(rate).fold(0.0, f64::max)
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| _ = scope.spawn(run));
        run()
    })
}

fn huge_pages(length: usize) -> Vec<u8> {
    let mut bytes = Vec::<u8>::with_capacity(length);
    #[cfg(target_os = "linux")]
    if length > 4096 {
        use rustix::mm::{Advice, madvise};
        let start = bytes.as_mut_ptr().wrapping_add(bytes.as_ptr().align_offset(4096));
        // SAFETY: the range lies inside the allocation, and the advice changes no contents.
        _ = unsafe { madvise(start.cast(), length - 4096, Advice::LinuxHugepage) };
    }
    bytes.resize(length, 1);
    bytes
}

/// Reads distant streams at once, which some processors do faster than one, and may prefetch `AHEAD` bytes.
#[target_feature(enable = "avx2")]
fn read<const STREAMS: usize, const AHEAD: usize>(bytes: &[u8]) -> usize {
    let runs = bytes[bytes.as_ptr().align_offset(64)..].as_chunks::<512>().0;
    let (length, mut sum) = (runs.len() / STREAMS, _mm256_setzero_si256());
    for index in 0..length {
        for stream in 0..STREAMS {
            for line in runs[stream * length + index].as_chunks::<64>().0 {
                if AHEAD > 0 {
                    _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().wrapping_add(AHEAD).cast());
                }
                // SAFETY: it has 64 bytes.
                let [low, high] = unsafe { line.as_ptr().cast::<[__m256i; 2]>().read_unaligned() };
                sum = _mm256_xor_si256(sum, _mm256_xor_si256(low, high));
            }
        }
    }
    black_box(sum);
    bytes.len()
}

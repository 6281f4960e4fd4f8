//! What this machine can do at best: read memory, and issue each kernel's inner instructions.

use std::arch::asm;
use std::arch::x86_64::*;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use llama::Quantization;

pub struct Limits {
    /// Bytes a second.
    pub read: f64,
    /// Multiplications a second, of bytes and of 16-bit words.
    pub products: [f64; 2],
}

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

impl Limits {
    /// `level` is `avx2` or `avx512`.
    pub fn measure(level: &str, threads: usize) -> Self {
        let probes: [Probe; 2] = if level == "avx512" {
            let bytes = issue_rate!(64, r"vpdpbusd zmm\sum, zmm10, zmm11");
            [bytes, issue_rate!(32, r"vpdpwssd zmm\sum, zmm10, zmm11")]
        } else {
            assert!(is_x86_feature_detected!("avx2"));
            let bytes =
                issue_rate!(32, r"vpmaddubsw ymm14, ymm10, ymm11; vpaddw ymm\sum, ymm\sum, ymm14");
            let words = issue_rate!(
                32,
                r"vpaddw ymm14, ymm10, ymm11; vpaddw ymm15, ymm12, ymm13
                  vpmaddwd ymm14, ymm14, ymm15; vpaddd ymm\sum, ymm\sum, ymm14"
            );
            [bytes, words]
        };
        // SAFETY: both levels have AVX2.
        let reads: [Probe; 2] =
            unsafe { [|bytes| read::<2, 1024>(bytes), |bytes| read::<4, 0>(bytes)] };
        let read = reads
            .map(|probe| best_rate(threads, 700_000_000, probe))
            .into_iter()
            .fold(0.0, f64::max);
        Self { read, products: probes.map(|probe| best_rate(threads, 0, probe)) }
    }

    pub fn products_of(&self, kind: Quantization) -> f64 {
        match kind {
            Quantization::F16 | Quantization::BF16 => self.products[1],
            _ => self.products[0],
        }
    }
}

/// The best of five runs on all the threads at once, each with its share of `bytes` of memory.
fn best_rate(threads: usize, bytes: usize, probe: Probe) -> f64 {
    let barrier = Barrier::new(threads);
    let run = || {
        let memory = huge_pages(bytes / threads);
        [0; 5].map(|_| {
            barrier.wait();
            let start = Instant::now();
            let done = probe(black_box(&memory));
            barrier.wait();
            (threads * done) as f64 / start.elapsed().as_secs_f64()
        })
    };
    thread::scope(|scope| {
        (1..threads).for_each(|_| _ = scope.spawn(run));
        run().into_iter().fold(0.0, f64::max)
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

/// Reads distant streams at once, which is faster than one, and may prefetch `AHEAD` bytes.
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

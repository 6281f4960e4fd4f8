use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use ggml_sys::*;
use kernels::{Format, InstructionSet, Team};

pub const FORMATS: [(Format, ggml_type); 8] = [
    (Format::Q4_0, GGML_TYPE_Q4_0),
    (Format::Q5_0, GGML_TYPE_Q5_0),
    (Format::Q8_0, GGML_TYPE_Q8_0),
    (Format::Q4_K, GGML_TYPE_Q4_K),
    (Format::Q5_K, GGML_TYPE_Q5_K),
    (Format::Q6_K, GGML_TYPE_Q6_K),
    (Format::F16, GGML_TYPE_F16),
    (Format::BF16, GGML_TYPE_BF16),
];

/// Every instruction set that the host has.
pub fn sets() -> Vec<InstructionSet> {
    let sets: Vec<_> = InstructionSet::avx2().into_iter().chain(InstructionSet::avx512()).collect();
    assert!(!sets.is_empty(), "these tests need AVX2");
    println!("testing {sets:?}");
    sets
}

pub fn uniform(random: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() * 2.0 - 1.0).collect()
}

pub fn traits(kind: ggml_type) -> &'static ggml_type_traits {
    // SAFETY: the type exists, and its traits are static.
    unsafe { &*ggml_get_type_traits(kind) }
}

/// Stores floats with ggml's own quantiser.
pub fn encode(kind: ggml_type, values: &[f32]) -> Vec<u8> {
    let length = values.len() as i64;
    let mut bytes = vec![0; (length / traits(kind).blck_size) as usize * traits(kind).type_size];
    let (from, to) = (values.as_ptr(), bytes.as_mut_ptr().cast());
    // SAFETY: `bytes` has room for one row of this length.
    unsafe { ggml_quantize_chunk(kind, from, to, 0, 1, length, std::ptr::null()) };
    bytes
}

/// Reads them with ggml's own code.
pub fn decode(kind: ggml_type, bytes: &[u8]) -> Vec<f32> {
    let ggml_type_traits { blck_size, type_size, to_float, .. } = *traits(kind);
    let mut values = vec![0.0; bytes.len() / type_size * blck_size as usize];
    // SAFETY: `values` has room for every block.
    unsafe { to_float.unwrap()(bytes.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64) };
    values
}

/// Runs `work` on each thread of a valid team, whose scratch memory is unaligned and full of NaN.
pub fn on_team(size: usize, scratch_size: usize, work: impl Fn(&Team<'_>)) {
    struct Shared<T>(T);
    // SAFETY: the tests' closures only read what they capture, and kernels share out the rest.
    unsafe impl<T> Sync for Shared<T> {}

    const GUARD: usize = 4096;
    let mut scratch = vec![0xFF; 1 + scratch_size + GUARD];
    let (barrier, shared) = (Barrier::new(size), Shared((work, scratch[1..].as_mut_ptr())));
    thread::scope(|scope| {
        for index in 0..size {
            let (barrier, shared) = (&barrier, &shared);
            scope.spawn(move || {
                let (work, scratch) = (&shared.0.0, shared.0.1);
                work(&Team { index, size, scratch, barrier: &|| _ = barrier.wait() });
            });
        }
    });
    assert!(scratch[1 + scratch_size..] == [0xFF; GUARD], "wrote past the scratch memory");
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    assert!(actual.len() == expected.len() && !actual.is_empty(), "{case}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (actual - expected).abs();
        assert!(error <= tolerance, "{case}: value {index} is {actual}, not {expected}");
    }
}

/// Over the length of `a`, as a loop that is quick in a debug build.
pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    let (mut sum, mut index) = (0.0, 0);
    while index < a.len() {
        sum += a[index] as f64 * b[index] as f64;
        index += 1;
    }
    sum
}

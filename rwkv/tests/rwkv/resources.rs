//! Memory and output.

use std::process::Command;

use rwkv::{Error, Quantization, State, Token};
use tiny_models::Counting;

use crate::support::*;
use crate::weights::Weights;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs the current test again in a new process, where `body` must pass and print nothing.
fn isolated(body: impl FnOnce()) {
    const INSIDE: &str = "RWKV_TEST_ISOLATED";
    if std::env::var_os(INSIDE).is_some() {
        print!("<");
        body();
        return print!(">");
    }
    let thread = std::thread::current();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(INSIDE, "1");
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success(), "{}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains("<>"));
}

/// The bytes that Rust and C++ hold from `malloc`.
fn heap() -> usize {
    // SAFETY: it has no preconditions.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}

/// A figure from the kernel's account of this process, in KiB.
fn status(name: &str) -> usize {
    let text = std::fs::read_to_string("/proc/self/status").unwrap();
    text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn damaged(whole: &Weights, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut weights = whole.clone();
    let extreme = [0, 1, 2, 3, 9, 16, 31, 64, 511, 1 << 24, 1 << 31, u32::MAX][random.usize(..12)];
    let tensor = &mut weights.tensors[random.usize(..whole.tensors.len())];
    let way = random.u8(..8);
    match way {
        0 => weights.header[random.usize(1..6)] = extreme,
        1 => tensor.code = random.u32(..18),
        2 => *random.choice(&mut tensor.shape).unwrap() = extreme as usize,
        3 => tensor.shape.reverse(),
        4 => random.fill(&mut tensor.data),
        _ => {}
    }
    let mut bytes = weights.bytes();
    let at = random.usize(..bytes.len());
    match way {
        5 => bytes.truncate(at),
        6 => drop(bytes.drain(at..bytes.len().min(at + random.usize(1..99)))),
        7 => bytes[at % 64] ^= 1 << random.u8(..8),
        _ => {}
    }
    bytes
}

#[test]
fn damaged_files_fail_or_run_without_printing_leaking_or_hoarding() {
    isolated(|| {
        let mut models: Vec<_> =
            every_recipe().filter(|r| r.head_size < 64).map(|recipe| recipe.build()).collect();
        let output = file_of(b"");
        for index in 0..models.len() {
            rwkv::quantize(file_of(&models[index].bytes()), &output, Quantization::Q4_0).unwrap();
            models.push(Weights::read(output.path()));
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut round = |cases| {
            let loads = (0..cases).filter(|case| {
                let file = file_of(&damaged(&models[case % models.len()], &mut random));
                let quantized =
                    (case % 9 == 0).then(|| rwkv::quantize(&file, &output, Quantization::Q5_1));
                let ran = rwkv::Model::load(&file).and_then(|model| {
                    context_of(&model).eval(&[Token(0); 2], &mut State::new(&model)).map(drop)
                });
                for result in quantized.iter().chain([&ran]) {
                    assert!(
                        matches!(result, Ok(()) | Err(Error::InvalidModel { .. })),
                        "{result:?}"
                    );
                }
                ran.is_ok()
            });
            loads.count()
        };
        round(100);
        let (held, peak) = (heap(), status("VmPeak:"));
        let loaded = round(1500);
        assert!((100..1000).contains(&loaded), "{loaded} loaded");
        // The slack is for the freed blocks that malloc caches.
        assert!(heap() < held + (64 << 10), "{} bytes leaked", heap() - held);
        assert!(status("VmPeak:") < peak + (128 << 10));
    });
}

#[test]
fn decoding_in_place_allocates_nothing() {
    let model = small_model();
    let (mut context, mut states) = (context_of(&model), vec![State::new(&model); 4]);
    for count in [1, 4] {
        let mut step = || {
            let before = Counting::so_far();
            match &mut states[..count] {
                [state] => assert!(context.eval(&[Token(7)], state).is_ok()),
                states => assert!(context.eval_batch(&[Token(7); 4], states).is_ok()),
            }
            before == Counting::so_far()
        };
        assert!(!step());
        assert!((0..20).all(|_| step()));
    }
}

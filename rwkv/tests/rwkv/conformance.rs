//! Comparisons with rwkv.cpp's own outputs.

use std::path::PathBuf;

use rwkv::{Model, Quantization, Token};

use crate::reference;
use crate::support::*;
use crate::weights::{Weights, floats};

const TINY: [&str; 5] = ["4v0-660K", "5v1-730K", "5v2-730K", "6v0-3m", "7v0-834K"];

/// The names that [`fp32`] takes.
pub fn reference_models() -> Vec<String> {
    let tiny = TINY.map(|name| format!("tiny-rwkv-{name}"));
    tiny.into_iter().chain(["random-4v0", "random-7v0"].map(String::from)).collect()
}

pub fn path(name: &str) -> PathBuf {
    let folder = std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR is not set");
    PathBuf::from(folder).join("rwkv").join(name)
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap()
}

fn tokens_of(bytes: &[u8]) -> Vec<Token> {
    bytes.iter().map(|&byte| Token(byte.into())).collect()
}

pub fn prompt() -> Vec<Token> {
    tokens_of(&read("prompt.txt"))
}

/// A model's FP32 weights, and rwkv.cpp's outcome for the prompt.
pub fn fp32(name: &str) -> (Weights, Outcome) {
    let (file, stem) = match name.contains("6v0") {
        true => (format!("{name}-Q5_1.bin"), format!("{name}-Q5_1-dequantised-FP32")),
        false => (format!("{name}-FP32.bin"), format!("{name}-FP32")),
    };
    let [logits, state] = ["logits", "state"].map(|x| floats(&read(&format!("{stem}.{x}.f32"))));
    (Weights::read(&path(&file)).dequantized(), Outcome { logits, state })
}

/// 1.5 times what the type moves rwkv.cpp's own logits by.
pub fn tolerance(type_name: &str) -> f32 {
    1.5 * match &type_name[..2] {
        "FP" => 0.006,
        "Q8" => 0.12,
        "Q5" => 0.87,
        _ => 1.1,
    }
}

#[test]
#[ignore = "reads CONFORMANCE_DIR"]
fn fp32_logits_and_states_match_in_every_way() {
    for name in &reference_models() {
        let (weights, expected) = fp32(name);
        let model = load(&weights.bytes()).unwrap();
        for (way, outcome) in Outcome::every_way(&model, &prompt()) {
            outcome.assert_matches(&expected, &format!("{name} {way}"));
        }
        // The plain reference is slow, so it is held to the engine on a few tokens.
        let start = &prompt()[..4];
        let engine = Outcome::of(&mut context_of(&model), start, &[4]);
        reference::evaluate(&weights, start).assert_matches(&engine, name);
    }
}

#[test]
#[ignore = "reads CONFORMANCE_DIR"]
fn upstreams_own_expected_logits_match() {
    for name in TINY {
        // v6 is here only as Q5_1.
        let (kind, limit) =
            if name == "6v0-3m" { ("Q5_1", tolerance("Q5")) } else { ("FP32", 1e-4) };
        let model = Model::load(path(&format!("tiny-rwkv-{name}-{kind}.bin"))).unwrap();
        let expected = floats(&read(&format!("expected-logits-{name}.bin")));
        for (way, outcome) in Outcome::every_way(&model, &tokens_of(b"\"in")) {
            assert_within(&outcome.logits, &expected, limit, &format!("{name} {way}"));
        }
    }
}

#[test]
#[ignore = "reads CONFORMANCE_DIR"]
fn upstreams_fp16_and_quantised_files_stay_within_tolerance() {
    let kinds: [&[&str]; 5] =
        [&["Q5_1"], &["Q5_0"], &["FP16", "Q5_1"], &["Q5_1"], &["FP16", "Q5_1"]];
    for (name, kinds) in TINY.into_iter().zip(kinds) {
        let expected = fp32(&format!("tiny-rwkv-{name}")).1.logits;
        for kind in kinds {
            let model = Model::load(path(&format!("tiny-rwkv-{name}-{kind}.bin"))).unwrap();
            for (way, outcome) in Outcome::every_way(&model, &prompt()) {
                let what = format!("{name} {kind} {way}");
                assert_within(&outcome.logits, &expected, tolerance(kind), &what);
            }
        }
    }
}

#[test]
#[ignore = "reads CONFORMANCE_DIR"]
fn quantised_v6_is_as_near_its_exact_result_as_upstream_is() {
    let exact = fp32("tiny-rwkv-6v0-3m").1;
    let upstream = |part| floats(&read(&format!("tiny-rwkv-6v0-3m-Q5_1.{part}.f32")));
    let distance = |a: &[f32], b: &[f32]| -> f32 {
        a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
    };
    let model = Model::load(path("tiny-rwkv-6v0-3m-Q5_1.bin")).unwrap();
    for (way, outcome) in Outcome::every_way(&model, &prompt()) {
        // Each side rounds activations to 8 bits in its own way.
        assert_within(&outcome.logits, &upstream("logits"), 2.0 * tolerance("Q8"), way);
        let [own, theirs] = [outcome.state, upstream("state")].map(|s| distance(&s, &exact.state));
        assert!(own <= 1.5 * theirs, "{way}: {own} against {theirs}");
    }
}

#[test]
#[ignore = "reads CONFORMANCE_DIR"]
fn quantising_stays_within_tolerance_and_writes_what_upstream_does() {
    for name in TINY.map(|name| format!("tiny-rwkv-{name}")) {
        let (weights, expected) = fp32(&name);
        let (input, output) = (file_of(&weights.bytes()), file_of(b""));
        for &kind in Quantization::ALL {
            rwkv::quantize(&input, &output, kind).unwrap();
            let what = format!("{name}-{kind}.bin");
            let context = &mut context_of(&Model::load(&output).unwrap());
            let logits = Outcome::of(context, &prompt(), &[usize::MAX]).logits;
            assert_within(&logits, &expected.logits, tolerance(&kind.to_string()), &what);
            if path(&what).exists() {
                let (own, theirs) = (std::fs::read(&output).unwrap(), read(&what));
                assert_eq!(own.len(), theirs.len(), "{what}");
                // Fused multiply-add changes the rounding of a few weights.
                let differing = own.iter().zip(&theirs).filter(|(a, b)| a != b).count();
                assert!(differing * 100 < own.len(), "{what}: {differing} bytes differ");
            }
        }
    }
}

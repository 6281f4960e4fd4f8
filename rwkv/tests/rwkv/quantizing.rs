use rwkv::{Error, Model, Quantization};

use crate::reference;
use crate::support::*;
use crate::weights::{Recipe, Version, Weights};

#[test]
fn every_type_of_every_version_runs_as_its_weights_say() {
    let (text, output) = (tokens(1, 6), file_of(b""));
    for recipe in every_recipe().filter(|recipe| recipe.head_size > 8) {
        let original = recipe.build().halved();
        let input = file_of(&original.bytes());
        let check = |path, tolerance, what: String| {
            let expected = reference::evaluate(&Weights::read(path), &text);
            for (way, outcome) in Outcome::every_way(&Model::load(path).unwrap(), &text) {
                assert_within(
                    &outcome.logits,
                    &expected.logits,
                    tolerance,
                    &format!("{what} {way}"),
                );
            }
        };
        check(input.path(), 0.01, format!("{recipe:?} FP16"));
        for (&kind, step) in Quantization::ALL.iter().zip([256.0, 32.0, 32.0, 16.0, 16.0]) {
            rwkv::quantize(&input, &output, kind).unwrap();
            // What remains is the rounding of activations to 8 bits.
            check(output.path(), 0.15, format!("{recipe:?} {kind}"));
            let name = "blocks.1.att.key.weight";
            let [before, after] =
                [original.clone(), Weights::read(output.path())].map(|mut w| w.get(name).clone());
            assert!(after.data.len() < before.data.len());
            let range = 2.0 * (2.0 / recipe.width as f32).sqrt();
            assert_within(&after.floats(), &before.floats(), 1.1 * range / step, name);
        }
    }
}

#[test]
fn rows_that_are_not_whole_blocks_are_copied() {
    let weights = Recipe { width: 36, ..Recipe::new(Version::V5_2, 4) }.build();
    let output = file_of(b"");
    rwkv::quantize(file_of(&weights.bytes()), &output, Quantization::Q4_0).unwrap();
    assert!(Weights::read(output.path()).tensors == weights.tensors);
}

#[test]
fn names_parse_in_any_case() {
    assert_eq!(" q4_0".parse::<Quantization>().unwrap(), Quantization::Q4_0);
    assert_fails("Q4_K".parse::<Quantization>(), "Q8_0, Q5_1");
}

#[test]
fn a_failure_leaves_both_files_as_they_were() {
    let bytes = Recipe::new(Version::V4, 8).build().bytes();
    let (input, output) = (file_of(&bytes), file_of(b"old"));
    let error = assert_fails(rwkv::quantize(&input, &input, Quantization::Q4_0), "is the input");
    assert!(matches!(error, Error::InvalidArgument(_)));
    assert!(std::fs::read(&input).unwrap() == bytes);

    assert_fails(
        rwkv::quantize(file_of(&bytes[..9999]), &output, Quantization::Q4_0),
        "incomplete",
    );
    assert_eq!(std::fs::read(&output).unwrap(), b"old");
    rwkv::quantize(&input, &output, Quantization::Q4_0).unwrap();
    assert_fails(rwkv::quantize(&output, &input, Quantization::Q8_0), "already quantised");
    assert!(std::fs::read(&input).unwrap() == bytes);
}

//! Each module needs its own kind of machine. `.ci/vulkan` and `.ci/cuda` provide them.

use std::path::Path;

use rwkv::{Model, ModelOptions, Result};

use crate::reference;
use crate::support::*;
use crate::weights::{Recipe, Version, Weights};

/// A GPU may round even FP32 weights to 16 bits as it multiplies.
const TOLERANCE: f32 = 0.01;

fn with_layers(path: impl AsRef<Path>, layers: usize) -> Result<Model> {
    Model::load_with(path, ModelOptions::default().gpu_layers(layers))
}

#[track_caller]
fn assert_matches_reference(model: &Model, weights: &Weights, what: &str) {
    // The reference is slow on all but the smallest models.
    let text = tokens(1, if model.layers() > 4 { 3 } else { 12 });
    let expected = reference::evaluate(weights, &text);
    for (way, outcome) in Outcome::every_way(model, &text) {
        outcome.assert_near(&expected, TOLERANCE, &format!("{what} {way}"));
    }
}

/// Each layer has about 1 MB of weights.
fn eight_layers() -> Weights {
    Recipe { layers: 8, width: 128, ..Recipe::new(Version::V7, 64) }.build()
}

mod present {
    use rwkv::Quantization;

    use super::*;
    use crate::conformance::{fp32, path, prompt, reference_models, tolerance};

    /// With everything on the GPU, as by default, and with one layer there.
    fn all_and_one(path: impl AsRef<Path>) -> [Model; 2] {
        let models = [Model::load(&path).unwrap(), with_layers(&path, 1).unwrap()];
        assert_eq!(models.each_ref().map(Model::gpu_layers), [models[0].layers() + 1, 1]);
        models
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn every_version_matches_the_reference() {
        for recipe in every_recipe() {
            let weights = recipe.build();
            for model in all_and_one(file_of(&weights.bytes())) {
                let what = format!("{recipe:?}, {} on the GPU,", model.gpu_layers());
                assert_matches_reference(&model, &weights, &what);
            }
        }
    }

    /// The layers that stay behind are packed for the CPU's kernels.
    #[test]
    #[ignore = "needs a GPU"]
    fn quantised_weights_agree_with_the_cpu() {
        let (input, output) = (file_of(&eight_layers().bytes()), file_of(b""));
        let text = tokens(2, 70);
        for &kind in Quantization::ALL {
            rwkv::quantize(&input, &output, kind).unwrap();
            let run = |model: &Model| Outcome::of(&mut context_of(model), &text, &[69]).logits;
            let expected = run(&with_layers(&output, 0).unwrap());
            for model in all_and_one(&output) {
                assert_within(&run(&model), &expected, tolerance("Q8"), &kind.to_string());
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU and CONFORMANCE_DIR"]
    fn logits_and_states_match_rwkv_cpp() {
        for name in &reference_models() {
            let (weights, expected) = fp32(name);
            let mut files = vec![(file_of(&weights.bytes()), TOLERANCE)];
            for kind in ["FP16", "Q5_0", "Q5_1"] {
                let bytes = std::fs::read(path(&format!("{name}-{kind}.bin")));
                files.extend(bytes.map(|bytes| (file_of(&bytes), tolerance(kind).max(TOLERANCE))));
            }
            for (index, (file, limit)) in files.iter().enumerate() {
                for model in all_and_one(file) {
                    for (way, outcome) in Outcome::every_way(&model, &prompt()) {
                        let what = format!(
                            "{name} file {index}, {} on the GPU, {way}",
                            model.gpu_layers()
                        );
                        match index {
                            0 => outcome.assert_near(&expected, *limit, &what),
                            _ => assert_within(&outcome.logits, &expected.logits, *limit, &what),
                        }
                    }
                }
            }
        }
    }
}

#[cfg(feature = "vulkan")]
mod refusing {
    use super::*;

    #[test]
    #[ignore = "needs a GPU, and GGML_VK_FORCE_MAX_BUFFER_SIZE=6000000"]
    fn layers_move_to_the_cpu_unless_they_were_asked_for() {
        let weights = eight_layers();
        let file = file_of(&weights.bytes());
        assert_fails(with_layers(&file, 9), "no room");
        let model = Model::load(&file).unwrap();
        assert!((1..9).contains(&model.gpu_layers()));
        assert_fails(with_layers(&file, model.gpu_layers() + 1), "no room");
        assert_matches_reference(&model, &weights, "fewer layers");
    }
}

mod absent {
    use super::*;

    #[test]
    #[ignore = "needs a machine with no GPU"]
    fn everything_runs_on_the_cpu() {
        let weights = eight_layers();
        let file = file_of(&weights.bytes());
        for model in [Model::load(&file).unwrap(), with_layers(&file, 9).unwrap()] {
            assert_eq!(model.gpu_layers(), 0);
            assert_matches_reference(&model, &weights, "no GPU");
        }
    }
}

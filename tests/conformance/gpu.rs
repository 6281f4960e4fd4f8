use llama::ModelOptions;

use crate::*;

#[test]
#[ignore = "needs CONFORMANCE_DIR and a GPU"]
fn all_or_half_of_the_layers_on_a_gpu_match_transformers() {
    assert_all_and_half_match(false);
}

#[test]
#[ignore = "needs CONFORMANCE_DIR and a GPU"]
fn flash_attention_on_a_gpu_matches_transformers() {
    assert_all_and_half_match(true);
}

fn assert_all_and_half_match(flash: bool) {
    let reference = reference("chat.json");
    // A GPU adds up F16 products in 16 bits.
    for (weights, limits) in [("F16", [0.5, 0.02]), ("Q8_0", [1.0, 0.05])] {
        let all = model(&reference, weights);
        assert_eq!(all.gpu_layers(), all.layers() + 1);
        assert!(all.gpu_size() >= all.size() / 2);
        chat::assert_matches(&all, flash, &reference, limits);

        let options = ModelOptions::default().gpu_layers(all.layers() / 2);
        let half = model_with(&reference, weights, options);
        assert!((all.gpu_size() / 3..all.gpu_size() * 2 / 3).contains(&half.gpu_size()));
        chat::assert_matches(&half, flash, &reference, limits);
    }
}

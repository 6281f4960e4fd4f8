//! Whole models with packed weights, against the same files mapped, which ggml multiplies.

use llama::{Adapter, Context, Model, ModelOptions, Quantization, QuantizeOptions};
use tiny_models::{Kind, Tiny};

use crate::support::*;

fn tiny(experts: usize) -> Tiny {
    Tiny {
        layers: 1,
        width: 256,
        hidden: 256,
        heads: 4,
        kv_heads: 2,
        experts,
        ..Tiny::new(Kind::Rope)
    }
}

/// The logits of a prompt, a short batch and single tokens, packed and then mapped.
fn both_ways(tiny: &Tiny, kind: Quantization, set_up: impl Fn(&mut Context)) -> [Vec<f32>; 2] {
    with_file(&tiny.build(), |floats| {
        let path = floats.with_extension("quantised");
        llama::quantize(floats, &path, QuantizeOptions::from(kind).threads(1)).unwrap();
        [false, true].map(|mmap| {
            let model = Model::load_with(&path, ModelOptions::default().mmap(mmap)).unwrap();
            let mut context = context(&model);
            set_up(&mut context);
            let batches = [24, 3, 1, 1].into_iter().zip(1..);
            batches.flat_map(|(count, seed)| feed(&mut context, A, &tokens(seed, count))).collect()
        })
    })
}

/// The difference's length, as a share of the logits' length.
fn relative_error([actual, expected]: &[Vec<f32>; 2]) -> f32 {
    let squares: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

/// Each side rounds its inputs to bytes, and not always alike. Random weights give evenly spread
/// inputs, which Q8_0's groups on AVX2 round more coarsely than ggml's blocks do.
const ROUNDING: f32 = 0.04;

#[test]
fn packed_weights_give_ggml_s_logits() {
    use Quantization::*;
    for kind in [Q4_0, Q5_0, Q8_0, Q4_K_M, Q5_K_M, Q6_K, F16, BF16] {
        let error = relative_error(&both_ways(&tiny(0), kind, |_| ()));
        assert!(error < ROUNDING, "{kind:?} is off by {error}");
    }
}

#[test]
fn packed_experts_give_ggml_s_logits() {
    for kind in [Quantization::Q8_0, Quantization::Q4_K_M] {
        let error = relative_error(&both_ways(&tiny(3), kind, |_| ()));
        assert!(error < ROUNDING, "{kind:?} is off by {error}");
    }
}

#[test]
fn an_adapter_applies_to_packed_weights() {
    let [plain, _] = both_ways(&tiny(0), Quantization::Q8_0, |_| ());
    let adapted = both_ways(&tiny(0), Quantization::Q8_0, |context| {
        let adapter = with_file(&tiny(0).adapter(5), |path| Adapter::load(context.model(), path));
        context.set_adapters(&[(&adapter.unwrap(), 1.0)]).unwrap();
    });
    assert!(relative_error(&adapted) < ROUNDING);
    assert!(relative_error(&[plain, adapted[0].clone()]) > 3.0 * ROUNDING);
}

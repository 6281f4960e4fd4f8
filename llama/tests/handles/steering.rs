use llama::{Adapter, ControlVector, Model, Restored};
use tiny_models::{Gguf, Kind, Tiny};

use crate::support::*;

fn adapter(model: &Model, file: &Gguf) -> Adapter {
    with_file(file, |path| Adapter::load(model, path).unwrap())
}

/// Adds an adapter's product to the weights themselves.
fn merge(weights: &mut Gguf, adapter: &Gguf, scale: f32) {
    for layer in 0..2 {
        let name = format!("blk.{layer}.attn_output.weight");
        let [a, b] = ["a", "b"].map(|half| &adapter.tensors[&format!("{name}.lora_{half}")].values);
        for (index, weight) in weights.tensors.get_mut(&name).unwrap().values.iter_mut().enumerate()
        {
            *weight +=
                scale * (0..4).map(|r| b[index / 64 * 4 + r] * a[r * 64 + index % 64]).sum::<f32>();
        }
    }
}

#[test]
fn scaled_adapters_equal_merged_weights_and_outlive_their_handles() {
    let (tiny, prompt) = (Tiny::new(Kind::Rope), tokens(1, 20));
    let mut merged = tiny.build();
    merge(&mut merged, &tiny.adapter(2), 0.5);
    merge(&mut merged, &tiny.adapter(3), -1.0);
    let model = load(&tiny.build());
    let (mut context, plain) = (context(&model), fresh(&model, &prompt));
    let (first, second) = (adapter(&model, &tiny.adapter(2)), adapter(&model, &tiny.adapter(3)));
    context.set_adapters(&[(&first, 0.5), (&second, -1.0)]).unwrap();
    drop((model, first, second));

    let logits = feed(&mut context, A, &prompt);
    assert_close(&logits, &fresh(&load(&merged), &prompt));
    assert_differs(&logits, &plain);
    let state = context.save().unwrap();
    assert_eq!(context.restore(&state).unwrap(), Restored::Loaded);
    context.set_adapters(&[]).unwrap();
    assert_refused(context.restore(&state), "adapters");
    assert_close(&feed(&mut context, B, &prompt), &plain);
    assert!(context.save_sequence(A).unwrap().contents().sequences[0].edited);
}

#[test]
fn wrong_adapters_are_refused() {
    let tiny = Tiny::new(Kind::Rope);
    let (model, twin) = (load(&tiny.build()), load(&tiny.build()));
    let (own, foreign) = (adapter(&model, &tiny.adapter(2)), adapter(&twin, &tiny.adapter(2)));
    let mut context = context(&model);
    assert_refused(context.set_adapters(&[(&foreign, 1.0)]), "another model");
    assert_refused(context.set_adapters(&[(&own, 1.0), (&own.clone(), 1.0)]), "twice");
    assert_refused(context.set_adapters(&[(&own, f32::NAN)]), "finite");
    for (file, cause) in [
        (tiny.build(), "not an adapter"),
        (Tiny { width: 128, ..tiny.clone() }.adapter(2), "incorrect shape"),
        (Tiny { layers: 3, ..tiny.clone() }.adapter(2), "does not exist"),
        (Tiny::new(Kind::Alibi).adapter(2), "arch"),
    ] {
        assert_refused(with_file(&file, |path| Adapter::load(&model, path)), cause);
    }
    assert_refused(with_file(&tiny.adapter(2), |path| Model::load(path)), "Adapter::load");
    assert_continues(&mut context, A);
}

#[test]
fn adapters_come_and_go_while_other_threads_decode() {
    let tiny = Tiny::new(Kind::Rope);
    let model = load(&tiny.build());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| drop(adapter(&model, &tiny.adapter(2)))));
        (0..10).for_each(|_| assert_continues(&mut context(&model), A));
    });
}

#[test]
fn a_control_vector_equals_a_bias_on_its_layer() {
    let (tiny, prompt) = (Tiny { layers: 3, ..Tiny::new(Kind::Rope) }, tokens(1, 20));
    let mut file = Gguf::default();
    file.random("direction.1", &[64], 5, 0.0, 1.0).random("direction.2", &[64], 5, 0.0, 1.0);
    let vector = with_file(&file, |path| ControlVector::load(path).unwrap());
    let (mut biased, mut bias) = (tiny.build(), file.tensors["direction.1"].clone());
    bias.values.iter_mut().for_each(|value| *value *= 1.5);
    biased.tensors.insert("blk.1.ffn_down.bias".into(), bias);

    let model = load(&tiny.build());
    let (mut context, plain) = (context(&model), fresh(&model, &prompt));
    context.set_control_vectors(&[(&vector, 9.0)], ..).unwrap();
    context.set_control_vectors(&[(&vector, 1.0), (&vector, 0.5)], ..2).unwrap();
    let logits = feed(&mut context, A, &prompt);
    assert_close(&logits, &fresh(&load(&biased), &prompt));
    assert_differs(&logits, &plain);

    let state = context.save().unwrap();
    context.set_control_vectors(&[], ..).unwrap();
    assert_refused(context.restore(&state), "control vectors");
    assert_close(&feed(&mut context, B, &prompt), &plain);
}

#[test]
fn wrong_control_vectors_are_refused() {
    let mut context = context(&model(Kind::Rope));
    for (layer, width) in [(1, 63), (2, 64)] {
        let vector = ControlVector::new([(layer, vec![1.0; width])]).unwrap();
        assert_refused(context.set_control_vectors(&[(&vector, 1.0)], ..), "does not fit");
    }
    assert_refused(ControlVector::new([(0, vec![1.0; 64])]), "from 1");
    assert_refused(ControlVector::new([(1, vec![f32::NAN; 64])]), "finite");
    let model_file = Tiny::new(Kind::Rope).build();
    assert_refused(
        with_file(&model_file, |path| ControlVector::load(path)),
        "not a control vector",
    );
}

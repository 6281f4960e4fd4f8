use ann::ndarray::{Axis, ShapeBuilder, Slice};
use ann_fixtures::tflite::{self, Model, Operator, Tensor};

use crate::*;

#[test]
fn both_formats_match_an_independent_convolution() {
    for format in FORMATS.into_iter().chain(["TFLite"]) {
        let fixture = fixture(1);
        let bytes = file_of(&fixture, &format.to_lowercase());
        let mut network = load(&runtime(), &bytes, format).unwrap();
        assert_eq!(network.input_shape(), [1, 5, 7, 3]);
        assert_eq!(network.output_shape(), [1, 5, 7, 4]);
        assert_computes(&mut network, &fixture);
    }
}

#[test]
fn any_layout_gives_the_same_result() {
    let fixture = fixture(2);
    let mut network = load(&runtime(), &file_of(&fixture, "tflite"), "tflite").unwrap();
    let (wide, row) = (Convolution::new(5, 14, 0).input(1), Convolution::new(1, 7, 0).input(2));
    let image = fixture.input(3);
    let transposed = image.t().as_standard_layout().into_owned();
    let views = [
        wide.slice_axis(Axis(2), Slice::new(0, None, 2)),
        image.slice_axis(Axis(1), Slice::new(0, None, -1)),
        row.broadcast(image.shape()).unwrap(),
        transposed.t(),
    ];
    for view in views {
        assert!(!view.is_standard_layout());
        let expected = fixture.embedding(view.view());
        assert_close(&network.embed(view.view()).unwrap(), &expected, 1e-4);
        for column_major in [false, true] {
            let mut output = ArrayD::zeros(expected.raw_dim().set_f(column_major));
            network.embed_into(view.view(), output.view_mut()).unwrap();
            assert_close(&output, &expected, 1e-4);
        }
    }
}

#[test]
fn a_wrong_shape_names_both_shapes() {
    let fixture = fixture(3);
    let mut network = load(&runtime(), &file_of(&fixture, "armnn"), "armnn").unwrap();
    let mut wrong = ArrayD::zeros(vec![1, 7, 5, 3]);
    assert_fails(network.embed(wrong.view()), &["image", "[1, 5, 7, 3]", "[1, 7, 5, 3]"]);
    let result = network.embed_into(fixture.input(0).view(), wrong.view_mut());
    assert_fails(result, &["embedding", "[1, 5, 7, 4]", "[1, 7, 5, 3]"]);
    assert_computes(&mut network, &fixture);
}

#[test]
fn a_tensor_that_is_not_f32_is_refused() {
    for (code, index, name) in [(tflite::DEQUANTIZE, 0, "input"), (tflite::QUANTIZE, 1, "output")] {
        let mut tensors = vec![Tensor::new("x", &[1, 4], &[]), Tensor::new("y", &[1, 4], &[])];
        tensors[index].element = tflite::UINT8;
        let operators = vec![Operator { code, inputs: vec![0], output: 1 }];
        let model = Model { tensors, operators, inputs: vec![0], outputs: vec![1] };
        assert_fails(load(&runtime(), &model.to_bytes(), "tflite"), &[name, "QAsymmU8, not f32"]);
    }
}

#[test]
fn names_choose_tensors() {
    let (runtime, fixture) = (runtime(), fixture(4));
    let named = |input, output| NetworkOptions::default().input(input).output(output);
    for format in FORMATS {
        let load = |options| load_with(&runtime, &file_of(&fixture, format), format, options);
        assert_computes(&mut load(named("image", "embedding")).unwrap(), &fixture);
        assert_fails(load(named("pic\0ture", "embedding")), &["no input", "ture", "image"]);
        assert_fails(load(named("image", "logits")), &["no output", "logits", "embedding"]);
    }

    let bytes = Model { outputs: vec![3, 4], ..fixture.tflite() }.to_bytes();
    assert_fails(load(&runtime, &bytes, "tflite"), &["name the output", "features", "embedding"]);
    let load = |output| load_with(&runtime, &bytes, "tflite", named("image", output)).unwrap();
    assert_computes(&mut load("embedding"), &fixture);
    let image = fixture.input(0);
    let features = load("features").embed(image.view()).unwrap();
    assert_close(&features, &fixture.features(image.view()), 1e-4);
}

#[test]
fn several_inputs_are_refused() {
    let mut model = Model { inputs: vec![0, 5], outputs: vec![4, 6], ..fixture(5).tflite() };
    model.tensors.extend(["mask", "squashed"].map(|name| Tensor::new(name, &[1, 4], &[])));
    model.operators.push(Operator { code: tflite::TANH, inputs: vec![5], output: 6 });
    assert_fails(load(&runtime(), &model.to_bytes(), "tflite"), &["one input", "image", "mask"]);
}

#[test]
fn threads_load_and_run_networks_at_once() {
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let fixture = fixture(seed);
            scope.spawn(move || {
                for _ in 0..5 {
                    let bytes = file_of(&fixture, "tflite");
                    assert_computes(&mut load(&runtime(), &bytes, "tflite").unwrap(), &fixture);
                }
            });
        }
    });
}

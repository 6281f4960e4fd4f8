use ann_fixtures::tflite::Model;

use crate::*;

#[test]
fn missing_empty_and_misnamed_files_are_errors() {
    let (runtime, folder) = (runtime(), tempfile::tempdir().unwrap());
    let open = |path| Network::load(&runtime, path, NetworkOptions::default());
    assert_fails(open(folder.path().join("absent.armnn")), &["absent.armnn", "No such file"]);
    assert_fails(open(folder.path().join("n\0l.armnn")), &["NUL"]);
    assert_fails(open(folder.path().to_owned()), &["not a file"]);

    let [armnn, tflite] = FORMATS.map(|format| file_of(&fixture(1), format));
    assert_fails(load(&runtime, &tflite, "bin"), &[".tflite, .armnn or .onnx"]);
    assert_fails(load(&runtime, &tflite, "armnn"), &["is a TensorFlow Lite file"]);
    assert_fails(load(&runtime, &armnn, "tflite"), &["not a TensorFlow Lite file"]);
    for format in FORMATS {
        assert_fails(load(&runtime, b"", format), &["empty"]);
        assert_fails(load(&runtime, b"<html>Not found</html>", format), &["cannot load"]);
        assert_fails(load(&runtime, &[0; 4096], format), &["cannot load"]);
    }
}

#[test]
fn truncated_files_are_errors() {
    let runtime = runtime();
    for format in FORMATS {
        let bytes = file_of(&fixture(2), format);
        // The last three bytes may be padding.
        for length in (1..bytes.len() - 3).rev().step_by(7) {
            assert_fails(load(&runtime, &bytes[..length], format), &["cannot load"]);
        }
    }
}

#[test]
fn files_that_crash_arm_nn_are_errors() {
    let (runtime, fixture) = (runtime(), fixture(3));
    // Well-formed FlatBuffers, both: a root table with no fields, and an index far out of range.
    let no_layers = [8, 0, 0, 0, 4, 0, 4, 0, 4, 0, 0, 0, 0, 0, 0, 0];
    assert_fails(load(&runtime, &no_layers, "armnn"), &["cannot load"]);
    let wild_output = Model { outputs: vec![i32::MAX], ..fixture.tflite() };
    assert_fails(load(&runtime, &wild_output.to_bytes(), "tflite"), &["cannot load"]);
    assert_computes(&mut load(&runtime, &file_of(&fixture, "armnn"), "armnn").unwrap(), &fixture);
}

#[test]
fn channels_that_disagree_are_an_error() {
    let mut model = fixture(6).tflite();
    model.tensors[0].shape[3] = 4;
    assert_fails(load(&runtime(), &model.to_bytes(), "tflite"), &["over 3 channels is given 4"]);
}

#[test]
fn an_operator_that_arm_nn_lacks_is_named() {
    const LSH_PROJECTION: i8 = 15;
    let mut model = fixture(4).tflite();
    model.operators[1].code = LSH_PROJECTION;
    assert_fails(load(&runtime(), &model.to_bytes(), "tflite"), &["LSH_PROJECTION"]);
}

#[test]
fn damaged_files_fail_or_run() {
    let step = if std::env::var_os("EVERY_BIT").is_some() { 1 } else { 37 };
    let runtime = runtime();
    for format in FORMATS {
        let sound = file_of(&fixture(5), format);
        let (mut ran, mut refused) = (0, 0);
        for bit in (0..sound.len() * 8).step_by(step) {
            let mut bytes = sound.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let result = load(&runtime, &bytes, format)
                .and_then(|mut network| network.embed(ArrayD::zeros(network.input_shape()).view()));
            *(if result.is_ok() { &mut ran } else { &mut refused }) += 1;
        }
        println!("{format}: {ran} ran, {refused} were refused");
        // A changed weight goes unnoticed.
        assert!(ran > 0 && refused > 0);
    }
}

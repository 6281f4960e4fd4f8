//! `.ci/ann` runs these under valgrind.

use std::thread;

use crate::*;

#[test]
fn every_order_leaves_the_rest_working() {
    let fixtures = [fixture(1), fixture(2)];
    let files = [0, 1].map(|index| file_of(&fixtures[index], FORMATS[index]));
    for mut choices in 0..24 {
        // Two runtimes made separately: in Arm NN itself, the first takes the back ends with it.
        let mut runtimes = [Some(runtime()), Some(runtime())];
        let mut networks = [0, 1].map(|index| {
            Some(load(runtimes[index].as_ref().unwrap(), &files[index], FORMATS[index]).unwrap())
        });
        let mut alive = vec![0, 1, 2, 3];
        for left in (1..=4).rev() {
            match alive.remove(choices % left) {
                index @ 0..2 => runtimes[index] = None,
                index => networks[index - 2] = None,
            }
            choices /= left;
            for (network, fixture) in networks.iter_mut().zip(&fixtures) {
                if let Some(network) = network {
                    assert_computes(network, fixture);
                }
            }
        }
    }
}

#[test]
fn a_network_may_be_dropped_on_another_thread() {
    let (runtime, fixture) = (runtime(), fixture(3));
    let bytes = file_of(&fixture, "tflite");
    // Arm NN keeps a pointer into the network that a thread last used.
    for _ in 0..2 {
        let mut network = load(&runtime.clone(), &bytes, "tflite").unwrap();
        assert_computes(&mut network, &fixture);
        thread::spawn(move || drop(network)).join().unwrap();
    }
}

#[test]
fn a_failed_load_frees_what_it_took() {
    let bytes = file_of(&fixture(4), "armnn");
    let options = NetworkOptions::default().output("absent");
    assert_fails(load_with(&runtime(), &bytes, "armnn", options), &["absent"]);
    assert_fails(load(&runtime(), &bytes[..100], "armnn"), &["cannot load"]);
}

#[test]
fn handles_are_send_and_sync() {
    let runtime = runtime();
    let network = load(&runtime, &file_of(&fixture(5), "tflite"), "tflite").unwrap();
    let seen = thread::scope(|scope| {
        scope.spawn(|| (runtime.backends().len(), network.input_shape().len())).join().unwrap()
    });
    assert_eq!(seen, (1, 4));
}

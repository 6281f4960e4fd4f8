//! `ann` on the installed Arm NN's CpuRef back end.

mod bad_files;
mod drop_order;
mod embedding;
mod options;

use std::fmt::Debug;
use std::fs;
use std::sync::RwLock;

use ann::ndarray::ArrayD;
use ann::{Backend, Network, NetworkOptions, Runtime, RuntimeOptions};
use ann_fixtures::Convolution;

const FORMATS: [&str; 2] = ["armnn", "tflite"];

/// The serializer calls Arm NN behind `ann`'s back, so it must not overlap the fork in a load.
static SERIALIZER: RwLock<()> = RwLock::new(());

fn reference_only() -> RuntimeOptions {
    RuntimeOptions::default().backends([Backend::CpuRef])
}

fn runtime() -> Runtime {
    Runtime::new(reference_only()).unwrap()
}

/// Not square, so that swapped axes show.
fn fixture(seed: u64) -> Convolution {
    Convolution::new(5, 7, seed)
}

fn file_of(fixture: &Convolution, format: &str) -> Vec<u8> {
    if format == "tflite" {
        return fixture.tflite().to_bytes();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let _alone = SERIALIZER.write().unwrap();
    fixture.write_armnn(file.path());
    fs::read(file).unwrap()
}

/// The file is gone by the time that this returns.
fn load_with(
    runtime: &Runtime,
    bytes: &[u8],
    extension: &str,
    options: NetworkOptions,
) -> ann::Result<Network> {
    let file = tempfile::NamedTempFile::with_suffix(format!(".{extension}")).unwrap();
    fs::write(&file, bytes).unwrap();
    let _shared = SERIALIZER.read().unwrap();
    Network::load(runtime, &file, options)
}

fn load(runtime: &Runtime, bytes: &[u8], extension: &str) -> ann::Result<Network> {
    load_with(runtime, bytes, extension, NetworkOptions::default())
}

#[track_caller]
fn assert_close(actual: &ArrayD<f32>, expected: &ArrayD<f32>, tolerance: f32) {
    assert_eq!(actual.shape(), expected.shape());
    let close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(close, "{actual} is not {expected}");
}

#[track_caller]
fn assert_computes(network: &mut Network, fixture: &Convolution) {
    let image = fixture.input(99);
    assert_close(&network.embed(image.view()).unwrap(), &fixture.embedding(image.view()), 1e-4);
}

#[track_caller]
fn assert_fails<T: Debug>(result: ann::Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not in: {message}");
}

//! Loads a network, warms it up, embeds an array and prints the timings.
//!
//! `cargo run --release -p ann --example embed -- encoder.tflite [OUTPUT_NAME]`

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use ann::ndarray::ArrayD;
use ann::{Network, NetworkOptions, Runtime, RuntimeOptions};

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let options = NetworkOptions::default();
    let outcome = match arguments.as_slice() {
        [path] if path != "--help" => run(path.as_ref(), options),
        [path, output] => run(path.as_ref(), options.output(output.to_string_lossy())),
        _ => {
            eprintln!("usage: embed NETWORK.{{tflite,armnn,onnx}} [OUTPUT_NAME]");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(path: &std::path::Path, options: NetworkOptions) -> ann::Result<()> {
    let runtime = Runtime::new(RuntimeOptions::default())?;
    println!("Arm NN ABI {}, on {:?}", ann::version(), runtime.backends());
    let mut network = timed("load", || Network::load(&runtime, path, options))?;
    println!("{:?} -> {:?}", network.input_shape(), network.output_shape());

    let input = ArrayD::from_elem(network.input_shape(), 0.5);
    // The first run allocates working memory, and tunes GpuAcc's kernels.
    timed("warm-up", || network.embed(input.view()))?;
    let embedding = timed("embed", || network.embed(input.view()))?;
    println!("it starts with {:?}", embedding.iter().take(8).collect::<Vec<_>>());
    Ok(())
}

fn timed<T>(label: &str, work: impl FnOnce() -> ann::Result<T>) -> ann::Result<T> {
    let start = Instant::now();
    let result = work()?;
    println!("{label}: {:.2?}", start.elapsed());
    Ok(result)
}

//! Quantises an FP32 or FP16 RWKV model.
//!
//!     cargo run -p rwkv --example rwkv-quantize -- model-FP16.bin model-Q5_1.bin Q5_1

use std::process::ExitCode;

use rwkv::Quantization;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [input, output, name] = &arguments[..] else {
        eprintln!("usage: rwkv-quantize INPUT.bin OUTPUT.bin TYPE\ntypes: {:?}", Quantization::ALL);
        return ExitCode::from(2);
    };
    if let Err(error) =
        name.to_string_lossy().parse().and_then(|to| rwkv::quantize(input, output, to))
    {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

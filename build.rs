//! Passes on what the -sys crates built, for benchmarks and tests to report.

fn main() {
    for (name, source) in [
        ("LLAMA_VERSION", "DEP_LMRS_LLAMA_VERSION"),
        ("GGML_VERSION", "DEP_LMRS_GGML_VERSION"),
        ("BACKENDS", "DEP_LMRS_GGML_BACKENDS"),
    ] {
        println!("cargo::rustc-env={name}={}", std::env::var(source).unwrap_or_default());
    }
    println!("cargo::rerun-if-changed=build.rs");
}

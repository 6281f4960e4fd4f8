//! What the workspace's examples, tests and benchmarks share.

pub mod bench;

/// The engine's versions and back ends in this build.
pub const BUILD: &str = concat!(
    "llama.cpp ",
    env!("LLAMA_VERSION"),
    ", ggml ",
    env!("GGML_VERSION"),
    ", ",
    env!("BACKENDS")
);

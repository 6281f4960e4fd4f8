//! The Rust kernels against plain references, alone and inside ggml's graphs.

#![cfg(target_arch = "x86_64")]

mod attention;
mod graph;
mod in_ggml;
mod products;
mod support;

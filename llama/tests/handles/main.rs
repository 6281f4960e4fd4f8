//! The low-level API on tiny random models: right results, and errors in place of crashes.

mod allocation;
mod attention;
mod decoding;
mod embedding;
#[cfg(any(feature = "cuda", feature = "vulkan", all(feature = "metal", target_vendor = "apple")))]
mod gpu;
mod kernels;
mod kv_cache;
mod loading;
mod random_calls;
mod search;
mod serving;
mod state;
mod steering;
mod support;
mod vocab;

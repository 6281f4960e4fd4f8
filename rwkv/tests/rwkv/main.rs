//! With the `system` feature, run `any_provider` alone: the rest is about the bundled engine.

mod any_provider;
#[cfg(not(feature = "system"))]
mod c_api;
mod conformance;
mod evaluation;
mod generation;
#[cfg(any(feature = "cuda", feature = "vulkan", all(feature = "metal", target_vendor = "apple")))]
mod gpu;
mod loading;
mod quantizing;
mod reference;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod resources;
mod support;
mod tokenizers;
mod two_engines;

use tiny_models::rwkv as weights;

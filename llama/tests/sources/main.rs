//! Where models come from: safetensors checkpoints, and a hub on loopback.

mod bert;
mod checkpoint;
#[cfg(feature = "hub")]
mod hub;
mod import;
mod reference;
#[cfg(feature = "hub")]
mod server;
mod support;

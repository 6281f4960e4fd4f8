//! What the safe crates over ggml share. Programs use `llama` or `rwkv`, not this crate.

#![deny(unsafe_code)]

pub mod fingerprint;
pub mod model_file;
#[allow(unsafe_code)]
mod raw;
pub mod threads;

pub use raw::{c_path, init, last_exception, log, text};
use textgen::{Error, Result};

/// An empty vector with room for `length` items.
///
/// # Errors
/// [`Error::Engine`] where `Vec` would abort.
pub fn reserve<T>(length: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(length).map_err(|error| Error::Engine(error.to_string()))?;
    Ok(items)
}

//! What the safe crates over ggml share. Programs use `llama` or `rwkv`, not this crate.

#![deny(unsafe_code)]

pub mod fingerprint;
pub mod merging;
pub mod model_file;
#[allow(unsafe_code)]
mod raw;
pub mod threads;

pub use raw::{c_path, init, last_exception, log, text};
use textgen::{Error, Result};

/// A map for the short keys that tokenizers look up.
pub type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// An empty vector with room for `length` items.
///
/// # Errors
/// [`Error::Engine`] where `Vec` would abort.
pub fn reserve<T>(length: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(length).map_err(|error| Error::Engine(error.to_string()))?;
    Ok(items)
}

/// The weight type with this name, in any letter case.
///
/// # Errors
/// [`Error::InvalidArgument`], which lists the types.
pub fn type_named<T: Copy + std::fmt::Debug>(name: &str, types: &[T]) -> Result<T> {
    let known = types.iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name.trim()));
    let unknown = || Error::InvalidArgument(format!("`{name}` is not one of the types {types:?}"));
    known.copied().ok_or_else(unknown)
}

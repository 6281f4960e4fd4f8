//! Every `unsafe` block of the crate, behind an interface that is sound for any arguments.

mod adapter;
mod attention;
mod context;
mod device;
mod gguf;
mod log;
mod memory;
mod model;
mod quantize;
mod tensor;
mod threadpool;
mod vocab;

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::sync::Once;

use llama_sys::{self as sys, ggml};

pub use adapter::Adapter;
pub use context::{Context, Input, Outcome, Readout, Signal};
pub use device::devices;
pub use gguf::Header;
pub use model::Model;
pub use quantize::quantize;
pub use vocab::Vocab;

use crate::{Error, Result};

/// Starts the engine, once, and returns the name of the CPU level in use.
pub fn init() -> Result<&'static str> {
    static LOG: Once = Once::new();
    static BACKEND: Once = Once::new();
    LOG.call_once(log::install);
    let level = ggml::cpu::init().map_err(|reason| Error::Unsupported(reason.to_owned()))?;
    // SAFETY: runs once. A back end is registered, so it searches for no libraries.
    BACKEND.call_once(|| unsafe { sys::llama_backend_init() });
    Ok(level)
}

/// llama.cpp's version.
pub fn version() -> String {
    // SAFETY: it returns a string literal.
    unsafe { text(sys::llama_version()) }
}

/// Runs a `try_` function that has no result.
fn attempt(call: impl FnOnce() -> bool) -> Result<()> {
    log::forget_error();
    if call() {
        return Ok(());
    }
    // SAFETY: the barrier returns its thread's own terminated buffer.
    Err(Error::Engine(unsafe { text(ggml::last_exception()) }))
}

/// Runs a `try_` function, which writes its result through the pointer.
fn catch<T: Default>(call: impl FnOnce(*mut T) -> bool) -> Result<T> {
    let mut result = T::default();
    attempt(|| call(&raw mut result))?;
    Ok(result)
}

/// The error for a call that reported failure only by its result, with what it logged.
fn logged_failure() -> Error {
    Error::Engine(log::take_error())
}

/// Blames a failure of the engine on the file that it was reading.
fn blame(path: &Path) -> impl Fn(Error) -> Error + '_ {
    |error| match error {
        Error::Engine(reason) => Error::InvalidModel { path: path.to_owned(), reason },
        other => other,
    }
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes())
        .map_err(|_| Error::InvalidArgument(format!("the path {path:?} contains a NUL byte")))
}

/// # Safety
/// `pointer` is null or a terminated string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

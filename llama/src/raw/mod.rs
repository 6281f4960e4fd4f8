//! Every `unsafe` block of the crate, behind an interface that is sound for any arguments.

mod adapter;
mod attention;
mod context;
mod device;
mod gguf;
#[cfg(feature = "import")]
mod gguf_writer;
mod memory;
mod model;
mod quantize;
#[cfg(feature = "rpc")]
pub mod rpc;
mod tensor;
mod threadpool;
mod vocab;

use std::path::Path;
use std::sync::Once;

use engine_support::model_file::invalid;
use engine_support::{c_path, log, text};
use llama_sys as sys;

pub use adapter::Adapter;
pub use context::{Context, Input, Outcome, Readout, Signal};
pub use device::{devices, may_use_only_local_gpus};
pub use gguf::{Header, Lists};
#[cfg(feature = "import")]
pub use gguf_writer::{Converter, Encoding, HeaderWriter, Setting, TensorLayout, choose_encodings};
pub use model::Model;
pub use quantize::quantize;
pub use vocab::Vocab;

use crate::{Error, Result};

/// Starts the engine, once, and returns the name of the CPU level in use.
pub fn init() -> Result<&'static str> {
    static BACKEND: Once = Once::new();
    let level = engine_support::init()?;
    // SAFETY: runs once, with a callback that is valid forever and on any thread. A back end is
    // registered, so it searches for no libraries.
    BACKEND.call_once(|| unsafe {
        sys::llama_log_set(Some(log::receive), std::ptr::null_mut());
        sys::llama_backend_init();
    });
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
    Err(Error::Engine(engine_support::last_exception()))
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

/// Whether the engine failed for want of memory. It says so only in words, which vary by back end.
fn is_out_of_memory(error: &Error) -> bool {
    matches!(error, Error::Engine(reason) if reason.contains("alloc"))
}

/// Blames a failure of the engine on the file that it was reading.
fn blame(path: &Path) -> impl Fn(Error) -> Error + '_ {
    |error| match error {
        Error::Engine(reason) => invalid(path, reason),
        other => other,
    }
}

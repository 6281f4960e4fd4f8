//! Every `unsafe` block of the crate.

pub mod log;

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::sync::Once;

use crate::{Error, Result};

/// Starts ggml, once, and returns the name of the CPU level in use.
///
/// # Errors
/// [`Error::Unsupported`] when no level runs on this CPU.
pub fn init() -> Result<&'static str> {
    static LOG: Once = Once::new();
    // SAFETY: `receive` is valid forever and on any thread; ggml is not yet in use.
    LOG.call_once(|| unsafe { ggml_sys::ggml_log_set(Some(log::receive), std::ptr::null_mut()) });
    ggml_sys::cpu::init().map_err(|reason| Error::Unsupported(reason.to_owned()))
}

/// The message of the last C++ exception that the barrier caught on this thread.
pub fn last_exception() -> String {
    // SAFETY: the barrier returns its thread's own terminated buffer.
    unsafe { text(ggml_sys::last_exception()) }
}

/// A path as native code takes it.
///
/// # Errors
/// [`Error::InvalidArgument`] when it contains a NUL byte.
pub fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes())
        .map_err(|_| Error::InvalidArgument(format!("the path {path:?} contains a NUL byte")))
}

/// Copies a native string. Null gives an empty one.
///
/// # Safety
/// `pointer` is null or a terminated string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

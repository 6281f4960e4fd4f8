//! Every `unsafe` block of the crate, behind an interface that is sound for any arguments.

mod network;
mod runtime;

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use ann_sys as sys;
pub use network::{Network, Tensor};
use runtime::Engine;
pub use runtime::Runtime;
use tracing::Level;

use crate::{Error, LevelFilter, Result};

/// Held for every call that touches Arm NN's state. Its back-end registry, log and schedulers
/// are global, and a fork must not copy one of its locks while another thread holds it.
static ENGINE: Mutex<Option<Engine>> = Mutex::new(None);

/// Runs `work` under the lock. What Arm NN logged is passed on after the lock is released, so a
/// subscriber may panic or call this crate.
fn locked<T>(filter: LevelFilter, work: impl FnOnce(&mut Option<Engine>) -> T) -> T {
    let mut engine = ENGINE.lock().unwrap_or_else(PoisonError::into_inner);
    let result = work(&mut engine);
    let lines: Vec<_> = std::iter::from_fn(|| {
        let mut level = 0;
        // SAFETY: the lock is held, and the line is null or valid until the next call.
        unsafe {
            let line = sys::ann_next_log(&raw mut level);
            (!line.is_null()).then(|| (level, text(line)))
        }
    })
    .collect();
    drop(engine);
    for (level, line) in lines {
        emit(filter, level, line.trim_end());
    }
    result
}

fn emit(filter: LevelFilter, level: sys::ann_level, line: &str) {
    macro_rules! at {
        ($level:expr) => {
            if $level <= filter {
                tracing::event!(target: "ann", $level, "{line}");
            }
        };
    }
    match level {
        sys::ANN_LEVEL_ERROR => at!(Level::ERROR),
        sys::ANN_LEVEL_WARN => at!(Level::WARN),
        sys::ANN_LEVEL_INFO => at!(Level::INFO),
        sys::ANN_LEVEL_DEBUG => at!(Level::DEBUG),
        _ => at!(Level::TRACE),
    }
}

/// The version of Arm NN's ABI that the crate was built against: `22.0.0` is release 20.08.
pub fn version() -> String {
    // SAFETY: it returns a string literal.
    unsafe { text(sys::ann_version()) }
}

/// A format or option that an installation may lack.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Feature {
    ArmNn = sys::ANN_FEATURE_ARMNN,
    TfLite = sys::ANN_FEATURE_TFLITE,
    Onnx = sys::ANN_FEATURE_ONNX,
    FastMath = sys::ANN_FEATURE_FAST_MATH,
    Cache = sys::ANN_FEATURE_CACHE,
}

impl Feature {
    pub fn require(self, description: &str) -> Result<()> {
        // SAFETY: it reads no state.
        if unsafe { sys::ann_has_feature(self as u32) } {
            return Ok(());
        }
        let message = format!("the installed Arm NN (ABI {}) has no {description}", version());
        Err(Error::Unsupported(message))
    }
}

/// Turns a shim function's result into its message.
///
/// # Safety
/// The lock is held.
unsafe fn check(succeeded: bool) -> std::result::Result<(), String> {
    // SAFETY: the shim returns its terminated buffer, which only calls under the lock write.
    if succeeded { Ok(()) } else { Err(unsafe { text(sys::ann_last_error()) }.trim().to_owned()) }
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).map_err(|nul| Error::io(path)(nul.into()))
}

/// # Safety
/// `pointer` is a terminated string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

use std::path::Path;
use std::ptr::null_mut;

use engine_support::model_file::invalid;
use rwkv_sys as sys;

use super::Handle;
use crate::Error;

/// What each detail of an error code means, for an installed library, which gives no message.
const DETAILS: [&str; 15] = [
    "it gave no reason",
    "memory ran out",
    "a file cannot be opened",
    "the file's size is unknown",
    "the file is incomplete",
    "writing failed",
    "it is not an rwkv.cpp model",
    "the format's version is unsupported",
    "a data type is unsupported",
    "something is unsupported",
    "a tensor has the wrong shape",
    "a dimension is wrong",
    "a tensor's name is wrong",
    "a tensor's data is wrong",
    "a tensor is missing",
];

/// Why the last call failed.
pub struct Failure {
    detail: sys::rwkv_error_flags,
    pub message: String,
}

impl Failure {
    /// The error of a context, or with `None` of this thread.
    pub(super) fn take(handle: Option<&mut Handle>) -> Self {
        let context = handle.map_or(null_mut(), |handle| handle.pointer());
        // SAFETY: the context is null, or valid and not in use.
        let code = unsafe { sys::rwkv_get_last_error(context) };
        let detail = code & 0xff;
        let message = if sys::BUNDLED {
            engine_support::last_exception()
        } else {
            let meaning = DETAILS.get(detail as usize).unwrap_or(&DETAILS[0]);
            format!("{meaning} (librwkv's error {code:#x})")
        };
        Self { detail, message }
    }

    pub fn is(&self, detail: sys::rwkv_error_flags) -> bool {
        self.detail == detail
    }

    /// The error for a call that was reading this model.
    pub fn blame(self, path: &Path) -> Error {
        if self.is(sys::RWKV_ERROR_ALLOC) { self.into() } else { invalid(path, self.message) }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Engine(failure.message)
    }
}

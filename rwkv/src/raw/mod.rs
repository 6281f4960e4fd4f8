//! Every `unsafe` block of the crate, behind an interface that is sound for any arguments.

mod context;
mod failure;

use std::ffi::CString;
use std::path::Path;
use std::ptr::{NonNull, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use context::Context;
use engine_support::c_path;
use failure::Failure;
use rwkv_sys as sys;

use crate::{Error, Quantization, Result};

/// Owns an `rwkv_context`.
struct Handle(NonNull<sys::rwkv_context>);

// SAFETY: the API lets a context change threads.
unsafe impl Send for Handle {}

impl Handle {
    /// # Safety
    /// `create` returns null, or a context that nothing else owns.
    unsafe fn new(create: impl FnOnce() -> *mut sys::rwkv_context) -> Result<Self, Failure> {
        silence();
        let pointer = NonNull::new(create()).ok_or_else(|| Failure::take(None))?;
        // SAFETY: the caller's promise. Upstream's contexts do not inherit the setting.
        unsafe { sys::rwkv_set_print_errors(pointer.as_ptr(), false) };
        Ok(Self(pointer))
    }

    fn pointer(&self) -> *mut sys::rwkv_context {
        self.0.as_ptr()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it owns the context, and clones may be freed in any order.
        unsafe { sys::rwkv_free(self.pointer()) }
    }
}

/// Stops this thread's loading, cloning and quantising from printing.
fn silence() {
    // SAFETY: null selects the thread's own setting.
    unsafe { sys::rwkv_set_print_errors(null_mut(), false) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub vocab: usize,
    pub width: usize,
    pub layers: usize,
    pub state: usize,
}

/// A context that never evaluates, and holds the weights for its clones.
pub struct Model {
    root: Mutex<Handle>,
    sizes: Sizes,
}

impl Model {
    /// With `None`, as many layers go to the GPU as fit.
    pub fn load(path: &Path, gpu_layers: Option<usize>) -> Result<Self> {
        engine_support::init()?;
        const FIT: u32 = sys::RWKV_GPU_LAYERS_FIT;
        let gpu_layers = gpu_layers.map_or(FIT, |layers| layers.min(FIT as usize - 1) as u32);
        let name = c_path(path)?;
        // SAFETY: the path is terminated, and the result is null or new.
        let root =
            unsafe { Handle::new(|| sys::rwkv_init_from_file(name.as_ptr(), 1, gpu_layers)) };
        let root = root.map_err(|failure| failure.blame(path))?;
        // SAFETY: the context is valid.
        let sizes = unsafe {
            Sizes {
                vocab: sys::rwkv_get_logits_len(root.pointer()),
                width: sys::rwkv_get_n_embed(root.pointer()),
                layers: sys::rwkv_get_n_layer(root.pointer()),
                state: sys::rwkv_get_state_len(root.pointer()),
            }
        };
        Ok(Self { root: Mutex::new(root), sizes })
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub fn gpu_layers(&self) -> usize {
        if !sys::BUNDLED {
            return 0;
        }
        // SAFETY: the context is valid.
        unsafe { sys::rwkv_get_gpu_layers(self.lock().pointer()) as usize }
    }

    pub fn initial_state(&self) -> Vec<f32> {
        let mut state = vec![0.0; self.sizes.state];
        // SAFETY: the buffer has the model's length.
        unsafe { sys::rwkv_init_state(self.lock().pointer(), state.as_mut_ptr()) };
        state
    }

    fn lock(&self) -> MutexGuard<'_, Handle> {
        self.root.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Errors name `shown` where the engine wrote to `output`.
pub fn quantize(input: &Path, output: &Path, shown: &Path, to: Quantization) -> Result<()> {
    engine_support::init()?;
    silence();
    let (source, target) = (c_path(input)?, c_path(output)?);
    let name = CString::new(to.to_string()).expect("a type's name has no NUL");
    // SAFETY: the strings are terminated.
    if unsafe { sys::rwkv_quantize_model_file(source.as_ptr(), target.as_ptr(), name.as_ptr()) } {
        return Ok(());
    }
    let failure = Failure::take(None);
    Err(match failure.is(sys::RWKV_ERROR_FILE_WRITE) {
        true => Error::in_file(shown)(std::io::Error::other(failure.message)),
        false => failure.blame(input),
    })
}

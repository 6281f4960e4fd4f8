use std::ffi::CStr;
use std::mem::transmute;
use std::ptr::NonNull;

use llama_sys::ggml::{self, ggml_threadpool, ggml_threadpool_params};

use crate::{Error, Result};

type New = unsafe extern "C" fn(*mut ggml_threadpool_params) -> *mut ggml_threadpool;
type Free = unsafe extern "C" fn(*mut ggml_threadpool);

/// Worker threads that outlive a graph. Without them ggml starts threads for every token.
pub struct ThreadPool {
    pub pointer: NonNull<ggml_threadpool>,
    pub threads: usize,
    free: Free,
}

impl ThreadPool {
    pub fn new(threads: usize) -> Result<Self> {
        let threads = crate::threads::checked(threads)?;
        // SAFETY: these are the functions' signatures in ggml-cpu.h.
        let (new, free) = unsafe {
            (
                transmute::<NonNull<_>, New>(cpu_function(c"ggml_threadpool_new")?),
                transmute::<NonNull<_>, Free>(cpu_function(c"ggml_threadpool_free")?),
            )
        };
        // SAFETY: it has no preconditions.
        let mut params = unsafe { ggml::ggml_threadpool_params_default(threads as i32) };
        // Workers spin for a few milliseconds, which bridges two tokens, and then sleep.
        params.poll = 1;
        // SAFETY: the count is in ggml's range.
        let pointer = NonNull::new(unsafe { new(&mut params) });
        let pointer = pointer.ok_or_else(|| Error::Engine("cannot start threads".into()))?;
        Ok(Self { pointer, threads, free })
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        // SAFETY: its context has been freed, or has moved on to another pool.
        unsafe { (self.free)(self.pointer.as_ptr()) }
    }
}

/// A function of the CPU level in use.
fn cpu_function(name: &CStr) -> Result<NonNull<std::ffi::c_void>> {
    super::init()?;
    // SAFETY: `init` has registered the CPU device.
    let address = unsafe {
        let device = ggml::ggml_backend_dev_by_type(ggml::GGML_BACKEND_DEVICE_TYPE_CPU);
        ggml::ggml_backend_reg_get_proc_address(
            ggml::ggml_backend_dev_backend_reg(device),
            name.as_ptr(),
        )
    };
    NonNull::new(address).ok_or_else(|| Error::Engine(format!("the CPU back end lacks {name:?}")))
}

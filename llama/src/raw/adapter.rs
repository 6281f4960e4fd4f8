use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use llama_sys as sys;

use super::{Model, blame, c_path, catch, logged_failure};
use crate::Result;

pub struct Adapter {
    pub(super) pointer: NonNull<sys::llama_adapter_lora>,
    pub(super) model: Arc<Model>,
}

// SAFETY: a loaded adapter is tied to no thread.
unsafe impl Send for Adapter {}
// SAFETY: contexts only read it.
unsafe impl Sync for Adapter {}

impl Adapter {
    pub fn load(model: &Arc<Model>, path: &Path) -> Result<Self> {
        model.facts()?;
        let name = c_path(path)?;
        let _writing = model.writing();
        // SAFETY: the model has weights, and no one else reads its list of adapters.
        let pointer = catch(|out| unsafe {
            sys::try_llama_adapter_lora_init(out, model.as_ptr(), name.as_ptr())
        })
        .and_then(|pointer| NonNull::new(pointer).ok_or_else(logged_failure))
        .map_err(blame(path))?;
        Ok(Self { pointer, model: Arc::clone(model) })
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        let _writing = self.model.writing();
        // SAFETY: the model is alive, and a context that uses the adapter would hold this value.
        unsafe { sys::llama_adapter_lora_free(self.pointer.as_ptr()) }
    }
}

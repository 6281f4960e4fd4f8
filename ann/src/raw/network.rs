use std::ffi::CStr;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use ann_sys as sys;

use super::{Feature, Runtime, c_path, check, runtime, text};
use crate::{Cache, Error, NetworkOptions, Result};

/// An input or an output.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub index: usize,
    pub name: String,
    pub type_name: String,
    pub is_f32: bool,
    pub shape: Vec<usize>,
}

impl Tensor {
    fn fits(&self, values: &[f32]) -> bool {
        self.is_f32 && values.len() == self.shape.iter().product()
    }
}

pub struct Network {
    pointer: *mut sys::ann_network,
    runtime: Arc<Runtime>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

// SAFETY: the network belongs to no thread, and is used only under the lock.
unsafe impl Send for Network {}
// SAFETY: as above.
unsafe impl Sync for Network {}

impl Network {
    pub fn load(
        owner: &crate::Runtime,
        path: &Path,
        format: Feature,
        options: &NetworkOptions,
    ) -> Result<Self> {
        let file = c_path(path)?;
        let backends: Vec<_> = owner.backends().iter().map(|&b| runtime::id(b).as_ptr()).collect();
        let cache = options.cache.as_ref();
        let cache_file = cache.map(|(Cache::Read(p) | Cache::Save(p))| c_path(p)).transpose()?;
        let options = sys::ann_load_options {
            format: format as u32,
            path: file.as_ptr(),
            backends: backends.as_ptr(),
            backend_count: backends.len(),
            fp16: options.fp16,
            fast_math: options.fast_math,
            cache_file: cache_file.as_deref().map_or(ptr::null(), CStr::as_ptr),
            save_cache: matches!(cache, Some(Cache::Save(_))),
        };
        // SAFETY: the lock is held, `options` points at live locals, and the network keeps the
        // runtime alive.
        let loaded = owner.raw.with(|runtime| unsafe {
            let mut pointer = ptr::null_mut();
            check(sys::ann_network_load(&raw mut pointer, runtime, &raw const options)).map(|()| {
                let inputs = tensors(pointer, sys::ANN_SIDE_INPUT);
                let outputs = tensors(pointer, sys::ANN_SIDE_OUTPUT);
                Self { pointer, runtime: Arc::clone(&owner.raw), inputs, outputs }
            })
        });
        loaded.map_err(|reason| match reason.strip_prefix("system: ") {
            Some(failure) => Error::Engine(failure.to_owned()),
            None => Error::invalid(path, reason),
        })
    }

    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Tensor] {
        &self.outputs
    }

    /// Panics unless both slices match their tensors.
    pub fn run(&mut self, input: &[f32], output_index: usize, output: &mut [f32]) -> Result<()> {
        assert!(self.inputs[0].fits(input) && self.outputs[output_index].fits(output));
        let (input, output) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
        // SAFETY: the lock is held, and each buffer holds its tensor.
        let ran = self.runtime.with(|_| unsafe {
            check(sys::ann_network_run(self.pointer, input, output_index, output))
        });
        ran.map_err(Error::Engine)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // SAFETY: the lock is held, the runtime is alive, and the pointer is not used again.
        self.runtime.with(|_| unsafe { sys::ann_network_destroy(self.pointer) });
    }
}

/// # Safety
/// The lock is held, and `network` is alive.
unsafe fn tensors(network: *const sys::ann_network, side: sys::ann_side) -> Vec<Tensor> {
    // SAFETY: the caller's promise; what the shim describes lives as long as the network.
    let describe = |index| unsafe {
        let mut tensor = sys::ann_tensor::default();
        sys::ann_network_tensor(&raw mut tensor, network, side, index).then(|| Tensor {
            index,
            name: text(tensor.name),
            type_name: text(tensor.type_name),
            is_f32: tensor.is_f32,
            shape: (0..tensor.rank).map(|axis| *tensor.shape.add(axis) as usize).collect(),
        })
    };
    (0..).map_while(describe).collect()
}

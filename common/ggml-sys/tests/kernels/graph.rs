//! Just enough of ggml to run one graph on the CPU device.

use std::ffi::CStr;
use std::mem::transmute;
use std::ptr;

use ggml_sys::*;

use crate::support::encode;

pub type Tensor = *mut ggml_tensor;

pub struct Graph {
    pub context: *mut ggml_context,
    buffers: Vec<ggml_backend_buffer_t>,
}

fn device() -> ggml_backend_dev_t {
    assert!(cpu::kernels_in_use(), "the kernels are off: {:?}", cpu::init());
    // SAFETY: a CPU back end is registered.
    unsafe { ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) }
}

fn function(name: &CStr) -> *mut std::ffi::c_void {
    // SAFETY: the device exists.
    unsafe {
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device()), name.as_ptr())
    }
}

/// The kernels' buffer type, or ggml's plain one.
fn buffer_type(packed: bool) -> ggml_backend_buffer_type_t {
    // SAFETY: the function has this type, and the kernels come first in its list.
    unsafe {
        let extra: ggml_backend_dev_get_extra_bufts_t =
            transmute(function(c"ggml_backend_dev_get_extra_bufts"));
        if packed { *extra.unwrap()(device()) } else { ggml_backend_cpu_buffer_type() }
    }
}

impl Graph {
    pub fn new() -> Self {
        let params =
            ggml_init_params { mem_size: 1 << 20, mem_buffer: ptr::null_mut(), no_alloc: true };
        // SAFETY: it has no preconditions.
        Self { context: unsafe { ggml_init(params) }, buffers: Vec::new() }
    }

    fn allocate(&mut self, packed: bool) {
        // SAFETY: the context is alive.
        self.buffers.push(unsafe {
            ggml_backend_alloc_ctx_tensors_from_buft(self.context, buffer_type(packed))
        });
    }

    /// Make every input before any operation.
    pub fn stored<T>(
        &mut self,
        kind: ggml_type,
        shape: &[usize],
        data: &[T],
        packed: bool,
    ) -> Tensor {
        let shape: Vec<_> = shape.iter().map(|&extent| extent as i64).collect();
        // SAFETY: the tensor is allocated, and checked to be as large as `data`.
        unsafe {
            let tensor = ggml_new_tensor(self.context, kind, shape.len() as i32, shape.as_ptr());
            self.allocate(packed);
            assert_eq!(ggml_nbytes(tensor), size_of_val(data));
            ggml_backend_tensor_set(tensor, data.as_ptr().cast(), 0, size_of_val(data));
            tensor
        }
    }

    pub fn floats(&mut self, kind: ggml_type, shape: &[usize], values: &[f32]) -> Tensor {
        self.stored(kind, shape, &encode(kind, values), false)
    }

    /// Computes a contiguous tensor of floats.
    pub fn compute(mut self, result: Tensor, threads: usize) -> Vec<f32> {
        self.allocate(false);
        // SAFETY: every tensor is allocated, and the function has this type.
        unsafe {
            let graph = ggml_new_graph(self.context);
            ggml_build_forward_expand(graph, result);
            let backend = ggml_backend_dev_init(device(), ptr::null());
            let set_threads: ggml_backend_set_n_threads_t =
                transmute(function(c"ggml_backend_set_n_threads"));
            set_threads.unwrap()(backend, threads as i32);
            assert!(ggml_backend_supports_op(backend, result));
            assert_eq!(ggml_backend_graph_compute(backend, graph), GGML_STATUS_SUCCESS);
            ggml_backend_free(backend);
            let mut values = vec![0f32; ggml_nelements(result) as usize];
            ggml_backend_tensor_get(result, values.as_mut_ptr().cast(), 0, 4 * values.len());
            values
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: each is freed once, and null is allowed.
        unsafe {
            self.buffers.iter().for_each(|&buffer| ggml_backend_buffer_free(buffer));
            ggml_free(self.context);
        }
    }
}

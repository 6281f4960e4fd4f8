//! Reads a tensor's rows as floats, wherever it lives and whatever its type.

use std::ffi::CStr;

use llama_sys::ggml::{self, ggml_tensor};

#[derive(Clone, Copy)]
pub struct Tensor<'a>(&'a ggml_tensor);

impl<'a> Tensor<'a> {
    /// # Safety
    /// `pointer` is null, or a tensor that, with its sources, is alive and unwritten for `'a`.
    /// A tensor that is read holds its data in ggml's own layout.
    pub(super) unsafe fn new(pointer: *const ggml_tensor) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { pointer.as_ref() }.map(Self)
    }

    /// Its extents, fastest-varying first.
    pub fn shape(self) -> [usize; 4] {
        self.0.ne.map(|extent| extent as usize)
    }

    pub(super) fn name(self) -> &'a str {
        // SAFETY: ggml keeps names terminated.
        unsafe { CStr::from_ptr(self.0.name.as_ptr()) }.to_str().unwrap_or_default()
    }

    pub(super) fn op(self) -> ggml::ggml_op {
        self.0.op
    }

    pub(super) fn float_parameter(self, index: usize) -> f32 {
        f32::from_bits(self.0.op_params[index] as u32)
    }

    pub(super) fn source(self, index: usize) -> Option<Self> {
        // SAFETY: `new`'s promise covers the sources.
        unsafe { Self::new(self.0.src[index]) }
    }

    /// The row at `[.., row, plane, 0]`, or `None` if there is none or its type cannot be read.
    pub fn row(self, row: usize, plane: usize) -> Option<Vec<f32>> {
        let [width, rows, planes, _] = self.shape();
        // SAFETY: the type is a valid one, and its traits are static.
        let traits = unsafe { &*ggml::ggml_get_type_traits(self.0.type_) };
        if row >= rows || plane >= planes || self.0.nb[0] != traits.type_size {
            return None;
        }
        let size = width / traits.blck_size as usize * traits.type_size;
        // Floats, so that it is aligned for any block type.
        let mut stored = vec![0f32; size.div_ceil(4)];
        let offset = row * self.0.nb[1] + plane * self.0.nb[2];
        // SAFETY: the row is contiguous and inside the tensor, and `stored` has room for it.
        unsafe { ggml::ggml_backend_tensor_get(self.0, stored.as_mut_ptr().cast(), offset, size) };
        if self.0.type_ == ggml::GGML_TYPE_F32 {
            return Some(stored);
        }
        let mut floats = vec![0f32; width];
        // SAFETY: `stored` holds `width` values of this type, and `floats` has room for as many.
        unsafe { traits.to_float?(stored.as_ptr().cast(), floats.as_mut_ptr(), width as i64) };
        Some(floats)
    }
}

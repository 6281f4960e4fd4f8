//! Reads a tensor's rows as floats, wherever it lives and whatever its type.

use std::ffi::CStr;
use std::ops::Range;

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
        self.rows(row..row.checked_add(1)?, plane)
    }

    /// As [`row`](Self::row), for several, which are fetched together.
    pub fn rows(self, chosen: Range<usize>, plane: usize) -> Option<Vec<f32>> {
        let [width, rows, planes, _] = self.shape();
        let [item, stride, plane_stride, _] = self.0.nb;
        // SAFETY: the type is a valid one, and its traits are static.
        let traits = unsafe { &*ggml::ggml_get_type_traits(self.0.type_) };
        if chosen.is_empty() || chosen.end > rows || plane >= planes || item != traits.type_size {
            return None;
        }
        let size = (chosen.len() - 1) * stride + width / traits.blck_size as usize * item;
        // Floats, so that it is aligned for any block type.
        let mut stored = vec![0f32; size.div_ceil(4)];
        let offset = chosen.start * stride + plane * plane_stride;
        // SAFETY: these bytes are inside the tensor, and `stored` has room for them.
        unsafe { ggml::ggml_backend_tensor_get(self.0, stored.as_mut_ptr().cast(), offset, size) };
        let mut floats = vec![0f32; chosen.len() * width];
        for (index, row) in floats.chunks_exact_mut(width.max(1)).enumerate() {
            if self.0.type_ == ggml::GGML_TYPE_F32 {
                row.copy_from_slice(&stored[index * stride / 4..][..width]);
                continue;
            }
            // SAFETY: `stored` holds `width` values of this type here, and `row` has room for them.
            unsafe {
                let values = stored.as_ptr().byte_add(index * stride);
                traits.to_float?(values.cast(), row.as_mut_ptr(), width as i64);
            }
        }
        Some(floats)
    }
}

//! Reads a tensor's shape and finds its rows.

use crate::*;

pub fn shape(tensor: &ggml_tensor) -> [usize; 4] {
    tensor.ne.map(|extent| extent as usize)
}

pub fn row_count(tensor: &ggml_tensor) -> usize {
    shape(tensor)[1..].iter().product()
}

/// Whether it has this type, with each row's values side by side. For types without blocks.
pub fn has_rows_of(tensor: &ggml_tensor, kind: ggml_type) -> bool {
    tensor.type_ == kind && tensor.nb[0] == if kind == GGML_TYPE_F16 { 2 } else { 4 }
}

pub fn is_dense_floats(tensor: &ggml_tensor) -> bool {
    // SAFETY: it only reads the tensor's shape.
    tensor.type_ == GGML_TYPE_F32 && unsafe { ggml_is_contiguous(tensor) }
}

pub fn float_parameter(node: &ggml_tensor, index: usize) -> f32 {
    f32::from_bits(node.op_params[index] as u32)
}

/// A row by its index among all the tensor's rows.
pub fn row(tensor: &ggml_tensor, index: usize) -> *mut u8 {
    let [_, rows, planes, _] = shape(tensor);
    let offset = if index < rows {
        index * tensor.nb[1]
    } else {
        let (row, plane) = (index % rows, index / rows);
        row * tensor.nb[1] + plane % planes * tensor.nb[2] + plane / planes * tensor.nb[3]
    };
    tensor.data.cast::<u8>().wrapping_add(offset)
}

//! The functions that `native/cpu_kernels.cpp` calls.
//!
//! They get tensors that ggml has validated, and do not panic. If one did, `extern "C"` would stop
//! it from unwinding into C++.

mod operation;
mod rope;
mod rowwise;
mod tensor;

use std::ffi::{CStr, c_void};
use std::slice;
use std::sync::OnceLock;

use kernels::{Format, InstructionSet, Matrix, Team};

use self::operation::Operation;
use crate::cpu::{Weights, weights};
use crate::*;

static SET: OnceLock<InstructionSet> = OnceLock::new();

/// Mirrors `cpu_team`.
#[derive(Clone, Copy)]
#[repr(C)]
struct NativeTeam {
    index: usize,
    size: usize,
    scratch: *mut u8,
    pool: *mut c_void,
    barrier: unsafe extern "C" fn(*mut c_void),
}

impl NativeTeam {
    /// # Safety
    /// ggml is computing this operation with these threads, and gave the scratch memory it asked for.
    unsafe fn run(&self, operation: Option<Operation<'_>>) -> bool {
        let (Self { index, size, scratch, pool, barrier }, Some(operation)) = (*self, operation)
        else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe { operation.run(&Team { index, size, scratch, barrier: &|| barrier(pool) }) };
        true
    }
}

/// Mirrors `cpu_kernels`, which documents it.
#[repr(C)]
struct Table {
    packed_size: extern "C" fn(&ggml_tensor) -> usize,
    wants: unsafe extern "C" fn(&ggml_tensor) -> bool,
    locks: extern "C" fn() -> bool,
    clear_padding: unsafe extern "C" fn(&ggml_tensor),
    write: unsafe extern "C" fn(&ggml_tensor, *const u8, usize, usize),
    read: unsafe extern "C" fn(&ggml_tensor, *mut u8, usize, usize),
    scratch_size: unsafe extern "C" fn(&ggml_tensor, bool, usize, &mut usize) -> bool,
    compute: unsafe extern "C" fn(&ggml_tensor, bool, &NativeTeam) -> bool,
    scaled_norm: unsafe extern "C" fn(&ggml_tensor, &ggml_tensor, &NativeTeam) -> bool,
}

/// The `cpu_kernels` for a CPU level, if it has any and they were built to be fast.
pub fn table(level: &str) -> Option<*const c_void> {
    static TABLE: Table = Table {
        packed_size,
        wants,
        locks,
        clear_padding,
        write,
        read,
        scratch_size,
        compute,
        scaled_norm,
    };
    let set = match level {
        "avx2" => InstructionSet::avx2(),
        "avx512" => InstructionSet::avx512(),
        _ => None,
    };
    SET.set(set.filter(|_| kernels::OPTIMISED)?).ok()?;
    Some((&raw const TABLE).cast())
}

/// How a weight is packed, if it can be.
fn matrix(tensor: &ggml_tensor) -> Option<Matrix> {
    let format = match tensor.type_ {
        GGML_TYPE_Q4_0 => Format::Q4_0,
        GGML_TYPE_Q5_0 => Format::Q5_0,
        GGML_TYPE_Q8_0 => Format::Q8_0,
        GGML_TYPE_Q4_K => Format::Q4_K,
        GGML_TYPE_Q5_K => Format::Q5_K,
        GGML_TYPE_Q6_K => Format::Q6_K,
        GGML_TYPE_F16 => Format::F16,
        GGML_TYPE_BF16 => Format::BF16,
        _ => return None,
    };
    let [columns, rows, count, stacks] = tensor.ne.map(|extent| extent as usize);
    let matrix = Matrix::new(*SET.get()?, format, [columns, rows, count])?;
    // ggml lets only quantised tensors take more room than their own layout does.
    let may_grow = !matches!(format, Format::F16 | Format::BF16);
    let fits = may_grow || matrix.padded_parts().next().is_none();
    (fits && stacks == 1 && rows >= 8).then_some(matrix)
}

extern "C" fn packed_size(tensor: &ggml_tensor) -> usize {
    matrix(tensor).map_or(0, |matrix| matrix.size())
}

unsafe extern "C" fn wants(op: &ggml_tensor) -> bool {
    // SAFETY: the glue has seen this source.
    let weight = unsafe { &*op.src[0] };
    // Rows are looked up in a packed table only so that a tied output head can share it.
    // SAFETY: ggml keeps names terminated.
    let may_be_head = unsafe { CStr::from_ptr(weight.name.as_ptr()) } == c"token_embd.weight";
    weights() != Weights::Mapped
        && (op.op != GGML_OP_GET_ROWS || may_be_head)
        // SAFETY: ggml built the operation.
        && unsafe { Operation::of(op, true) }.is_some()
}

extern "C" fn locks() -> bool {
    weights() == Weights::Locked
}

unsafe extern "C" fn clear_padding(tensor: &ggml_tensor) {
    for part in matrix(tensor).iter().flat_map(Matrix::padded_parts) {
        // SAFETY: the tensor was allocated with its packed size.
        unsafe { tensor.data.cast::<u8>().add(part.start).write_bytes(0, part.len()) };
    }
}

unsafe extern "C" fn write(tensor: &ggml_tensor, data: *const u8, offset: usize, size: usize) {
    let Some(matrix) = matrix(tensor) else { return };
    // SAFETY: the tensor has its packed size, and ggml has checked the range.
    unsafe {
        let packed = slice::from_raw_parts_mut(tensor.data.cast(), matrix.size());
        matrix.write(packed, offset, slice::from_raw_parts(data, size));
    }
}

unsafe extern "C" fn read(tensor: &ggml_tensor, data: *mut u8, offset: usize, size: usize) {
    let Some(matrix) = matrix(tensor) else { return };
    // SAFETY: as for `write`.
    unsafe {
        let packed = slice::from_raw_parts(tensor.data.cast(), matrix.size());
        matrix.read(packed, offset, slice::from_raw_parts_mut(data, size));
    }
}

unsafe extern "C" fn scratch_size(
    op: &ggml_tensor,
    packed: bool,
    threads: usize,
    size: &mut usize,
) -> bool {
    // SAFETY: ggml built the operation.
    let Some(operation) = (unsafe { Operation::of(op, packed) }) else { return false };
    *size = operation.scratch_size(threads);
    true
}

unsafe extern "C" fn compute(op: &ggml_tensor, packed: bool, team: &NativeTeam) -> bool {
    // SAFETY: ggml calls this on each of its threads, with the node ready to be computed.
    unsafe { team.run(Operation::of(op, packed)) }
}

unsafe extern "C" fn scaled_norm(
    norm: &ggml_tensor,
    product: &ggml_tensor,
    team: &NativeTeam,
) -> bool {
    // SAFETY: as for `compute`. The product's sources are the norm and its factors.
    unsafe {
        let Some(Operation::Rowwise(rowwise)) = Operation::of(norm, false) else { return false };
        let factors = &*product.src[usize::from(std::ptr::eq(product.src[0], norm))];
        team.run(rowwise.times(factors, product).map(Operation::Rowwise))
    }
}

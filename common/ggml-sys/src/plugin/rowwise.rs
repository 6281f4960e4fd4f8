//! Nodes that map each row of their source to a row of their result.

use kernels::{InstructionSet, RowFunction, Team};

use super::SET;
use super::tensor::{float_parameter, has_rows_of, row, row_count};
use crate::*;

pub struct Rowwise<'a> {
    set: InstructionSet,
    function: RowFunction,
    input: &'a ggml_tensor,
    /// One row, or one for each of the input's.
    factors: Option<&'a ggml_tensor>,
    result: &'a ggml_tensor,
}

impl<'a> Rowwise<'a> {
    /// `sources` are the node's first two.
    pub fn of(node: &'a ggml_tensor, sources: [Option<&'a ggml_tensor>; 2]) -> Option<Self> {
        let (function, factors) = match (node.op, node.op_params[0] as _) {
            (GGML_OP_RMS_NORM, _) => (RowFunction::RmsNorm(float_parameter(node, 0)), None),
            (GGML_OP_NORM, _) => (RowFunction::Norm(float_parameter(node, 0)), None),
            (GGML_OP_UNARY, GGML_UNARY_OP_GELU) => (RowFunction::Gelu, None),
            (GGML_OP_UNARY, GGML_UNARY_OP_SIGMOID) => (RowFunction::Sigmoid, None),
            (GGML_OP_GLU, GGML_GLU_OP_GEGLU) => (RowFunction::Gelu, Some(sources[1]?)),
            (GGML_OP_GLU, GGML_GLU_OP_SWIGLU) => (RowFunction::Silu, Some(sources[1]?)),
            (GGML_OP_CPY, _) => (RowFunction::ToF16, None),
            _ => return None,
        };
        Self { set: *SET.get()?, function, input: sources[0]?, factors, result: node }.checked()
    }

    /// Also multiplies by `factors`, and writes to `result` instead.
    pub fn times(self, factors: &'a ggml_tensor, result: &'a ggml_tensor) -> Option<Self> {
        Self { factors: Some(factors), result, ..self }.checked()
    }

    fn checked(self) -> Option<Self> {
        let Self { input, result, .. } = self;
        let kind = if self.function == RowFunction::ToF16 { GGML_TYPE_F16 } else { GGML_TYPE_F32 };
        let fits = |factors: &ggml_tensor| {
            has_rows_of(factors, GGML_TYPE_F32)
                && (factors.ne == input.ne || factors.ne == [input.ne[0], 1, 1, 1])
        };
        let covered = (input.ne[0] as usize).is_multiple_of(RowFunction::STEP)
            && has_rows_of(input, GGML_TYPE_F32)
            && has_rows_of(result, kind)
            && result.ne == input.ne
            && self.factors.is_none_or(fits);
        covered.then_some(self)
    }

    /// # Safety
    /// The team is valid, and the node is ready to be computed.
    pub unsafe fn run(&self, team: &Team<'_>) {
        let width = self.input.ne[0] as usize;
        let shared = self.factors.is_some_and(|factors| row_count(factors) == 1);
        for index in team.share(row_count(self.input)) {
            let (input, output) = (row(self.input, index).cast(), row(self.result, index));
            let factors = self.factors.map(|factors| row(factors, if shared { 0 } else { index }));
            let factors = factors.map(|row| row.cast_const().cast());
            // SAFETY: the shapes were checked, and ggml works in place only row for row.
            unsafe { self.function.apply(self.set, width, input, factors, output) };
        }
    }
}

//! Recognises the graph nodes that a kernel covers, and translates them.

use std::slice;

use kernels::{Attention, Heads, Matrix, Product, Route, Team};

use super::rope::Rope;
use super::rowwise::Rowwise;
use super::tensor::{float_parameter, has_rows_of, is_dense_floats, row, row_count, shape};
use super::{SET, matrix};
use crate::*;

pub enum Operation<'a> {
    Product(Operands<'a>),
    /// Looks up rows of a packed table.
    Rows(Operands<'a>),
    Attention(Attention),
    Rope(Rope<'a>),
    Rowwise(Rowwise<'a>),
}

/// A node whose first source is packed.
pub struct Operands<'a> {
    matrix: Matrix,
    weights: &'a ggml_tensor,
    input: &'a ggml_tensor,
    /// For a mixture of experts, the matrix of each output row.
    experts: Option<&'a ggml_tensor>,
    result: &'a ggml_tensor,
}

impl<'a> Operation<'a> {
    /// `packed` tells whether the first source is. The answer never depends on tensors' data.
    ///
    /// # Safety
    /// ggml built the node, and its sources are alive.
    pub unsafe fn of(node: &'a ggml_tensor, packed: bool) -> Option<Self> {
        // SAFETY: the caller's promise.
        let source = |index: usize| unsafe { node.src[index].as_ref() };
        let operands = || {
            let (weights, input) = (source(0)?, source(1)?);
            let (matrix, experts) = (matrix(weights)?, source(2));
            is_dense_floats(node).then_some(Operands {
                matrix,
                weights,
                input,
                experts,
                result: node,
            })
        };
        match (node.op, packed) {
            (GGML_OP_MUL_MAT | GGML_OP_MUL_MAT_ID, true) => operands()
                .filter(|operands| has_rows_of(operands.input, GGML_TYPE_F32))
                .map(Self::Product),
            (GGML_OP_GET_ROWS, true) => operands()
                .filter(|Operands { weights, input, .. }| {
                    has_rows_of(input, GGML_TYPE_I32) && row_count(input) == 1 && weights.ne[2] == 1
                })
                .map(Self::Rows),
            (GGML_OP_FLASH_ATTN_EXT, false) => {
                attention(node, [source(0)?, source(1)?, source(2)?], source(3), source(4))
                    .map(Self::Attention)
            }
            (GGML_OP_ROPE, false) => Rope::of(node, [0, 1, 2].map(source)).map(Self::Rope),
            (_, false) => Rowwise::of(node, [source(0), source(1)]).map(Self::Rowwise),
            _ => None,
        }
    }

    pub fn scratch_size(&self, threads: usize) -> usize {
        match self {
            Self::Product(operands) => operands.product(|product| product.scratch_size(threads)),
            Self::Rows(operands) => threads * operands.row_stride(),
            Self::Attention(attention) => attention.scratch_size(threads),
            Self::Rope(_) | Self::Rowwise(_) => 0,
        }
    }

    /// # Safety
    /// The team is valid, with `scratch_size` bytes, and the node is ready to be computed.
    pub unsafe fn run(&self, team: &Team<'_>) {
        // SAFETY: the caller's promise, and `of` checked the types and layouts.
        unsafe {
            match self {
                Self::Product(operands) => operands.product(|product| product.run(team)),
                Self::Rows(operands) => operands.look_up(team),
                Self::Attention(attention) => attention.run(team),
                Self::Rope(rope) => rope.run(team),
                Self::Rowwise(rowwise) => rowwise.run(team),
            }
        }
    }
}

impl Operands<'_> {
    /// Lends the product, whose `route` may be called only once the experts have been computed.
    fn product<R>(&self, with: impl FnOnce(Product<'_>) -> R) -> R {
        let [_, input_rows, input_planes, _] = shape(self.input);
        let (rows, matrices) = (shape(self.result)[1], shape(self.weights)[2]);
        let route = |index: usize| match self.experts {
            None if matrices == 1 => Route { input: index, matrix: 0 },
            None => {
                let matrix = index / rows % input_planes / (input_planes / matrices);
                Route { input: index, matrix }
            }
            Some(experts) => {
                let (slot, token) = (index % rows, index / rows);
                // SAFETY: there is an expert for each slot of each token.
                let expert =
                    unsafe { *row(experts, token).add(slot * experts.nb[0]).cast::<i32>() };
                Route { input: token * input_rows + slot % input_rows, matrix: expert as usize }
            }
        };
        with(Product {
            matrix: self.matrix,
            weights: self.weights.data.cast(),
            inputs: row_count(self.input),
            input: &|index| row(self.input, index).cast_const().cast(),
            outputs: row_count(self.result),
            route: &route,
            output: self.result.data.cast(),
        })
    }

    fn row_stride(&self) -> usize {
        self.weights.nb[1].next_multiple_of(64)
    }

    /// # Safety
    /// As for [`Operation::run`].
    unsafe fn look_up(&self, team: &Team<'_>) {
        let ([width, rows, ..], bytes) = (shape(self.weights), self.weights.nb[1]);
        // SAFETY: the caller's promise. Each thread has its own scratch row and output rows.
        unsafe {
            let Some(to_float) = (*ggml_get_type_traits(self.weights.type_)).to_float else {
                return;
            };
            let packed = slice::from_raw_parts(self.weights.data.cast(), self.matrix.size());
            let wanted = slice::from_raw_parts(self.input.data.cast::<u32>(), shape(self.input)[0]);
            let stored = team.scratch.add(team.index * self.row_stride());
            let stored = slice::from_raw_parts_mut(stored, bytes);
            for (index, &wanted) in wanted.iter().enumerate().skip(team.index).step_by(team.size) {
                let output = self.result.data.cast::<f32>().add(index * width);
                if (wanted as usize) < rows {
                    self.matrix.read(packed, wanted as usize * bytes, stored);
                    to_float(stored.as_ptr().cast(), output, width as i64);
                } else {
                    // ggml would abort.
                    slice::from_raw_parts_mut(output, width).fill(f32::NAN);
                }
            }
        }
    }
}

fn attention(
    node: &ggml_tensor,
    [queries, keys, values]: [&ggml_tensor; 3],
    mask: Option<&ggml_tensor>,
    sinks: Option<&ggml_tensor>,
) -> Option<Attention> {
    let heads_of = |tensor: &ggml_tensor| Heads {
        data: tensor.data.cast(),
        width: shape(tensor)[0],
        position_stride: tensor.nb[1],
        head_stride: tensor.nb[2],
    };
    let ([_, tokens, heads, streams], [_, cells, kv_heads, _]) = (shape(queries), shape(keys));
    let [scale, max_bias, softcap] = [0, 1, 2].map(|at| float_parameter(node, at));
    let attention = Attention {
        set: *SET.get()?,
        tokens,
        cells,
        heads,
        kv_heads,
        queries: heads_of(queries),
        keys: heads_of(keys),
        values: heads_of(values),
        mask: mask.map(|mask| (mask.data.cast_const().cast(), mask.nb[1])),
        sinks: sinks.map(|sinks| sinks.data.cast_const().cast()),
        scale,
        max_bias,
        softcap,
        output: node.data.cast(),
    };
    let is_halves = |tensor| has_rows_of(tensor, GGML_TYPE_F16);
    let covered = streams == 1
        && is_dense_floats(node)
        && has_rows_of(queries, GGML_TYPE_F32)
        && is_halves(keys)
        && is_halves(values)
        && keys.ne[1..] == values.ne[1..]
        && mask.is_none_or(|mask| is_halves(mask) && mask.ne[2] == 1);
    (covered && attention.is_supported()).then_some(attention)
}

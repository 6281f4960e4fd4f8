//! Rotary position embeddings in their two plain forms. YaRN and sections are left to ggml.

use kernels::{InstructionSet, Rotary, Team};

use super::SET;
use super::tensor::{float_parameter, has_rows_of, row, shape};
use crate::*;

// Places among the node's parameters.
const WIDTH: usize = 1;
const MODE: usize = 2;
const BASE: usize = 5;
const SCALE: usize = 6;
const YARN: usize = 7;
const MAGNITUDE: usize = 8;
const OFFSET: usize = 15;

#[derive(Clone, Copy)]
pub struct Rope<'a> {
    set: InstructionSet,
    input: &'a ggml_tensor,
    positions: &'a ggml_tensor,
    /// What each pair's frequency is divided by.
    divisors: Option<&'a ggml_tensor>,
    node: &'a ggml_tensor,
}

impl<'a> Rope<'a> {
    /// `sources` are the node's first three.
    pub fn of(node: &'a ggml_tensor, sources: [Option<&'a ggml_tensor>; 3]) -> Option<Self> {
        let (input, positions, divisors) = (sources[0]?, sources[1]?, sources[2]);
        let covered =
            matches!(node.op_params[MODE] as _, GGML_ROPE_TYPE_NORMAL | GGML_ROPE_TYPE_NEOX)
                && float_parameter(node, YARN) == 0.0
                && node.op_params[OFFSET] == 0
                && i64::from(node.op_params[WIDTH]) == input.ne[0]
                && Rotary::covers(shape(input)[0])
                && input.ne[3] == 1
                && has_rows_of(input, GGML_TYPE_F32)
                && has_rows_of(node, GGML_TYPE_F32)
                && has_rows_of(positions, GGML_TYPE_I32)
                && divisors.is_none_or(|divisors| has_rows_of(divisors, GGML_TYPE_F32));
        covered.then_some(Self { set: *SET.get()?, input, positions, divisors, node })
    }

    /// # Safety
    /// The team is valid, and the node is ready to be computed.
    pub unsafe fn run(&self, team: &Team<'_>) {
        let (Self { input, node, .. }, [width, heads, tokens, _]) = (*self, shape(self.input));
        let share = team.share(tokens);
        if share.is_empty() {
            return;
        }
        let ratio = float_parameter(node, BASE).powf(-2.0 / width as f32);
        let mut next = float_parameter(node, SCALE);
        let radians = |pair: usize| {
            // SAFETY: ggml checked that there is a divisor for each pair.
            let divisor = self.divisors.map(|all| unsafe { *all.data.cast::<f32>().add(pair) });
            let radians = next / divisor.unwrap_or(1.0);
            next *= ratio;
            radians
        };
        let halves = node.op_params[MODE] == GGML_ROPE_TYPE_NEOX as i32;
        let rotary =
            Rotary::new(self.set, width, halves, float_parameter(node, MAGNITUDE), radians);
        for token in share {
            let (from, to) = (row(input, token * heads).cast_const(), row(node, token * heads));
            // SAFETY: ggml checked that each token has a position, and works in place only row for row.
            unsafe {
                let position = *self.positions.data.cast::<i32>().add(token);
                rotary.apply(position, heads, (from, input.nb[1]), (to, node.nb[1]));
            }
        }
    }
}

//! Reads attention weights out of a running graph.
//!
//! Flash attention never stores its weights. Turning it off would change the cache's layout, so
//! the few rows that are wanted are computed again from its queries and keys.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use llama_sys::{self as sys, ggml};
use ndarray::{Array2, aview1};

use super::tensor::Tensor;
use super::{Context, Outcome, Signal};
use crate::Result;

/// (layer, head) pairs.
pub type AttentionRequest = [(usize, usize)];

struct Capture<'a> {
    heads: &'a AttentionRequest,
    batch_length: usize,
    /// The batch's tokens that have outputs.
    tokens: Vec<usize>,
    /// For each of `heads`, then each of `tokens`: a weight for each cell of the cache.
    weights: Vec<Option<Vec<Vec<f32>>>>,
}

impl Context {
    /// Like `process`, and also gives heads × positions for each token with an output.
    ///
    /// The batch must run as one micro-batch. The list is empty if the weights cannot be read.
    pub fn process_with_attention(
        &mut self,
        stop: Option<&Signal>,
        heads: &AttentionRequest,
        positions: impl Fn(usize) -> u32,
    ) -> Result<(Outcome, Vec<Array2<f32>>)> {
        self.apply_shift()?;
        let batch_length = self.queued().len();
        let tokens = (0..batch_length).filter(|&index| self.queued()[index].1).collect();
        let mut capture = Capture { heads, batch_length, tokens, weights: vec![None; heads.len()] };
        let context = self.as_ptr();
        // SAFETY: the callback is removed again before `capture` is next used.
        let outcome = unsafe {
            sys::extra_set_eval_callback(context, Some(on_node), (&raw mut capture).cast());
            let outcome = self.process(stop);
            sys::extra_set_eval_callback(context, None, std::ptr::null_mut());
            outcome?
        };

        let mut maps = Vec::new();
        for (row, &token) in capture.tokens.iter().enumerate() {
            let id = self.seq(self.queued()[token].0)?;
            let width = positions(token) as usize + 1;
            let mut map = crate::reserve(heads.len() * width)?;
            map.resize(heads.len() * width, 0.0);
            let (mut held, mut held_layer) = (Vec::new(), None);
            for ((&(layer, _), rows), out) in
                heads.iter().zip(&capture.weights).zip(map.chunks_mut(width))
            {
                // Only a layer that exists can have been captured.
                let Some(weights) = rows.as_ref().map(|rows| &rows[row]) else {
                    return Ok((outcome, Vec::new()));
                };
                held.resize(weights.len(), 0);
                let (start, room) = (held.as_mut_ptr(), held.len());
                // SAFETY: the layer and sequence exist, and `held` has the room that is stated.
                let fetch =
                    || unsafe { sys::extra_cell_positions(context, layer as i32, id, start, room) };
                if held_layer.replace(layer) != Some(layer) && !fetch() {
                    return Ok((outcome, Vec::new()));
                }
                for (&position, weight) in held.iter().zip(weights) {
                    if let Some(column) =
                        usize::try_from(position).ok().and_then(|p| out.get_mut(p))
                    {
                        *column += weight;
                    }
                }
            }
            maps.extend(Array2::from_shape_vec((heads.len(), width), map));
        }
        Ok((outcome, maps))
    }
}

/// The scheduler asks whether a node is wanted, and calls again once it has computed one that is.
unsafe extern "C" fn on_node(
    node: *mut ggml::ggml_tensor,
    asking: bool,
    data: *mut c_void,
) -> bool {
    // SAFETY: `data` is the capture, which nothing else uses now. The graph is paused, and only
    // a node that was just computed, or its sources, is read.
    let (capture, node) = unsafe { (&mut *data.cast::<Capture<'_>>(), Tensor::new(node)) };
    let Some((layer, node)) = node.and_then(attention_node) else { return !asking };
    if asking {
        return capture.heads.iter().any(|&(wanted, _)| wanted == layer);
    }
    // After a panic the weights are missing, which is reported when they are asked for.
    let _ = catch_unwind(AssertUnwindSafe(|| capture.read(layer, node)));
    // `false` would skip the rest of the graph, and still report success.
    true
}

/// The layer and the softmax or flash attention node, if `node` marks one.
fn attention_node(node: Tensor<'_>) -> Option<(usize, Tensor<'_>)> {
    let (name, layer) = node.name().split_once('-')?;
    let node = match (name, node.op()) {
        ("kq_soft_max", ggml::GGML_OP_SOFT_MAX) => node,
        // A reshape computes nothing, so the sources of the node before it are still intact.
        ("kqv_out", ggml::GGML_OP_RESHAPE) => {
            node.source(0).filter(|source| source.op() == ggml::GGML_OP_FLASH_ATTN_EXT)?
        }
        _ => return None,
    };
    Some((layer.parse().ok()?, node))
}

impl Capture<'_> {
    fn read(&mut self, layer: usize, node: Tensor<'_>) {
        let is_softmax = node.op() == ggml::GGML_OP_SOFT_MAX;
        let by_token = if is_softmax { Some(node) } else { node.source(0) };
        if by_token.is_none_or(|tensor| tensor.shape()[1] != self.batch_length) {
            return;
        }
        let mut keys = BTreeMap::new();
        for (&(wanted, head), weights) in self.heads.iter().zip(&mut self.weights) {
            if wanted == layer && is_softmax {
                *weights = self.tokens.iter().map(|&token| node.row(token, head)).collect();
            } else if wanted == layer {
                *weights = flash_weights(node, head, &self.tokens, &mut keys);
            }
        }
    }
}

/// The weights that `ggml_flash_attn_ext` applies, for one head and each of `tokens`. Heads share
/// keys, so `known_keys` keeps them by key head.
fn flash_weights(
    node: Tensor<'_>,
    head: usize,
    tokens: &[usize],
    known_keys: &mut BTreeMap<usize, Option<Vec<f32>>>,
) -> Option<Vec<Vec<f32>>> {
    let (queries, keys, mask) = (node.source(0)?, node.source(1)?, node.source(3)?);
    let [scale, max_bias, cap] = [0, 1, 2].map(|index| node.float_parameter(index));
    let (heads, [width, cells, key_heads, _]) = (queries.shape()[2], keys.shape());
    let slope = alibi_slope(max_bias, head, heads);
    let sink = match node.source(4) {
        Some(sinks) => *sinks.row(0, 0)?.get(head)?,
        None => f32::NEG_INFINITY,
    };
    let key_head = head / (heads / key_heads);
    let keys =
        known_keys.entry(key_head).or_insert_with(|| keys.rows(0..cells, key_head)).as_ref()?;

    let weights_of = |&token: &usize| {
        let query = queries.row(token, head)?;
        let mut scores = mask.row(token, head % mask.shape()[2])?;
        for (score, key) in
            scores.iter_mut().zip(keys.chunks_exact(width)).filter(|(bias, _)| bias.is_finite())
        {
            let product = scale * aview1(&query).dot(&aview1(key));
            *score =
                slope * *score + if cap == 0.0 { product } else { cap * (product / cap).tanh() };
        }
        let most = scores.iter().copied().fold(sink, f32::max);
        scores.iter_mut().for_each(|score| *score = (*score - most).exp());
        let total = scores.iter().sum::<f32>() + (sink - most).exp();
        scores.iter_mut().for_each(|score| *score /= total);
        Some(scores)
    };
    tokens.iter().map(weights_of).collect()
}

fn alibi_slope(max_bias: f32, head: usize, heads: usize) -> f32 {
    let whole = 1usize << heads.ilog2();
    let steps = if head < whole { (head + 1) as f32 } else { (head - whole) as f32 + 0.5 };
    (-max_bias * steps / whole as f32).exp2()
}

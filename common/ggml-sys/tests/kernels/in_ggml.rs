//! Whole graphs, against the same graph in ggml's own 32-bit code.

use fastrand::Rng;
use ggml_sys::*;

use crate::attention::mask;
use crate::graph::{Graph, Tensor};
use crate::support::*;

/// Runs `build` on packed weights of each format, and on the same numbers as plain floats.
fn compare(shape: [usize; 3], tolerance: f32, build: impl Fn(&mut Graph, Tensor) -> Tensor) {
    for (format, kind) in FORMATS {
        let file = encode(kind, &uniform(&mut Rng::with_seed(1), shape.iter().product()));
        let (mut packed, mut plain) = (Graph::new(), Graph::new());
        let weights = packed.stored(kind, &shape, &file, true);
        let actual = build(&mut packed, weights);
        let weights = plain.floats(GGML_TYPE_F32, &shape, &decode(kind, &file));
        let expected = build(&mut plain, weights);
        let case = format!("{format:?} {shape:?}");
        assert_close(&packed.compute(actual, 2), &plain.compute(expected, 1), tolerance, &case);
    }
}

fn input(graph: &mut Graph, shape: &[usize]) -> Tensor {
    graph.floats(GGML_TYPE_F32, shape, &uniform(&mut Rng::with_seed(2), shape.iter().product()))
}

/// Products of 256 values are about 5, and rounding the inputs moves them by 0.02 to 0.05.
const PRODUCT: f32 = 0.25;

#[test]
fn products_broadcast_and_follow_strides() {
    for (weights, inputs) in [
        ([256, 32, 1], [256, 1, 1, 1]),
        ([256, 21, 1], [256, 3, 7, 2]),
        ([256, 16, 2], [256, 4, 5, 2]),
    ] {
        // SAFETY: the shapes agree.
        compare(weights, PRODUCT, |graph, weights| unsafe {
            let inputs = input(graph, &inputs);
            ggml_mul_mat(graph.context, weights, ggml_permute(graph.context, inputs, 0, 2, 1, 3))
        });
    }
}

#[test]
fn experts_are_routed_as_ggml_routes_them() {
    for (tokens, inputs) in [(1, 1), (1, 2), (40, 1), (40, 2)] {
        let ranking: Vec<i32> =
            (0..4 * tokens as i32).map(|index| (index + index / 12) % 4).collect();
        // SAFETY: the shapes agree, and the view takes two of each token's four experts.
        compare([256, 48, 4], PRODUCT, |graph, weights| unsafe {
            let inputs = input(graph, &[256, inputs, tokens]);
            let ranking = graph.stored(GGML_TYPE_I32, &[4, tokens], &ranking, false);
            let chosen = ggml_view_2d(graph.context, ranking, 2, tokens as i64, 16, 0);
            ggml_mul_mat_id(graph.context, weights, inputs, chosen)
        });
    }
}

#[test]
fn rows_are_looked_up_exactly() {
    // SAFETY: the rows exist.
    compare([512, 48, 1], 0.0, |graph, weights| unsafe {
        let rows = graph.stored(GGML_TYPE_I32, &[5], &[47, 0, 17, 17, 8], false);
        ggml_get_rows(graph.context, weights, rows)
    });
}

#[test]
fn uses_that_no_kernel_covers_still_see_ggml_s_layout() {
    // SAFETY: ggml converts each format to floats.
    compare([256, 32, 1], 0.0, |graph, weights| unsafe {
        ggml_cast(graph.context, weights, GGML_TYPE_F32)
    });
    // SAFETY: the view lies inside the weights.
    compare([256, 32, 1], 2.0 * PRODUCT, |graph, weights| unsafe {
        let (inputs, stride) = (input(graph, &[256, 3]), (*weights).nb[1]);
        let some_rows = ggml_view_2d(graph.context, weights, 256, 20, stride, 3 * stride);
        ggml_mul_mat(graph.context, some_rows, inputs)
    });
}

#[test]
fn rotary_embeddings_agree_with_ggml_s() {
    for seed in 0..16 {
        // The kernels take only heads that are turned whole, so ggml gets two values more.
        let [actual, expected] = [0, 2].map(|spare| {
            let (random, mut graph) = (&mut Rng::with_seed(seed), Graph::new());
            let (width, tokens) = (16 * random.usize(1..9), random.usize(1..8));
            let mode = if random.bool() { GGML_ROPE_TYPE_NEOX } else { GGML_ROPE_TYPE_NORMAL };
            let heads = uniform(random, width * 3 * tokens);
            let heads = heads.chunks(width).flat_map(|head| [head, &head[..spare]].concat());
            let shape = [width + spare, 3, tokens];
            let heads = graph.floats(GGML_TYPE_F32, &shape, &heads.collect::<Vec<_>>());
            let positions: Vec<i32> = (0..tokens).map(|_| random.i32(-50..200)).collect();
            let positions = graph.stored(GGML_TYPE_I32, &[tokens], &positions, false);
            let divisors: Vec<f32> = (0..width).map(|pair| 1.0 + pair as f32 / 8.0).collect();
            let divisors = graph.floats(GGML_TYPE_F32, &[width], &divisors);
            let divisors = if random.bool() { divisors } else { std::ptr::null_mut() };
            let rope = if random.bool() { ggml_rope_ext } else { ggml_rope_ext_inplace };
            let (context, dims, mode) = (graph.context, width as i32, mode as i32);
            // SAFETY: the shapes agree.
            let result = unsafe {
                rope(
                    context, heads, positions, divisors, dims, mode, 0, 1e4, 0.7, 0.0, 1.2, 32.0,
                    1.0,
                )
            };
            let turned = graph.compute(result, 3);
            turned
                .chunks(width + spare)
                .flat_map(|head| &head[..width])
                .copied()
                .collect::<Vec<_>>()
        });
        assert_close(&actual, &expected, 1e-4, &format!("seed {seed}"));
    }
}

#[test]
fn attention_agrees_with_ggml_s() {
    for seed in 0..24 {
        // The kernels take only a 16-bit cache.
        let [actual, expected] = [GGML_TYPE_F16, GGML_TYPE_F32].map(|kind| {
            let (random, mut graph) = (&mut Rng::with_seed(seed), Graph::new());
            let (tokens, cells) = ([1, 5, 40][seed as usize % 3], 96);
            let [max_bias, softcap] = [8.0, 3.0].map(|on| if random.bool() { on } else { 0.0 });
            let queries = input(&mut graph, &[64, 6, tokens]);
            let [keys, values] = [64, 32].map(|width| {
                let halves = encode(GGML_TYPE_F16, &uniform(random, width * 2 * cells));
                graph.floats(kind, &[width, 2, cells], &decode(GGML_TYPE_F16, &halves))
            });
            let mask = mask(random, tokens, cells, max_bias > 0.0);
            let mask = graph.floats(GGML_TYPE_F16, &[cells, tokens], &mask);
            let sinks = if random.bool() { input(&mut graph, &[6]) } else { std::ptr::null_mut() };
            // SAFETY: the shapes agree.
            let result = unsafe {
                let [queries, keys, values] = [queries, keys, values]
                    .map(|tensor| ggml_permute(graph.context, tensor, 0, 2, 1, 3));
                let result = ggml_flash_attn_ext(
                    graph.context,
                    queries,
                    keys,
                    values,
                    mask,
                    0.5,
                    max_bias,
                    softcap,
                );
                ggml_flash_attn_ext_add_sinks(result, sinks);
                result
            };
            graph.compute(result, 2)
        });
        // Prompts are multiplied in fixed point.
        let tolerance = if seed % 3 == 0 { 2e-5 } else { 3e-4 };
        assert_close(&actual, &expected, tolerance, &format!("seed {seed}"));
    }
}

#[test]
fn norms_and_activations_agree_with_ggml_s() {
    type Build = unsafe fn(*mut ggml_context, Tensor, Tensor, Tensor) -> Tensor;
    // ggml's GELU looks its values up in a table of 16-bit floats.
    // SAFETY: `x` and `y` have one shape, and `row` is as wide.
    let cases: [(&str, f32, Build); 10] = unsafe {
        [
            ("rms norm", 1e-5, |c, x, _, _| ggml_rms_norm(c, x, 1e-2)),
            ("scaled norm", 1e-4, |c, x, _, row| ggml_mul(c, ggml_rms_norm(c, x, 1e-5), row)),
            ("norm times rows", 1e-4, |c, x, y, _| ggml_mul(c, y, ggml_rms_norm(c, x, 1e-5))),
            ("norm", 1e-5, |c, x, _, _| ggml_norm(c, ggml_sqr(c, x), 1e-2)),
            ("gelu", 1e-2, |c, x, _, _| ggml_gelu(c, x)),
            ("gelu in place", 1e-2, |c, x, _, _| ggml_gelu_inplace(c, ggml_scale(c, x, 1e4))),
            ("sigmoid", 1e-5, |c, x, _, _| ggml_sigmoid(c, x)),
            ("geglu", 1e-1, |c, x, y, _| ggml_geglu_split(c, x, y)),
            ("swiglu", 1e-4, |c, x, y, _| ggml_swiglu_split(c, x, y)),
            ("to f16", 0.0, |c, x, _, _| {
                let halves = ggml_cast(c, ggml_permute(c, x, 0, 2, 1, 3), GGML_TYPE_F16);
                ggml_cast(c, ggml_permute(c, halves, 0, 2, 1, 3), GGML_TYPE_F32)
            }),
        ]
    };
    let random = &mut Rng::with_seed(3);
    let [x, y, row] = [15, 15, 1].map(|rows| uniform(random, 24 * rows));
    for (name, tolerance, build) in cases {
        // The kernels take only multiples of 16. A row said twice has the same norm.
        let [actual, expected] = [2, 1].map(|copies| {
            let mut graph = Graph::new();
            let mut widened = |values: &[f32], rows: usize, planes: usize| {
                let values = values.chunks(24).flat_map(|row| row.repeat(copies));
                let values: Vec<_> = values.map(|value| 8.0 * value).collect();
                graph.floats(GGML_TYPE_F32, &[24 * copies, rows, planes], &values)
            };
            let (x, y, row) = (widened(&x, 5, 3), widened(&y, 5, 3), widened(&row, 1, 1));
            // SAFETY: as above.
            let result = unsafe { build(graph.context, x, y, row) };
            let rows = graph.compute(result, 2);
            rows.chunks(24).flat_map(|row| row.repeat(3 - copies)).collect::<Vec<_>>()
        });
        assert_close(&actual, &expected, tolerance, name);
    }
}

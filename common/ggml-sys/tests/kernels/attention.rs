use fastrand::Rng;
use ggml_sys::GGML_TYPE_F16;
use kernels::{Attention, Heads};

use crate::support::*;

/// A mask as llama.cpp makes them, for one of several kinds of batch.
pub fn mask(random: &mut Rng, tokens: usize, cells: usize, alibi: bool) -> Vec<f32> {
    let (kind, window) = (random.u8(..6), random.usize(1..70));
    let entry = |index: usize| {
        let (token, cell) = (index / cells, index % cells);
        let distance = (token + cells.saturating_sub(tokens + 5)).checked_sub(cell);
        let seen = match kind {
            0 => distance.is_some(),
            1 => distance.is_some_and(|distance| distance < window),
            // Sequences that were decoded in turn, packed texts, and holes with an empty row.
            2 => cell % tokens == token,
            3 => cell / 11 == token / 11,
            // A prompt among the cells of another sequence.
            4 => cell % 3 > 0,
            _ => token != 1 && random.u8(..4) > 0,
        };
        let bias = if alibi { -(distance.unwrap_or(0) as f32) } else { 0.0 };
        if seen { bias } else { f32::NEG_INFINITY }
    };
    (0..tokens * cells).map(entry).collect()
}

fn reference(
    attention: &Attention,
    [queries, keys, values]: [&[f32]; 3],
    mask: Option<&[f32]>,
    sinks: Option<&[f32]>,
) -> Vec<f32> {
    let Attention { cells, heads, kv_heads, scale, max_bias, softcap, .. } = *attention;
    let (key_width, value_width) = (attention.keys.width, attention.values.width);
    let mut output = Vec::new();
    for (index, query) in queries.chunks(key_width).enumerate() {
        let (token, head) = (index / heads, index % heads);
        let whole = 1 << heads.ilog2();
        let slope = match head.checked_sub(whole) {
            None => 2f32.powf(-max_bias / whole as f32).powi(head as i32 + 1),
            Some(rest) => 2f32.powf(-max_bias / 2.0 / whole as f32).powi(2 * rest as i32 + 1),
        };
        let row = |cell: usize| cell * kv_heads + head / (heads / kv_heads);
        let bias = |cell: usize| mask.map_or(0.0, |mask| mask[token * cells + cell]);
        let score = |cell: usize| {
            let product = scale * dot(query, &keys[row(cell) * key_width..]) as f32;
            let capped =
                if softcap == 0.0 { product } else { softcap * (product / softcap).tanh() };
            (cell, capped + slope * bias(cell))
        };
        let scores: Vec<_> = (0..cells).filter(|&cell| bias(cell).is_finite()).map(score).collect();
        let sink = sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[head]);
        let most = scores.iter().map(|score| score.1).fold(sink, f32::max);
        let total =
            scores.iter().map(|score| (score.1 - most).exp()).sum::<f32>() + (sink - most).exp();
        let mut sums = vec![0.0; value_width];
        for (cell, score) in scores {
            let weight = (score - most).exp() / total;
            for (sum, value) in sums.iter_mut().zip(&values[row(cell) * value_width..]) {
                *sum += weight * value;
            }
        }
        output.extend(sums);
    }
    output
}

#[test]
fn attention_matches_the_reference() {
    let sets: Vec<_> = sets().into_iter().flat_map(|set| [set, set.tuned_otherwise()]).collect();
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let tokens = [1, random.usize(2..9), random.usize(9..45)][random.usize(..3)];
        let (cells, kv_heads, threads) =
            (random.usize(1..130), random.usize(1..3), random.usize(1..=8));
        let heads = kv_heads * random.usize(1..8);
        let [key_width, value_width] = [0; 2].map(|_| [16, 32, 64, 80, 112][random.usize(..5)]);
        let [max_bias, softcap] = [8.0, 5.0].map(|on| if random.u8(..4) == 0 { on } else { 0.0 });
        let scale = [0.1, 1.0, 30.0][random.usize(..3)];

        let queries = uniform(random, tokens * heads * key_width);
        let mask = (random.u8(..8) > 0).then(|| mask(random, tokens, cells, max_bias > 0.0));
        let is_hidden = |cell: usize| {
            let column =
                |mask: &Vec<f32>| mask[cell..].iter().step_by(cells).all(|x| x.is_infinite());
            mask.as_ref().is_some_and(column)
        };
        let [keys, values] = [key_width, value_width].map(|width| {
            let mut cache = uniform(random, cells * kv_heads * width);
            for (index, vector) in cache.chunks_mut(width).enumerate() {
                // Another sequence's cell may hold anything.
                let stray = if is_hidden(index / kv_heads) { f32::NAN } else { 1.0 };
                let size = [1.0, 1.0, stray, 0.1, 1e-6, 0.0][random.usize(..6)];
                vector.iter_mut().for_each(|value| *value *= size);
            }
            let mut halves = encode(GGML_TYPE_F16, &cache);
            for (half, value) in halves.chunks_mut(2).zip(cache) {
                half[0] |= if value.is_nan() { random.u8(..) } else { 0 };
            }
            halves
        });
        let stored_mask = mask.as_ref().map(|mask| encode(GGML_TYPE_F16, mask));
        let sinks = (random.u8(..4) == 0).then(|| uniform(random, heads));
        let layout = |data: *const u8, width: usize, heads: usize, size: usize| Heads {
            data,
            width,
            position_stride: heads * width * size,
            head_stride: width * size,
        };

        let mut expected = None;
        for &set in &sets {
            let mut output = vec![f32::NAN; tokens * heads * value_width];
            let attention = Attention {
                set,
                tokens,
                cells,
                heads,
                kv_heads,
                queries: layout(queries.as_ptr().cast(), key_width, heads, 4),
                keys: layout(keys.as_ptr(), key_width, kv_heads, 2),
                values: layout(values.as_ptr(), value_width, kv_heads, 2),
                mask: stored_mask.as_ref().map(|mask| (mask.as_ptr(), 2 * cells)),
                sinks: sinks.as_ref().map(|sinks| sinks.as_ptr()),
                scale,
                max_bias,
                softcap,
                output: output.as_mut_ptr(),
            };
            assert!(attention.is_supported());
            // SAFETY: the buffers have the sizes that are stated.
            on_team(threads, attention.scratch_size(threads), |team| unsafe {
                attention.run(team)
            });
            let expected = expected.get_or_insert_with(|| {
                let [keys, values] = [&keys, &values].map(|bytes| decode(GGML_TYPE_F16, bytes));
                reference(&attention, [&queries, &keys, &values], mask.as_deref(), sinks.as_deref())
            });
            // Prompts are multiplied in fixed point.
            let tolerance = if tokens < 4 { 2e-5 } else { 1e-3 } * scale.max(1.0);
            assert_close(&output, expected, tolerance, &format!("{seed}: {attention:?}"));
        }
    }
}

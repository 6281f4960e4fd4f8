//! Attention for decoding. Each token visits only the cells that it sees, and reads each key and
//! value once for all the heads that share it. With few tokens, threads split the cells.
//!
//! Every function here has the requirements of [`Attention::run`], and needs `S`.

use std::f32::consts::LOG2_E;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use super::{Attention, HIDDEN, NO_SCORE, reciprocal};
use crate::simd::{
    MAX_LANES, Simd, compiled_for, exp2, load, prefetch, prefetch_far, store, unroll,
};
use crate::team::{LINE, Regions, Team, part};

/// Cells in a tile.
const CELLS: usize = 32;

struct Plan {
    /// The parts that each token's cells are split into.
    parts: usize,
    /// Floats in one head's running state: its outputs, then its maximum and its sum.
    state_floats: usize,
    list_length: usize,
    // Offsets in the scratch memory.
    states: usize,
    lists: usize,
    size: usize,
}

fn plan(attention: &Attention, threads: usize) -> Plan {
    let state_floats = attention.values.width + MAX_LANES;
    let list_length = attention.cells.next_multiple_of(16);
    // Split tokens keep a state for every part, and there are fewer than four for each thread.
    let states = threads * attention.tokens.min(4) * attention.heads;
    let mut regions = Regions::new(threads);
    Plan {
        parts: (2 * threads).div_ceil(attention.tokens).min(threads),
        state_floats,
        list_length,
        states: regions.add::<f32>(states * state_floats),
        lists: regions.add::<u32>(threads * list_length),
        size: regions.size(),
    }
}

pub fn scratch_size(attention: &Attention, threads: usize) -> usize {
    plan(attention, threads).size
}

pub unsafe fn run<S: Simd>(attention: &Attention, team: &Team<'_>) {
    let plan = plan(attention, team.size);
    let (heads, parts) = (attention.heads, plan.parts);
    let slot_floats = heads * plan.state_floats;
    let state = |slot: usize, head: usize| {
        team.region::<f32>(plan.states).wrapping_add(slot * slot_floats + head * plan.state_floats)
    };
    let list = team.region::<u32>(plan.lists).wrapping_add(team.index * plan.list_length);
    // SAFETY: the caller's promise. Each slot of states has one writer, and others read it only
    // after the barrier.
    unsafe {
        compiled_for!(S, {
            for unit in (team.index..attention.tokens * parts).step_by(team.size) {
                let (token, slot) = (unit / parts, if parts == 1 { team.index } else { unit });
                let cells = visible(attention, token, list);
                let cells = &cells[part(cells.len(), unit % parts, parts)];
                attend::<S>(attention, token, cells, state(slot, 0), plan.state_floats);
                for head in 0..if parts == 1 { heads } else { 0 } {
                    merge(attention, token, head, state(slot, head), 1, 0);
                }
            }
            if parts > 1 {
                (team.barrier)();
                for index in team.share(attention.tokens * heads) {
                    let (token, head) = (index / heads, index % heads);
                    merge(attention, token, head, state(token * parts, head), parts, slot_floats);
                }
            }
        })
    }
}

/// Lists the cells that a token sees.
#[inline(always)]
unsafe fn visible<'a>(attention: &Attention, token: usize, list: *mut u32) -> &'a [u32] {
    let mut count = 0;
    // SAFETY: the caller's promise, and the list has room for every cell.
    unsafe {
        for first in (0..attention.cells).step_by(16) {
            let mut seen = attention.scan(token, first).0;
            if seen == u16::MAX {
                let cells: [u32; 16] = std::array::from_fn(|cell| (first + cell) as u32);
                store(list.add(count), cells);
                (count, seen) = (count + 16, 0);
            }
            while seen != 0 {
                list.add(count).write(first as u32 + seen.trailing_zeros());
                (count, seen) = (count + 1, seen & (seen - 1));
            }
        }
        slice::from_raw_parts(list, count)
    }
}

/// Fills a state for each head from these cells.
#[inline(always)]
unsafe fn attend<S: Simd>(
    attention: &Attention,
    token: usize,
    cells: &[u32],
    states: *mut f32,
    state_floats: usize,
) {
    let group = attention.group();
    // SAFETY: the caller's promise.
    unsafe {
        states.write_bytes(0, attention.heads * state_floats);
        for head in 0..attention.heads {
            *states.add(head * state_floats + attention.values.width) = NO_SCORE;
        }
        let mut next = Rows::of(attention, cells);
        // Each later tile is fetched during the one before it.
        for kv_head in 0..attention.kv_heads {
            for &cell in cells.iter().take(CELLS) {
                attention.prefetch_cell(cell as usize, kv_head);
            }
        }
        for (index, tile) in cells.chunks(CELLS).enumerate() {
            let later = cells.get((index + 1) * CELLS..).filter(|later| !later.is_empty());
            let rows = std::mem::replace(&mut next, Rows::of(attention, later.unwrap_or(tile)));
            let mut mask = [HIDDEN; CELLS];
            for (mask, &cell) in mask.iter_mut().zip(tile) {
                *mask = load(attention.mask_at(token, cell as usize));
            }
            let count = tile.len();
            let tile =
                Tile { attention, token, rows, next: &next, count, mask, states, state_floats };
            for kv_head in 0..attention.kv_heads {
                let mut heads = kv_head * group..(kv_head + 1) * group;
                while !heads.is_empty() {
                    let taken = heads.len().div_ceil(heads.len().div_ceil(4));
                    match taken {
                        1 => tile.run::<S, 1>(kv_head, heads.start),
                        2 => tile.run::<S, 2>(kv_head, heads.start),
                        3 => tile.run::<S, 3>(kv_head, heads.start),
                        _ => tile.run::<S, 4>(kv_head, heads.start),
                    }
                    heads.start += taken;
                }
            }
        }
    }
}

/// Where a tile's keys and values start. Spare places repeat the last cell.
struct Rows {
    keys: [*const u8; CELLS],
    values: [*const u8; CELLS],
}

impl Rows {
    #[inline(always)]
    fn of(attention: &Attention, cells: &[u32]) -> Self {
        let cell = |index| cells.get(index).or(cells.last()).map_or(0, |&cell| cell as usize);
        Self {
            keys: std::array::from_fn(|index| attention.keys.at(cell(index), 0)),
            values: std::array::from_fn(|index| attention.values.at(cell(index), 0)),
        }
    }
}

struct Tile<'a> {
    attention: &'a Attention,
    token: usize,
    rows: Rows,
    next: &'a Rows,
    count: usize,
    mask: [u16; CELLS],
    states: *mut f32,
    state_floats: usize,
}

impl Tile<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd, const HEADS: usize>(&self, kv_head: usize, first: usize) {
        let width = self.attention.values.width;
        // SAFETY: the caller's promise.
        unsafe {
            compiled_for!(S, {
                let mut weights = self.products::<S, HEADS>(kv_head, first);
                let mut outputs = [(self.states, 0.0); HEADS];
                for head in 0..HEADS {
                    let state = self.states.add((first + head) * self.state_floats);
                    let decay =
                        self.weigh::<S>(&mut weights[head], first + head, state.add(width).cast());
                    outputs[head] = (state, decay);
                }
                let mut done = 0;
                unroll!(vectors in [4, 3, 2, 1] {
                    while (HEADS * vectors <= 9 || S::VNNI) && width - done >= vectors * S::LANES {
                        let columns = done..done + vectors * S::LANES;
                        self.add_values::<S, HEADS>(kv_head, &weights, outputs, columns, vectors);
                        done += vectors * S::LANES;
                    }
                });
            })
        }
    }

    /// Each head's query times each key.
    #[inline(always)]
    unsafe fn products<S: Simd, const HEADS: usize>(
        &self,
        kv_head: usize,
        first: usize,
    ) -> [[f32; CELLS]; HEADS] {
        let Attention { queries, keys, values, .. } = self.attention;
        let queries: [_; HEADS] = std::array::from_fn(|head| queries.at(self.token, first + head));
        let offset = kv_head * keys.head_stride;
        let together = if HEADS <= 2 || S::VNNI { 4 } else { 2 };
        let mut products = [[0.0; CELLS]; HEADS];
        // SAFETY: the caller's promise. Each of `unsummed` is written before it is read.
        unsafe {
            for start in (0..self.count).step_by(S::LANES) {
                let mut unsummed = [[MaybeUninit::<S::Floats>::uninit(); MAX_LANES]; HEADS];
                for lane in (0..S::LANES).step_by(together) {
                    let cell = |index: usize| (start + lane + index) % CELLS;
                    for index in 0..together {
                        let row = self.rows.values[cell(index)];
                        values
                            .lines(row.wrapping_add(kv_head * values.head_stride))
                            .for_each(prefetch);
                    }
                    let mut sums = [[S::splat(0.0); HEADS]; 4];
                    for step in 0..keys.width / MAX_LANES {
                        for index in 0..together {
                            prefetch_far(
                                self.next.keys[cell(index)]
                                    .wrapping_add(offset + 2 * MAX_LANES * step),
                            );
                        }
                        for vector in 0..MAX_LANES / S::LANES {
                            let column = step * MAX_LANES + vector * S::LANES;
                            for index in 0..together {
                                let key =
                                    self.rows.keys[cell(index)].wrapping_add(offset + 2 * column);
                                let key = S::load_f16(key);
                                for head in 0..HEADS {
                                    let query = load(queries[head].wrapping_add(4 * column));
                                    sums[index][head] = S::mul_add(query, key, sums[index][head]);
                                }
                            }
                        }
                    }
                    for index in 0..together {
                        for head in 0..HEADS {
                            unsummed[head][(lane + index) % MAX_LANES].write(sums[index][head]);
                        }
                    }
                }
                for head in 0..HEADS {
                    let sums = S::sum_each(unsummed[head].as_ptr().cast());
                    store(products[head].as_mut_ptr().wrapping_add(start), sums);
                }
            }
        }
        products
    }

    /// Turns products into weights, updates the maximum and the sum, and returns what earlier
    /// outputs must be multiplied by.
    #[inline(always)]
    unsafe fn weigh<S: Simd>(
        &self,
        products: &mut [f32; CELLS],
        head: usize,
        running: *mut [f32; 2],
    ) -> f32 {
        let attention = self.attention;
        // SAFETY: the caller's promise.
        unsafe {
            let [before, sum] = *running;
            let (scale, slope) =
                (S::splat(attention.scale * LOG2_E), S::splat(attention.slope(head)));
            let (mut largest, mut added) = (S::splat(before), S::splat(0.0));
            for (scores, mask) in
                products.chunks_exact_mut(S::LANES).zip(self.mask.chunks_exact(S::LANES))
            {
                let scaled = attention.capped::<S>(S::mul(load(scores.as_ptr()), scale));
                let masked = S::mul_add(S::load_f16(mask.as_ptr().cast()), slope, scaled);
                largest = S::max(masked, largest);
                store(scores.as_mut_ptr(), masked);
            }
            let largest = S::max_lane(largest);
            for scores in products.chunks_exact_mut(S::LANES) {
                let weights = exp2::<S>(S::sub(load(scores.as_ptr()), S::splat(largest)));
                added = S::add(added, weights);
                store(scores.as_mut_ptr(), weights);
            }
            let decay = load::<f32>(&exp2::<S>(S::splat(before - largest)));
            *running = [largest, sum * decay + S::sum_lanes(added)];
            decay
        }
    }

    /// Adds weighted values to up to four vectors of each head's outputs.
    #[inline(always)]
    unsafe fn add_values<S: Simd, const HEADS: usize>(
        &self,
        kv_head: usize,
        weights: &[[f32; CELLS]; HEADS],
        outputs: [(*mut f32, f32); HEADS],
        columns: Range<usize>,
        vectors: usize,
    ) {
        let offset = kv_head * self.attention.values.head_stride + 2 * columns.start;
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = [[S::splat(0.0); HEADS]; 4];
            for cell in 0..self.count.min(CELLS) {
                for line in 0..(vectors * S::LANES).div_ceil(32) {
                    prefetch_far(self.next.values[cell].wrapping_add(offset + LINE * line));
                }
                for vector in 0..vectors {
                    let values = self.rows.values[cell].wrapping_add(offset);
                    let values = S::load_f16(values.wrapping_add(2 * vector * S::LANES));
                    for head in 0..HEADS {
                        let weight = S::splat(weights[head][cell]);
                        sums[vector][head] = S::mul_add(values, weight, sums[vector][head]);
                    }
                }
            }
            for vector in 0..vectors {
                for head in 0..HEADS {
                    let (output, decay) = outputs[head];
                    let output = output.wrapping_add(columns.start + vector * S::LANES);
                    store(output, S::mul_add(load(output), S::splat(decay), sums[vector][head]));
                }
            }
        }
    }
}

/// Writes one head's result from the states of its parts, which lie `stride` floats apart.
#[inline(always)]
unsafe fn merge(
    attention: &Attention,
    token: usize,
    head: usize,
    states: *const f32,
    parts: usize,
    stride: usize,
) {
    let width = attention.values.width;
    // SAFETY: the caller's promise.
    unsafe {
        let state = |part: usize| slice::from_raw_parts(states.add(part * stride), width + 2);
        let (sink, sink_sum) = attention.start(head);
        let largest = (0..parts).map(|part| state(part)[width]).fold(sink, f32::max);
        let mut sum = sink_sum * (sink - largest).exp2();
        let output = slice::from_raw_parts_mut(attention.output_at(token, head), width);
        output.fill(0.0);
        for state in (0..parts).map(state) {
            let decay = (state[width] - largest).exp2();
            sum += decay * state[width + 1];
            output.iter_mut().zip(state).for_each(|(output, value)| *output += decay * value);
        }
        let scale = reciprocal(sum);
        output.iter_mut().for_each(|output| *output *= scale);
    }
}

//! Attention for prompts. Each lane holds a query, so the softmax needs no horizontal step, and
//! keys and values are converted once for a whole block of queries.
//!
//! Every function here has the requirements of [`Attention::run`], and needs `S`.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::{Attention, Heads, reciprocal};
use crate::simd::{
    Avx2, MAX_LANES, Simd, compiled_for, exp2, load, prefetch_far, prefetch_to_write, store,
    transpose, unroll,
};
use crate::team::{LINE, Regions, Team};

/// Cells in a tile.
const CELLS: usize = 48;
/// The most queries in a block.
const QUERIES: usize = 192;

/// A float for each query of a *panel*.
type Row<S> = [<S as Simd>::Floats; 2];

/// Floats of scratch memory for each thread.
fn workspace_floats(attention: &Attention) -> usize {
    let widths = attention.keys.width + attention.values.width;
    QUERIES * (widths + 3) + CELLS * (widths + 2 * MAX_LANES)
}

fn regions(attention: &Attention, threads: usize) -> (usize, usize) {
    let mut regions = Regions::new(threads);
    (regions.add::<f32>(threads * workspace_floats(attention)), regions.size())
}

pub fn scratch_size(attention: &Attention, threads: usize) -> usize {
    regions(attention, threads).1
}

pub unsafe fn run<S: Simd>(attention: &Attention, team: &Team<'_>) {
    let queries = attention.tokens * attention.group();
    let share = (queries * attention.kv_heads).div_ceil(4 * team.size);
    let size = share.min(QUERIES).next_multiple_of(2 * S::LANES);
    let blocks = queries.div_ceil(size);
    let keys = team.region::<f32>(regions(attention, team.size).0);
    let keys = keys.wrapping_add(team.index * workspace_floats(attention));
    let values = keys.wrapping_add(CELLS * attention.keys.width);
    let scores = values.wrapping_add(CELLS * attention.values.width).cast::<Row<S>>();
    // SAFETY: the caller's promise. Each block goes to one thread, which has its own workspace.
    unsafe {
        for unit in team.queue(blocks * attention.kv_heads) {
            // Late tokens see the most cells, so they go first.
            let first = (blocks - 1 - unit / attention.kv_heads) * size;
            let block = Block::<S> {
                attention,
                kv_head: unit % attention.kv_heads,
                queries: first..queries.min(first + size),
                keys,
                values,
                scores,
            };
            compiled_for!(S, block.run());
        }
    }
}

/// Queries of one head of the cache, counted by token and then by head within the group.
struct Block<'a, S: Simd> {
    attention: &'a Attention,
    kv_head: usize,
    queries: Range<usize>,
    keys: *mut f32,
    values: *mut f32,
    /// A row for each cell of a tile. The panels' state follows.
    scores: *mut Row<S>,
}

/// Two vectors of queries, and their running state.
struct Panel<S: Simd> {
    /// Each lane's token and head. Spare lanes repeat the last query.
    lanes: [(usize, usize); 2 * MAX_LANES],
    count: usize,
    queries: *mut Row<S>,
    outputs: *mut Row<S>,
    largest: *mut Row<S>,
    sum: *mut Row<S>,
    slope: *mut Row<S>,
}

impl<S: Simd> Block<'_, S> {
    const WIDTH: usize = 2 * S::LANES;

    #[inline(always)]
    unsafe fn run(&self) {
        let attention = self.attention;
        let count = self.queries.len().div_ceil(Self::WIDTH);
        let panels: [_; QUERIES / 16] =
            std::array::from_fn(|index| (index < count).then(|| self.panel(index)));
        // SAFETY: the caller's promise.
        unsafe {
            for panel in panels.iter().flatten() {
                self.prefetch_queries(panel);
            }
            for panel in panels.iter().flatten() {
                self.begin(panel);
            }
            for first in (0..attention.cells).step_by(CELLS) {
                let mut converted = false;
                let mut ahead = first + CELLS..attention.cells.min(first + 2 * CELLS);
                for panel in panels.iter().flatten() {
                    let (seen, plain) = self.scan(panel, first);
                    if seen == 0 {
                        continue;
                    }
                    if !std::mem::replace(&mut converted, true) {
                        self.convert(&attention.keys, first, self.keys);
                        self.convert(&attention.values, first, self.values);
                    }
                    let cells = seen.trailing_zeros() as usize..seen.ilog2() as usize + 1;
                    compiled_for!(S, self.score(panel, cells.clone(), &mut ahead));
                    self.adjust(panel, first, cells.clone(), plain);
                    compiled_for!(S, self.accumulate(panel, cells, &mut ahead));
                }
            }
            for panel in panels.iter().flatten() {
                self.finish(panel);
            }
        }
    }

    fn panel(&self, index: usize) -> Panel<S> {
        let Attention { keys, values, .. } = self.attention;
        let (first, group) = (self.queries.start + index * Self::WIDTH, self.attention.group());
        let queries = self.scores.wrapping_add(CELLS + index * (keys.width + values.width + 3));
        let rest = queries.wrapping_add(keys.width + values.width);
        Panel {
            lanes: std::array::from_fn(|lane| {
                let query = (first + lane).min(self.queries.end - 1);
                (query / group, self.kv_head * group + query % group)
            }),
            count: Self::WIDTH.min(self.queries.end - first),
            queries,
            outputs: queries.wrapping_add(keys.width),
            largest: rest,
            sum: rest.wrapping_add(1),
            slope: rest.wrapping_add(2),
        }
    }

    /// Another core may have written them.
    #[inline(always)]
    fn prefetch_queries(&self, panel: &Panel<S>) {
        let attention = self.attention;
        for &(token, head) in &panel.lanes[..panel.count] {
            for line in 0..(4 * attention.keys.width).div_ceil(LINE) {
                prefetch_far(attention.queries.at(token, head).wrapping_add(line * LINE));
            }
        }
    }

    /// Prefetches the first few of these cells, and drops them from the range.
    #[inline(always)]
    fn prefetch_cells(&self, cells: &mut Range<usize>) {
        for cell in cells.take(3) {
            for heads in [&self.attention.keys, &self.attention.values] {
                for line in 0..(2 * heads.width).div_ceil(LINE) {
                    prefetch_far(heads.at(cell, self.kv_head).wrapping_add(line * LINE));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn begin(&self, panel: &Panel<S>) {
        let attention = self.attention;
        // SAFETY: the caller's promise.
        unsafe {
            let scale = Avx2::splat(attention.scale * LOG2_E);
            panel.outputs.write_bytes(0, attention.values.width);
            for (octet, lanes) in panel.lanes[..Self::WIDTH].as_chunks::<8>().0.iter().enumerate() {
                let queries = lanes.map(|(token, head)| attention.queries.at(token, head));
                for first in (0..attention.keys.width).step_by(8) {
                    let mut rows = [scale; 8];
                    for lane in 0..8 {
                        rows[lane] = Avx2::mul(load(queries[lane].add(4 * first)), scale);
                    }
                    for (index, row) in transpose(rows).into_iter().enumerate() {
                        store(panel.queries.add(first + index).cast::<[f32; 8]>().add(octet), row);
                    }
                }
            }
            for (lane, &(token, head)) in panel.lanes[..Self::WIDTH].iter().enumerate() {
                let cell = |row: *mut Row<S>| row.cast::<f32>().wrapping_add(lane);
                (*cell(panel.largest), *cell(panel.sum)) = attention.start(head);
                *cell(panel.slope) = attention.slope(head);
                for line in 0..(4 * attention.values.width).div_ceil(LINE) {
                    prefetch_to_write(
                        attention.output_at(token, head).wrapping_byte_add(line * LINE),
                    );
                }
            }
        }
    }

    /// Bits for the tile's cells that any query sees, and for those that no query masks at all.
    #[inline(always)]
    unsafe fn scan(&self, panel: &Panel<S>, first: usize) -> (u64, u64) {
        let (mut seen, mut plain) = (0, 0);
        for part in 0..CELLS / 16 {
            let (mut any, mut all) = (0, u16::MAX);
            for token in panel.lanes[0].0..panel.lanes[Self::WIDTH - 1].0 + 1 {
                // SAFETY: the caller's promise.
                let (sees, zero) = unsafe { self.attention.scan(token, first + 16 * part) };
                (any, all) = (any | sees, all & zero);
            }
            seen |= u64::from(any) << (16 * part);
            plain |= u64::from(all) << (16 * part);
        }
        (seen, plain)
    }

    #[inline(always)]
    unsafe fn convert(&self, heads: &Heads, first: usize, to: *mut f32) {
        for cell in 0..CELLS.min(self.attention.cells - first) {
            let from = heads.at(first + cell, self.kv_head);
            for index in (0..heads.width / S::LANES).map(|vector| vector * S::LANES) {
                let to = to.wrapping_add(cell * heads.width + index);
                // SAFETY: the caller's promise.
                unsafe { store(to, S::load_f16(from.wrapping_add(2 * index))) };
            }
        }
    }

    #[inline(always)]
    unsafe fn score(&self, panel: &Panel<S>, cells: Range<usize>, ahead: &mut Range<usize>) {
        let width = self.attention.keys.width;
        let keys = self.keys.wrapping_add(cells.start * width);
        let scores = self.scores.wrapping_add(cells.start);
        let (keys, queries) =
            ((keys.cast_const(), [width, 1]), (panel.queries.cast_const(), width));
        // SAFETY: the caller's promise.
        unsafe { self.multiply(scores, cells.len(), None, keys, queries, ahead) }
    }

    /// Applies the soft cap and the mask.
    #[inline(always)]
    unsafe fn adjust(&self, panel: &Panel<S>, first: usize, cells: Range<usize>, plain: u64) {
        let attention = self.attention;
        // SAFETY: the caller's promise.
        unsafe {
            for cell in if attention.softcap == 0.0 { 0..0 } else { cells.clone() } {
                for scores in &mut *self.scores.add(cell) {
                    *scores = attention.capped::<S>(*scores);
                }
            }
            let masked = !plain & ((1 << cells.end) - (1 << cells.start));
            if masked == 0 {
                return;
            }
            let cells = masked.trailing_zeros() as usize..masked.ilog2() as usize + 1;
            let mut turned = [[0u16; 2 * MAX_LANES]; CELLS];
            for lane in 0..Self::WIDTH {
                let mask = attention.mask_at(panel.lanes[lane].0, first + cells.start);
                for (index, row) in turned[cells.clone()].iter_mut().enumerate() {
                    row[lane] = load(mask.wrapping_add(index));
                }
            }
            for cell in cells {
                for (side, scores) in (*self.scores.add(cell)).iter_mut().enumerate() {
                    let mask = S::load_f16(turned[cell][side * S::LANES..].as_ptr().cast());
                    *scores = S::mul_add(mask, (*panel.slope)[side], *scores);
                }
            }
        }
    }

    /// Turns scores into weights, and adds the weighted values to the outputs.
    #[inline(always)]
    unsafe fn accumulate(&self, panel: &Panel<S>, cells: Range<usize>, ahead: &mut Range<usize>) {
        let width = self.attention.values.width;
        // SAFETY: the caller's promise.
        unsafe {
            let scores = std::slice::from_raw_parts_mut(self.scores.add(cells.start), cells.len());
            let (before, mut sum) = (*panel.largest, *panel.sum);
            let (mut largest, mut decay) = (before, before);
            for row in &*scores {
                largest = [S::max(row[0], largest[0]), S::max(row[1], largest[1])];
            }
            for side in 0..2 {
                decay[side] = exp2::<S>(S::sub(before[side], largest[side]));
                sum[side] = S::mul(sum[side], decay[side]);
            }
            for row in &mut *scores {
                for side in 0..2 {
                    row[side] = exp2::<S>(S::sub(row[side], largest[side]));
                    sum[side] = S::add(sum[side], row[side]);
                }
            }
            (*panel.largest, *panel.sum) = (largest, sum);
            let values = (self.values.add(cells.start * width).cast_const(), [1, width]);
            let weights = (scores.as_ptr(), scores.len());
            self.multiply(panel.outputs, width, Some(decay), values, weights, ahead);
        }
    }

    #[inline(always)]
    unsafe fn finish(&self, panel: &Panel<S>) {
        let attention = self.attention;
        // SAFETY: the caller's promise.
        unsafe {
            for (octet, lanes) in panel.lanes[..panel.count].chunks(8).enumerate() {
                let part = |row: *mut Row<S>| row.cast::<[f32; 8]>().wrapping_add(octet);
                let scales = load(&(*part(panel.sum)).map(reciprocal));
                for first in (0..attention.values.width).step_by(8) {
                    let mut rows = [scales; 8];
                    for index in 0..8 {
                        rows[index] =
                            Avx2::mul(load(part(panel.outputs.add(first + index))), scales);
                    }
                    for (&(token, head), row) in lanes.iter().zip(transpose(rows)) {
                        store(attention.output_at(token, head).add(first), row);
                    }
                }
            }
        }
    }

    /// For each `i` below `count`: `to[i] = decay * to[i] + Σ scalars[i, j] * rows[j]`, over `j` below
    /// `depth`. `strides` are those of `i` and `j`. Without a decay, `to` is not read. Meanwhile it
    /// prefetches the cells `ahead`.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        to: *mut Row<S>,
        count: usize,
        decay: Option<Row<S>>,
        (scalars, strides): (*const f32, [usize; 2]),
        (rows, depth): (*const Row<S>, usize),
        ahead: &mut Range<usize>,
    ) {
        let mut done = 0;
        unroll!(height in [6, 4, 2, 1] {
            while count - done >= height {
                self.prefetch_cells(ahead);
                let (to, scalars) = (to.wrapping_add(done), scalars.wrapping_add(done * strides[0]));
                // SAFETY: the caller's promise.
                unsafe {
                    let mut sums = [[S::splat(0.0); 2]; 6];
                    for step in 0..depth {
                        let row: Row<S> = load(rows.wrapping_add(step));
                        for index in 0..height {
                            let at = index.wrapping_mul(strides[0]).wrapping_add(step.wrapping_mul(strides[1]));
                            let scalar = S::splat(load(scalars.wrapping_add(at)));
                            for side in 0..2 {
                                sums[index][side] = S::mul_add(row[side], scalar, sums[index][side]);
                            }
                        }
                    }
                    for index in 0..height {
                        if let Some(decay) = decay {
                            let old: Row<S> = load(to.wrapping_add(index));
                            for side in 0..2 {
                                sums[index][side] = S::mul_add(old[side], decay[side], sums[index][side]);
                            }
                        }
                        store(to.wrapping_add(index), sums[index]);
                    }
                }
                done += height;
            }
        });
    }
}

//! Attention for prompts. Each lane holds a query, so the softmax needs no horizontal step, and
//! keys and values are converted once for a whole block of queries.
//!
//! Every function here has the requirements of [`Attention::run`], and needs `S`.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::cells::{CELLS, Cells, KEY_BITS, VALUE_BITS};
use super::{Attention, NO_SCORE, reciprocal};
use crate::simd::{
    Avx2, MAX_LANES, ROUNDER, Simd, TINY, compiled_for, exp2, load, prefetch_far,
    prefetch_to_write, store, transpose, unroll, winograd,
};
use crate::team::{LINE, Regions, Team};

/// The most queries in a block.
const QUERIES: usize = 192;
/// What a query's magnitudes add up to, so that its product with any key fits 32 bits. The slack is
/// for rounding.
const QUERY_SUM: f32 = 0.98 * (i32::MAX >> KEY_BITS) as f32;
/// So that a query plus a key fits a word.
const MAX_QUERY: f32 = (i16::MAX as i32 - (1 << KEY_BITS)) as f32;
/// The largest weight in a tile, so that a sum of weighted values fits 32 bits.
const MAX_WEIGHT: f32 = ((i32::MAX >> VALUE_BITS) as usize / CELLS - 1) as f32;
/// A panel's rows besides its queries and outputs.
const STATE_ROWS: usize = 4;

/// A float for each query of a *panel*.
type Row<S> = [<S as Simd>::Floats; 2];

/// Bytes of scratch memory for each thread.
fn workspace_bytes(attention: &Attention) -> usize {
    let widths = attention.keys.width + attention.values.width;
    Cells::bytes(attention) + 4 * (QUERIES * (widths + STATE_ROWS) + CELLS * 2 * MAX_LANES)
}

fn regions(attention: &Attention, threads: usize) -> (usize, usize) {
    let mut regions = Regions::new(threads);
    (regions.add::<u8>(threads * workspace_bytes(attention)), regions.size())
}

pub fn scratch_size(attention: &Attention, threads: usize) -> usize {
    regions(attention, threads).1
}

pub unsafe fn run<S: Simd, const WINOGRAD: bool>(attention: &Attention, team: &Team<'_>) {
    let queries = attention.tokens * attention.group();
    let share = (queries * attention.kv_heads).div_ceil(4 * team.size);
    let size = share.min(QUERIES).next_multiple_of(2 * S::LANES);
    let blocks = queries.div_ceil(size);
    let workspace = regions(attention, team.size).0 + team.index * workspace_bytes(attention);
    let cells = Cells::new(attention, team.region(workspace));
    let scores = team.region(workspace + Cells::bytes(attention));
    // SAFETY: the caller's promise. Each block goes to one thread, which has its own workspace.
    unsafe {
        for unit in team.queue(blocks * attention.kv_heads) {
            // Late tokens see the most cells, so they go first.
            let first = (blocks - 1 - unit / attention.kv_heads) * size;
            let block = Block::<S, WINOGRAD> {
                attention,
                kv_head: unit % attention.kv_heads,
                queries: first..queries.min(first + size),
                cells,
                scores,
            };
            compiled_for!(S, block.run());
        }
    }
}

/// Queries of one head of the cache, counted by token and then by head within the group.
struct Block<'a, S: Simd, const WINOGRAD: bool> {
    attention: &'a Attention,
    kv_head: usize,
    queries: Range<usize>,
    cells: Cells,
    /// A row for each cell of a tile. The panels' state follows.
    scores: *mut Row<S>,
}

/// Two vectors of queries, and their running state.
struct Panel<S: Simd> {
    /// Each lane's token and head. Spare lanes repeat the last query.
    lanes: [(usize, usize); 2 * MAX_LANES],
    count: usize,
    /// Pairs of words, once `begin` has rounded them, in units of `scale`.
    queries: *mut Row<S>,
    scale: *mut Row<S>,
    outputs: *mut Row<S>,
    largest: *mut Row<S>,
    sum: *mut Row<S>,
    slope: *mut Row<S>,
}

impl<S: Simd, const WINOGRAD: bool> Block<'_, S, WINOGRAD> {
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
                        compiled_for!(Avx2, {
                            self.cells.fill(attention, self.kv_head, first);
                            let count =
                                if WINOGRAD { CELLS.min(attention.cells - first) } else { 0 };
                            self.cells.correct_keys(count, attention.keys.width);
                        });
                    }
                    // Values lie in pairs of cells.
                    let cells = seen.trailing_zeros() as usize & !1..seen.ilog2() as usize + 1;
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
        let queries =
            self.scores.wrapping_add(CELLS + index * (keys.width + values.width + STATE_ROWS));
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
            scale: rest.wrapping_add(3),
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
        for cell in cells.take(2) {
            self.attention.prefetch_cell(cell, self.kv_head);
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
            self.round_queries(panel);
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

    #[inline(always)]
    unsafe fn round_queries(&self, panel: &Panel<S>) {
        let width = self.attention.keys.width;
        // SAFETY: the caller's promise.
        unsafe {
            for side in 0..2 {
                let column = |index: usize| &raw mut (*panel.queries.add(index))[side];
                let (mut largest, mut sum) = (S::splat(TINY), S::splat(TINY));
                for index in 0..width {
                    largest = S::max(largest, S::abs(*column(index)));
                    sum = S::add(sum, S::abs(*column(index)));
                }
                let gain = S::div(S::splat(MAX_QUERY), largest);
                let gain = S::min(gain, S::div(S::splat(QUERY_SUM), sum));
                (*panel.scale)[side] = S::div(S::splat(1.0), gain);
                for pair in 0..width / 2 {
                    store(
                        column(pair),
                        words::<S>([*column(2 * pair), *column(2 * pair + 1)], gain),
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
                prefetch_far(self.attention.mask_at(token, first + CELLS + 16 * part));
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
    unsafe fn score(&self, panel: &Panel<S>, cells: Range<usize>, ahead: &mut Range<usize>) {
        let pairs = self.attention.keys.width / 2;
        // SAFETY: the caller's promise.
        unsafe {
            let (scores, scale, scales) = (self.scores, *panel.scale, &(*self.cells.scales).keys);
            let keys =
                (self.cells.keys.cast_const(), [pairs, 1], self.cells.corrections.cast_const());
            self.multiply(
                cells,
                keys,
                (panel.queries, pairs),
                ahead,
                #[inline(always)]
                |cell, side, sums| {
                    let unit = S::mul(scale[side], S::splat(*scales.as_ptr().add(cell)));
                    (*scores.add(cell))[side] = S::mul(sums, unit);
                },
            );
        }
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
                    // A hidden cell's score is cleared first, since it may be NaN.
                    let hidden = S::round(S::min(S::sub(mask, mask), S::splat(1.0)));
                    let kept = S::and(load(scores), S::sub_ints(hidden, S::splat_int(1)));
                    *scores = S::mul_add(mask, (*panel.slope)[side], load(&kept));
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
            // A weight takes on its value's scale, so the largest one is that of the largest term.
            let (scales, mut top) = (&*self.cells.scales, [S::splat(NO_SCORE); 2]);
            for cell in cells.clone() {
                let scale = S::splat(scales.values[cell]);
                for side in 0..2 {
                    let score = &mut (*self.scores.add(cell))[side];
                    *score = S::add(*score, scale);
                    top[side] = S::max(*score, top[side]);
                }
            }
            if cells.end % 2 == 1 {
                *self.scores.add(cells.end) = [S::splat(f32::NEG_INFINITY); 2];
            }
            let (pairs, mut added) = (cells.start / 2..cells.end.div_ceil(2), [S::splat(0.0); 2]);
            for pair in pairs.clone() {
                for side in 0..2 {
                    let mut weights = top;
                    unroll!(half in [0, 1] {
                        let cell = 2 * pair + half;
                        weights[half] = exp2::<S>(S::sub((*self.scores.add(cell))[side], top[side]));
                        let gain = S::splat(*scales.value_gains.as_ptr().add(cell));
                        added[side] = S::mul_add(weights[half], gain, added[side]);
                    });
                    let words = words::<S>(weights, S::splat(MAX_WEIGHT));
                    store(&raw mut (*self.scores.add(pair))[side], words);
                }
            }
            let (mut decay, mut unit) = (top, top);
            for side in 0..2 {
                let (largest, sum) = (&mut (*panel.largest)[side], &mut (*panel.sum)[side]);
                let before = std::mem::replace(largest, S::max(top[side], *largest));
                let share = exp2::<S>(S::sub(top[side], *largest));
                decay[side] = exp2::<S>(S::sub(before, *largest));
                unit[side] = S::mul(share, S::splat(MAX_WEIGHT.recip()));
                *sum = S::mul_add(added[side], share, S::mul(*sum, decay[side]));
            }
            let values = self.cells.values.add(pairs.start * width).cast_const();
            let corrections = self.cells.corrections.add(CELLS);
            for column in (0..if WINOGRAD { width } else { 0 }).step_by(S::LANES) {
                let found = winograd::corrections::<S>(values.add(column), width, pairs.len());
                store(corrections.add(column), found);
            }
            let values = (values, [1, width], corrections.cast_const());
            let (weights, outputs) = ((self.scores.add(pairs.start), pairs.len()), panel.outputs);
            self.multiply(
                0..width,
                values,
                weights,
                ahead,
                #[inline(always)]
                |column, side, sums| {
                    let output = &mut (*outputs.add(column))[side];
                    *output = S::mul_add(sums, unit[side], S::mul(*output, decay[side]));
                },
            );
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

    /// For each `i` in `range` and each side, gives `Σ scalars[i, j] · rows[j]` to `finish`, over
    /// `j` below `depth`. Both are pairs of words, `strides` are those of `i` and `j`, and each `i`
    /// has a correction for [`winograd`]. Meanwhile it prefetches the cells `ahead`.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        mut range: Range<usize>,
        (scalars, strides, corrections): (*const i32, [usize; 2], *const i32),
        (rows, depth): (*mut Row<S>, usize),
        ahead: &mut Range<usize>,
        finish: impl Fn(usize, usize, S::Floats),
    ) {
        let row = |step: usize| rows.wrapping_add(step).cast::<[S::Ints; 2]>();
        let doubled = if WINOGRAD { depth / 2 } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            let mut start = [S::splat_int(0); 2];
            for side in 0..2 {
                let pairs = rows.cast::<i32>().wrapping_add(side * S::LANES);
                start[side] = winograd::corrections::<S>(pairs, Self::WIDTH, 2 * doubled);
            }
            unroll!(height in [4, 2, 1] {
                while range.len() >= height {
                    self.prefetch_cells(ahead);
                    let scalars = scalars.wrapping_add(range.start * strides[0]);
                    let scalar = |index: usize, step: usize| {
                        let scalars = scalars.wrapping_add(index.wrapping_mul(strides[0]));
                        scalars.wrapping_add(step.wrapping_mul(strides[1]))
                    };
                    let mut sums = [start; 4];
                    for index in 0..if WINOGRAD { height } else { 0 } {
                        let correction = S::splat_int(*corrections.add(range.start + index));
                        for sum in &mut sums[index] {
                            *sum = S::add_ints(*sum, correction);
                        }
                    }
                    for step in (0..doubled).map(|step| 2 * step) {
                        let [first, second]: [[S::Ints; 2]; 2] = load(row(step));
                        for index in 0..height {
                            let even = S::splat_int(load(scalar(index, step)));
                            let odd = S::splat_int(load(scalar(index, step + 1)));
                            for side in 0..2 {
                                let sum = &mut sums[index][side];
                                let rows = [first[side], second[side]];
                                *sum = winograd::add::<S>(*sum, rows, [even, odd]);
                            }
                        }
                    }
                    for step in 2 * doubled..depth {
                        let row: [S::Ints; 2] = load(row(step));
                        for index in 0..height {
                            let scalar = S::splat_int(load(scalar(index, step)));
                            for side in 0..2 {
                                sums[index][side] = S::dot_pairs(sums[index][side], row[side], scalar);
                            }
                        }
                    }
                    for index in 0..height {
                        for side in 0..2 {
                            finish(range.start + index, side, S::to_floats(sums[index][side]));
                        }
                    }
                    range.start += height;
                }
            });
        }
    }
}

/// Rounds two vectors, each times `gain`, to a pair of words in each lane.
#[inline(always)]
unsafe fn words<S: Simd>([low, high]: [S::Floats; 2], gain: S::Floats) -> S::Ints {
    // SAFETY: the caller's promise.
    unsafe {
        let rounder = S::splat(ROUNDER);
        S::pair(load(&S::mul_add(low, gain, rounder)), load(&S::mul_add(high, gain, rounder)))
    }
}

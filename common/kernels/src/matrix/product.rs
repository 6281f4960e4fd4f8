//! Cuts a product into strips, and shares them among threads.

use std::ops::Range;
use std::slice;

use super::Matrix;
use super::strip::{Ahead, Job, Method, Strip, TILE};
use crate::team::{LINE, Regions, Team, part};

/// Prepared inputs that one pass over the weights may read, so that they stay in cache.
const BATCH_BYTES: usize = 256 << 10;
/// Room for two expanded panels.
const SLAB_BYTES: usize = 70 << 10;
/// With this many tokens for each thread, threads split the tokens and not the rows. ggml splits
/// other operations that way, and it is slow to hand data from core to core.
const OWN_TOKENS: usize = 64;
/// Up to this many bytes of weights for each thread, a barrier costs more than an uneven split does.
const SMALL_SHARE: usize = 2 << 20;

/// What one row of a product's result is made from.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The input row.
    pub input: usize,
    /// The matrix in the stack. If there is no such matrix, the row is left unwritten.
    pub matrix: usize,
}

/// Rows of inputs, each multiplied by one or more matrices of a stack.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// The shape of the weights.
    pub matrix: Matrix,
    /// The packed weights.
    pub weights: *const u8,
    /// The number of input rows.
    pub inputs: usize,
    /// Finds an input row, which has a float for each column of the matrix.
    pub input: &'a dyn Fn(usize) -> *const f32,
    /// The number of output rows.
    pub outputs: usize,
    /// Says how an output row is made.
    pub route: &'a dyn Fn(usize) -> Route,
    /// The output rows, end to end, each with a float for each row of the matrix.
    pub output: *mut f32,
}

/// Jobs that use one matrix, and are run in one pass over it.
#[derive(Clone)]
struct Batch {
    matrix: usize,
    jobs: Range<usize>,
}

struct Plan {
    method: &'static Method,
    /// Whether each thread prepares all the inputs for itself, and never waits for another.
    solo: bool,
    /// Columns that are multiplied in one go. Prepared inputs lie slab by slab.
    slab: usize,
    /// Bytes of one input in one slab.
    input_stride: usize,
    /// Bytes of all prepared inputs.
    prepared_bytes: usize,
    /// Bytes of one panel in one slab, once it is expanded.
    expanded_bytes: usize,
    batch_jobs: usize,
    // Offsets in the scratch memory.
    prepared: usize,
    expanded: usize,
    jobs: usize,
    ends: usize,
    batches: usize,
    batch_count: usize,
    size: usize,
}

impl Product<'_> {
    /// The bytes of scratch memory that a team of up to `threads` needs. It reads no data.
    pub fn scratch_size(&self, threads: usize) -> usize {
        self.plan(threads).size
    }

    fn plan(&self, threads: usize) -> Plan {
        let Matrix { table, columns, count, .. } = self.matrix;
        let method = table.method_for(self.outputs / count);
        let blocks = columns.div_ceil(method.block);
        let slabs = match method.expanded_bytes {
            0 => 1,
            bytes => blocks.div_ceil(SLAB_BYTES / (2 * bytes)),
        };
        let slab_blocks = blocks.div_ceil(slabs);
        let input_stride = slab_blocks * method.input_bytes;
        let prepared_bytes = (slabs * self.inputs * input_stride).next_multiple_of(LINE);
        // Weights are expanded again for each batch.
        let least_jobs = if method.expanded_bytes == 0 { 64 } else { 16 * table.lanes };
        let batch_jobs = (BATCH_BYTES / (slabs * input_stride)).max(least_jobs);
        let single = count == 1 && self.inputs == 1 && self.outputs == 1;
        let expanded_bytes = slab_blocks * method.expanded_bytes;
        let mut regions = Regions::new(threads);
        Plan {
            method,
            solo: single && self.matrix.size() <= threads * SMALL_SHARE,
            slab: slab_blocks * method.block,
            input_stride,
            prepared_bytes,
            expanded_bytes,
            batch_jobs,
            expanded: regions.add::<u8>(2 * expanded_bytes * threads),
            prepared: regions.add::<u8>(prepared_bytes * if single { threads } else { 1 }),
            jobs: regions.add::<Job>(self.outputs),
            ends: regions.add::<usize>(count),
            batches: regions.add::<Batch>(count + self.outputs / batch_jobs + threads),
            batch_count: regions.add::<usize>(1),
            size: regions.size(),
        }
    }

    /// Does this thread's share. The result is complete once every thread has returned.
    ///
    /// # Safety
    /// The team is valid, with [`scratch_size`](Self::scratch_size) bytes. Every pointer covers
    /// what its field describes, and routes name inputs that exist. The output overlaps nothing
    /// else, and nothing but the team uses it or writes to the rest during the call.
    pub unsafe fn run(&self, team: &Team<'_>) {
        let plan = self.plan(team.size);
        let mut prepared = team.region::<u8>(plan.prepared);
        // SAFETY: the caller's promise. Before the queue's barrier each thread writes only its own
        // inputs, and the first one the lists; after it these are only read, and each thread
        // writes only the outputs of the panels and jobs that it was given.
        unsafe {
            if plan.solo {
                prepared = prepared.add(team.index * plan.prepared_bytes);
                self.prepare(&plan, 0..1, prepared);
                let (job, matrix) = (Job { input: 0, output: self.output }, (self.route)(0).matrix);
                if matrix == 0 {
                    self.multiply(&plan, team, prepared, 0, &[job], team.share(self.matrix.panels));
                }
                return;
            }
            self.prepare(&plan, team.share(self.inputs), prepared);
            if team.index == 0 {
                self.list_batches(&plan, team);
            }
            let pairs = self.matrix.panels.div_ceil(2);
            let count = || pairs * *team.region::<usize>(plan.batch_count);
            for mut run in team.shares(count) {
                while !run.is_empty() {
                    let batch = &*team.region::<Batch>(plan.batches).add(run.start / pairs);
                    let jobs = team.region::<Job>(plan.jobs).add(batch.jobs.start);
                    let jobs = slice::from_raw_parts(jobs, batch.jobs.len());
                    let first = run.start % pairs;
                    let taken = run.len().min(pairs - first);
                    let panels = 2 * first..self.matrix.panels.min(2 * (first + taken));
                    self.multiply(&plan, team, prepared, batch.matrix, jobs, panels);
                    run.start += taken;
                }
            }
        }
    }

    /// # Safety
    /// As for `run`, and no other thread uses these inputs' part of `prepared`.
    unsafe fn prepare(&self, plan: &Plan, inputs: Range<usize>, prepared: *mut u8) {
        for index in inputs {
            // SAFETY: the caller's promise.
            unsafe {
                let input = slice::from_raw_parts((self.input)(index), self.matrix.columns);
                for (slab, columns) in input.chunks(plan.slab).enumerate() {
                    let offset = (slab * self.inputs + index) * plan.input_stride;
                    (plan.method.prepare)(columns, prepared.add(offset));
                }
            }
        }
    }

    /// Sorts the output rows by their matrix, and cuts them into batches.
    ///
    /// # Safety
    /// As for `run`, and no other thread uses the lists.
    unsafe fn list_batches(&self, plan: &Plan, team: &Team<'_>) {
        let routes = || (0..self.outputs).map(self.route).enumerate();
        // SAFETY: the plan has room for a count for each matrix, a job for each output, and each
        // matrix's full batches and one more, or up to one more for each thread.
        unsafe {
            let ends = team.region::<usize>(plan.ends);
            ends.write_bytes(0, self.matrix.count);
            let ends = slice::from_raw_parts_mut(ends, self.matrix.count);
            for (_, route) in routes() {
                if let Some(count) = ends.get_mut(route.matrix) {
                    *count += 1;
                }
            }
            let (mut start, mut batches) = (0, 0);
            for (matrix, slot) in ends.iter_mut().enumerate() {
                let end = start + std::mem::replace(slot, start);
                let mut count = (end - start).div_ceil(plan.batch_jobs);
                if self.matrix.count == 1 && end >= OWN_TOKENS * team.size {
                    count = count.next_multiple_of(team.size);
                }
                for index in 0..count {
                    let tiles = part((end - start).div_ceil(TILE), index, count);
                    let jobs = start + TILE * tiles.start..end.min(start + TILE * tiles.end);
                    team.region::<Batch>(plan.batches).add(batches).write(Batch { matrix, jobs });
                    batches += 1;
                }
                start = end;
            }
            team.region::<usize>(plan.batch_count).write(batches);
            for (index, Route { input, matrix }) in routes() {
                if let Some(next) = ends.get_mut(matrix) {
                    let output = self.output.add(index * self.matrix.rows);
                    team.region::<Job>(plan.jobs).add(*next).write(Job { input, output });
                    *next += 1;
                }
            }
        }
    }

    /// # Safety
    /// As for `run`. The inputs are prepared, and no other thread has these jobs and panels.
    unsafe fn multiply(
        &self,
        plan: &Plan,
        team: &Team<'_>,
        prepared: *const u8,
        matrix: usize,
        jobs: &[Job],
        panels: Range<usize>,
    ) {
        let Matrix { table, columns, rows, .. } = self.matrix;
        let (method, panel_bytes) = (plan.method, self.matrix.panel_bytes());
        let weights = self.weights.wrapping_add(matrix * self.matrix.panels * panel_bytes);
        let slab_bytes = plan.slab / table.block * table.packed_bytes;
        let steps = plan.slab / method.ahead_columns * jobs.len().div_ceil(TILE);
        let step = slab_bytes.div_ceil(steps).min(method.ahead_lines * LINE);
        let pairs = panels.len().div_ceil(2);
        // Memory delivers two distant streams faster than one, but neighbours share output lines.
        let (stride, gap) = if method.streams { (1, pairs) } else { (2, 1) };
        let expanded = [0, 1].map(|side| {
            team.region::<u8>(plan.expanded + (2 * team.index + side) * plan.expanded_bytes)
        });

        for pair in 0..pairs {
            let first = panels.start + pair * stride;
            // A panel without a partner stands in for it, and those results are dropped.
            let second = Some(first + gap).filter(|second| panels.contains(second));
            let sides = [first, second.unwrap_or(first)];
            let mut rows =
                sides.map(|at| (at * table.lanes, table.lanes.min(rows - at * table.lanes)));
            rows[1].1 *= usize::from(second.is_some());
            let starts = sides.map(|panel| weights.wrapping_add(panel * panel_bytes));

            let (mut slab, mut done) = (0, 0);
            while done < columns {
                let width = plan.slab.min(columns - done);
                done += width;
                let next =
                    if done < columns { (slab + 1) * slab_bytes } else { stride * panel_bytes };
                let mut strip = Strip {
                    panels: starts.map(|start| start.wrapping_add(slab * slab_bytes)),
                    rows,
                    columns: width,
                    inputs: prepared.wrapping_add(slab * self.inputs * plan.input_stride),
                    input_stride: plan.input_stride,
                    jobs,
                    accumulate: slab > 0,
                };
                let mut ahead =
                    Ahead { panels: starts.map(|start| start.wrapping_add(next)), step };
                // SAFETY: the caller's promise, and the plan made slabs that fit.
                unsafe {
                    let mut run = method.run;
                    if method.expanded_bytes > 0 {
                        let expand = |side: usize| {
                            (method.expand)(strip.panels[side], width, expanded[side])
                        };
                        match (expand(0) && expand(1), method.fallback) {
                            (false, Some(fallback)) => run = fallback,
                            _ => strip.panels = expanded.map(<*mut u8>::cast_const),
                        }
                    }
                    run(&strip, &mut ahead);
                }
                slab += 1;
            }
        }
    }
}

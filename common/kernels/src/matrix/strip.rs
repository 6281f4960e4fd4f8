//! Runs a kernel over two panels and any number of tokens.

use std::mem::MaybeUninit;

use super::format::CHUNK;
use crate::simd::{
    MAX_LANES, Simd, compiled_for, load, prefetch, prefetch_far, prefetch_to_write, store,
};
use crate::team::LINE;

/// The most tokens in a tile.
pub const TILE: usize = 4;

/// A tile's sums: for each token, a vector for each of the two panels.
pub type Sums<S, const TOKENS: usize> = [[<S as Simd>::Floats; 2]; TOKENS];

/// One way to multiply. All its functions need the processor to have `S`.
pub trait Kernel<S: Simd> {
    /// Columns in a block of prepared inputs. Only a row's last block may be short.
    const BLOCK: usize;
    /// Bytes in a block of prepared inputs.
    const INPUT_BYTES: usize;
    /// Bytes that `expand` writes for a block, or zero if `tile` reads packed weights.
    const EXPANDED_BYTES: usize = 0;
    /// Whether `tile` prefetches its own panels with [`stream`], and not the next with [`Ahead`].
    const STREAMS: bool = false;
    /// The columns for which `tile` advances [`Ahead`] once.
    const AHEAD_COLUMNS: usize = CHUNK;
    /// The most cache lines of each panel that it then fetches.
    const AHEAD_LINES: usize = S::LANES / 8;

    /// Converts whole chunks of one token's input to the form that `tile` reads.
    unsafe fn prepare(input: &[f32], prepared: *mut u8);

    /// Converts `columns` of a packed panel to the form that `tile` reads. Returns whether that
    /// form is precise enough, which it always is for a method with no fallback.
    unsafe fn expand(_packed: *const u8, _columns: usize, _expanded: *mut u8) -> bool {
        true
    }

    /// Multiplies `columns` of two panels by as many of each input.
    unsafe fn tile<const TOKENS: usize>(
        panels: [*const u8; 2],
        inputs: [*const u8; TOKENS],
        columns: usize,
        ahead: &mut Ahead,
    ) -> Sums<S, TOKENS>;
}

type Run = unsafe fn(&Strip<'_>, &mut Ahead);

/// A [`Kernel`] without its type, so that threading and tiling are compiled once.
pub struct Method {
    pub block: usize,
    pub input_bytes: usize,
    pub expanded_bytes: usize,
    pub streams: bool,
    pub ahead_columns: usize,
    pub ahead_lines: usize,
    pub prepare: unsafe fn(&[f32], *mut u8),
    pub expand: unsafe fn(*const u8, usize, *mut u8) -> bool,
    pub run: Run,
    /// Reads packed panels whose expanded form is not precise enough.
    pub fallback: Option<Run>,
}

impl Method {
    pub const fn of<S: Simd, K: Kernel<S>>() -> Self {
        Self {
            block: K::BLOCK,
            input_bytes: K::INPUT_BYTES,
            expanded_bytes: K::EXPANDED_BYTES,
            streams: K::STREAMS,
            ahead_columns: K::AHEAD_COLUMNS,
            ahead_lines: K::AHEAD_LINES,
            prepare: K::prepare,
            expand: K::expand,
            run: run::<S, K>,
            fallback: None,
        }
    }

    /// `other` must read the same prepared inputs, and expand nothing.
    pub const fn or(self, other: Self) -> Self {
        Self { fallback: Some(other.run), ..self }
    }
}

/// One row of the result, and the input that it comes from.
#[derive(Clone, Copy)]
pub struct Job {
    pub input: usize,
    pub output: *mut f32,
}

/// Fetches the weights that come next from memory, a little at a time.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub panels: [*const u8; 2],
    pub step: usize,
}

impl Ahead {
    #[inline(always)]
    pub fn advance(&mut self, lines: usize) {
        for panel in &mut self.panels {
            for line in 0..lines {
                prefetch_far(panel.wrapping_add(line * LINE));
            }
            *panel = panel.wrapping_add(self.step);
        }
    }
}

/// Prefetches further down panels that are read in place, for a step of `bytes`.
///
/// Zen 4 reads fastest through its second-level cache, and Zen 3 straight into the first. On Zen 4,
/// a kernel that `unpacks` its weights gains from both.
#[inline(always)]
pub fn stream<S: Simd>(panels: [*const u8; 2], bytes: usize, unpacks: bool) {
    for line in 0..bytes.div_ceil(LINE) {
        for panel in panels {
            let line = panel.wrapping_add(line * LINE);
            if S::VNNI {
                prefetch_far(line.wrapping_add(768));
            }
            if unpacks || !S::VNNI {
                prefetch(line.wrapping_add(if S::VNNI { 128 } else { 1024 }));
            }
        }
    }
}

pub struct Strip<'a> {
    pub panels: [*const u8; 2],
    /// Each panel's first row, and how many of its rows exist.
    pub rows: [(usize, usize); 2],
    pub columns: usize,
    pub inputs: *const u8,
    pub input_stride: usize,
    pub jobs: &'a [Job],
    /// Whether the outputs hold the sums of earlier columns.
    pub accumulate: bool,
}

/// # Safety
/// The processor has `S`, and the strip describes memory in the forms that `K` reads.
unsafe fn run<S: Simd, K: Kernel<S>>(strip: &Strip<'_>, ahead: &mut Ahead) {
    let (tiles, rest) = strip.jobs.as_chunks::<TILE>();
    // SAFETY: the caller's promise.
    unsafe {
        if !tiles.is_empty() {
            run_tiles::<S, K, TILE>(strip, tiles, ahead);
        }
        match *rest {
            [a] => run_tiles::<S, K, 1>(strip, &[[a]], ahead),
            [a, b] => run_tiles::<S, K, 2>(strip, &[[a, b]], ahead),
            [a, b, c] => run_tiles::<S, K, 3>(strip, &[[a, b, c]], ahead),
            _ => {}
        }
    }
}

/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn run_tiles<S: Simd, K: Kernel<S>, const TOKENS: usize>(
    strip: &Strip<'_>,
    tiles: &[[Job; TOKENS]],
    resumed: &mut Ahead,
) {
    // SAFETY: the caller's promise. Only rows that exist are written.
    unsafe {
        compiled_for!(S, {
            // Copied, or they would be read again after every store.
            let Strip {
                panels, rows, columns, inputs: first_input, input_stride, accumulate, ..
            } = *strip;
            let input = |job: &Job| first_input.wrapping_add(job.input * input_stride);
            let plain = !accumulate && rows[0].1 + rows[1].1 == 2 * S::LANES;
            let mut ahead = *resumed;
            for (index, jobs) in tiles.iter().enumerate() {
                if let Some(next) = tiles.get(index + 1) {
                    for token in 0..TOKENS {
                        for line in 0..4 {
                            prefetch(input(&next[token]).wrapping_add(line * LINE));
                        }
                    }
                }
                let mut inputs = [first_input; TOKENS];
                for token in 0..TOKENS {
                    inputs[token] = input(&jobs[token]);
                    for (first, _) in rows {
                        prefetch_to_write(jobs[token].output.wrapping_add(first));
                    }
                }
                let sums = K::tile(panels, inputs, columns, &mut ahead);
                for token in 0..TOKENS {
                    let output = jobs[token].output;
                    for (side, (first, count)) in rows.into_iter().enumerate() {
                        let (output, sums) = (output.wrapping_add(first), sums[token][side]);
                        match plain {
                            true => store(output, sums),
                            false => write::<S>(output, sums, count, accumulate),
                        }
                    }
                }
            }
            *resumed = ahead;
        })
    }
}

/// # Safety
/// The processor has `S`, and `output` is valid for `count` floats, at most a vector's.
#[inline(always)]
unsafe fn write<S: Simd>(output: *mut f32, sums: S::Floats, count: usize, accumulate: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        if count == S::LANES {
            return store(output, if accumulate { S::add(load(output), sums) } else { sums });
        }
        let mut lanes = MaybeUninit::<[f32; MAX_LANES]>::uninit();
        store(lanes.as_mut_ptr(), sums);
        write_some(output, std::slice::from_raw_parts(lanes.as_ptr().cast(), count), accumulate);
    }
}

/// # Safety
/// `output` is valid for as many floats as `sums` has.
#[cold]
#[inline(never)]
unsafe fn write_some(output: *mut f32, sums: &[f32], accumulate: bool) {
    for (row, sum) in sums.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { *output.add(row) = if accumulate { *output.add(row) + sum } else { *sum } };
    }
}

//! Packed weights, and products with them.

mod bytes;
mod floats;
mod format;
mod groups;
mod layout;
mod product;
mod rescaled;
mod strip;
mod words;

use std::ops::Range;

pub use format::Format;
pub use product::{Product, Route};

use self::bytes::{Bytes, CACHED, EXPANDED, STREAMED};
use self::floats::Floats;
use self::format::{MAX_FILE_BYTES, Spec};
use self::groups::Groups;
use self::rescaled::Rescaled;
use self::strip::{Method, TILE};
use self::words::Words;
use crate::simd::{Avx2, Avx512, Simd};
use crate::{InstructionSet, dispatch};

/// Everything that depends on the format and the instruction set.
struct Table {
    lanes: usize,
    block: usize,
    file_bytes: usize,
    /// Of one block of a panel.
    packed_bytes: usize,
    pack: unsafe fn(&[u8], &mut [u8], usize),
    unpack: unsafe fn(&mut [u8], &[u8], usize),
    /// Each with the tokens from which it is the fastest, in rising order. The first reads packed
    /// weights straight from memory. Others read them from the cache, and may expand them first.
    methods: &'static [(usize, Method)],
}

impl Table {
    const fn new<S: Simd, F: Spec>(methods: &'static [(usize, Method)]) -> Self {
        Self {
            lanes: S::LANES,
            block: F::BLOCK,
            file_bytes: F::FILE_BYTES,
            packed_bytes: F::PACKED_BYTES * S::LANES,
            pack: layout::pack::<S, F>,
            unpack: layout::unpack::<S, F>,
            methods,
        }
    }

    const fn quantised<S: Simd, F: Spec>() -> Self {
        let groups = const {
            &[
                (0, Method::of::<Avx2, Groups<0>>()),
                (TILE + 1, Method::of::<Avx2, Groups<2>>()),
                (8 * TILE, Method::of::<Avx2, Groups<1>>()),
            ]
        };
        let bytes = const {
            &[
                (0, Method::of::<Avx2, Bytes<Avx2, F, STREAMED>>()),
                (2 * TILE + 1, Self::expanded::<Avx2, F>()),
            ]
        };
        // VNNI leaves other ports free to unpack weights again for each tile.
        let vnni = const {
            &[
                (0, Method::of::<Avx512, Bytes<Avx512, F, STREAMED>>()),
                (TILE + 1, Method::of::<Avx512, Bytes<Avx512, F, CACHED>>()),
                (
                    32 * TILE,
                    if Bytes::<Avx512, F, CACHED>::RESCALABLE {
                        Rescaled::<F>::METHOD
                    } else {
                        Self::expanded::<Avx512, F>()
                    },
                ),
            ]
        };
        Self::new::<S, F>(match (S::VNNI, F::BITS) {
            (true, 8) => vnni.split_at(2).0,
            (true, _) => vnni,
            (false, 8) => groups,
            (false, _) => bytes,
        })
    }

    const fn expanded<S: Simd, F: Spec>() -> Method {
        Method::of::<S, Bytes<S, F, EXPANDED>>()
    }

    const fn floats<S: Simd, F: Spec, const WINOGRAD: bool>() -> Self {
        let methods = const {
            &[
                (0, Method::of::<S, Floats<F>>()),
                (if S::VNNI { 20 } else { 12 }, Method::of::<S, Words<F, WINOGRAD>>()),
            ]
        };
        Self::new::<S, F>(methods)
    }

    fn method_for(&self, tokens: usize) -> &'static Method {
        &self.methods[self.methods.partition_point(|&(least, _)| least <= tokens) - 1].1
    }

    fn of<S: Simd>(format: Format, spare_adders: bool) -> &'static Self {
        match format {
            Format::Q4_0 => const { &Self::quantised::<S, format::Q4_0>() },
            Format::Q5_0 => const { &Self::quantised::<S, format::Q5_0>() },
            Format::Q8_0 => const { &Self::quantised::<S, format::Q8_0>() },
            Format::Q4_K => const { &Self::quantised::<S, format::Q4_K>() },
            Format::Q5_K => const { &Self::quantised::<S, format::Q5_K>() },
            Format::Q6_K => const { &Self::quantised::<S, format::Q6_K>() },
            Format::F16 if spare_adders => const { &Self::floats::<S, format::F16, true>() },
            Format::F16 => const { &Self::floats::<S, format::F16, false>() },
            Format::BF16 if spare_adders => const { &Self::floats::<S, format::BF16, true>() },
            Format::BF16 => const { &Self::floats::<S, format::BF16, false>() },
        }
    }
}

/// The shape and packed layout of a weight matrix, or of a stack of them such as a layer's experts.
#[derive(Clone, Copy)]
pub struct Matrix {
    table: &'static Table,
    columns: usize,
    rows: usize,
    count: usize,
    /// In each matrix of the stack.
    panels: usize,
    /// In each row.
    blocks: usize,
}

impl Matrix {
    /// `None` if an extent is zero, or a row is not a whole number of the format's blocks. A block
    /// of floats has 32 columns.
    pub fn new(
        set: InstructionSet,
        format: Format,
        [columns, rows, count]: [usize; 3],
    ) -> Option<Self> {
        let table = dispatch!(set, S => Table::of::<S>(format, set.spare_adders));
        let (panels, blocks) = (rows.div_ceil(table.lanes), columns / table.block);
        let size =
            [blocks, count, table.packed_bytes].into_iter().try_fold(panels, usize::checked_mul)?;
        (size > 0 && blocks * table.block == columns).then_some(Self {
            table,
            columns,
            rows,
            count,
            panels,
            blocks,
        })
    }

    /// Its packed size in bytes. Rows are padded to a multiple of 8 or 16.
    pub fn size(&self) -> usize {
        self.count * self.panels * self.panel_bytes()
    }

    fn panel_bytes(&self) -> usize {
        self.blocks * self.table.packed_bytes
    }

    /// The parts of the packed form that contain padding, which should be zeroed before a `write`.
    pub fn padded_parts(&self) -> impl Iterator<Item = Range<usize>> {
        let (panel, whole) = (self.panel_bytes(), self.panels * self.panel_bytes());
        let padded = if self.rows.is_multiple_of(self.table.lanes) { 0 } else { self.count };
        (1..=padded).map(move |index| index * whole - panel..index * whole)
    }

    /// Packs bytes that lie at `offset` in ggml's layout.
    ///
    /// # Panics
    /// If they reach past the matrix's end, or `packed` is shorter than [`size`](Self::size).
    pub fn write(&self, packed: &mut [u8], offset: usize, file: &[u8]) {
        let Table { pack, unpack, file_bytes, .. } = *self.table;
        for Piece { range, at, lane, within } in self.pieces(offset, file.len()) {
            let (file, panel) = (&file[range], &mut packed[at]);
            let mut block = [0; MAX_FILE_BYTES];
            // SAFETY: an `InstructionSet` chose the table.
            unsafe {
                if file.len() < file_bytes {
                    unpack(&mut block[..file_bytes], panel, lane);
                    block[within..][..file.len()].copy_from_slice(file);
                }
                pack(
                    if file.len() < file_bytes { &block[..file_bytes] } else { file },
                    panel,
                    lane,
                );
            }
        }
    }

    /// The inverse of [`write`](Self::write).
    ///
    /// # Panics
    /// As for `write`.
    pub fn read(&self, packed: &[u8], offset: usize, file: &mut [u8]) {
        let Table { unpack, file_bytes, .. } = *self.table;
        for Piece { range, at, lane, within } in self.pieces(offset, file.len()) {
            let (file, panel) = (&mut file[range], &packed[at]);
            let mut block = [0; MAX_FILE_BYTES];
            let whole = if file.len() < file_bytes { &mut block[..file_bytes] } else { &mut *file };
            // SAFETY: an `InstructionSet` chose the table.
            unsafe { unpack(whole, panel, lane) };
            if file.len() < file_bytes {
                file.copy_from_slice(&block[within..][..file.len()]);
            }
        }
    }

    /// Cuts a range of ggml's layout into runs of one row's blocks, and parts of single blocks.
    fn pieces(&self, offset: usize, length: usize) -> impl Iterator<Item = Piece> {
        let Table { lanes, file_bytes, packed_bytes, .. } = *self.table;
        let mut done = 0;
        std::iter::from_fn(move || {
            let (index, within) = ((offset + done) / file_bytes, (offset + done) % file_bytes);
            let (row, block) = (index / self.blocks, index % self.blocks);
            let whole = if within == 0 { (length - done) / file_bytes } else { 0 };
            let blocks = whole.clamp(1, self.blocks - block);
            let range = done..length.min(done + blocks * file_bytes - within);
            done = range.end;
            let panel = row / self.rows * self.panels + row % self.rows / lanes;
            let start = (panel * self.blocks + block) * packed_bytes;
            let (at, lane) = (start..start + blocks * packed_bytes, row % self.rows % lanes);
            (!range.is_empty()).then_some(Piece { range, at, lane, within })
        })
    }
}

struct Piece {
    /// Among the caller's bytes.
    range: Range<usize>,
    /// Among the packed ones.
    at: Range<usize>,
    lane: usize,
    /// Where it starts in its first block.
    within: usize,
}

//! The packed layout.
//!
//! A *panel* has one row for each lane, and is a run of blocks. Within a block each field holds
//! all the rows side by side, so one load serves every row and no sum is ever horizontal.
//!
//! A chunk of values is eight quads. With 8 bits, each quad is a vector. With fewer, four vectors
//! hold the low nibbles of two quads each, and one or two more hold the high bits of all eight.
//! 16-bit floats lie column by column.

use super::format::{Block, CHUNK, Spec};
use crate::simd::{Simd, compiled_for, load};

/// Packs blocks in the file's layout into row `lane` of as many blocks of a panel.
///
/// # Safety
/// The processor has `S`.
pub unsafe fn pack<S: Simd, F: Spec>(file: &[u8], panel: &mut [u8], lane: usize) {
    let blocks = panel.chunks_exact_mut(F::PACKED_BYTES * S::LANES);
    // SAFETY: the caller's promise.
    unsafe {
        compiled_for!(S, {
            let mut block = Block::ZERO;
            for (file, packed) in file.chunks_exact(F::FILE_BYTES).zip(blocks) {
                block.decode::<F>(file);
                for chunk in block.values.as_chunks_mut().0.iter_mut().take(F::BLOCK / CHUNK) {
                    to_planes::<F>(chunk);
                }
                each_field::<S, F>(&mut block, lane, |field, at| {
                    packed[at..at + field.len()].copy_from_slice(field)
                });
            }
        })
    }
}

/// The inverse of [`pack`].
///
/// # Safety
/// The processor has `S`.
pub unsafe fn unpack<S: Simd, F: Spec>(file: &mut [u8], panel: &[u8], lane: usize) {
    let blocks = panel.chunks_exact(F::PACKED_BYTES * S::LANES);
    // SAFETY: the caller's promise.
    unsafe {
        compiled_for!(S, {
            let mut block = Block::ZERO;
            for (file, packed) in file.chunks_exact_mut(F::FILE_BYTES).zip(blocks) {
                each_field::<S, F>(&mut block, lane, |field, at| {
                    field.copy_from_slice(&packed[at..at + field.len()])
                });
                for chunk in block.values.as_chunks_mut().0.iter_mut().take(F::BLOCK / CHUNK) {
                    from_planes::<F>(chunk);
                }
                block.encode::<F>(file);
            }
        })
    }
}

/// Visits each piece of a row's block, with its offset in the packed block.
#[inline(always)]
fn each_field<S: Simd, F: Spec>(
    block: &mut Block,
    lane: usize,
    mut visit: impl FnMut(&mut [u8], usize),
) {
    let lane = lane % S::LANES;
    macro_rules! pieces {
        ($bytes:expr, $start:expr, $width:expr) => {
            for (index, piece) in $bytes.chunks_exact_mut($width).enumerate() {
                visit(piece, ($start + index * $width) * S::LANES + lane * $width);
            }
        };
    }
    pieces!(block.scales[..2 * F::SCALES], 0, 2);
    pieces!(block.factors[..F::FACTORS], F::FACTORS_AT, 1);
    pieces!(block.mins[..F::MINS], F::MINS_AT, 2);
    let (bytes, width) = (CHUNK * F::BITS / 8, if F::BITS == 16 { 2 } else { 4 });
    for chunk in 0..F::BLOCK / CHUNK {
        pieces!(block.values[chunk * CHUNK..][..bytes], F::VALUES_AT + chunk * bytes, width);
    }
}

const NIBBLES: u32 = 0x0F0F_0F0F;

/// Where a quad's bits above the fourth are kept: the vector, the shift and the unshifted mask.
#[inline(always)]
const fn high_bits(bits: usize, quad: usize) -> (usize, u32, u32) {
    let position = quad * (bits - 4);
    (4 + position / 8, position as u32 % 8, 0x0101_0101 * ((1 << (bits - 4)) - 1))
}

/// Turns a chunk's values into its lane of each vector, in place.
#[inline(always)]
fn to_planes<F: Spec>(chunk: &mut [u8; CHUNK]) {
    map_quads::<F>(chunk, |quads, planes| {
        for quad in 0..8 {
            planes[quad / 2] |= (quads[quad] & NIBBLES) << (quad % 2 * 4);
            let (plane, shift, mask) = high_bits(F::BITS, quad);
            planes[plane] |= (quads[quad] >> 4 & mask) << shift;
        }
    });
}

#[inline(always)]
fn from_planes<F: Spec>(chunk: &mut [u8; CHUNK]) {
    map_quads::<F>(chunk, |planes, quads| {
        for quad in 0..8 {
            let (plane, shift, mask) = high_bits(F::BITS, quad);
            quads[quad] = planes[quad / 2] >> (quad % 2 * 4) & NIBBLES;
            quads[quad] |= (planes[plane] >> shift & mask) << 4;
        }
    });
}

/// Applies `map` if values are narrower than a byte.
#[inline(always)]
fn map_quads<F: Spec>(chunk: &mut [u8; CHUNK], map: impl Fn(&[u32; 8], &mut [u32; 8])) {
    if F::BITS < 8 {
        let quads = chunk.as_chunks_mut().0;
        let mut mapped = [0; 8];
        map(&std::array::from_fn(|quad| u32::from_le_bytes(quads[quad])), &mut mapped);
        quads.iter_mut().zip(mapped).for_each(|(bytes, quad)| *bytes = quad.to_le_bytes());
    }
}

/// Reads one quad of every row, as bytes.
///
/// # Safety
/// The processor has `S`, and `chunk` points to a packed chunk.
#[inline(always)]
pub unsafe fn load_quad<S: Simd, F: Spec>(chunk: *const u8, quad: usize) -> S::Ints {
    // SAFETY: a chunk has as many vectors as its values have bits.
    unsafe {
        if F::BITS == 8 {
            return load(chunk.wrapping_add(quad * S::BYTES));
        }
        let low = load(chunk.wrapping_add(quad / 2 * S::BYTES));
        let low = S::and(S::shift_words(low, quad as i32 % 2 * -4), S::splat_int(NIBBLES as i32));
        if F::BITS == 4 {
            return low;
        }
        let (plane, shift, mask) = high_bits(F::BITS, quad);
        let high = S::shift_words(load(chunk.wrapping_add(plane * S::BYTES)), 4 - shift as i32);
        S::or(low, S::and(high, S::splat_int((mask << 4) as i32)))
    }
}

//! ggml's weight formats, and their blocks as plain numbers.

/// How weights are stored in a GGUF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types, missing_docs)]
pub enum Format {
    Q4_0,
    Q5_0,
    Q8_0,
    Q4_K,
    Q5_K,
    Q6_K,
    F16,
    BF16,
}

/// The columns that kernels take in one step. Every block is a whole number of chunks.
pub const CHUNK: usize = 32;

/// A format at compile time. A weight is `scale * factor * (value - OFFSET) - min_scale * min`,
/// where a block has one of each scale, and each run of columns in it has a factor and a min.
pub trait Spec: 'static {
    const FORMAT: Format;
    const BITS: usize;
    const OFFSET: i32;
    /// Factors in a block.
    const FACTORS: usize;
    /// Mins in a block.
    const MINS: usize;
    /// Bytes of a block in a file.
    const FILE_BYTES: usize;

    /// Columns in a block.
    const BLOCK: usize = if Self::FACTORS == 0 { CHUNK } else { 256 };
    /// 16-bit scales in a block.
    const SCALES: usize = (Self::BITS < 16) as usize + (Self::MINS > 0) as usize;

    // Where each field starts in a packed block, and where the block ends, in bytes for each row.
    const FACTORS_AT: usize = 2 * Self::SCALES;
    const MINS_AT: usize = Self::FACTORS_AT + Self::FACTORS;
    const VALUES_AT: usize = Self::MINS_AT + Self::MINS;
    const PACKED_BYTES: usize = Self::VALUES_AT + Self::BLOCK * Self::BITS / 8;
}

macro_rules! specs {
    ($($name:ident: $bits:literal, $offset:literal, $factors:literal, $mins:literal, $bytes:literal;)*) => {$(
        #[allow(non_camel_case_types)]
        pub struct $name;

        impl Spec for $name {
            const FORMAT: Format = Format::$name;
            const BITS: usize = $bits;
            const OFFSET: i32 = $offset;
            const FACTORS: usize = $factors;
            const MINS: usize = $mins;
            const FILE_BYTES: usize = $bytes;
        }
    )*};
}

specs! {
    Q4_0: 4, 8, 0, 0, 18;
    Q5_0: 5, 16, 0, 0, 22;
    Q8_0: 8, 128, 0, 0, 34;
    Q4_K: 4, 0, 8, 8, 144;
    Q5_K: 5, 0, 8, 8, 176;
    Q6_K: 6, 32, 16, 0, 210;
    F16: 16, 0, 0, 0, 64;
    BF16: 16, 0, 0, 0, 64;
}

/// The largest `FILE_BYTES`.
pub const MAX_FILE_BYTES: usize = 210;

/// One row's block. Values are unsigned bytes, or the bytes of 16-bit floats.
pub struct Block {
    pub scales: [u8; 4],
    pub factors: [u8; 16],
    pub mins: [u8; 8],
    pub values: [u8; 256],
}

impl Block {
    pub const ZERO: Self =
        Self { scales: [0; 4], factors: [0; 16], mins: [0; 8], values: [0; 256] };

    /// Reads a block in the file's layout.
    #[inline(always)]
    pub fn decode<F: Spec>(&mut self, file: &[u8]) {
        let file = &file[..F::FILE_BYTES];
        self.clear::<F>();
        self.each_field::<F>(
            #[inline(always)]
            |field, shift, Bits { at, from, count }| {
                move_bits(field, shift, &file[at..], from, count)
            },
        );
        if F::FORMAT == Format::Q5_0 {
            for (eight, &bits) in self.values.as_chunks_mut().0.iter_mut().zip(&file[2..6]) {
                // Bit `n` goes to byte `n`, and the addition carries it to the top of that byte.
                let spread =
                    ((u64::from(bits) * EACH_BYTE) & 0x8040_2010_0804_0201) + 0x7F * EACH_BYTE;
                *eight =
                    (u64::from_le_bytes(*eight) | (spread >> 3) & (0x10 * EACH_BYTE)).to_le_bytes();
            }
        }
        self.flip_sign::<F>();
    }

    /// Writes it in the file's layout, and leaves `self` unspecified.
    #[inline(always)]
    pub fn encode<F: Spec>(&mut self, file: &mut [u8]) {
        let file = &mut file[..F::FILE_BYTES];
        file.fill(0);
        self.flip_sign::<F>();
        self.each_field::<F>(
            #[inline(always)]
            |field, shift, Bits { at, from, count }| {
                move_bits(&mut file[at..at + field.len()], from, field, shift, count)
            },
        );
        for column in 0..if F::FORMAT == Format::Q5_0 { CHUNK } else { 0 } {
            file[2 + column / 8] |= (self.values[column] >> 4) << (column % 8);
        }
    }

    #[inline(always)]
    fn clear<F: Spec>(&mut self) {
        (self.scales, self.factors, self.mins) = Default::default();
        self.values[..F::BLOCK * F::BITS.div_ceil(8)].fill(0);
    }

    /// Q8_0 alone is signed in the file.
    #[inline(always)]
    fn flip_sign<F: Spec>(&mut self) {
        if F::BITS == 8 {
            flip_signs(&mut self.values[..CHUNK]);
        }
    }

    /// Describes the file's layout, but for Q5_0's fifth bits, for both directions.
    /// `visit` gets some of the block's bytes,
    /// a bit position in them, and where the file keeps those bits, in as many bytes.
    #[inline(always)]
    fn each_field<F: Spec>(&mut self, mut visit: impl FnMut(&mut [u8], u8, Bits)) {
        let bits = |at: usize, from: usize, count: u8| Bits { at, from: from as u8, count };
        let scales_at = if F::FORMAT == Format::Q6_K { 208 } else { 0 };
        visit(&mut self.scales[..2 * F::SCALES], 0, bits(scales_at, 0, 8));
        match F::FORMAT {
            Format::F16 | Format::BF16 => visit(&mut self.values[..64], 0, bits(0, 0, 8)),
            Format::Q8_0 => visit(&mut self.values[..32], 0, bits(2, 0, 8)),
            Format::Q4_0 | Format::Q5_0 => {
                visit(&mut self.values[..16], 0, bits(F::FILE_BYTES - 16, 0, 4));
                visit(&mut self.values[16..32], 0, bits(F::FILE_BYTES - 16, 4, 4));
            }
            Format::Q4_K | Format::Q5_K => {
                for (half, six_bits) in
                    [&mut self.factors[..8], &mut self.mins].into_iter().enumerate()
                {
                    visit(&mut six_bits[..4], 0, bits(4 + 4 * half, 0, 6));
                    visit(&mut six_bits[4..], 0, bits(12, 4 * half, 4));
                    visit(&mut six_bits[4..], 4, bits(4 + 4 * half, 6, 2));
                }
                for (index, chunk) in self.values.chunks_exact_mut(CHUNK).enumerate() {
                    visit(chunk, 0, bits(F::FILE_BYTES - 128 + index / 2 * 32, index % 2 * 4, 4));
                    if F::BITS == 5 {
                        visit(chunk, 4, bits(16, index, 1));
                    }
                }
            }
            Format::Q6_K => {
                visit(&mut self.factors, 0, bits(192, 0, 8));
                for (index, chunk) in self.values.chunks_exact_mut(CHUNK).enumerate() {
                    let (half, quarter) = (index / 4, index % 4);
                    visit(chunk, 0, bits(64 * half + quarter % 2 * 32, quarter / 2 * 4, 4));
                    visit(chunk, 4, bits(128 + 32 * half, 2 * quarter, 2));
                }
            }
        }
    }
}

/// `count` bits from bit `from` up, in each of the bytes that start `at`.
struct Bits {
    at: usize,
    from: u8,
    count: u8,
}

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

/// Copies `count` bits of each byte into zeroed places of the byte at the same index.
#[inline(always)]
fn move_bits(to: &mut [u8], to_bit: u8, from: &[u8], from_bit: u8, count: u8) {
    let mask = u64::from(u8::MAX >> (8 - count)) * EACH_BYTE;
    let word = |bytes: &[u8]| {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(word)
    };
    let step = to.len().clamp(1, 8);
    for (to, from) in to.chunks_exact_mut(step).zip(from.chunks_exact(step)) {
        let moved = word(to) | (word(from) >> from_bit & mask) << to_bit;
        to.copy_from_slice(&moved.to_le_bytes()[..step]);
    }
}

/// Turns signed bytes into ones that are offset by 128, or back.
#[inline(always)]
fn flip_signs(bytes: &mut [u8]) {
    for eight in bytes.as_chunks_mut().0 {
        *eight = (u64::from_le_bytes(*eight) ^ (0x80 * EACH_BYTE)).to_le_bytes();
    }
}

//! Matrix and attention kernels for x86-64. On other processors the crate is empty.
//!
//! It knows ggml's weight formats but does not link ggml: `ggml-sys` plugs it in. Nothing here
//! allocates or starts a thread. Each thread of the caller's [`Team`] makes the same call, and
//! does its share of the work.

#![cfg(target_arch = "x86_64")]
// Tiles are small arrays that must become registers, and plain index loops unroll most reliably.
#![allow(clippy::needless_range_loop)]

mod attention;
mod matrix;
mod rotary;
mod rows;
mod simd;
mod team;

pub use attention::{Attention, Heads};
pub use matrix::{Format, Matrix, Product, Route};
pub use rotary::Rotary;
pub use rows::RowFunction;
pub use team::Team;

/// Whether this build is fast enough to be worth using. It takes `opt-level` 2 or 3.
pub const OPTIMISED: bool = cfg!(optimised);

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet {
    level: Level,
    /// Whether additions have ports that multiplications cannot use.
    spare_adders: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Avx2,
    Avx512,
}

macro_rules! has {
    ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
}

impl InstructionSet {
    /// AVX2 with FMA and F16C, if the processor has them.
    pub fn avx2() -> Option<Self> {
        has!("avx2", "fma", "f16c").then_some(Self { level: Level::Avx2, spare_adders: true })
    }

    /// AVX-512 with VNNI, if the processor has them.
    pub fn avx512() -> Option<Self> {
        Self::avx2()?;
        // Only AMD has SSE4a. A Xeon has two ports for 512 bits, and both multiply.
        let spare_adders = has!("sse4a");
        has!("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
            .then_some(Self { level: Level::Avx512, spare_adders })
    }

    /// The same instructions, used as suits a processor with the other kind of ports. It lets one
    /// processor test every kernel.
    pub fn tuned_otherwise(self) -> Self {
        Self { spare_adders: !self.spare_adders, ..self }
    }
}

/// Evaluates `$body` with `$simd` naming the [`simd::Simd`] type of an [`InstructionSet`].
macro_rules! dispatch {
    ($set:expr, $simd:ident => $body:expr) => {
        match $set.level {
            $crate::Level::Avx2 => {
                type $simd = $crate::simd::Avx2;
                $body
            }
            $crate::Level::Avx512 => {
                type $simd = $crate::simd::Avx512;
                $body
            }
        }
    };
}
use dispatch;

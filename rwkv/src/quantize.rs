use std::fmt;
use std::path::Path;
use std::str::FromStr;

use engine_support::model_file::{Format, ModelFile, check_distinct};

use crate::{Error, Result, raw};

/// How a quantised model's matrices are stored. Parses from its name, in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantization {
    /// 8 bits: close to the original.
    #[default]
    Q8_0,
    /// 5 bits, with an offset for each block.
    Q5_1,
    /// 5 bits.
    Q5_0,
    /// 4 bits, with an offset for each block.
    Q4_1,
    /// 4 bits.
    Q4_0,
}

impl Quantization {
    /// Every type, from the most precise to the least.
    pub const ALL: &[Self] = &[Self::Q8_0, Self::Q5_1, Self::Q5_0, Self::Q4_1, Self::Q4_0];
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        engine_support::type_named(name, Self::ALL)
    }
}

/// Writes an FP32 or FP16 model again with quantised matrices. `output` appears only once it is
/// complete.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// rwkv::quantize("model.bin", "model-Q5_1.bin", rwkv::Quantization::Q5_1)?;
/// # Ok::<(), rwkv::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidArgument`] when `output` is `input`; [`Error::InvalidModel`] when the input is
/// not a model or is already quantised; [`Error::File`] when a file cannot be read or written.
#[doc(alias = "rwkv_quantize_model_file")]
pub fn quantize(input: impl AsRef<Path>, output: impl AsRef<Path>, to: Quantization) -> Result<()> {
    let (input, output) = (input.as_ref(), output.as_ref());
    ModelFile::open(input, Format::Rwkv)?;
    check_distinct(input, output)?;
    textgen::file::replace(output, |temporary| raw::quantize(input, temporary, output, to))
}

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use engine_support::model_file::check_distinct;

use crate::model::files::GgufFile;
use crate::{Error, Result, raw, threads};

macro_rules! quantizations {
    ($($(#[$note:meta])* $name:ident = $file_type:ident,)*) => {
        /// How a model's weights are stored. Parses from its name, in any letter case.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types)]
        #[non_exhaustive]
        pub enum Quantization {
            $($(#[$note])* $name,)*
        }

        impl Quantization {
            /// Every type, from the most precise to the least.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn file_type(self) -> llama_sys::llama_ftype {
                match self {
                    $(Self::$name => llama_sys::$file_type,)*
                }
            }
        }
    };
}

quantizations! {
    /// 32-bit floats.
    F32 = LLAMA_FTYPE_ALL_F32,
    /// 16-bit floats.
    F16 = LLAMA_FTYPE_MOSTLY_F16,
    /// 16-bit floats with the range of 32-bit ones.
    BF16 = LLAMA_FTYPE_MOSTLY_BF16,
    /// 8 bits: close to the original.
    #[default]
    Q8_0 = LLAMA_FTYPE_MOSTLY_Q8_0,
    /// 6 bits.
    Q6_K = LLAMA_FTYPE_MOSTLY_Q6_K,
    /// 5 bits, with more for sensitive tensors.
    Q5_K_M = LLAMA_FTYPE_MOSTLY_Q5_K_M,
    /// 5 bits.
    Q5_K_S = LLAMA_FTYPE_MOSTLY_Q5_K_S,
    /// 5 bits, in simple blocks with an offset.
    Q5_1 = LLAMA_FTYPE_MOSTLY_Q5_1,
    /// 5 bits, in simple blocks.
    Q5_0 = LLAMA_FTYPE_MOSTLY_Q5_0,
    /// 4 bits, with more for sensitive tensors: the usual choice for large models.
    Q4_K_M = LLAMA_FTYPE_MOSTLY_Q4_K_M,
    /// 4 bits.
    Q4_K_S = LLAMA_FTYPE_MOSTLY_Q4_K_S,
    /// 4 bits, unevenly spaced, in small blocks.
    IQ4_NL = LLAMA_FTYPE_MOSTLY_IQ4_NL,
    /// 4 bits, unevenly spaced.
    IQ4_XS = LLAMA_FTYPE_MOSTLY_IQ4_XS,
    /// 4 bits, in simple blocks with an offset.
    Q4_1 = LLAMA_FTYPE_MOSTLY_Q4_1,
    /// 4 bits, in simple blocks.
    Q4_0 = LLAMA_FTYPE_MOSTLY_Q4_0,
    /// 3 bits, with more for many tensors.
    Q3_K_L = LLAMA_FTYPE_MOSTLY_Q3_K_L,
    /// 3 bits, with more for sensitive tensors.
    Q3_K_M = LLAMA_FTYPE_MOSTLY_Q3_K_M,
    /// 3 bits.
    Q3_K_S = LLAMA_FTYPE_MOSTLY_Q3_K_S,
    /// 2 bits.
    Q2_K = LLAMA_FTYPE_MOSTLY_Q2_K,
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

/// How [`quantize`] works. A bare [`Quantization`] converts into it.
#[derive(Clone, Debug, Default)]
#[must_use]
#[doc(alias = "llama_model_quantize_params", alias = "llama_model_quantize_default_params")]
pub struct QuantizeOptions {
    quantization: Quantization,
    threads: Option<usize>,
    requantize: bool,
}

impl From<Quantization> for QuantizeOptions {
    fn from(quantization: Quantization) -> Self {
        Self { quantization, ..Self::default() }
    }
}

impl QuantizeOptions {
    /// The number of threads. The default is the physical cores that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Accepts weights that are already quantised, which loses more precision. Off by default.
    pub fn requantize(mut self, requantize: bool) -> Self {
        self.requantize = requantize;
        self
    }
}

/// Writes a GGUF model again with other weights. `output` appears only once it is complete.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// llama::quantize("model.gguf", "model-q4.gguf", llama::Quantization::Q4_K_M)?;
/// # Ok::<(), llama::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidArgument`] when `output` is `input`; [`Error::InvalidModel`] when the input is
/// not a model or is already quantised; [`Error::File`] when a file cannot be read or written.
#[doc(alias = "llama_model_quantize")]
pub fn quantize(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: impl Into<QuantizeOptions>,
) -> Result<()> {
    let (output, options) = (output.as_ref(), options.into());
    let threads = threads::checked(options.threads.unwrap_or_else(threads::default))?;
    let parts = GgufFile::open_with_siblings(input.as_ref())?;
    parts.iter().try_for_each(|part| check_distinct(&part.path, output))?;
    textgen::file::replace(output, |temporary| {
        raw::quantize(&parts[0].path, temporary, options.quantization, threads, options.requantize)
    })
}

use std::path::Path;

use llama_sys as sys;

use super::{blame, c_path, catch, init, logged_failure};
use crate::{Quantization, Result};

pub fn quantize(
    input: &Path,
    output: &Path,
    quantization: Quantization,
    threads: usize,
    requantize: bool,
) -> Result<()> {
    init()?;
    let (from, to) = (c_path(input)?, c_path(output)?);
    // SAFETY: it has no preconditions.
    let mut params = unsafe { sys::llama_model_quantize_default_params() };
    params.ftype = quantization.file_type();
    params.nthread = threads as i32;
    // The default holds whole tensors as floats.
    params.max_buf_size = 16 << 20;
    params.allow_requantize = requantize;
    // SAFETY: the names and parameters outlive the call.
    catch(|out| unsafe { sys::try_llama_model_quantize(out, from.as_ptr(), to.as_ptr(), &params) })
        .and_then(|status| if status == 0 { Ok(()) } else { Err(logged_failure()) })
        .map_err(blame(input))
}

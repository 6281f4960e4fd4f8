//! Builds a GGUF header with ggml's own writer, and converts rows with its quantiser.

use std::ffi::{CString, c_char};
use std::ptr::{self, NonNull};

use llama_sys::{self as sys, ggml};

use super::{attempt, catch, init, logged_failure, text};
use crate::{Error, Quantization, Result};

/// How a tensor's values are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoding(ggml::ggml_type);

impl Encoding {
    pub const F32: Self = Self(ggml::GGML_TYPE_F32);
    pub const F16: Self = Self(ggml::GGML_TYPE_F16);
    pub const BF16: Self = Self(ggml::GGML_TYPE_BF16);
    pub const Q8_0: Self = Self(ggml::GGML_TYPE_Q8_0);

    pub fn name(self) -> String {
        // SAFETY: the type is a valid one, and its name is static.
        unsafe { text(ggml::ggml_type_name(self.0)) }.to_uppercase()
    }

    /// The values and the bytes in one block.
    fn block(self) -> (usize, usize) {
        // SAFETY: the type is a valid one.
        unsafe { (ggml::ggml_blck_size(self.0) as usize, ggml::ggml_type_size(self.0)) }
    }

    /// The bytes that `values` take, if they fill whole blocks.
    pub fn size(self, values: usize) -> Option<usize> {
        let (length, size) = self.block();
        (values / length).checked_mul(size).filter(|_| values.is_multiple_of(length))
    }
}

/// A tensor of `rows` × `width`, without its data.
pub struct TensorLayout<'a> {
    pub name: &'a str,
    pub encoding: Encoding,
    pub rows: usize,
    pub width: usize,
}

impl TensorLayout<'_> {
    fn refused(&self) -> Error {
        Error::InvalidArgument(format!("the tensor {} cannot be written", self.name))
    }

    fn describe(&self) -> Result<ggml::ggml_tensor> {
        let (&Self { name, encoding, rows, width }, mut tensor) =
            (self, ggml::ggml_tensor::default());
        let row_size = encoding.size(width).ok_or_else(|| self.refused())?;
        let size = row_size.checked_mul(rows).filter(|&size| (1..1 << 48).contains(&(size as u64)));
        let size = size.filter(|_| name.len() < tensor.name.len()).ok_or_else(|| self.refused())?;
        tensor.type_ = encoding.0;
        tensor.ne = [width as i64, rows as i64, 1, 1];
        tensor.nb = [encoding.block().1, row_size, size, size];
        tensor.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        Ok(tensor)
    }
}

/// Gives each of a model's tensors, listed by layer, the encoding that the engine's quantiser would.
pub fn choose_encodings(
    architecture: &str,
    [layers, heads, kv_heads]: [u32; 3],
    mix: Quantization,
    tensors: &mut [TensorLayout<'_>],
) -> Result<()> {
    init()?;
    let name = c_text(architecture)?;
    let shape = sys::extra_model_shape { architecture: name.as_ptr(), layers, heads, kv_heads };
    let mut described = tensors.iter().map(TensorLayout::describe).collect::<Result<Vec<_>>>()?;
    // SAFETY: the name and the descriptions outlive the call, which reads no tensor's data.
    attempt(|| unsafe {
        sys::try_extra_choose_types(shape, mix.file_type(), described.as_mut_ptr(), described.len())
    })?;
    tensors.iter_mut().zip(described).for_each(|(to, chosen)| to.encoding = Encoding(chosen.type_));
    Ok(())
}

/// Converts values between encodings, reusing its buffers.
#[derive(Default)]
pub struct Converter {
    floats: Vec<f32>,
    /// Floats, so that it is aligned for any block type.
    stored: Vec<f32>,
}

impl Converter {
    /// `None` when the input is not whole blocks, or it or the result is infinite or NaN.
    pub fn convert(&mut self, input: &[u8], from: Encoding, to: Encoding) -> Option<&[u8]> {
        let values = input.len() / from.block().1 * from.block().0;
        let size =
            to.size(values).filter(|_| values > 0 && from.size(values) == Some(input.len()))?;
        let words = size.max(input.len()).div_ceil(4);
        for (buffer, length) in [(&mut self.floats, values), (&mut self.stored, words)] {
            if buffer.len() < length {
                *buffer = vec![0.0; length];
            }
        }
        let (floats, stored) = (self.floats.as_mut_ptr(), self.stored.as_mut_ptr());
        // SAFETY: `floats` has room for `values`, and `stored` for them in either encoding. They
        // fill whole blocks, and no `Quantization` uses an encoding that needs an importance matrix.
        // Of those encodings only F32 has no `to_float`.
        unsafe {
            // ggml's own check prints what it finds.
            let widen_if_finite = |encoding: Encoding| {
                match (*ggml::ggml_get_type_traits(encoding.0)).to_float {
                    Some(widen) => widen(stored.cast(), floats, values as i64),
                    None => ptr::copy_nonoverlapping(stored, floats, values),
                }
                let widened = std::slice::from_raw_parts(floats, values);
                widened.iter().fold(true, |all, value| all & value.is_finite()).then_some(())
            };
            ptr::copy_nonoverlapping(input.as_ptr(), stored.cast(), input.len());
            // Quantisers can lose a NaN, so both forms are checked.
            widen_if_finite(from)?;
            if from != to {
                let (kind, width) = (to.0, values as i64);
                ggml::ggml_quantize_chunk(kind, floats, stored.cast(), 0, 1, width, ptr::null());
                widen_if_finite(to)?;
            }
            Some(std::slice::from_raw_parts(stored.cast(), size))
        }
    }
}

/// A value of a GGUF's metadata.
pub enum Setting {
    Count(u32),
    Float(f32),
    Flag(bool),
    Text(String),
    Integers(Vec<i32>),
    Texts(Vec<String>),
}

/// Everything of a GGUF file that comes before the tensors' data.
pub struct HeaderWriter(NonNull<ggml::gguf_context>);

impl HeaderWriter {
    pub fn new() -> Result<Self> {
        init()?;
        // SAFETY: it has no preconditions.
        let gguf = catch(|out| unsafe { ggml::try_gguf_init_empty(out, 0) })?;
        NonNull::new(gguf).map(Self).ok_or_else(logged_failure)
    }

    pub fn set(&mut self, key: &str, value: &Setting) -> Result<()> {
        // ggml aborts on these.
        if key.is_empty() || key == "general.alignment" {
            return Err(Error::InvalidArgument(format!("the key {key:?} cannot be set")));
        }
        let texts = match value {
            Setting::Text(text) => std::slice::from_ref(text),
            Setting::Texts(texts) => texts,
            _ => &[],
        };
        let texts = texts.iter().map(|text| c_text(text)).collect::<Result<Vec<_>>>()?;
        let mut texts: Vec<*const c_char> = texts.iter().map(|text| text.as_ptr()).collect();
        let key = c_text(key)?;
        let (gguf, key) = (self.0.as_ptr(), key.as_ptr());
        // SAFETY: ggml copies the key and the values, which outlive the call.
        attempt(|| unsafe {
            match value {
                Setting::Count(count) => ggml::try_gguf_set_val_u32(gguf, key, *count),
                Setting::Float(float) => ggml::try_gguf_set_val_f32(gguf, key, *float),
                Setting::Flag(flag) => ggml::try_gguf_set_val_bool(gguf, key, *flag),
                Setting::Text(_) => ggml::try_gguf_set_val_str(gguf, key, texts[0]),
                Setting::Texts(_) => {
                    ggml::try_gguf_set_arr_str(gguf, key, texts.as_mut_ptr(), texts.len())
                }
                Setting::Integers(items) => {
                    let (kind, data) = (ggml::GGUF_TYPE_INT32, items.as_ptr().cast());
                    ggml::try_gguf_set_arr_data(gguf, key, kind, data, items.len())
                }
            }
        })
    }

    /// Adds a tensor, and returns where its data starts after the header.
    pub fn add_tensor(&mut self, layout: &TensorLayout<'_>) -> Result<u64> {
        let (gguf, name, tensor) = (self.0.as_ptr(), c_text(layout.name)?, layout.describe()?);
        // SAFETY: the name outlives the call.
        if unsafe { ggml::gguf_find_tensor(gguf, name.as_ptr()) } >= 0 {
            return Err(layout.refused());
        }
        // SAFETY: ggml copies the description, whose name is new and terminated.
        attempt(|| unsafe { ggml::try_gguf_add_tensor(gguf, &tensor) })?;
        // SAFETY: the last tensor is the one just added.
        Ok(unsafe { ggml::gguf_get_tensor_offset(gguf, ggml::gguf_get_n_tensors(gguf) - 1) } as u64)
    }

    /// What each tensor's data is padded to.
    pub fn alignment(&self) -> u64 {
        // SAFETY: the context is alive.
        unsafe { ggml::gguf_get_alignment(self.0.as_ptr()) as u64 }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let gguf = self.0.as_ptr();
        // SAFETY: the context is alive.
        let mut bytes = vec![0u8; catch(|out| unsafe { ggml::try_gguf_get_meta_size(out, gguf) })?];
        // SAFETY: `bytes` has the size that ggml asked for.
        attempt(|| unsafe { ggml::try_gguf_get_meta_data(gguf, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for HeaderWriter {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { ggml::gguf_free(self.0.as_ptr()) }
    }
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|_| Error::Unsupported(format!("a GGUF cannot hold the NUL byte in {text:?}")))
}

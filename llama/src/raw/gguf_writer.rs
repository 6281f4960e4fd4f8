//! Builds a GGUF header with ggml's own writer, and converts rows with its quantiser.

use std::ffi::{CString, c_char};
use std::ptr::{self, NonNull};

use llama_sys::ggml;

use super::{attempt, catch, init, logged_failure};
use crate::{Error, Result};

/// How a tensor's values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    F32,
    F16,
    BF16,
    Q8_0,
}

impl Encoding {
    fn ggml_type(self) -> ggml::ggml_type {
        match self {
            Self::F32 => ggml::GGML_TYPE_F32,
            Self::F16 => ggml::GGML_TYPE_F16,
            Self::BF16 => ggml::GGML_TYPE_BF16,
            Self::Q8_0 => ggml::GGML_TYPE_Q8_0,
        }
    }

    /// The values and the bytes in one block.
    fn block(self) -> (usize, usize) {
        let kind = self.ggml_type();
        // SAFETY: the type is a valid one.
        unsafe { (ggml::ggml_blck_size(kind) as usize, ggml::ggml_type_size(kind)) }
    }

    /// The bytes that `values` take, if they fill whole blocks.
    pub fn size(self, values: usize) -> Option<usize> {
        let (length, size) = self.block();
        (values / length).checked_mul(size).filter(|_| values.is_multiple_of(length))
    }
}

/// Converts values between encodings, reusing its buffers.
#[derive(Default)]
pub struct Converter {
    floats: Vec<f32>,
    /// Floats, so that it is aligned for any block type.
    stored: Vec<f32>,
}

impl Converter {
    /// `None` when the input is not whole blocks, or the result is infinite or NaN.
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
        // fill whole blocks, and no `Encoding` needs an importance matrix or tables.
        unsafe {
            let widen = (*ggml::ggml_get_type_traits(from.ggml_type())).to_float;
            let first = if from == to || from != Encoding::F32 { stored } else { floats };
            ptr::copy_nonoverlapping(input.as_ptr(), first.cast(), input.len());
            if from != to {
                if from != Encoding::F32 {
                    widen?(stored.cast(), floats, values as i64);
                }
                let (kind, width) = (to.ggml_type(), values as i64);
                ggml::ggml_quantize_chunk(kind, floats, stored.cast(), 0, 1, width, ptr::null());
            }
            ggml::ggml_validate_row_data(to.ggml_type(), stored.cast(), size)
                .then(|| std::slice::from_raw_parts(stored.cast(), size))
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

    /// Adds a tensor of `rows` × `width`, and returns where its data starts after the header.
    pub fn add_tensor(
        &mut self,
        name: &str,
        encoding: Encoding,
        rows: usize,
        width: usize,
    ) -> Result<u64> {
        let refused = || Error::InvalidArgument(format!("the tensor {name} cannot be written"));
        let (gguf, c_name) = (self.0.as_ptr(), c_text(name)?);
        let mut tensor = ggml::ggml_tensor::default();
        let row_size = encoding.size(width).ok_or_else(refused)?;
        let size = row_size.checked_mul(rows).filter(|&size| (1..1 << 48).contains(&(size as u64)));
        let size = size.ok_or_else(refused)?;
        // SAFETY: the name outlives the call.
        let taken = unsafe { ggml::gguf_find_tensor(gguf, c_name.as_ptr()) } >= 0;
        if taken || name.len() >= tensor.name.len() {
            return Err(refused());
        }
        tensor.type_ = encoding.ggml_type();
        tensor.ne = [width as i64, rows as i64, 1, 1];
        tensor.nb = [encoding.block().1, row_size, size, size];
        tensor.name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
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

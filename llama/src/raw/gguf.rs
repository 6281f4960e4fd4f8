//! Reads a GGUF file's header with ggml's own parser.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::path::Path;
use std::ptr::{self, NonNull};

use llama_sys::ggml;

use super::{blame, c_path, catch, init, invalid, logged_failure, text};
use crate::Result;

/// What a GGUF file says before its tensor data.
pub struct Header {
    /// Every value that is not an array.
    pub metadata: BTreeMap<String, String>,
    pub tensors: Vec<TensorInfo>,
    /// These are large, so a model takes them and lets them go.
    pub lists: Option<Lists>,
}

pub struct TensorInfo {
    pub name: String,
    pub is_f32: bool,
    /// From the start of the file.
    pub offset: u64,
    pub size: u64,
}

struct Parsed(NonNull<ggml::gguf_context>);

// SAFETY: a parsed header is plain data, which nothing changes.
unsafe impl Send for Parsed {}
// SAFETY: as above.
unsafe impl Sync for Parsed {}

/// A header's arrays.
pub struct Lists(Parsed);

impl Lists {
    /// The key's index, and the array's type and length.
    fn find(&self, key: &CStr) -> Option<(i64, ggml::gguf_type, usize)> {
        let gguf = self.0.0.as_ptr();
        // SAFETY: the header is alive, and has an array of this name.
        (self.0.type_of(key)? == ggml::GGUF_TYPE_ARRAY).then(|| unsafe {
            let index = ggml::gguf_find_key(gguf, key.as_ptr());
            (index, ggml::gguf_get_arr_type(gguf, index), ggml::gguf_get_arr_n(gguf, index))
        })
    }

    /// A text that is not UTF-8 comes out empty.
    pub fn texts(&self, key: &CStr) -> Option<impl Iterator<Item = &str>> {
        let (index, ggml::GGUF_TYPE_STRING, length) = self.find(key)? else { return None };
        Some((0..length).map(move |at| {
            // SAFETY: the array has this many terminated strings, which live as long as `self`.
            let text =
                unsafe { CStr::from_ptr(ggml::gguf_get_arr_str(self.0.0.as_ptr(), index, at)) };
            text.to_str().unwrap_or_default()
        }))
    }

    /// Empty unless the array holds 32-bit floats or integers.
    pub fn numbers(&self, key: &CStr) -> Vec<f32> {
        let (index, length, read): (_, _, fn([u8; 4]) -> f32) = match self.find(key) {
            Some((index, ggml::GGUF_TYPE_FLOAT32, length @ 1..)) => {
                (index, length, f32::from_ne_bytes)
            }
            Some((index, ggml::GGUF_TYPE_INT32, length @ 1..)) => {
                (index, length, |bytes| i32::from_ne_bytes(bytes) as f32)
            }
            _ => return Vec::new(),
        };
        // SAFETY: the array has this many values of four bytes.
        let values = unsafe {
            let start = ggml::gguf_get_arr_data(self.0.0.as_ptr(), index);
            std::slice::from_raw_parts(start.cast::<[u8; 4]>(), length)
        };
        values.iter().copied().map(read).collect()
    }
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        init()?;
        let name = c_path(path)?;
        let params = ggml::gguf_init_params { no_alloc: true, ctx: ptr::null_mut() };
        // SAFETY: the name outlives the call.
        let parsed =
            catch(|out| unsafe { ggml::try_gguf_init_from_file(out, name.as_ptr(), params) })
                .and_then(|parsed| NonNull::new(parsed).map(Parsed).ok_or_else(logged_failure))
                .map_err(blame(path))?;
        // llama.cpp leaks the tensor list when it refuses this.
        if parsed
            .type_of(c"general.architecture")
            .is_some_and(|kind| kind != ggml::GGUF_TYPE_STRING)
        {
            return Err(invalid(path, "general.architecture is not text"));
        }
        let (metadata, tensors) = (parsed.metadata(), parsed.tensors());
        Ok(Self { metadata, tensors, lists: Some(Lists(parsed)) })
    }
}

impl Parsed {
    fn type_of(&self, key: &CStr) -> Option<ggml::gguf_type> {
        // SAFETY: the header is alive, and an index that it finds is in range.
        unsafe {
            let index = ggml::gguf_find_key(self.0.as_ptr(), key.as_ptr());
            (index >= 0).then(|| ggml::gguf_get_kv_type(self.0.as_ptr(), index))
        }
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        let gguf = self.0.as_ptr();
        // SAFETY: each index is below the count, and each value is read as the type that it has.
        let entry = |index| unsafe {
            let value = match ggml::gguf_get_kv_type(gguf, index) {
                ggml::GGUF_TYPE_STRING => text(ggml::gguf_get_val_str(gguf, index)),
                ggml::GGUF_TYPE_BOOL => ggml::gguf_get_val_bool(gguf, index).to_string(),
                ggml::GGUF_TYPE_UINT8 => ggml::gguf_get_val_u8(gguf, index).to_string(),
                ggml::GGUF_TYPE_UINT16 => ggml::gguf_get_val_u16(gguf, index).to_string(),
                ggml::GGUF_TYPE_UINT32 => ggml::gguf_get_val_u32(gguf, index).to_string(),
                ggml::GGUF_TYPE_UINT64 => ggml::gguf_get_val_u64(gguf, index).to_string(),
                ggml::GGUF_TYPE_INT8 => ggml::gguf_get_val_i8(gguf, index).to_string(),
                ggml::GGUF_TYPE_INT16 => ggml::gguf_get_val_i16(gguf, index).to_string(),
                ggml::GGUF_TYPE_INT32 => ggml::gguf_get_val_i32(gguf, index).to_string(),
                ggml::GGUF_TYPE_INT64 => ggml::gguf_get_val_i64(gguf, index).to_string(),
                ggml::GGUF_TYPE_FLOAT32 => ggml::gguf_get_val_f32(gguf, index).to_string(),
                ggml::GGUF_TYPE_FLOAT64 => ggml::gguf_get_val_f64(gguf, index).to_string(),
                _ => return None,
            };
            Some((text(ggml::gguf_get_key(gguf, index)), value))
        };
        // SAFETY: `gguf` is alive.
        (0..unsafe { ggml::gguf_get_n_kv(gguf) }).filter_map(entry).collect()
    }

    fn tensors(&self) -> Vec<TensorInfo> {
        let gguf = self.0.as_ptr();
        // SAFETY: each index is below the count.
        let info = |index| unsafe {
            TensorInfo {
                name: text(ggml::gguf_get_tensor_name(gguf, index)),
                is_f32: ggml::gguf_get_tensor_type(gguf, index) == ggml::GGML_TYPE_F32,
                offset: (ggml::gguf_get_data_offset(gguf) as u64)
                    .saturating_add(ggml::gguf_get_tensor_offset(gguf, index) as u64),
                size: ggml::gguf_get_tensor_size(gguf, index) as u64,
            }
        };
        // SAFETY: `gguf` is alive.
        (0..unsafe { ggml::gguf_get_n_tensors(gguf) }).map(info).collect()
    }
}

impl Drop for Parsed {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { ggml::gguf_free(self.0.as_ptr()) }
    }
}

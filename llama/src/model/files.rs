//! Opens GGUF files, and says what a file is when it is not one.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::raw::Header;
use crate::{Error, Result};

/// A GGUF file whose header is sound and whose data is all there.
pub struct GgufFile {
    pub path: PathBuf,
    pub header: Header,
    /// Kept open, so that it can still be read once it has been moved or deleted.
    file: Mutex<File>,
}

pub fn invalid(path: &Path, reason: impl Into<String>) -> Error {
    Error::InvalidModel { path: path.to_owned(), reason: reason.into() }
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let about = path.metadata().map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => invalid(
                path,
                "there is no such file; check the path, or use `Model::from_hub` for a hub name",
            ),
            _ => Error::in_file(path)(error),
        })?;
        if !about.is_file() {
            let kind = if about.is_dir() { "a folder" } else { "not a regular file" };
            return Err(invalid(path, format!("it is {kind}; name a .gguf file")));
        }
        let file = File::open(path).map_err(Error::in_file(path))?;
        let mut start = Vec::new();
        (&file).take(512).read_to_end(&mut start).map_err(Error::in_file(path))?;
        if !start.starts_with(b"GGUF") {
            return Err(invalid(path, identify(&start)));
        }
        let header = Header::read(path).map_err(|error| match error {
            Error::InvalidModel { reason, .. } => invalid(
                path,
                format!("its GGUF header is incomplete or damaged ({reason}); download it again"),
            ),
            other => other,
        })?;
        let ends = header.tensors.iter().map(|tensor| tensor.offset.saturating_add(tensor.size));
        if let Some(needed) = ends.max().filter(|&needed| needed > about.len()) {
            let has = about.len();
            let reason =
                format!("it is incomplete, with {has} of {needed} bytes; download it again");
            return Err(invalid(path, reason));
        }
        Ok(Self { path: path.to_owned(), header, file: Mutex::new(file) })
    }

    /// Opens a file and, if it is any part of a split model, all the parts in order.
    pub fn open_with_siblings(path: &Path) -> Result<Vec<Self>> {
        let named = Self::open(path)?;
        let count = named.header.metadata.get("split.count").and_then(|count| count.parse().ok());
        let Some(count @ 2u32..) = count else { return Ok(vec![named]) };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let ending = format!("-of-{count:05}.gguf");
        let Some((stem, _)) = name.strip_suffix(&ending).and_then(|rest| rest.rsplit_once('-'))
        else {
            return Err(invalid(
                path,
                format!(
                    "it is one of {count} parts, but is not named like `model-00001{ending}`; \
                     list the parts with `Model::load_parts`"
                ),
            ));
        };
        let part = |number| {
            let part = path.with_file_name(format!("{stem}-{number:05}{ending}"));
            if !part.exists() {
                return Err(invalid(
                    &part,
                    format!("part {number} of {count} is missing; download it"),
                ));
            }
            Self::open(&part)
        };
        (1..=count).map(part).collect()
    }

    pub fn read_at(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = crate::reserve(length as usize)?;
        bytes.resize(length as usize, 0);
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(Error::in_file(&self.path))?;
        Ok(bytes)
    }
}

/// What a file that starts with these bytes is, and what to do about it.
fn identify(start: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(start).to_lowercase();
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    match start {
        [] => "the file is empty; download it again",
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, 0x8a | 0x95 | b'}' | b'c', ..] => {
            "it is a PyTorch checkpoint or another zip archive; use the model's GGUF or safetensors"
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "it is a safetensors file; load the folder that holds it and its config.json"
        }
        [b'l', b'm', b'g', b'g', ..]
        | [b'f', b'm', b'g', b'g', ..]
        | [b't', b'j', b'g', b'g', ..] => {
            "it is in a GGML format from before GGUF, as rwkv.cpp's files are; use the model's GGUF"
        }
        _ if text.starts_with("version https://git-lfs") => {
            "it is a Git LFS pointer, not the model; run `git lfs pull`"
        }
        _ if text.starts_with('<') => {
            "it is an HTML page, not the model; download the file itself, signed in if it is gated"
        }
        _ => "it is not a GGUF file; use the model's GGUF",
    }
}

//! Opens model files, and says what a file is when it is not of the expected format.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use crate::{Error, Result};

/// A kind of model file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// llama.cpp's.
    Gguf,
    /// rwkv.cpp's.
    Rwkv,
}

/// A file that starts as its format does. It can still be read once it has been moved or deleted.
pub struct ModelFile {
    path: PathBuf,
    size: u64,
    modified: Option<SystemTime>,
    file: Mutex<File>,
}

/// The error for a file that is not a usable model.
pub fn invalid(path: &Path, reason: impl Into<String>) -> Error {
    Error::InvalidModel { path: path.to_owned(), reason: reason.into() }
}

/// Refuses to write a converted model over its source.
///
/// # Errors
/// [`Error::InvalidArgument`] when both paths name one file.
pub fn check_distinct(input: &Path, output: &Path) -> Result<()> {
    match (input.canonicalize(), output.canonicalize()) {
        (Ok(source), Ok(target)) if source == target => Err(Error::InvalidArgument(format!(
            "{} is the input; quantise to another path",
            output.display()
        ))),
        _ => Ok(()),
    }
}

impl ModelFile {
    /// Opens a file and checks its magic number.
    ///
    /// # Errors
    /// [`Error::InvalidModel`] says what the file is instead; [`Error::File`] when it cannot be read.
    pub fn open(path: &Path, format: Format) -> Result<Self> {
        let (magic, extension, hint) = match format {
            Format::Gguf => (b"GGUF", "gguf", ", or use `Model::from_hub` for a hub name"),
            Format::Rwkv => (b"fmgg", "bin", ""),
        };
        let about = path.metadata().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                invalid(path, format!("there is no such file; check the path{hint}"))
            }
            _ => Error::in_file(path)(error),
        })?;
        if !about.is_file() {
            let kind = if about.is_dir() { "a folder" } else { "not a regular file" };
            return Err(invalid(path, format!("it is {kind}; name a .{extension} file")));
        }
        let file = File::open(path).map_err(Error::in_file(path))?;
        let mut start = Vec::new();
        (&file).take(512).read_to_end(&mut start).map_err(Error::in_file(path))?;
        if !start.starts_with(magic) {
            return Err(invalid(path, identify(&start, format)));
        }
        Ok(Self {
            path: path.to_owned(),
            size: about.len(),
            modified: about.modified().ok(),
            file: Mutex::new(file),
        })
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads exactly `length` bytes.
    ///
    /// # Errors
    /// [`Error::File`] when they cannot be read.
    pub fn read_at(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = crate::reserve(length as usize)?;
        bytes.resize(length as usize, 0);
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let about = file.metadata().map_err(Error::in_file(&self.path))?;
        if (about.len(), about.modified().ok()) != (self.size, self.modified) {
            let changed =
                "it has been overwritten since it was loaded, so it no longer identifies the model";
            return Err(Error::in_file(&self.path)(std::io::Error::other(changed)));
        }
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(Error::in_file(&self.path))?;
        Ok(bytes)
    }
}

/// What to tell the user of a file that [`is_lfs_pointer`].
pub const LFS_POINTER: &str = "it is a Git LFS pointer, not the file itself; run `git lfs pull`";

/// Whether a file that starts with this text only stands in for the real one.
pub fn is_lfs_pointer(text: &str) -> bool {
    text.starts_with("version https://git-lfs")
}

/// What a file that starts with these bytes is, and what to do about it.
fn identify(start: &[u8], expected: Format) -> String {
    const CONVERT: &str = "convert the checkpoint with rwkv.cpp's convert_pytorch_to_ggml.py";
    let advise = |what: &str, for_gguf: &str, for_rwkv: &str| match expected {
        Format::Gguf => format!("it is {what}; {for_gguf}"),
        Format::Rwkv => format!("it is {what}; {for_rwkv}"),
    };
    let text = String::from_utf8_lossy(start).to_lowercase();
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    match start {
        [] => "the file is empty; download it again".into(),
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, 0x8a | 0x95 | b'}' | b'c', ..] => advise(
            "a PyTorch checkpoint or another zip archive",
            "use the model's GGUF or safetensors",
            CONVERT,
        ),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => advise(
            "a safetensors file",
            "load the folder that holds it and its config.json",
            CONVERT,
        ),
        [b'G', b'G', b'U', b'F', ..] => "it is a GGUF file; load it with the `llama` crate".into(),
        [b'f', b'm', b'g', b'g', 100 | 101, 0, 0, 0, ..] => {
            "it is an rwkv.cpp model, from before GGUF; load it with the `rwkv` crate".into()
        }
        [b'l', b'm', b'g', b'g', ..]
        | [b'f', b'm', b'g', b'g', ..]
        | [b't', b'j', b'g', b'g', ..] => advise(
            "in a GGML format from before GGUF",
            "use the model's GGUF",
            "use a file made for rwkv.cpp",
        ),
        _ if is_lfs_pointer(text) => LFS_POINTER.into(),
        _ if text.starts_with('<') => {
            "it is an HTML page, not the model; download the file itself, signed in if it is gated"
                .into()
        }
        _ => match expected {
            Format::Gguf => "it is not a GGUF file; use the model's GGUF".into(),
            Format::Rwkv => "it is not an rwkv.cpp model; use the model's .bin file".into(),
        },
    }
}

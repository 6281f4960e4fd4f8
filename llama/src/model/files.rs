//! Opens GGUF files.

use std::path::{Path, PathBuf};

pub use engine_support::model_file::invalid;
use engine_support::model_file::{Format, ModelFile};

use crate::raw::Header;
use crate::{Error, Result};

/// A GGUF file whose header is sound and whose data is all there.
pub struct GgufFile {
    pub path: PathBuf,
    pub header: Header,
    file: ModelFile,
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = ModelFile::open(path, Format::Gguf)?;
        let header = Header::read(path).map_err(|error| match error {
            Error::InvalidModel { reason, .. } => invalid(
                path,
                format!("its GGUF header is incomplete or damaged ({reason}); download it again"),
            ),
            other => other,
        })?;
        let ends = header.tensors.iter().map(|tensor| tensor.offset.saturating_add(tensor.size));
        if let Some(needed) = ends.max().filter(|&needed| needed > file.size()) {
            let has = file.size();
            let reason =
                format!("it is incomplete, with {has} of {needed} bytes; download it again");
            return Err(invalid(path, reason));
        }
        Ok(Self { path: path.to_owned(), header, file })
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
        self.file.read_at(offset, length)
    }
}

//! Tells one set of weights from another. Saved states hold the result, so it must never change.

use xxhash_rust::xxh3::Xxh3;

use super::files::GgufFile;
use crate::Result;

const WINDOW: u64 = 64 << 10;
const WINDOWS: u64 = 16;

/// Hashes each tensor's name, size and data. Of a tensor over 1 MiB it reads evenly spread
/// windows, so that a large model takes a moment: training changes weights throughout.
pub fn of_tensors(files: &[GgufFile]) -> Result<String> {
    let mut tensors: Vec<_> =
        files.iter().flat_map(|file| file.header.tensors.iter().map(move |t| (file, t))).collect();
    tensors.sort_by_key(|(_, tensor)| &tensor.name);
    let mut hash = Xxh3::new();
    for (file, tensor) in tensors {
        hash.update(tensor.name.as_bytes());
        hash.update(&tensor.size.to_le_bytes());
        if tensor.size <= WINDOW * WINDOWS {
            hash.update(&file.read_at(tensor.offset, tensor.size)?);
            continue;
        }
        for window in 0..WINDOWS {
            let start = (tensor.size - WINDOW) * window / (WINDOWS - 1);
            hash.update(&file.read_at(tensor.offset + start, WINDOW)?);
        }
    }
    Ok(format!("{:032x}", hash.digest128()))
}

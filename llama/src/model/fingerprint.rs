use engine_support::fingerprint::Fingerprint;

use super::files::GgufFile;
use crate::Result;

/// Hashes the tensors in the order of their names. Saved states hold the result.
pub fn of_tensors(files: &[GgufFile]) -> Result<String> {
    let mut tensors: Vec<_> =
        files.iter().flat_map(|file| file.header.tensors.iter().map(move |t| (file, t))).collect();
    tensors.sort_by_key(|(_, tensor)| &tensor.name);
    let mut hash = Fingerprint::default();
    for (file, tensor) in tensors {
        hash.add(&tensor.name, tensor.size, |at, length| file.read_at(tensor.offset + at, length))?;
    }
    Ok(hash.finish())
}

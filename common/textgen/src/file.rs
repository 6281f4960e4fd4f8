//! Writing a file so that readers see the old one or the new one, never a part.

use std::fs::File;
use std::path::Path;

use crate::{Error, Result};

/// Lets `write` fill a temporary file beside `path`, then renames that to `path`.
///
/// `write` gets the temporary file's path. If it fails, `path` is untouched.
///
/// # Errors
/// What `write` returns, or [`Error::File`].
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed = Error::in_file(path);
    let absolute = std::path::absolute(path).map_err(&failed)?;
    // Not `tempfile`'s own creation, whose owner-only mode would outlive the rename.
    let temporary = tempfile::Builder::new()
        .suffix(".partial")
        .make_in(absolute.parent().unwrap_or(&absolute), |name| File::create_new(name))
        .map_err(&failed)?;
    if let Ok(old) = std::fs::metadata(path) {
        temporary.as_file().set_permissions(old.permissions()).map_err(&failed)?;
    }
    write(temporary.path())?;
    temporary.as_file().sync_all().map_err(&failed)?;
    temporary.persist(path).map_err(|error| failed(error.error))?;
    Ok(())
}

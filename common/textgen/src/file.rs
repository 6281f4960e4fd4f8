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
    // Through a link, so that the link stays and its target changes.
    let absolute = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(&failed)?;
    let old = std::fs::metadata(&absolute).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(failed(std::io::Error::other("it is not a regular file")));
    }
    // Not `tempfile`'s own creation, whose owner-only mode would outlive the rename.
    let temporary = tempfile::Builder::new()
        .suffix(".partial")
        .make_in(absolute.parent().unwrap_or(&absolute), |name| File::create_new(name))
        .map_err(&failed)?;
    if let Some(old) = old {
        temporary.as_file().set_permissions(old.permissions()).map_err(&failed)?;
    }
    write(temporary.path())?;
    temporary.as_file().sync_all().map_err(&failed)?;
    temporary.persist(&absolute).map_err(|error| failed(error.error))?;
    Ok(())
}

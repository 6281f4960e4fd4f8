//! Where derived files are kept, and how processes share them.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Error, ModelOptions, Result};

/// The path in an environment variable, unless it is empty.
fn variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(name).filter(|value| !value.is_empty())?);
    // A service file or `.env` has no shell to expand this.
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}

/// One part of Hugging Face's cache, which any of `variables` may move.
pub fn part(options: &ModelOptions, name: &str, variables: &[&str]) -> Result<PathBuf> {
    let under = |home: PathBuf| home.join(name);
    let user_cache =
        || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    (options.cache_dir.clone().map(under))
        .or_else(|| variables.iter().find_map(|name| variable(name)))
        .or_else(|| variable("HF_HOME").map(under))
        .or_else(|| user_cache().map(|cache| under(cache.join("huggingface"))))
        .ok_or_else(|| Error::InvalidArgument("there is no home folder; set HF_HOME".into()))
}

/// This library's folder, in the place that Hugging Face's cache sets aside for libraries.
pub fn assets(options: &ModelOptions) -> Result<PathBuf> {
    Ok(part(options, "assets", &["HF_ASSETS_CACHE"])?.join("llama-rs"))
}

pub fn create_parent(path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map_err(Error::in_file(parent))
}

/// Holds a lock until the file is dropped or the process dies. `waiting` can give up.
pub fn lock(path: &Path, waiting: impl Fn() -> Result<()>) -> Result<File> {
    create_parent(path)?;
    let file = File::create(path).map_err(Error::in_file(path))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => waiting()?,
            Err(TryLockError::Error(error)) => return Err(Error::in_file(path)(error)),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Gives a finished file its name, once its data would survive a power cut.
pub fn publish(partial: &Path, path: &Path) -> Result<()> {
    (File::options().write(true).open(partial))
        .and_then(|file| file.sync_all())
        .and_then(|()| fs::rename(partial, path))
        .map_err(Error::in_file(path))
}

//! Converts a safetensors checkpoint to a cached GGUF.

mod bert;
pub(crate) mod cache;
mod llama;
mod plan;
pub(crate) mod source;
mod tokenizer;
mod weights;
mod write;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use plan::Plan;
use source::Source;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::model::files::{GgufFile, invalid};
use crate::{Error, LoadStage, ModelOptions, Quantization, Result};

/// Raise this whenever the same checkpoint would give another GGUF.
const VERSION: u32 = 1;

/// The GGUF for the checkpoint in a folder.
pub(crate) fn folder(path: &Path, options: &ModelOptions) -> Result<PathBuf> {
    if !path.join("config.json").is_file() {
        let reason = "it is a folder with no config.json; name a .gguf file, or the folder of a \
                      safetensors checkpoint";
        return Err(invalid(path, reason));
    }
    let place = path.canonicalize().map_err(Error::in_file(path))?;
    let name = place.file_name().unwrap_or_default().to_string_lossy();
    let short: String = name.chars().take(40).collect();
    let id = format!("{short}-{:016x}", xxh3_64(place.as_os_str().as_encoded_bytes()));
    let source = Source::new(path);
    let entry = Entry::new(options, &id, stamp(&source)?, options.import_as)?;
    entry.get_or_import(options, || Plan::read(source, &name))
}

/// Changes whenever a file of the checkpoint does, without reading all the weights.
fn stamp(source: &Source) -> Result<u64> {
    let mut hash = Xxh3::new();
    for name in source.files()? {
        let path = source.path(&name)?;
        let mut read = || {
            let file = File::open(&path)?;
            let about = file.metadata()?;
            hash.update(format!("{name} {} {:?}", about.len(), about.modified()?).as_bytes());
            // Copying tools can preserve the time above, but not this one.
            #[cfg(unix)]
            {
                use std::os::unix::fs::MetadataExt;
                hash.update(format!("{} {}", about.ctime(), about.ctime_nsec()).as_bytes());
            }
            let mut start = Vec::new();
            file.take(1 << 18).read_to_end(&mut start)?;
            hash.update(&start);
            Ok(())
        };
        read().map_err(Error::in_file(&path))?;
    }
    Ok(hash.digest())
}

/// The cache's place for one version of a checkpoint, in one type.
pub(crate) struct Entry {
    folder: PathBuf,
    path: PathBuf,
    quantization: Quantization,
}

impl Entry {
    pub fn new(
        options: &ModelOptions,
        checkpoint: &str,
        version: u64,
        quantization: Quantization,
    ) -> Result<Self> {
        let folder = cache::assets(options)?.join("imports").join(checkpoint);
        let path = folder.join(format!("{quantization}-v{VERSION}-{version:016x}.gguf"));
        Ok(Self { folder, path, quantization })
    }

    /// The GGUF, if it is there and whole.
    fn get(&self) -> Option<PathBuf> {
        GgufFile::open(&self.path).ok().map(|file| file.path)
    }

    pub fn get_or_import(
        &self,
        options: &ModelOptions,
        plan: impl FnOnce() -> Result<Plan>,
    ) -> Result<PathBuf> {
        if let Some(path) = self.get() {
            return Ok(path);
        }
        let plan = plan()?;
        let weights = weights::match_plan(&plan)?;
        let total = weights.iter().map(weights::Weight::size).sum();
        let report = |done| options.progress.report(LoadStage::Import, done, total);
        let _lock = cache::lock(&self.folder.join("lock"), || report(0))?;
        if let Some(path) = self.get() {
            return Ok(path);
        }
        // A fixed name, so that what a killed process left is overwritten.
        let partial = self.folder.join("partial");
        let outcome = write::gguf(&plan, &weights, self.quantization, &partial, &report)
            .and_then(|()| cache::publish(&partial, &self.path));
        let _ = fs::remove_file(partial);
        outcome?;
        self.remove_outdated();
        Ok(self.path.clone())
    }

    /// Otherwise a folder that training keeps rewriting would fill the disk.
    fn remove_outdated(&self) {
        let prefix = format!("{}-v{VERSION}-", self.quantization);
        for other in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if other.file_name().to_string_lossy().starts_with(&prefix) && other.path() != self.path
            {
                let _ = fs::remove_file(other.path());
            }
        }
    }
}

//! One repository in the hub's cache, laid out as every other client expects.
//!
//! hf-hub can fill this cache too, but it cannot resume, checks neither a download's status nor
//! its length, and gives up after ten seconds behind another process.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::import::cache;
use crate::import::source::{stays_inside, walk};
use crate::{Error, ModelOptions, Result};

/// The files of one commit, sorted by name.
pub struct Listing {
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

#[derive(Deserialize, Serialize)]
pub struct RemoteFile {
    pub name: String,
    /// Git's hash of it.
    pub id: String,
    pub size: u64,
}

pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Listing {
    /// Leaves out the files whose names could escape the cache.
    pub fn new(commit: String, mut files: Vec<RemoteFile>) -> Self {
        files.retain(|file| stays_inside(&file.name) && is_hash(&file.id));
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Self { commit, files }
    }

    pub fn find(&self, name: &str) -> Option<&RemoteFile> {
        self.files.iter().find(|file| file.name == name)
    }
}

pub struct Store<'a> {
    name: &'a Name,
    folder: PathBuf,
    locks: PathBuf,
    /// The standard cache does not say which files a repository has that were never fetched.
    listings: PathBuf,
}

impl<'a> Store<'a> {
    pub fn new(name: &'a Name, options: &ModelOptions) -> Result<Self> {
        let root = cache::part(options, "hub", &["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])?;
        Ok(Self {
            name,
            folder: root.join(name.folder()),
            locks: root.join(".locks").join(name.folder()),
            listings: cache::assets(options)?.join("listings").join(name.folder()),
        })
    }

    pub fn snapshot(&self, listing: &Listing) -> PathBuf {
        self.folder.join("snapshots").join(&listing.commit)
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(&self.name.revision)
    }

    /// The commit that the revision meant when it was last fetched.
    fn commit(&self) -> Option<String> {
        if is_hash(&self.name.revision) {
            return Some(self.name.revision.clone());
        }
        Some(fs::read_to_string(self.reference()).ok()?.trim().to_owned()).filter(|it| is_hash(it))
    }

    pub fn saved_listing(&self) -> Option<Listing> {
        let commit = self.commit()?;
        let saved = fs::read(self.listings.join(format!("{commit}.json"))).ok()?;
        Some(Listing::new(commit, serde_json::from_slice(&saved).ok()?))
    }

    /// The files that are cached, as if there were no others.
    pub fn snapshot_listing(&self) -> Option<Listing> {
        let mut listing = Listing { commit: self.commit()?, files: Vec::new() };
        let snapshot = self.snapshot(&listing);
        for name in walk(&snapshot, 4) {
            let size = snapshot.join(&name).metadata().ok()?.len();
            listing.files.push(RemoteFile { name, id: String::new(), size });
        }
        Some(listing)
    }

    pub fn save_listing(&self, listing: &Listing) -> Result<()> {
        let json = serde_json::to_vec(&listing.files).map_err(std::io::Error::from)?;
        save(&self.listings.join(format!("{}.json", listing.commit)), &json)
    }

    pub fn save_reference(&self, listing: &Listing) -> Result<()> {
        if self.commit().as_ref() == Some(&listing.commit) {
            return Ok(());
        }
        save(&self.reference(), listing.commit.as_bytes())
    }

    /// Those of `names` that must be downloaded. Files that another commit shares are linked.
    pub fn missing<'l>(
        &self,
        listing: &'l Listing,
        names: &[String],
    ) -> Result<Vec<&'l RemoteFile>> {
        let mut missing = Vec::new();
        for name in names {
            let file = listing.find(name);
            let file = file.ok_or_else(|| self.name.error(format!("it has no file {name:?}")))?;
            if is_whole(&self.snapshot(listing).join(name), file) {
                continue;
            }
            if is_whole(&self.blob(file), file) {
                self.add(listing, file, &|| Ok(()), |_| Ok(()))?;
            } else {
                missing.push(file);
            }
        }
        Ok(missing)
    }

    /// Has `complete` finish a partial file, unless another process gets there first.
    pub fn add(
        &self,
        listing: &Listing,
        file: &RemoteFile,
        waiting: &dyn Fn() -> Result<()>,
        complete: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let _lock = cache::lock(&self.locks.join(format!("{}.lock", file.id)), waiting)?;
        let (blob, path) = (self.blob(file), self.snapshot(listing).join(&file.name));
        if is_whole(&path, file) {
            return Ok(());
        }
        if !is_whole(&blob, file) {
            let partial = blob.with_extension("incomplete");
            cache::create_parent(&partial)?;
            complete(&partial)?;
            cache::publish(&partial, &blob)?;
        }
        cache::create_parent(&path)?;
        let _ = fs::remove_file(&path);
        #[cfg(unix)]
        {
            let up = "../".repeat(1 + file.name.split('/').count());
            if std::os::unix::fs::symlink(format!("{up}blobs/{}", file.id), &path).is_ok() {
                return Ok(());
            }
        }
        // The layout for systems that have no symbolic links.
        fs::rename(&blob, &path).map_err(Error::in_file(&path))
    }

    fn blob(&self, file: &RemoteFile) -> PathBuf {
        self.folder.join("blobs").join(&file.id)
    }
}

fn is_whole(path: &Path, file: &RemoteFile) -> bool {
    path.metadata().is_ok_and(|about| about.is_file() && about.len() == file.size)
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    cache::create_parent(path)?;
    textgen::file::replace(path, |partial| fs::write(partial, bytes).map_err(Error::in_file(path)))
}

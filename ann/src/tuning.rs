//! GpuAcc's tuning file.
//!
//! Arm NN only logs a file that it cannot read or write, and saves it even at level 0. So it gets
//! a copy, which replaces the user's file only after tuning.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    pub level: u8,
    pub file: PathBuf,
}

impl Tuning {
    pub fn checked(&self) -> Result<Self> {
        if self.level > 3 {
            let message = format!("the tuning level is {}, but must be 0 to 3", self.level);
            return Err(Error::InvalidArgument(message));
        }
        // The file is written much later, perhaps from another working directory.
        let file = fs::canonicalize(&self.file).or_else(|_| path::absolute(&self.file));
        Ok(Self { level: self.level, file: file.map_err(Error::io(&self.file))? })
    }
}

pub struct WorkingCopy {
    pub tuning: Tuning,
    copy: NamedTempFile,
}

impl WorkingCopy {
    pub fn new(tuning: Tuning) -> Result<Self> {
        let copy = copy_of(&tuning).map_err(Error::io(&tuning.file))?;
        Ok(Self { tuning, copy })
    }

    pub fn path(&self) -> &Path {
        self.copy.path()
    }

    /// Call once Arm NN has shut down. A run that tuned nothing leaves earlier data in place.
    pub fn finish(self) -> Result<()> {
        let Self { tuning: Tuning { level, file }, copy } = self;
        let tuned = level > 0 && fs::metadata(copy.path()).map_err(Error::io(&file))?.len() > 0;
        if tuned {
            copy.persist(&file).map_err(|failure| Error::io(&file)(failure.error))?;
        }
        Ok(())
    }
}

fn copy_of(Tuning { level, file }: &Tuning) -> io::Result<NamedTempFile> {
    let copy = match file.parent() {
        // Beside the file, so that it can be renamed, and with a new file's usual permissions.
        Some(folder) if *level > 0 => {
            tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?
        }
        _ => NamedTempFile::new()?,
    };
    match File::open(file) {
        Err(error) if *level > 0 && error.kind() == io::ErrorKind::NotFound => 0,
        opened => io::copy(&mut opened?, &mut copy.as_file())?,
    };
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the user's file holds after a run in which Arm NN saved `saved`.
    fn after_run(level: u8, before: Option<&str>, saved: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("tuning.csv");
        if let Some(before) = before {
            fs::write(&file, before).unwrap();
        }
        let copy = WorkingCopy::new(Tuning { level, file: file.clone() }).unwrap();
        assert_eq!(fs::read_to_string(copy.path()).unwrap(), before.unwrap_or_default());
        fs::write(copy.path(), saved).unwrap();
        assert_eq!(fs::read_to_string(&file).ok().as_deref(), before);
        copy.finish().unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        fs::read_to_string(file).unwrap()
    }

    #[test]
    fn level_0_never_writes() {
        assert_eq!(after_run(0, Some("old"), "new"), "old");
    }

    #[test]
    fn other_levels_write_what_was_tuned() {
        for level in 1..=3 {
            assert_eq!(after_run(level, None, "new"), "new");
            assert_eq!(after_run(level, Some("old"), "new"), "new");
            assert_eq!(after_run(level, Some("old"), ""), "old");
        }
    }
}

//! Tells one set of weights from another. Saved states hold the result, so it must never change.

use xxhash_rust::xxh3::Xxh3;

use crate::Result;

const WINDOW: u64 = 64 << 10;
const WINDOWS: u64 = 16;

/// A hash of named runs of weights.
#[derive(Default)]
pub struct Fingerprint(Xxh3);

impl Fingerprint {
    /// Hashes a run's name, size and data, which `read` gives by offset and length. Of a run over
    /// 1 MiB it reads evenly spread windows, so that a large model takes a moment: training
    /// changes weights throughout.
    ///
    /// # Errors
    /// What `read` returns.
    pub fn add(
        &mut self,
        name: &str,
        size: u64,
        read: impl Fn(u64, u64) -> Result<Vec<u8>>,
    ) -> Result<()> {
        self.0.update(name.as_bytes());
        self.0.update(&size.to_le_bytes());
        if size <= WINDOW * WINDOWS {
            self.0.update(&read(0, size)?);
            return Ok(());
        }
        for window in 0..WINDOWS {
            self.0.update(&read((size - WINDOW) * window / (WINDOWS - 1), WINDOW)?);
        }
        Ok(())
    }

    /// The hash, as 32 hexadecimal digits.
    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

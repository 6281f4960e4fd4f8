use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use llama::{Batch, Context, ContextOptions, Model, ModelOptions, SeqId, Token};
use tempfile::TempDir;

use crate::checkpoint::{Checkpoint, Files};

/// A folder for a checkpoint, and a cache of its own.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn options(&self) -> ModelOptions {
        ModelOptions::default().cache_dir(self.path("cache"))
    }

    /// Writes the files into a folder, and returns its path.
    pub fn write(&self, folder: &str, files: &Files) -> PathBuf {
        for (name, bytes) in files {
            let path = self.path(folder).join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        self.path(folder)
    }

    /// The files under a folder, other than locks.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| walk(&entry.unwrap().path())).collect(),
                Err(_) if !path.exists() || path.to_string_lossy().ends_with("lock") => Vec::new(),
                Err(_) => vec![path.to_owned()],
            }
        }
        walk(&self.path(folder))
    }
}

pub fn load_files(files: &Files, quantization: llama::Quantization) -> llama::Result<Model> {
    let sandbox = Sandbox::new();
    Model::load_with(sandbox.write("model", files), sandbox.options().import_as(quantization))
}

pub fn load(checkpoint: &Checkpoint) -> llama::Result<Model> {
    load_files(&checkpoint.files(), llama::Quantization::F32)
}

pub const PROMPT: [usize; 12] = [5, 200, 31, 77, 140, 9, 250, 66, 101, 3, 180, 42];

/// The logits after [`PROMPT`].
pub fn logits(model: &Model) -> Vec<f32> {
    let mut context = Context::new(model, ContextOptions::default().threads(1)).unwrap();
    let mut batch = Batch::new();
    batch.push(SeqId(0), &PROMPT.map(|id| Token(id as u32)));
    context.decode(&batch).unwrap();
    context.logits(SeqId(0)).unwrap().to_vec()
}

/// The distance between two vectors, as a share of the second's length.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let error: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[track_caller]
pub fn assert_fails(outcome: llama::Result<impl Debug>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::{Error, Result};

/// How far one stage of getting a model has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadProgress {
    /// What is being done.
    pub stage: LoadStage,
    /// Bytes done so far.
    pub done: u64,
    /// Bytes in all.
    pub total: u64,
}

/// The stages of getting a model, in order. Those with nothing to do are not reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadStage {
    /// Fetching files from the hub.
    Download,
    /// Converting safetensors to GGUF.
    Import,
    /// Reading the weights.
    Load,
}

type Callback = dyn Fn(LoadProgress) -> ControlFlow<()> + Send + Sync;

/// The user's progress callback, if there is one.
#[derive(Clone, Default)]
pub(crate) struct Reporter(pub Option<Arc<Callback>>);

impl Reporter {
    /// Fails with [`Error::LoadCancelled`] when the user asks to stop.
    pub fn report(&self, stage: LoadStage, done: u64, total: u64) -> Result<()> {
        match self.0.as_ref().map(|callback| callback(LoadProgress { stage, done, total })) {
            Some(ControlFlow::Break(())) => Err(Error::LoadCancelled),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}

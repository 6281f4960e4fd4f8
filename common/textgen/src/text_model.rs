use std::fmt;
use std::sync::Arc;

use crate::sampling::Settings;
use crate::{Backend, Result, Vocabulary};

/// What generation needs to know about a model: its vocabulary and its sampling defaults.
///
/// It is cheap to clone and holds no context, so a scheduler can share it between requests.
#[derive(Clone)]
pub struct TextModel {
    pub(crate) vocabulary: Arc<dyn Vocabulary>,
    pub(crate) sampling: Settings,
}

impl TextModel {
    /// Describes the model that `backend` evaluates.
    ///
    /// # Errors
    /// When the model has no tokenizer.
    pub fn of(backend: &impl Backend) -> Result<Self> {
        let sampling = Settings::from_metadata(|key| backend.metadata(key));
        Ok(Self { vocabulary: backend.vocabulary()?, sampling })
    }

    /// The model's tokenizer.
    pub fn vocabulary(&self) -> &dyn Vocabulary {
        &*self.vocabulary
    }
}

impl fmt::Debug for TextModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextModel").field("sampling", &self.sampling).finish_non_exhaustive()
    }
}

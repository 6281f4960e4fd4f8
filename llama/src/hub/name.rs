//! Parses `owner/model@revision:type`.

use crate::import::source::stays_inside;
use crate::{Error, Result};

pub struct Name {
    written: String,
    pub owner: String,
    pub model: String,
    pub revision: String,
    /// A type, or the name of a GGUF file.
    pub tag: Option<String>,
}

impl Name {
    pub fn parse(written: &str) -> Result<Self> {
        let text = written.trim();
        let (rest, tag) =
            text.split_once(':').map_or((text, None), |(rest, tag)| (rest, Some(tag)));
        let (repository, revision) = rest.split_once('@').unwrap_or((rest, "main"));
        let (owner, model) = repository.split_once('/').unwrap_or_default();
        let name = Self {
            written: text.to_owned(),
            owner: owner.to_owned(),
            model: model.to_owned(),
            revision: revision.to_owned(),
            tag: tag.map(|tag| tag.trim().to_lowercase()),
        };
        // The hub's own rules, which also keep the names of cache folders distinct.
        let allowed = |part: &str| {
            stays_inside(part)
                && !part.contains("--")
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !allowed(owner) || !allowed(model) || !stays_inside(revision) || tag == Some("") {
            return Err(name.error(
                "a name is `owner/model`, with an optional `@revision` and `:type`; \
                 `Model::load` opens a local path",
            ));
        }
        Ok(name)
    }

    pub fn error(&self, reason: impl Into<String>) -> Error {
        Error::Hub { repository: self.written.clone(), reason: reason.into() }
    }

    /// The repository's folder in the hub's cache.
    pub fn folder(&self) -> String {
        format!("models--{}--{}", self.owner, self.model)
    }

    /// One for each revision, so that importing one does not evict another.
    pub fn import_folder(&self) -> String {
        format!("{}--{}", self.folder(), self.revision.replace('/', "--"))
    }
}

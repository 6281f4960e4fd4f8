//! The files of a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use engine_support::model_file::{LFS_POINTER, is_lfs_pointer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::files::invalid;
use crate::{Error, Result};

pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

/// Whether the importer reads a file of this name, other than for weights.
pub fn describes_model(name: &str) -> bool {
    const NAMES: &[&str] = &[
        "chat_template.jinja",
        "config.json",
        "generation_config.json",
        "modules.json",
        "sentence_bert_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
        INDEX,
    ];
    NAMES.contains(&name) || (name.ends_with("Pooling/config.json") && name.split('/').count() == 2)
}

/// Whether a name from an untrusted file stays inside any folder that it is joined to.
pub fn stays_inside(name: &str) -> bool {
    let plain = |part: &str| !part.trim_end_matches(['.', ' ']).is_empty();
    name.split('/').all(plain) && !name.contains(['\\', ':', '\0'])
}

/// The names of the files under `folder`, down to `depth` folders, with `/` between the parts.
pub fn walk(folder: &Path, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (Ok(name), path) = (entry.file_name().into_string(), entry.path()) else { continue };
        if path.is_file() {
            names.push(name);
        } else if depth > 0 {
            names.extend(walk(&path, depth - 1).iter().map(|inner| format!("{name}/{inner}")));
        }
    }
    names.sort();
    names
}

pub struct Source {
    folder: PathBuf,
}

impl Source {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    /// The checkpoint is damaged or incomplete.
    pub fn invalid(&self, reason: impl Into<String>) -> Error {
        invalid(&self.folder, reason)
    }

    /// The checkpoint may be sound, but a GGUF made here would behave differently.
    pub fn refuse(&self, what: impl Display) -> Error {
        self.invalid(format!("{what} cannot be imported exactly; use a GGUF of this model"))
    }

    pub fn path(&self, name: &str) -> Result<PathBuf> {
        if !stays_inside(name) {
            return Err(self.invalid(format!("it names a file outside itself, {name:?}")));
        }
        Ok(self.folder.join(name))
    }

    /// A text file, as Python reads it. `None` if there is none.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name)?;
        match fs::read_to_string(&path) {
            Ok(text) if is_lfs_pointer(&text) => Err(invalid(&path, LFS_POINTER)),
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::in_file(&path)(error)),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            serde_json::from_str(&text).map_err(|error| match error.is_data() {
                true => self.refuse(format!("this kind of {name} ({error})")),
                false => self.invalid(format!("its {name} is not valid JSON: {error}")),
            })
        };
        self.text(name)?.map(parse).transpose()
    }

    /// `Null` if there is no such file.
    pub fn json(&self, name: &str) -> Result<Value> {
        Ok(self.parse(name)?.unwrap_or_default())
    }

    /// The names of the files that hold the weights.
    pub fn shards(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        // As in transformers, a single file wins over an index.
        if self.folder.join(WEIGHTS).exists() {
            return Ok([WEIGHTS.to_owned()].into());
        }
        let index: Option<Index> = self.parse(INDEX)?;
        Ok(index.map_or([WEIGHTS.to_owned()].into(), |it| it.weight_map.into_values().collect()))
    }

    /// Every file that an import would read.
    pub fn files(&self) -> Result<Vec<String>> {
        let mut names = walk(&self.folder, 1);
        names.retain(|name| describes_model(name));
        for shard in self.shards()? {
            if self.path(&shard)?.is_file() {
                names.push(shard);
            }
        }
        Ok(names)
    }
}

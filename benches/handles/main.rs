//! What each feature of `llama` costs, and how it scales.
//!
//! `cargo bench --bench handles -- [--peer] [SUBJECT...] [PATH...]`
//!
//! GGUF files replace the usual models in `load`, `tokenize`, `chat` and `draft`. `import` needs the
//! folder of a checkpoint.

mod embed;
mod generate;
mod grammar;
mod load;
mod overhead;
mod state;
mod text;

use std::path::{Path, PathBuf};

use llama::{Batch, Context, ContextOptions, Model, ModelOptions, SeqId, Token};
use llama_workspace::bench::{CHAT, Peer, Result};

const ENCODER: &str = "sentence-transformers/all-MiniLM-L6-v2:F16";

type Subject = fn(&Setup) -> Result<()>;

const SUBJECTS: [(&str, Subject); 15] = [
    ("overhead", |_| overhead::run(&fetch(CHAT)?)),
    ("load", load::load),
    ("import", load::import),
    ("quantize", load::quantize),
    ("memory", load::memory),
    ("tokenize", text::tokenize),
    ("runs", text::long_runs),
    ("template", text::template),
    ("state", state::run),
    ("attention", generate::attention),
    ("chat", generate::chat),
    ("draft", generate::draft),
    ("grammar", grammar::run),
    ("embed", embed::embed),
    ("search", embed::search),
];

struct Setup {
    peer: Option<Peer>,
    scratch: tempfile::TempDir,
    paths: Vec<PathBuf>,
}

impl Setup {
    /// The files on the command line, or else these models.
    fn files_or(&self, names: &[&str]) -> Result<Vec<PathBuf>> {
        let files: Vec<_> = self.paths.iter().filter(|path| path.is_file()).cloned().collect();
        if files.is_empty() { names.iter().map(|name| fetch(name)).collect() } else { Ok(files) }
    }

    /// Puts `text` in a file for the peer, and returns its path.
    fn share(&self, text: &str) -> Result<String> {
        let path = self.scratch.path().join("text");
        std::fs::write(&path, text)?;
        Ok(path.display().to_string())
    }
}

fn main() -> Result<()> {
    if load::act_as_child()? {
        return Ok(());
    }
    let words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let (chosen, paths): (Vec<_>, Vec<_>) =
        words.partition(|word| SUBJECTS.iter().any(|(name, _)| name == word));
    if let Some(word) = paths.iter().find(|path| !Path::new(path).exists()) {
        return Err(format!("{word} is not a path or one of {:?}", SUBJECTS.map(|s| s.0)).into());
    }
    let paths = paths.into_iter().map(PathBuf::from).collect();
    let setup = Setup { peer: Peer::if_requested()?, scratch: tempfile::tempdir()?, paths };
    println!("{}", llama_workspace::BUILD);
    for (name, run) in SUBJECTS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            run(&setup)?;
        }
    }
    Ok(())
}

fn fetch(name: &str) -> Result<PathBuf> {
    Ok(llama::hub::fetch(name, &ModelOptions::default())?)
}

fn context(model: &Model) -> llama::Result<Context> {
    Context::new(model, ContextOptions::default())
}

/// Makes `context` hold just a prompt of this length.
fn fill(context: &mut Context, length: u32) -> llama::Result<()> {
    let prompt: Vec<_> = (0..length).map(|position| Token(100 + position * 7 % 900)).collect();
    context.kv_cache().remove(SeqId(0), ..)?;
    context.decode(Batch::new().push(SeqId(0), &prompt))
}

/// Real text that no vocabulary was trained on: this project's manual and then its source, repeated
/// if need be.
fn sample_text(bytes: usize) -> Result<String> {
    let mut text = String::new();
    for folder in ["docs", "llama/src", "common/textgen/src"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let path = entry?.into_path();
            if path.is_file() {
                text += &std::fs::read_to_string(path)?;
            }
        }
    }
    // The peer cuts it at any byte.
    Ok(text.chars().filter(char::is_ascii).cycle().take(bytes).collect())
}

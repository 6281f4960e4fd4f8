//! Text generation on llama.cpp: with tiny random models, against its own samplers and grammars,
//! and on SmolLM2.

mod grammars;
mod reference;
mod samplers;
mod smollm;
mod streams;
mod tiny;

use llama::{Context, ContextOptions, GenerateOptions, Model};
use tiny_models::{Kind, Tiny};

use crate::reference::Vocabulary;

/// A tiny model, and its vocabulary as llama.cpp's own samplers take it.
fn load_both(recipe: &Tiny) -> (Model, Vocabulary) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    recipe.build().write(&path);
    (Model::load(&path).unwrap(), Vocabulary::load(&path))
}

fn load(kind: Kind) -> Model {
    load_both(&Tiny::new(kind)).0
}

fn context(model: &Model, capacity: usize) -> Context {
    Context::new(model, ContextOptions::default().capacity(capacity).threads(1)).unwrap()
}

fn greedy() -> GenerateOptions {
    GenerateOptions::default().greedy()
}

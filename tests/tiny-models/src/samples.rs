//! The files that the documentation's examples name.

use std::path::Path;
use std::{env, fs};

use tempfile::TempDir;

use crate::rwkv::{self, Recipe, Version};
use crate::{Kind, Tiny, Value};

/// What the sample models answer to anything. Under a grammar they close a value after it.
pub const ANSWER: &str = "Hi!";

const WIDTH: usize = 64;

/// Moves the process into a new folder of [samples](write_samples), which lasts as long as the
/// result. Each doc test has a process of its own.
#[must_use]
pub fn enter_samples() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_samples(folder.path());
    env::set_current_dir(&folder).unwrap();
    folder
}

/// Writes `model.gguf` and RWKV's `model.bin`, which say [`ANSWER`], and `adapter.gguf`,
/// `embedder.gguf` and `reranker.gguf`.
pub fn write_samples(folder: &Path) {
    let recipe = Tiny { width: WIDTH, ..Tiny::new(Kind::Rope) };
    let mut model = recipe.build();
    let Value::U32(end) = model.metadata["tokenizer.ggml.eos_token_id"] else { unreachable!() };
    let shape = model.tensors["token_embd.weight"].shape.clone();
    for (name, values) in ["token_embd.weight", "output.weight"].iter().zip(script(shape[1], end)) {
        model.tensors.insert(name.to_string(), crate::Tensor { shape: shape.clone(), values });
    }
    model.write(folder.join("model.gguf"));
    recipe.adapter(1).write(folder.join("adapter.gguf"));
    Tiny::new(Kind::Encoder).build().write(folder.join("embedder.gguf"));
    Tiny::new(Kind::CrossEncoder).build().write(folder.join("reranker.gguf"));

    let recipe = Recipe::new(Version::V7, WIDTH / 2);
    let mut model = recipe.build();
    for (name, values) in ["emb.weight", "head.weight"].iter().zip(script(recipe.vocab, 0)) {
        *model.get(name) = rwkv::Tensor::new(name, &[WIDTH, recipe.vocab], &values);
    }
    let norm = "blocks.0.ln0.weight";
    *model.get(norm) = rwkv::Tensor::new(norm, &[WIDTH], &[20.0; WIDTH]);
    fs::write(folder.join("model.bin"), model.bytes()).unwrap();
}

/// An embedding and a head, over bytes, that outweigh the layers between them. Channel 0 is set
/// for every token, and channel `n` for the answer's `n`th.
fn script(vocab: usize, end: u32) -> [Vec<f32>; 2] {
    let (mut embedding, mut head) = (vec![0.0; vocab * WIDTH], vec![0.0; vocab * WIDTH]);
    embedding.iter_mut().step_by(WIDTH).for_each(|value| *value = 100.0);
    // `<think>` would start reasoning that never ends, as a marker past the bytes or spelled out.
    b"<h".iter().for_each(|&byte| head[usize::from(byte) * WIDTH] = -1.0);
    head.iter_mut().step_by(WIDTH).skip(256).for_each(|value| *value = -2.0);
    let tokens: Vec<_> = ANSWER.bytes().map(usize::from).chain([end as usize]).collect();
    head[tokens[0] * WIDTH] = 5.0;
    head[usize::from(b'}') * WIDTH] = 3.0;
    head[usize::from(b'"') * WIDTH + ANSWER.len()] = 8.0;
    for (index, pair) in tokens.windows(2).enumerate() {
        embedding[pair[0] * WIDTH + index + 1] = 100.0;
        head[pair[1] * WIDTH + index + 1] = 15.0;
    }
    [embedding, head]
}

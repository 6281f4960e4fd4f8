//! For `.ci/coexist`: this library and llama-cpp-2, each on its own ggml, take turns to continue
//! one text. They must choose the same tokens.

use llama::{Batch, Context, ContextOptions, Model, SeqId, Token};
use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;

fn best(logits: &[f32]) -> Token {
    Token((0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: coexist MODEL")?;
    let mut backend = LlamaBackend::init()?;
    backend.void_logs();
    let their_model = LlamaModel::load_from_file(&backend, &path, &Default::default())?;
    let threads = LlamaContextParams::default().with_n_threads(1).with_n_threads_batch(1);
    let mut theirs = their_model.new_context(&backend, threads)?;
    let model = Model::load(&path)?;
    let mut ours = Context::new(&model, ContextOptions::default().threads(1))?;

    let mut text = model.vocab().encode("The capital of France is")?;
    for position in 0..text.len() + 2 {
        let mut batch = LlamaBatch::new(1, 1);
        batch.add(LlamaToken(text[position].0 as i32), position as i32, &[0], true)?;
        theirs.decode(&mut batch)?;
        ours.decode(Batch::new().push(SeqId(0), &[text[position]]))?;
        let next = best(ours.logits(SeqId(0))?);
        assert_eq!(next, best(theirs.get_logits_ith(0)), "at position {position}");
        if position + 1 == text.len() {
            text.push(next);
        }
    }

    // With one registry between them, each would list the other's CPU too.
    assert_eq!(llama::devices()?.len(), 1);
    assert_eq!(llama_cpp_2::list_llama_ggml_backend_devices().len(), 1);
    println!("Both wrote: {}", model.vocab().decode(&text)?);
    Ok(())
}

//! Tokens a second for prompts and for decoding.
//!
//! `cargo bench --bench engine -- --peer` alternates with llama-cpp-2. `MODEL` names a GGUF file.

use std::ops::Range;

use llama::{Batch, Context, ContextOptions, Model, ModelOptions, SeqId, Token};
use llama_workspace::bench::{Peer, Result, compare, seconds};

const ROUNDS: usize = 7;
const STEPS: u32 = 64;

fn main() -> Result<()> {
    let path = match std::env::var_os("MODEL") {
        Some(path) => path.into(),
        None => llama::hub::fetch("HuggingFaceTB/SmolLM2-135M-Instruct", &ModelOptions::default())?,
    };
    let (peer, model) = (Peer::if_requested()?, Model::load(&path)?);
    let mut context = Context::new(&model, ContextOptions::default())?;
    let threads = context.threads();
    println!("{}", llama_workspace::BUILD);
    println!(
        "{}, {threads} threads at {}, tokens a second",
        model.description(),
        llama::cpu_level()?
    );

    for prompt in [32, 512] {
        let mut ours = || {
            decode(&mut context, 0..8)?;
            let reading = seconds(|| decode(&mut context, 0..prompt))?;
            let mut positions = prompt..prompt + STEPS;
            let writing =
                seconds(|| positions.try_for_each(|at| decode(&mut context, at..at + 1)))?;
            Ok(vec![f64::from(prompt) / reading, f64::from(STEPS) / writing])
        };
        let parts = [&format!("prompt of {prompt} tokens"), "  decoding after it"];
        let arguments: [&dyn ToString; 5] = [&"engine", &path.display(), &threads, &prompt, &STEPS];
        compare(&parts, ROUNDS, &mut ours, peer.as_ref(), &arguments)?;
    }
    Ok(())
}

fn decode(context: &mut Context, positions: Range<u32>) -> Result<()> {
    context.kv_cache().remove(SeqId(0), positions.start..)?;
    let tokens: Vec<_> = positions.map(|position| Token(100 + position * 7 % 900)).collect();
    context.decode(Batch::new().push(SeqId(0), &tokens))?;
    std::hint::black_box(context.logits(SeqId(0))?);
    Ok(())
}

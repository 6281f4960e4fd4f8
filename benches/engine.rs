//! Tokens a second for prompts and for decoding.
//!
//! `cargo bench --bench engine -- --peer` alternates with llama-cpp-2. `MODEL` names a GGUF file.

#[path = "kernels/decode.rs"]
mod decode;
#[allow(dead_code)]
#[path = "kernels/work.rs"]
mod work;

use llama::{Context, ContextOptions, Model, ModelOptions};
use llama_workspace::bench::{CHAT, Peer, Result, compare};

use crate::decode::decode;
use crate::work::Work;

const ROUNDS: usize = 7;

fn main() -> Result<()> {
    let path = match std::env::var_os("MODEL") {
        Some(path) => path.into(),
        None => llama::hub::fetch(CHAT, &ModelOptions::default())?,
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
        let work = Work { sequences: 1, depth: 0, prompt, steps: 64 };
        let mut ours = || Ok(work.rates(|positions| decode(&mut context, positions))?.into());
        let parts = [&format!("prompt of {prompt} tokens"), "  decoding after it"];
        let arguments: [&dyn ToString; 4] = [&"work", &path.display(), &threads, &work];
        compare(&parts, ROUNDS, &mut ours, peer.as_ref(), &arguments)?;
    }
    Ok(())
}

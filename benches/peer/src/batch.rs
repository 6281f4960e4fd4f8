//! Several requests, batched by hand.

use std::num::NonZeroU32;
use std::time::Instant;

use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;

use crate::{Result, with_threads};

/// Generated tokens a second, over the time for prompts and replies.
pub fn run(backend: &LlamaBackend, model: &LlamaModel, numbers: &[&str]) -> Result<()> {
    let numbers = numbers.iter().map(|number| Ok(number.parse()?)).collect::<Result<Vec<i32>>>()?;
    let [threads, requests, prompt, reply] = numbers[..] else { return Err("bad usage".into()) };
    let params = with_threads(threads).with_n_ctx(NonZeroU32::new(4096));
    let params = params.with_n_seq_max(requests as u32).with_n_batch((requests * prompt) as u32);
    let mut context = model.new_context(backend, params)?;
    let mut batch = LlamaBatch::new((requests * prompt) as usize, 1);
    batch.add(LlamaToken(100), 0, &[0], true)?;
    context.decode(&mut batch)?;
    context.clear_kv_cache();
    batch.clear();

    let start = Instant::now();
    for request in 0..requests {
        let token = |at| LlamaToken(1000 + request * 131 + at * 7 % 900);
        batch.add_sequence(&(0..prompt).map(token).collect::<Vec<_>>(), request, false)?;
    }
    for position in prompt..prompt + reply {
        context.decode(&mut batch)?;
        let each = batch.n_tokens() / requests;
        batch.clear();
        for request in 0..requests {
            let logits = context.get_logits_ith((request + 1) * each - 1);
            let best = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1)).ok_or("no logits")?;
            batch.add(LlamaToken(best.0), position, &[request], true)?;
        }
    }
    println!("{}", f64::from(requests * reply) / start.elapsed().as_secs_f64());
    Ok(())
}

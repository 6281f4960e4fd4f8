//! The work around evaluation, timed in milliseconds.

use std::path::Path;
use std::time::Instant;

use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::{LlamaChatMessage, LlamaModel};
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;

use crate::{Result, with_threads};

pub fn millis<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = Instant::now();
    let value = work()?;
    Ok((1e3 * start.elapsed().as_secs_f64(), value))
}

/// A context of the same capacity as ours.
fn context<'a>(
    backend: &LlamaBackend,
    model: &'a LlamaModel,
    threads: i32,
) -> Result<LlamaContext<'a>> {
    Ok(model.new_context(backend, with_threads(threads).with_n_ctx(4096.try_into().ok()))?)
}

fn read(context: &mut LlamaContext<'_>, prompt: &[LlamaToken]) -> Result<()> {
    let mut batch = LlamaBatch::new(prompt.len(), 1);
    batch.add_sequence(prompt, 0, false)?;
    Ok(context.decode(&mut batch)?)
}

fn prompt(length: i32) -> Vec<LlamaToken> {
    (0..length).map(|position| LlamaToken(100 + position * 7 % 900)).collect()
}

pub fn load(backend: &LlamaBackend, model: &LlamaModel, loading: f64, threads: i32) -> Result<()> {
    let (starting, _context) = millis(|| {
        let mut context = context(backend, model, threads)?;
        read(&mut context, &prompt(32)).map(|()| context)
    })?;
    println!("{loading} {}", loading + starting);
    Ok(())
}

pub fn template(model: &LlamaModel, text: &str, bytes: usize) -> Result<()> {
    let texts = text.as_bytes().chunks(bytes).flat_map(str::from_utf8);
    let messages = (["user", "assistant"].into_iter().cycle().zip(texts))
        .map(|(role, text)| LlamaChatMessage::new(role.into(), text.into()));
    let (messages, template) =
        (messages.collect::<std::result::Result<Vec<_>, _>>()?, model.chat_template(None)?);
    let render = || Ok(model.apply_chat_template(&template, &messages, true)?);
    let tokenize = || Ok(model.vocab().tokenize(render()?.as_bytes(), false, true));
    tokenize()?;
    println!("{} {}", millis(render)?.0, millis(tokenize)?.0);
    Ok(())
}

pub fn state(
    backend: &LlamaBackend,
    model: &LlamaModel,
    threads: i32,
    length: i32,
    file: &Path,
) -> Result<()> {
    let (mut context, prompt) = (context(backend, model, threads)?, prompt(length));
    read(&mut context, &prompt)?;
    let save = || -> Result<_> {
        let mut bytes = vec![0; context.get_state_size()];
        // SAFETY: it has the size that the engine asked for.
        unsafe { context.copy_state_data(bytes.as_mut_ptr()) };
        Ok(bytes)
    };
    let (state, saving) = (save()?, millis(|| save().map(drop))?.0);
    // SAFETY: this context made these bytes.
    let restoring = millis(|| Ok(unsafe { context.set_state_data(&state) }))?.0;
    let writing = millis(|| Ok(context.state_save_file(file, &prompt)?))?.0;
    let reading = millis(|| Ok(context.state_load_file(file, prompt.len())?))?.0;
    println!("{saving} {restoring} {writing} {reading}");
    Ok(())
}

/// A reply with llama.cpp's usual samplers. Without a grammar it prints tokens a second; with one,
/// the time to compile it and to choose a token.
pub fn reply(
    backend: &LlamaBackend,
    model: &LlamaModel,
    threads: i32,
    prompt: &str,
    tokens: usize,
    grammar: Option<&str>,
) -> Result<()> {
    let mut context = context(backend, model, threads)?;
    read(&mut context, &self::prompt(8))?;
    context.clear_kv_cache();
    let (compiling, constraint) = millis(|| {
        let Some(source) = grammar else { return Ok(None) };
        let from_schema =
            source.starts_with('{').then(|| llama_cpp_2::json_schema_to_grammar(source));
        Ok(Some(LlamaSampler::grammar(
            model,
            from_schema.transpose()?.as_deref().unwrap_or(source),
            "root",
        )?))
    })?;
    let mut sampler = LlamaSampler::chain_simple(constraint.into_iter().chain([
        LlamaSampler::top_k(40),
        LlamaSampler::top_p(0.95, 1),
        LlamaSampler::min_p(0.05, 1),
        LlamaSampler::temp(0.8),
        LlamaSampler::dist(1),
    ]));
    let (start, mut choosing) = (Instant::now(), Vec::new());
    let prompt = model.vocab().tokenize(prompt.as_bytes(), false, true);
    read(&mut context, &prompt)?;
    let mut batch = LlamaBatch::new(1, 1);
    for position in prompt.len().. {
        let (time, token) = millis(|| Ok(sampler.sample(&context, -1)))?;
        choosing.push(time);
        if choosing.len() == tokens || (grammar.is_some() && model.vocab().is_eog(token)) {
            break;
        }
        batch.clear();
        batch.add(token, position as i32, &[0], true)?;
        context.decode(&mut batch)?;
    }
    match grammar {
        Some(_) => println!("{compiling} {}", choosing.iter().sum::<f64>() / choosing.len() as f64),
        None => println!("{}", tokens as f64 / start.elapsed().as_secs_f64()),
    }
    Ok(())
}

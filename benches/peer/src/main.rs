//! Does a benchmark's work once on llama-cpp-2, with its default settings, and prints the rates.

mod batch;
mod handling;
#[allow(dead_code)]
#[path = "../../kernels/work.rs"]
mod work;

use std::num::NonZeroU32;
use std::time::Instant;

use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [command, path, rest @ ..] = &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        return Err("usage: peer COMMAND MODEL ...".into());
    };
    let mut backend = LlamaBackend::init()?;
    backend.void_logs();
    let params = LlamaModelParams::default().with_vocab_only(*command == "tokenize");
    let (loading, model) =
        handling::millis(|| Ok(LlamaModel::load_from_file(&backend, path, &params)?))?;
    match (*command, rest) {
        ("work", [threads, work]) => {
            rates(&backend, &model, threads.parse()?, work::Work::parse(work)?)
        }
        ("batch", numbers) => batch::run(&backend, &model, numbers),
        ("tokenize", [text, bytes]) => tokenize(&model, &std::fs::read(text)?, bytes.parse()?),
        ("embed", [threads, texts]) => {
            embed(&backend, &model, threads.parse()?, &std::fs::read_to_string(texts)?)
        }
        ("json", [threads, prompt, schema]) => {
            json(&backend, &model, threads.parse()?, prompt, schema)
        }
        ("load", [threads]) => handling::load(&backend, &model, loading, threads.parse()?),
        ("template", [text, bytes]) => {
            handling::template(&model, &std::fs::read_to_string(text)?, bytes.parse()?)
        }
        ("state", [threads, length, file]) => {
            handling::state(&backend, &model, threads.parse()?, length.parse()?, file.as_ref())
        }
        ("reply", [threads, prompt, tokens, grammar @ ..]) => {
            let grammar = grammar.first().copied();
            handling::reply(&backend, &model, threads.parse()?, prompt, tokens.parse()?, grammar)
        }
        _ => Err("unknown command".into()),
    }
}

fn with_threads(threads: i32) -> LlamaContextParams {
    LlamaContextParams::default().with_n_threads(threads).with_n_threads_batch(threads)
}

/// Tokens a second for a prompt, and for decoding after it.
fn rates(backend: &LlamaBackend, model: &LlamaModel, threads: i32, work: work::Work) -> Result<()> {
    let params = with_threads(threads).with_n_ctx(NonZeroU32::new(work.cells()));
    let params = params.with_n_batch(work.cells()).with_n_seq_max(work.sequences);
    let mut context = model.new_context(backend, params.with_kv_unified(true))?;
    let mut batch = LlamaBatch::new(work.cells() as usize, 1);
    let rates = work.rates(|positions| -> Result<()> {
        batch.clear();
        for sequence in 0..work.sequences {
            context.clear_kv_cache_seq(Some(sequence), Some(positions.start), None)?;
            for at in positions.clone() {
                let token = LlamaToken(work::token(sequence, at) as i32);
                batch.add(token, at as i32, &[sequence as i32], at + 1 == positions.end)?;
            }
        }
        context.decode(&mut batch)?;
        std::hint::black_box(context.get_logits_ith(batch.n_tokens() - 1));
        Ok(())
    })?;
    rates.iter().for_each(|rate| println!("{rate}"));
    Ok(())
}

/// Megabytes a second, to tokens and back.
fn tokenize(model: &LlamaModel, text: &[u8], bytes: usize) -> Result<()> {
    let vocab = model.vocab();
    let encode = |text| vocab.tokenize(text, false, false);
    // The first call builds tables.
    encode(b"a");
    let (encoding, lists) =
        handling::millis(|| Ok(Vec::from_iter(text.chunks(bytes).map(encode))))?;
    let decode =
        |tokens: &Vec<_>| String::from_utf8_lossy(&vocab.detokenize(tokens, false, true)).len();
    let (decoding, length) = handling::millis(|| Ok(lists.iter().map(decode).sum::<usize>()))?;
    std::hint::black_box(length);
    println!("{} {}", text.len() as f64 / 1e3 / encoding, text.len() as f64 / 1e3 / decoding);
    Ok(())
}

/// Texts a second, packed into batches of the default micro-batch size.
fn embed(backend: &LlamaBackend, model: &LlamaModel, threads: i32, texts: &str) -> Result<()> {
    let params =
        with_threads(threads).with_embeddings(true).with_n_seq_max(64).with_kv_unified(true);
    let mut context = model.new_context(backend, params)?;
    let mut batch = LlamaBatch::new(512, 1);
    let mut run = || -> Result<()> {
        let tokenize = |text: &str| model.vocab().tokenize(text.as_bytes(), true, false);
        let mut texts = texts.lines().map(tokenize).peekable();
        while texts.peek().is_some() {
            batch.clear();
            let mut count = 0;
            while let Some(text) =
                texts.next_if(|t| count < 64 && batch.n_tokens() as usize + t.len() <= 512)
            {
                batch.add_sequence(&text, count, true)?;
                count += 1;
            }
            context.decode(&mut batch)?;
            for sequence in 0..count {
                std::hint::black_box(context.embeddings_seq_ith(sequence)?.to_vec());
            }
        }
        Ok(())
    };
    run()?;
    let start = Instant::now();
    run()?;
    println!("{}", texts.lines().count() as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

/// Milliseconds to a JSON object under a schema, with the prompt and without, and its tokens.
fn json(
    backend: &LlamaBackend,
    model: &LlamaModel,
    threads: i32,
    prompt: &str,
    schema: &str,
) -> Result<()> {
    let mut context = model.new_context(backend, with_threads(threads))?;
    let mut run = || -> Result<String> {
        context.clear_kv_cache();
        let start = Instant::now();
        let prompt = model.vocab().tokenize(prompt.as_bytes(), false, true);
        let mut batch = LlamaBatch::new(prompt.len(), 1);
        batch.add_sequence(&prompt, 0, false)?;
        context.decode(&mut batch)?;
        let prompt_time = start.elapsed();

        let grammar =
            LlamaSampler::grammar(model, &llama_cpp_2::json_schema_to_grammar(schema)?, "root")?;
        let mut sampler = LlamaSampler::chain_simple([grammar, LlamaSampler::greedy()]);
        // It stops at the closing brace, without waiting for the end token.
        for position in prompt.len()..context.n_ctx() as usize {
            let token = sampler.sample(&context, batch.n_tokens() - 1);
            if model.vocab().token_to_piece(token, false, None).contains(&b'}') {
                let [whole, rest] =
                    [start.elapsed(), start.elapsed() - prompt_time].map(|t| t.as_secs_f64() * 1e3);
                return Ok(format!("{whole} {rest} {}", position + 1 - prompt.len()));
            }
            batch.clear();
            batch.add(token, position as i32, &[0], true)?;
            context.decode(&mut batch)?;
        }
        Err("the object never ended".into())
    };
    run()?;
    println!("{}", run()?);
    Ok(())
}

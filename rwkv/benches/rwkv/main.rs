//! RWKV's speed and memory on two threads, beside this machine's limits.
//!
//!     cargo bench -p rwkv [-- [--handling] MODEL.bin... [20B_tokenizer.json]]
//!
//! FP16 and FP32 models are quantised to Q8_0 first. Without a model it writes random ones in the
//! shapes of RWKV-7 0.1B and RWKV-4 169M. `--handling` times loading, tokenizers, chat and saving
//! instead.

#[allow(dead_code)]
#[path = "../../../src/bench.rs"]
mod bench;
mod handling;
#[path = "../../../benches/kernels/limits.rs"]
mod limits;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use bench::{Result, median, memory_of_process};
use rwkv::{Context, ContextOptions, Model, Quantization, State, Token, Tokenizer};
use tiny_models::rwkv::{FP16, Recipe, Version, Weights};

const ROUNDS: usize = 5;
const PROMPT: usize = 512;
const STATES: usize = 16;
/// Set in the child process that measures memory, to the model's path.
const MEMORY_OF: &str = "RWKV_BENCH_MEMORY_OF";

fn main() -> Result<()> {
    if let Some(path) = std::env::var_os(MEMORY_OF) {
        return print_memory(path.as_ref());
    }
    let folder = tempfile::tempdir()?;
    let handling = std::env::args().any(|argument| argument == "--handling");
    let arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (tokenizers, mut paths): (Vec<_>, Vec<_>) =
        arguments.map(PathBuf::from).partition(|path| path.extension() == Some("json".as_ref()));
    if handling {
        handling::tokenizer("World", || Ok(Tokenizer::world()))?;
        tokenizers
            .iter()
            .try_for_each(|path| handling::tokenizer("20B", || Tokenizer::load(path)))?;
    }
    if paths.is_empty() {
        for (name, version, vocab) in
            [("v7-0.1B", Version::V7, 65536), ("v4-169M", Version::V4, 50277)]
        {
            let recipe = Recipe { width: 768, layers: 12, vocab, ..Recipe::new(version, 64) };
            paths.push(folder.path().join(name));
            std::fs::write(folder.path().join(name), recipe.build().halved().bytes())?;
        }
    }
    for mut path in paths {
        println!("{}", path.file_name().unwrap_or_default().display());
        Model::load(&path)?;
        if Weights::read(&path).header[5] <= FP16 {
            let quantized = folder.path().join("Q8_0");
            rwkv::quantize(&path, &quantized, Quantization::Q8_0)?;
            path = quantized;
        }
        if handling {
            handling::model(&path, folder.path())?;
            continue;
        }
        print_speed(&path)?;
        Command::new(std::env::current_exe()?).env(MEMORY_OF, &path).status()?;
    }
    Ok(())
}

struct Work {
    context: Context,
    tokens: Vec<Token>,
    states: Vec<State>,
}

impl Work {
    fn new(path: &Path, states: usize) -> Result<Self> {
        let model = Model::load(path)?;
        let mut random = fastrand::Rng::with_seed(1);
        Ok(Self {
            context: Context::new(&model, ContextOptions::default().threads(2))?,
            tokens: (0..PROMPT).map(|_| Token(random.u32(..model.vocab_size() as u32))).collect(),
            states: vec![State::new(&model); states],
        })
    }

    /// Tokens a second.
    fn prompt(&mut self) -> Result<f64> {
        let started = Instant::now();
        self.context.eval(&self.tokens, &mut self.states[0])?;
        Ok(PROMPT as f64 / started.elapsed().as_secs_f64())
    }

    /// Tokens a second, over all the states.
    fn decode(&mut self, states: usize, steps: usize) -> Result<f64> {
        let started = Instant::now();
        for tokens in self.tokens.chunks(states).take(steps) {
            match &mut self.states[..states] {
                [state] => _ = self.context.eval(tokens, state)?,
                states => _ = self.context.eval_batch(tokens, states)?,
            }
        }
        Ok((states * steps) as f64 / started.elapsed().as_secs_f64())
    }
}

/// The gigabytes that decoding a token reads, and the billions of products for a prompt's token.
fn cost_of_a_token(path: &Path) -> (f64, f64) {
    let mut tensors = Weights::read(path).tensors;
    tensors.retain(|tensor| tensor.name != "emb.weight");
    let bytes: usize = tensors.iter().map(|tensor| tensor.data.len()).sum();
    tensors.retain(|tensor| tensor.name != "head.weight" && tensor.shape.len() == 2);
    let products: usize = tensors.iter().map(|tensor| tensor.shape[0] * tensor.shape[1]).sum();
    (bytes as f64 / 1e9, products as f64 / 1e9)
}

fn print_speed(path: &Path) -> Result<()> {
    let (bytes, products) = cost_of_a_token(path);
    let mut work = Work::new(path, STATES)?;
    let mut rounds: Vec<[[f64; 3]; 3]> = Vec::new();
    for _ in 0..ROUNDS {
        let limits = limits::measure(llama::cpu_level()?, llama::Quantization::Q8_0, 2);
        let [read, product] = limits.map(|rate| rate / 1e9);
        let (one, many, prompt) = (work.decode(1, 32)?, work.decode(STATES, 8)?, work.prompt()?);
        rounds.push([
            [one, 100.0 * one * bytes / read, read],
            [prompt, 100.0 * prompt * products / product, product],
            [many, many / one, 0.0],
        ]);
    }
    let middle = |row: usize, column: usize| median(rounds.iter().map(|round| round[row][column]));
    let [one, prompt, many] = [0, 1, 2].map(|row| [0, 1, 2].map(|column| middle(row, column)));
    println!("  decoding   {:6.0} tokens/s, {:.0}% of {:.1} GB/s", one[0], one[1], one[2]);
    println!(
        "  prompt     {:6.0} tokens/s, {:.0}% of {:.0} GMAC/s",
        prompt[0], prompt[1], prompt[2]
    );
    println!("  {STATES} states  {:6.0} tokens/s, {:.1} times one", many[0], many[1]);
    Ok(())
}

/// The peak over loading, a prompt and decoding. Only Linux reports it this way.
fn print_memory(path: &Path) -> Result<()> {
    let mut work = Work::new(path, 1)?;
    work.prompt()?;
    work.decode(1, 8)?;
    if let Ok(megabytes) = memory_of_process("VmHWM") {
        let ratio = 1e6 * megabytes / path.metadata()?.len() as f64;
        println!("  memory     {megabytes:6.0} MB at its peak, {ratio:.2} times the file");
    }
    Ok(())
}

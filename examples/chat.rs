//! A chat in the terminal: `cargo run --release --example chat`.
//!
//! Ctrl-C stops a reply, and Ctrl-D leaves. `/save FILE` and `/load FILE` keep a conversation.
//! With piped input, each line is a turn.

use std::io::{IsTerminal, Write, stdin, stdout};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use llama::{Chat, Context, ContextOptions, Error, GenerateOptions, Model, ModelOptions, State};
use rustyline::error::ReadlineError;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Chat with a language model.
#[derive(Parser)]
struct Arguments {
    /// A GGUF file, a folder of safetensors, or a hub repository such as `owner/name:Q4_K_M`
    #[arg(long, value_name = "PATH|REPO", default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The system prompt
    #[arg(long)]
    system: Option<String>,
    /// Always take the likeliest token
    #[arg(long)]
    greedy: bool,
    /// The most tokens in a reply
    #[arg(long)]
    max_tokens: Option<usize>,
    /// How many tokens of the conversation the model sees
    #[arg(long)]
    capacity: Option<usize>,
    /// How many threads to use [default: the physical cores]
    #[arg(long)]
    threads: Option<usize>,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<()> {
    let mut chat = start(&load(&arguments.model)?, arguments)?;
    if !stdin().is_terminal() {
        return stdin().lines().try_for_each(|line| answer(&mut chat, &line?));
    }

    let cancel = chat.context_mut().cancel_handle();
    let on_interrupt = cancel.clone();
    ctrlc::set_handler(move || on_interrupt.cancel())?;
    let mut editor = rustyline::DefaultEditor::new()?;
    loop {
        let line = match editor.readline("> ") {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&line)?;
        cancel.reset();
        answer(&mut chat, &line).unwrap_or_else(|error| eprintln!("error: {error}"));
    }
}

fn load(name: &str) -> Result<Model> {
    let style = ProgressStyle::with_template("{msg:8} {wide_bar} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::no_length().with_style(style);
    let shown = bar.clone();
    let options = ModelOptions::default().progress(move |progress| {
        shown.set_message(format!("{:?}", progress.stage));
        shown.set_length(progress.total);
        shown.set_position(progress.done);
        ControlFlow::Continue(())
    });
    let is_path =
        Path::new(name).exists() || name.starts_with(['.', '/']) || name.ends_with(".gguf");
    let model =
        if is_path { Model::load_with(name, options) } else { Model::from_hub_with(name, options) };
    bar.finish_and_clear();
    Ok(model?)
}

fn start(model: &Model, arguments: Arguments) -> Result<Chat> {
    let mut context = ContextOptions::default();
    if let Some(capacity) = arguments.capacity {
        context = context.capacity(capacity);
    }
    if let Some(threads) = arguments.threads {
        context = context.threads(threads);
    }
    let mut generation = GenerateOptions::default();
    if arguments.greedy {
        generation = generation.greedy();
    }
    if let Some(limit) = arguments.max_tokens {
        generation = generation.max_tokens(limit);
    }
    let mut chat = Chat::with_context(Context::new(model, context)?)?;
    chat.set_options(generation);
    if let Some(system) = arguments.system {
        chat.set_system(system);
    }
    Ok(chat)
}

fn answer(chat: &mut Chat, line: &str) -> Result<()> {
    let line = line.trim_start_matches('\u{feff}').trim();
    match line.split_once(char::is_whitespace).unwrap_or((line, "")) {
        ("", _) => return Ok(()),
        ("/save" | "/load", "") => return Err(format!("usage: {line} FILE").into()),
        ("/save", file) => return Ok(chat.save()?.save(file.trim())?),
        ("/load", file) => return Ok(chat.restore(&State::load(file.trim())?).map(drop)?),
        _ => {}
    }
    let streamed = chat.send(line).and_then(|mut reply| {
        reply.try_for_each(|piece| {
            write!(stdout(), "{}", piece?)?;
            Ok(stdout().flush()?)
        })
    });
    match streamed {
        Ok(()) | Err(Error::Cancelled { .. }) => Ok(writeln!(stdout())?),
        Err(error) => Err(error.into()),
    }
}

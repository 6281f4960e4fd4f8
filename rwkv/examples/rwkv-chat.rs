//! Chats with an RWKV model, a line at a time, until the input ends.
//!
//!     cargo run -p rwkv --example rwkv-chat -- model.bin

use std::io::{self, Write};
use std::process::ExitCode;

use rwkv::{Chat, GenerateOptions, Model, Result};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [path] = &arguments[..] else {
        eprintln!("usage: rwkv-chat MODEL.bin");
        return ExitCode::from(2);
    };
    match Model::load(path).and_then(|model| chat(&model)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn chat(model: &Model) -> Result<()> {
    let mut chat = Chat::new(model)?;
    // RWKV has no window to fill, so only a limit stops a model that rambles.
    chat.set_options(GenerateOptions::default().max_tokens(1024));
    let mut out = io::stdout();
    eprint!("> ");
    for line in io::stdin().lines() {
        let line = line?;
        if !line.trim().is_empty() {
            for piece in chat.send(line)? {
                write!(out, "{}", piece?)?;
                out.flush()?;
            }
            writeln!(out)?;
        }
        eprint!("> ");
    }
    eprintln!();
    Ok(())
}

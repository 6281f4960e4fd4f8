//! Continues a text: `cargo run --release --example complete -- "Once upon a time"`.

use std::io::{Write, stdout};

use llama::{Context, ContextOptions, GenerateOptions, Model, Result, Session};

fn main() -> Result<()> {
    let prompt = std::env::args().nth(1).unwrap_or("Once upon a time".into());
    let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let mut session = Session::new(Context::new(&model, ContextOptions::default())?)?;
    session.append(&prompt)?;
    print!("{prompt}");

    let options = GenerateOptions::default().max_tokens(100).stop("\n\n");
    let mut generation = session.generate(&options)?;
    for piece in &mut generation {
        print!("{}", piece?);
        stdout().flush()?;
    }
    let done = generation.complete()?;
    println!("\n[{} tokens, until {}]", done.usage.generated_tokens, done.finish);
    Ok(())
}

//! Gets a Rust value from a model: `cargo run --release --example typed`.

use llama::{Chat, GenerateOptions, Model, Result};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Person {
    name: String,
    age: u8,
    city: String,
}

fn main() -> Result<()> {
    let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let mut chat = Chat::new(&model)?;
    chat.set_options(GenerateOptions::default().greedy());
    let Person { name, age, city } = chat.ask("Ada is 36 and lives in London. Describe her.")?;
    println!("{name}, {age}, of {city}");
    Ok(())
}

//! Turns each ` ```rust ` block of the manual into a doc test that is compiled but not run. The
//! pages leave out their set-up, since Markdown viewers would show hidden lines.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// What a block may use without declaring it.
const OPENING: &str = "```no_run
use llama::*;
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Person;
fn example(
    (model, small_model, cross_encoder): (Model, Model, Model),
    (mut context, mut session, mut chat, batch): (Context, Session, Chat, Batch),
    [system, first, second]: [Vec<Token>; 3],
    (text, documents, look_up): (String, Vec<String>, fn(&str) -> String),
) -> Result<(), Box<dyn std::error::Error>> { {";
const CLOSING: &str = "} Ok(()) }\n```";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut pages = vec![PathBuf::from("../../README.md")];
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    for entry in fs::read_dir("../../docs")? {
        pages.push(entry?.path());
    }
    let mut code = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|e| e == "md")) {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let text = fs::read_to_string(page)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, number)) = lines.find(|(line, _)| *line == "```rust") {
            let block = lines.by_ref().map(|(line, _)| line).take_while(|line| *line != "```");
            let test = [OPENING].into_iter().chain(block).chain([CLOSING]).collect::<Vec<_>>();
            let (test, name) = (test.join("\n"), name.replace('-', "_"));
            writeln!(code, "#[doc = {test:?}] mod {name}_line_{number} {{}}")?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), code)?)
}

//! Draws what each token of a text attends to, as a heat map in `attention.svg`.
//!
//! `cargo run --release --example attention -- --layer 14 --head 4 "Some text"`

use std::fmt::Write;

use clap::Parser;
use llama::{Batch, Context, ContextOptions, Model, Outputs, SeqId};

const CELL: usize = 26;
const MARGIN: usize = 130;

/// Draw one attention head of SmolLM2.
#[derive(Parser)]
struct Arguments {
    #[arg(
        default_value = "The cat sat on the mat because it was tired, and the dog sat on the rug."
    )]
    text: String,
    #[arg(long, default_value_t = 14)]
    layer: usize,
    #[arg(long, default_value_t = 4)]
    head: usize,
    #[arg(long, default_value = "attention.svg")]
    output: String,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Arguments { text, layer, head, output } = Arguments::parse();
    let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let tokens = model.vocab().encode(&text)?;
    let mut context =
        Context::new(&model, ContextOptions::default().attention_heads([(layer, head)]))?;
    context.decode(Batch::new().push_with(SeqId(0), &tokens, Outputs::All))?;

    let (grid, size) = (CELL * tokens.len(), MARGIN + CELL * tokens.len().max(16) + CELL);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{size}' height='{size}' \
         font-family='sans-serif' font-size='13'><rect width='100%' height='100%' fill='white'/>\
         <text x='10' y='22'>Layer {layer}, head {head}: each row attends to the columns \
         (white is 0, dark blue is 1)</text><g transform='translate({MARGIN} {MARGIN})'>"
    );
    for (row, &token) in tokens.iter().enumerate() {
        let (label, y) = (escape(&model.vocab().decode(&[token])?), row * CELL);
        let middle = y + CELL / 2 + 4;
        write!(svg, "<text x='-6' y='{middle}' text-anchor='end'>{label}</text>")?;
        write!(svg, "<text x='6' y='{middle}' transform='rotate(-90)'>{label}</text>")?;

        // One row for each chosen head, and one column for each position up to this token's.
        let weights = context.attention_at(SeqId(0), row as u32)?;
        for (column, weight) in weights.row(0).iter().enumerate() {
            write!(
                svg,
                "<rect x='{}' y='{y}' width='{CELL}' height='{CELL}' fill='#08306b' stroke='#ddd' \
                 fill-opacity='{weight:.3}'><title>{weight:.3}</title></rect>",
                column * CELL
            )?;
        }
    }
    write!(svg, "<rect width='{grid}' height='{grid}' fill='none' stroke='#999'/></g></svg>")?;
    std::fs::write(&output, svg)?;
    println!("wrote {output}");
    Ok(())
}

/// Makes a token's text safe in XML, and its control characters visible.
fn escape(text: &str) -> String {
    text.escape_debug().to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

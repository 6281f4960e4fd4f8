//! Finds the lines of a file that best answer a question: embeddings shortlist them cheaply, and a
//! reranker orders the shortlist.
//!
//! `cargo run --release --example search -- "Where is the Louvre?" [FILE]`

use llama::{EmbedOptions, Embedder, Model, Reranker};

const SHORTLIST: usize = 4;
const SAMPLE: &str = "\
The Louvre stands on the right bank of the Seine, in Paris.
The Prado is Madrid's largest art museum.
Paris has many bakeries.
Cats sleep for most of the day.
Leonardo painted the Mona Lisa early in the sixteenth century.
Rust has no garbage collector.";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let question = arguments.next().unwrap_or("Where is the Louvre?".into());
    let text = arguments.next().map_or(Ok(SAMPLE.into()), std::fs::read_to_string)?;
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let options = EmbedOptions::default().truncate(true);

    let model = Model::from_hub("sentence-transformers/all-MiniLM-L6-v2")?;
    let mut embedder = Embedder::with_options(&model, options.clone())?;
    // The vectors have length 1, so their dot product is the cosine.
    let similarity = embedder.embed(&lines)?.dot(&embedder.embed(&[&question])?.row(0));
    let mut order: Vec<_> = (0..lines.len()).collect();
    order.sort_by(|&a, &b| similarity[b].total_cmp(&similarity[a]));
    let shortlist: Vec<_> = order.iter().take(SHORTLIST).map(|&index| lines[index]).collect();

    let model = Model::from_hub("cross-encoder/ms-marco-MiniLM-L6-v2")?;
    for ranked in Reranker::with_options(&model, options)?.rank(&question, &shortlist)? {
        println!("{:6.2}  {}", ranked.score, shortlist[ranked.index]);
    }
    Ok(())
}

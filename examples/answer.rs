//! Answers a question from a folder of text: `cargo run --release --example answer -- FOLDER QUESTION`.
//!
//! It keeps two hidden files in the folder, so the next run embeds only what has changed and
//! continues the conversation.

use std::collections::HashSet;
use std::path::PathBuf;

use llama::{Chat, Embedder, GenerateOptions, Model, SearchIndex, State};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Answer {
    #[schemars(length(max = 300))]
    answer: String,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, folder, question] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: answer FOLDER QUESTION".into());
    };
    let folder = PathBuf::from(folder);
    let (index_file, chat_file) = (folder.join(".index"), folder.join(".chat"));

    let encoder = Model::from_hub("sentence-transformers/all-MiniLM-L6-v2")?;
    let mut index = SearchIndex::new(Embedder::new(&encoder)?);
    if index_file.exists() {
        index.restore(&State::load(&index_file)?)?;
    }
    let (mut names, mut embedded) = (HashSet::new(), 0);
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in walkdir::WalkDir::new(&folder).into_iter().filter_entry(is_visible) {
        let path = entry?.into_path();
        if !path.is_file() {
            continue;
        }
        let (name, bytes) =
            (path.strip_prefix(&folder)?.display().to_string(), std::fs::read(&path)?);
        // A byte order mark chooses UTF-16.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if text.contains('\0') {
            eprintln!("{name} is not text");
        } else {
            embedded += index.insert(&name, &text)?;
            names.insert(name);
        }
    }
    index.retain(|name| names.contains(name));
    index.save()?.save(&index_file)?;
    eprintln!("{} files, {embedded} new passages", names.len());

    let found = index.search(question, 2)?;
    let best = found.first().ok_or("the folder has no text")?;
    let mut chat = Chat::new(&Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?)?;
    chat.set_options(GenerateOptions::default().greedy());
    if chat_file.exists() {
        chat.restore(&State::load(&chat_file)?)?;
    }
    // The best passage goes last, next to the question.
    let notes: Vec<_> = found.iter().rev().map(|found| found.text.as_str()).collect();
    let Answer { answer } = chat.ask(format!("{}\n\nQuestion: {question}", notes.join("\n\n")))?;
    println!("{answer} (closest passage in {})", best.document);
    Ok(chat.save()?.save(&chat_file)?)
}

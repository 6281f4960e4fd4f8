//! What the safe API costs, and how its other features scale.
//!
//! `cargo bench --bench handles -- [--peer] [overhead] [tokenize] [embed] [state] [memory]`

mod overhead;

use std::path::{Path, PathBuf};

use llama::{
    Batch, Context, ContextOptions, Embedder, Model, ModelOptions, Reranker, SeqId, State, Token,
    Vocab,
};
use llama_workspace::bench::{Peer, Result, Rounds, compare, seconds};
use tiny_models::{Kind, Tiny, Tokenizer};

const CHAT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    let (peer, scratch) = (Peer::if_requested()?, tempfile::tempdir()?);
    println!("{}", llama_workspace::BUILD);
    if wanted("overhead") {
        overhead::run(&fetch(CHAT)?)?;
    }
    if wanted("tokenize") {
        tokenize(peer.as_ref(), scratch.path())?;
        tokenize_awkward_text(scratch.path())?;
    }
    if wanted("embed") {
        embed(peer.as_ref(), scratch.path())?;
    }
    if wanted("state") {
        state()?;
    }
    if wanted("memory") {
        memory(scratch.path())?;
    }
    Ok(())
}

fn fetch(name: &str) -> Result<PathBuf> {
    Ok(llama::hub::fetch(name, &ModelOptions::default())?)
}

/// Words of the vocabulary, common ones most often, with some punctuation.
fn prose(vocab: &Vocab, bytes: usize) -> Result<String> {
    let (mut random, mut text) = (fastrand::Rng::with_seed(1), String::new());
    while text.len() < bytes {
        let rank = (vocab.size() as f64).powf(random.f64() * 0.5 + 0.5) as u32;
        if let Ok(word) = str::from_utf8(vocab.bytes(Token(rank))?)
            && word.starts_with(' ')
            && word[1..].chars().all(|letter| letter.is_ascii_alphabetic())
        {
            text.extend([word, [",", ".", ""][random.usize(..24).min(2)]]);
        }
    }
    Ok(text)
}

fn tokenize(peer: Option<&Peer>, scratch: &Path) -> Result<()> {
    let (path, file) = (fetch(CHAT)?, scratch.join("text"));
    let vocab = Vocab::load(&path)?;
    for bytes in [100, 10_000, 1_000_000, 10_000_000] {
        let text = prose(&vocab, bytes.max(100_000))?;
        std::fs::write(&file, &text)?;
        let mut ours = || {
            // A new one each time, since it remembers words.
            let vocab = Vocab::load(&path)?;
            let encode = |piece| vocab.encode(&String::from_utf8_lossy(piece)).map(drop);
            Ok(vec![
                text.len() as f64
                    / 1e6
                    / seconds(|| text.as_bytes().chunks(bytes).try_for_each(encode))?,
            ])
        };
        let (name, rounds) =
            (format!("tokenize texts of {bytes} bytes, MB/s"), if bytes > 1 << 20 { 1 } else { 3 });
        compare(
            &[&name],
            rounds,
            &mut ours,
            peer,
            &[&"tokenize", &path.display(), &file.display(), &bytes],
        )?;
    }
    Ok(())
}

/// Each text at two lengths, on a 2 MiB thread. Linear time gives a ratio of 10.
fn tokenize_awkward_text(scratch: &Path) -> Result<()> {
    let mut vocabs = vec![("SmolLM2", Vocab::load(fetch(CHAT)?)?)];
    for (name, tokenizer) in [
        ("GPT-4o splitter", Tokenizer::BytePair("gpt-4o")),
        ("SentencePiece", Tokenizer::SentencePiece),
        ("WordPiece", Tokenizer::WordPiece),
    ] {
        Tiny { tokenizer, ..Tiny::new(Kind::Rope) }.build().write(scratch.join("vocab"));
        vocabs.push((name, Vocab::load(scratch.join("vocab"))?));
    }
    let measure = move || -> llama::Result<()> {
        for (name, vocab) in &vocabs {
            for unit in ["a", " ", "\n"] {
                let short = seconds(|| vocab.encode(&unit.repeat(100_000)))?;
                let long = seconds(|| vocab.encode(&unit.repeat(1_000_000)))?;
                println!("{name}, 1 MB of {unit:?}: {long:.2} s, {:.0} times 100 kB", long / short);
            }
        }
        Ok(())
    };
    Ok(std::thread::Builder::new().stack_size(2 << 20).spawn(measure)?.join().expect("no panic")?)
}

fn embed(peer: Option<&Peer>, scratch: &Path) -> Result<()> {
    let (path, file) =
        (fetch("sentence-transformers/all-MiniLM-L6-v2:F16")?, scratch.join("texts"));
    let mut embedder = Embedder::new(&Model::load(&path)?)?;
    let mut reranker = Reranker::new(&Model::from_hub("cross-encoder/ms-marco-MiniLM-L6-v2:F16")?)?;
    let threads = Context::new(&Model::from_hub(CHAT)?, ContextOptions::default())?.threads();
    let text = prose(&Vocab::load(fetch(CHAT)?)?, 20_000)?;
    let words: Vec<_> = text.split(' ').collect();
    for (length, count) in [(5, 128), (30, 48), (250, 6)] {
        let texts: Vec<_> = words.chunks(length).take(count).map(|words| words.join(" ")).collect();
        std::fs::write(&file, texts.join("\n"))?;
        embedder.embed(&texts)?;
        let mut ours = || Ok(vec![count as f64 / seconds(|| embedder.embed(&texts))?]);
        let name = format!("embed texts of {length} words, a second");
        compare(
            &[&name],
            3,
            &mut ours,
            peer,
            &[&"embed", &path.display(), &threads, &file.display()],
        )?;
        let mut ours =
            || Ok(vec![count as f64 / seconds(|| reranker.scores("a short query", &texts))?]);
        compare(&["  rerank them"], 3, &mut ours, None, &[])?;
    }
    Ok(())
}

fn state() -> Result<()> {
    let mut context = Context::new(&Model::from_hub(CHAT)?, ContextOptions::default())?;
    println!("first save, which identifies the model: {:.0} ms", 1e3 * seconds(|| context.save())?);
    for length in [200, 2000] {
        context.kv_cache().clear()?;
        let prompt = vec![Token(100); length];
        let evaluating = seconds(|| context.decode(Batch::new().push(SeqId(0), &prompt)))?;
        let mut bytes = Vec::new();
        let mut round_trip = || {
            bytes.clear();
            let saving = seconds(|| context.save()?.write_to(&mut bytes))?;
            Ok(vec![saving, seconds(|| context.restore(&State::read_from(&bytes[..])?))?])
        };
        let times = Rounds::alternate(5, &mut [&mut round_trip])?;
        let [saving, restoring] = [0, 1].map(|part| 1e3 * times.median(0, part));
        println!(
            "{length} tokens, {:.0} MB: save {saving:.1} ms, restore {restoring:.1} ms, evaluate {:.0} ms",
            bytes.len() as f64 / 1e6,
            1e3 * evaluating
        );
    }
    Ok(())
}

/// Resident memory over 1,000 cycles of loading, decoding and dropping. Linux only.
fn memory(scratch: &Path) -> Result<()> {
    let path = scratch.join("tiny");
    Tiny::new(Kind::Rope).build().write(&path);
    for cycle in 1..=1000 {
        let mut context =
            Context::new(&Model::load(&path)?, ContextOptions::default().capacity(256))?;
        context.decode(Batch::new().push(SeqId(0), &[Token(1), Token(2)]))?;
        drop(context);
        if [100, 500, 1000].contains(&cycle) {
            let status = std::fs::read_to_string("/proc/self/status")?;
            let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
            println!("resident after {cycle} cycles: {}", resident.ok_or("no VmRSS")?.trim());
        }
    }
    Ok(())
}

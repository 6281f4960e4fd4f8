//! Embedding, reranking and searching.

use llama::{Embedder, Model, Reranker, SearchIndex, State};
use llama_workspace::bench::{Result, compare, compare_times, millis, seconds};

use crate::{CHAT, ENCODER, Setup, context, fetch, sample_text};

pub fn embed(setup: &Setup) -> Result<()> {
    let path = fetch(ENCODER)?;
    let mut embedder = Embedder::new(&Model::load(&path)?)?;
    let cross_encoder = Model::load(fetch("cross-encoder/ms-marco-MiniLM-L6-v2:F16")?)?;
    let mut reranker = Reranker::new(&cross_encoder)?;
    let threads = context(&Model::load(fetch(CHAT)?)?)?.threads();
    let text = sample_text(40_000)?;
    let words: Vec<_> = text.split_whitespace().collect();
    for (length, count) in [(5, 1), (5, 128), (15, 64), (150, 6)] {
        let texts: Vec<_> = words.chunks(length).take(count).map(|words| words.join(" ")).collect();
        embedder.embed(&texts)?;
        reranker.scores("a short query", &texts[..1])?;
        compare(
            &[&format!("embed {count} texts of {length} words, a second")],
            5,
            &mut || Ok(vec![count as f64 / seconds(|| embedder.embed(&texts))?]),
            setup.peer.as_ref(),
            &[&"embed", &path.display(), &threads, &setup.share(&texts.join("\n"))?],
        )?;
        let mut ours =
            || Ok(vec![count as f64 / seconds(|| reranker.scores("a short query", &texts))?]);
        compare(&["  rerank them"], 5, &mut ours, None, &[])?;
    }
    Ok(())
}

pub fn search(_: &Setup) -> Result<()> {
    let (model, page) = (Model::load(fetch(ENCODER)?)?, sample_text(10_000)?);
    for copies in [100, 1000] {
        // Copies of a page have the same passages, so the model hardly runs.
        let text = [page.as_str()].repeat(copies).join("\n\n\n");
        let mut index = SearchIndex::new(Embedder::new(&model)?);
        let passages = Embedder::new(&model)?.split(&text, 128)?.len();
        index.insert("text", &text)?;
        let mut ours = || {
            let mut bytes = Vec::new();
            Ok(vec![
                millis(|| index.insert("text", &text))?,
                millis(|| index.search("How is a model loaded?", 5))?,
                millis(|| index.save()?.write_to(&mut bytes))?,
                millis(|| index.restore(&State::read_from(&bytes[..])?))?,
            ])
        };
        let name = format!("insert {passages} unchanged passages, ms");
        compare_times(&[&name, "  search", "  save", "  restore"], 3, &mut ours, None, &[])?;
    }
    Ok(())
}

use llama::{EmbedOptions, Embedder, Model, Pooling, SearchIndex, State};
use tiny_models::{Kind, Tiny};

use crate::support::*;

fn embedder(model: &Model, pooling: Pooling) -> Embedder {
    Embedder::with_options(model, EmbedOptions::default().threads(1).pooling(pooling)).unwrap()
}

fn index(model: &Model) -> SearchIndex {
    SearchIndex::new(embedder(model, Pooling::Mean)).passage_tokens(20)
}

#[test]
fn passages_fit_and_lose_nothing_but_white_space() {
    let parts = ["a", "the", "word", " ", " ", ". ", "\n", "\n\n", "\u{a0}", "你好。", "🦀", "é"];
    let mut random = fastrand::Rng::with_seed(1);
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    for model in [Kind::Encoder, Kind::Rope].map(model) {
        let embedder = embedder(&model, Pooling::Mean);
        for most in [8, 9, 30, 100] {
            let mut text: String = (0..300).map(|_| *random.choice(&parts).unwrap()).collect();
            text += &"x".repeat(900);
            let passages = embedder.split(&text, most).unwrap();
            assert_eq!(squeezed(&passages.concat()), squeezed(&text));
            assert!(
                passages.iter().all(|p| !p.is_empty() && embedder.count_tokens(p).unwrap() <= most)
            );
            let from_windows = format!("\u{feff}{}", text.replace('\n', " \r\n"));
            assert_eq!(embedder.split(&from_windows, most).unwrap(), passages);
        }
        assert!(embedder.split(" \r\n", 50).unwrap().is_empty());
        assert_refused(embedder.split("a", 7), "at least 8");
    }
}

#[test]
fn passages_end_at_paragraphs_then_sentences_and_within_the_models_limit() {
    let mut embedder = embedder(&model(Kind::Rope), Pooling::Mean);
    let passages = embedder.split("One. Two.\n\nSix. Ten of us go. So do we all.", 24).unwrap();
    assert_eq!(passages, ["One. Two.", "Six. Ten of us go.", "So do we all."]);

    let text = "many words ".repeat(embedder.max_tokens() / 8);
    assert_refused(embedder.embed(&[&text]), "Embedder::split");
    let passages = embedder.split(&text, usize::MAX).unwrap();
    assert_eq!(embedder.embed(&passages).unwrap().nrows(), 2);
}

#[test]
fn a_search_follows_the_documents_and_embeds_only_what_changed() {
    let mut index = index(&model(Kind::Encoder));
    assert_eq!(index.search("cats", 3).unwrap(), []);
    assert_eq!(index.insert("pets", "cats sleep all day\n\ndogs bark at night").unwrap(), 2);
    assert_eq!(index.insert("empty", "").unwrap(), 0);
    assert_eq!(index.insert("city", "quiz of vex").unwrap(), 1);
    assert_eq!(index.insert("pets", "cats sleep all day\r\n\r\nfish swim in bowls").unwrap(), 1);

    let found = index.search("fish swim in bowls", 9).unwrap();
    assert_eq!(
        (found.len(), &*found[0].document, &*found[0].text),
        (3, "pets", "fish swim in bowls")
    );
    assert!(found[0].score > 0.999 && found.is_sorted_by(|a, b| a.score > b.score));
    assert_eq!(index.search("fish swim in bowls", 2).unwrap(), found[..2]);

    index.retain(|name| name != "pets");
    assert!(index.remove("empty") && !index.remove("empty"));
    assert_eq!(Vec::from_iter(index.documents()), ["city"]);
    assert_eq!(index.search("fish", 9).unwrap().len(), 1);
}

#[test]
fn a_saved_index_needs_the_same_vectors() {
    let encoder = model(Kind::Encoder);
    let (mut first, mut bytes) = (index(&encoder), Vec::new());
    first.insert("pets", "cats sleep all day\n\ndogs bark at night").unwrap();
    first.save().unwrap().write_to(&mut bytes).unwrap();
    let state = State::read_from(&bytes[..]).unwrap();
    assert!(state.contents().sections["pets"].starts_with(b"\x12\0\0\0\0\0\0\0cats sleep all day"));

    let mut second = index(&model(Kind::Encoder));
    second.restore(&state).unwrap();
    assert_eq!(second.search("cats", 5).unwrap(), first.search("cats", 5).unwrap());

    let other = load(&Tiny { seed: 99, ..Tiny::new(Kind::Encoder) }.build());
    assert_refused(index(&other).restore(&state), "different model");
    let mut pooled_otherwise = SearchIndex::new(embedder(&encoder, Pooling::First));
    assert_refused(pooled_otherwise.restore(&state), "different pooling");
    assert_refused(second.restore(&context(&model(Kind::Rope)).save().unwrap()), "llama.cpp");
    let mut short = state.clone();
    short.set_section("pets", state.contents().sections["pets"][..99].to_vec());
    assert_refused(second.restore(&short), "damaged");
    assert_eq!(second.documents().len(), 1);
}

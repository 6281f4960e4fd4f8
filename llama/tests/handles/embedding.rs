use llama::ndarray::Axis;
use llama::{EmbedOptions, Embedder, Error, Model, Pooling, Reranker};
use tiny_models::{Kind, Tiny};

use crate::support::*;

fn one_thread() -> EmbedOptions {
    EmbedOptions::default().threads(1)
}

fn embedder(model: &Model, options: EmbedOptions) -> Embedder {
    Embedder::with_options(model, options).unwrap()
}

#[test]
fn a_vector_does_not_depend_on_its_neighbours() {
    let mut texts: Vec<_> =
        (0..90).map(|n| "the cat sat on a mat "[n % 7..][..n % 13].to_owned()).collect();
    texts.insert(40, "long text ".repeat(45));
    let decoders = [Kind::Rope, Kind::SlidingWindow, Kind::Recurrent, Kind::Hybrid];
    for kind in decoders.into_iter().chain([Kind::Encoder]) {
        let mut embedder = embedder(&model(kind), one_thread().pooling(Pooling::Mean));
        let singles =
            [0, 1, 39, 40, 41, 90].map(|index| (index, embedder.embed(&[&texts[index]]).unwrap()));
        let together = embedder.embed(&texts).unwrap();
        assert_eq!(together.dim(), (91, 64));
        for (index, single) in singles {
            assert!(distance(together.row(index), &single) < 0.003, "{kind:?} {index}");
        }
        assert!(distance(together.row(1), together.row(2)) > 0.03);
    }
}

#[test]
fn pooling_combines_the_tokens_of_the_whole_text() {
    let text = "many words ".repeat(50);
    for model in [Kind::Encoder, Kind::Rope].map(model) {
        let unscaled = |pooling| embedder(&model, one_thread().normalize(false).pooling(pooling));
        let each = unscaled(Pooling::Mean).embed_tokens(&text).unwrap();
        for (pooling, expected) in [
            (Pooling::Mean, each.mean_axis(Axis(0)).unwrap()),
            (Pooling::First, each.row(0).to_owned()),
            (Pooling::Last, each.row(each.nrows() - 1).to_owned()),
        ] {
            assert!(distance(&unscaled(pooling).embed(&[&text]).unwrap(), &expected) < 1e-3);
        }
    }
}

#[test]
fn the_model_says_whether_to_normalise() {
    let length =
        |model: &Model| Embedder::new(model).unwrap().embed(&[""]).unwrap().pow2().sum().sqrt();
    let mut file = Tiny::new(Kind::Encoder).build();
    assert!((length(&load(&file)) - 1.0).abs() < 1e-5);
    assert!(length(&load(file.set("bert.normalize_embeddings", false))) > 2.0);
}

#[test]
fn a_text_past_the_limit_is_named_or_truncated() {
    let model = model(Kind::Encoder);
    let (fits, long) = ("a ".repeat(510), "a ".repeat(511));
    let result = embedder(&model, one_thread()).embed(&[&fits, &long]);
    assert!(matches!(result, Err(Error::TextTooLong { index: 1, tokens: 513, limit: 512 })));
    let vectors = embedder(&model, one_thread().truncate(true)).embed(&[&fits, &long]).unwrap();
    assert_eq!(vectors.row(0), vectors.row(1));
    assert_eq!(embedder(&model, one_thread()).embed(&[""; 0]).unwrap().dim(), (0, 64));
    assert_refused(Embedder::with_options(&model, one_thread().max_tokens(513)), "max_tokens");
}

#[test]
fn a_reranker_scores_each_document_once_and_sorts() {
    let (file, documents) =
        (Tiny::new(Kind::CrossEncoder).build(), ["a dog", "", "the cat sat", "b"]);
    let scores_of = |file| Reranker::new(&load(file)).unwrap().scores("cat", &documents).unwrap();
    let (mut reranker, scores) = (Reranker::new(&load(&file)).unwrap(), scores_of(&file));
    let ranked = reranker.rank("cat", &documents).unwrap();
    assert!(ranked.len() == 4 && ranked.is_sorted_by(|a, b| a.score > b.score));
    for place in ranked {
        assert_eq!(place.score, scores[place.index]);
        assert_close(&reranker.scores("cat", &[documents[place.index]]).unwrap(), &[place.score]);
    }
    let mut other_segment = file.clone();
    other_segment.tensors.get_mut("token_types.weight").unwrap().values[64..].fill(0.0);
    assert!(distance(&scores_of(&other_segment), &scores) > 0.01);
}

#[test]
fn a_long_pair_loses_the_end_of_its_longer_text() {
    let model = model(Kind::CrossEncoder);
    let limited = one_thread().max_tokens(13);
    let mut strict = Reranker::with_options(&model, limited.clone()).unwrap();
    let mut lenient = Reranker::with_options(&model, limited.truncate(true)).unwrap();
    let long = "abcdefghijklmnop";
    assert!(matches!(strict.scores("q", &["a", long]), Err(Error::TextTooLong { index: 1, .. })));
    for (query, document, kept) in
        [("xy", long, (2, 8)), (long, "xy", (8, 2)), (long, long, (5, 5))]
    {
        let expected = strict.scores(&query[..kept.0], &[&document[..kept.1]]).unwrap();
        assert_eq!(lenient.scores(query, &[document]).unwrap(), expected);
    }
}

#[test]
fn the_wrong_kind_of_model_is_refused() {
    assert_refused(Embedder::new(&model(Kind::Rope)), "EmbedOptions::pooling");
    assert_refused(Embedder::new(&model(Kind::CrossEncoder)), "Reranker");
    assert_refused(Reranker::new(&model(Kind::Encoder)), "no classifier");
    let mut without_pooler = Tiny::new(Kind::CrossEncoder).build();
    without_pooler.tensors.retain(|name, _| name != "cls.weight" && name != "cls.bias");
    assert_refused(Reranker::new(&load(&without_pooler)), "pooler");
}

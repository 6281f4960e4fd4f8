use llama::ndarray::Axis;
use llama::{EmbedOptions, Embedder, Reranker, Token};
use serde_json::json;

use crate::checkpoint::{Checkpoint, WIDTH};
use crate::support::{assert_fails, load, relative_error};

fn sentence_model(pooling: &str, last_module: Option<&str>) -> Checkpoint {
    let modules = [("Transformer", ""), ("Pooling", "1_Pooling")].into_iter();
    let modules = (modules.chain(last_module.map(|class| (class, "2"))))
        .map(|(class, path)| json!({ "type": format!("models.{class}"), "path": path }));
    let mut checkpoint = Checkpoint::bert("BertModel");
    checkpoint.json.insert("modules.json", modules.collect());
    checkpoint.set("1_Pooling/config.json", &format!("pooling_mode_{pooling}"), json!(true))
}

fn embed(checkpoint: &Checkpoint) -> Vec<f32> {
    let options = EmbedOptions::default().threads(1);
    let mut embedder = Embedder::with_options(&load(checkpoint).unwrap(), options).unwrap();
    embedder.embed(&["Cats dog"]).unwrap().row(0).to_vec()
}

#[test]
fn embeddings_are_pooled_and_normalised_as_the_modules_say() {
    let by_mean = sentence_model("mean_tokens", Some("Normalize"));
    let states = by_mean.bert_states(&[2, 4, 5, 7, 3], &[0; 5]);
    let mean = states.mean_axis(Axis(0)).unwrap();
    let unit = &mean / mean.dot(&mean).sqrt();
    assert!(relative_error(&embed(&by_mean), &unit.to_vec()) < 0.005);
    let by_first = sentence_model("cls_token", None);
    assert!(relative_error(&embed(&by_first), &states.row(0).to_vec()) < 0.005);
}

#[test]
fn a_cross_encoder_keeps_its_pooler_and_segments() {
    let mut checkpoint = Checkpoint::bert("BertForSequenceClassification");
    checkpoint.add("classifier.weight", &[1, WIDTH]);
    checkpoint.add("classifier.bias", &[1]);
    let (model, options) = (load(&checkpoint).unwrap(), EmbedOptions::default().threads(1));
    let score =
        Reranker::with_options(&model, options).unwrap().scores("cat", &["dogs"]).unwrap()[0];
    let expected = |segments| checkpoint.bert_score(&[2, 4, 3, 7, 5, 3], segments);
    assert!((score - expected(&[0, 0, 0, 1, 1, 1])).abs() < 0.005);
    assert!((score - expected(&[0; 6])).abs() > 0.02);
}

#[test]
fn a_cased_vocabulary_keeps_case_and_accents() {
    let encode = |checkpoint| load(&checkpoint).unwrap().vocab().encode("Cats cát").unwrap();
    let uncased = || Checkpoint::bert("BertForMaskedLM");
    assert_eq!(encode(uncased()), [4, 5, 4].map(Token));
    let cased = uncased().set("tokenizer_config.json", "do_lower_case", json!(false));
    assert_eq!(encode(cased), [6, 5, 1].map(Token));
}

#[test]
fn what_would_differ_is_refused() {
    let classifier = Checkpoint::bert("BertForSequenceClassification");
    let relative = json!("relative_key");
    let cases = [
        (sentence_model("max_tokens", None), "max_tokens"),
        (sentence_model("mean_tokens", Some("Dense")), "Dense"),
        (classifier.configure("id2label", json!({ "0": "no", "1": "yes" })), "2 labels"),
        (Checkpoint::bert("BertForTokenClassification"), "BertForTokenClassification"),
        (Checkpoint::bert("BertModel").configure("position_embedding_type", relative), "relative"),
    ];
    for (checkpoint, cause) in cases {
        assert_fails(load(&checkpoint), &[cause, "use a GGUF"]);
    }
}

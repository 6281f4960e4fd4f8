//! Compares with other implementations' outputs, in the folder that `CONFORMANCE_DIR` names.
//! These tests download three small models.

mod chat;
mod encoders;
#[cfg(any(feature = "cuda", feature = "vulkan", all(feature = "metal", target_vendor = "apple")))]
mod gpu;
mod vocab;

use std::path::PathBuf;

use serde_json::Value;

fn folder() -> PathBuf {
    std::env::var_os("CONFORMANCE_DIR").expect("set CONFORMANCE_DIR to the reference data").into()
}

fn reference(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(folder().join("transformers").join(name)).unwrap())
        .unwrap()
}

/// The reference's model, with these weights.
fn model(reference: &Value, weights: &str) -> llama::Model {
    model_with(reference, weights, llama::ModelOptions::default())
}

fn model_with(reference: &Value, weights: &str, options: llama::ModelOptions) -> llama::Model {
    let name = format!("{}:{weights}", reference["model"].as_str().unwrap());
    llama::Model::from_hub_with(&name, options).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().filter(|items| !items.is_empty()).expect("a list with items")
}

fn floats(value: &Value) -> Vec<f32> {
    list(value).iter().map(|number| number.as_f64().unwrap() as f32).collect()
}

fn texts(value: &Value) -> Vec<&str> {
    list(value).iter().map(|text| text.as_str().unwrap()).collect()
}

fn distance(actual: impl IntoIterator<Item = f32>, expected: &[f32]) -> f32 {
    let actual: Vec<_> = actual.into_iter().collect();
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}

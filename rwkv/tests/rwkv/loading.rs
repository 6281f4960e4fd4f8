use rwkv::{Error, Model, ModelOptions};

use crate::support::*;
use crate::weights::{Recipe, Tensor, Version, Weights};

fn weights() -> Weights {
    Recipe::new(Version::V7, 8).build()
}

fn outcome(model: &Model) -> Outcome {
    Outcome::of(&mut context_of(model), &tokens(1, 4), &[4])
}

#[test]
fn a_wrong_file_is_named_for_what_it_is() {
    let whole = weights().bytes();
    for (bytes, words) in [
        (&b""[..], "empty"),
        (b"PK\x03\x04archive/data.pkl", "convert_pytorch_to_ggml.py"),
        (b"<!DOCTYPE html><title>404</title>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF\x03\0\0\0", "`llama` crate"),
        (b"hello", "not an rwkv.cpp model"),
        (&whole[..whole.len() / 2], "download it again"),
    ] {
        assert!(matches!(assert_fails(load(bytes), words), Error::InvalidModel { .. }));
    }
    let folder = tempfile::tempdir().unwrap();
    assert_fails(Model::load(&folder), "a folder");
    assert_fails(Model::load(folder.path().join("absent.bin")), "no such file");
}

#[test]
fn an_unusual_path_and_any_order_of_tensors_load() {
    let (folder, mut shuffled) = (tempfile::tempdir().unwrap(), weights());
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled.tensors);
    let path = folder.path().join("mon modèle 模型.bin");
    std::fs::write(&path, shuffled.bytes()).unwrap();
    let model = Model::load_with(&path, ModelOptions::default().gpu_layers(0)).unwrap();
    assert_eq!((model.layers(), model.width(), model.head_size()), (2, 32, Some(8)));
    outcome(&model).assert_matches(&outcome(&small_model()), "shuffled");
}

#[test]
fn every_tensor_must_be_there_in_its_shape() {
    for recipe in every_recipe().filter(|recipe| recipe.head_size < 64) {
        let whole = recipe.build();
        for (index, tensor) in whole.tensors.iter().enumerate() {
            let mut changed = whole.clone();
            let removed = &mut changed.tensors.remove(index);
            // A few tensors tell the version or a size, so another is then blamed.
            let blame = |weights: &Weights| assert_fails(load(&weights.bytes()), "the tensor ");
            let error = blame(&changed).to_string();
            assert!(
                error.contains(&tensor.name) || tensor.name.starts_with("blocks.0.att"),
                "{error}"
            );

            removed.shape[0] *= 2;
            removed.data = removed.data.repeat(2);
            changed.tensors.push(removed.clone());
            assert!(blame(&changed).to_string().contains("shape"), "{}", tensor.name);
        }
    }
}

#[test]
fn bad_headers_types_and_extra_tensors_are_refused() {
    let refuses = |words, change: fn(&mut Weights)| {
        let mut weights = weights();
        change(&mut weights);
        assert_fails(load(&weights.bytes()), words);
    };
    refuses("version is 102", |w| w.header[1] = 102);
    refuses("quantise the original again", |w| (w.header[1], w.header[5]) = (100, 2));
    refuses("0 layers", |w| w.header[4] = 0);
    refuses("blocks.1.ln1.weight is no part", |w| w.header[4] = 1);
    refuses("emb.weight has the shape [32, 256], not [32, 257]", |w| w.header[2] += 1);
    refuses("unsupported data type 4", |w| w.get("head.weight").code = 4);
    refuses("a second emb.weight", |w| w.tensors.push(w.tensors[0].clone()));
    refuses("ln_out.bias is quantised", |w| {
        let bias = w.get("ln_out.bias");
        (bias.code, bias.data) = (9, vec![0; 34]);
    });
    refuses("3 heads do not divide", |w| {
        *w.get("blocks.0.att.r_k") = Tensor::new("blocks.0.att.r_k", &[8, 3], &[0.0; 24]);
    });
}

#[test]
fn fp16_vectors_and_the_first_layers_spare_tensors_are_accepted() {
    let mut weights = weights();
    weights.tensors.push(Tensor::new("blocks.0.att.v0", &[32, 1, 1], &[1.0; 32]));
    weights.get("blocks.1.att.x_rwkvag").halve();
    let [halved, exact] =
        [weights.clone(), weights.dequantized()].map(|w| load(&w.bytes()).unwrap());
    assert_eq!(outcome(&halved), outcome(&exact));
}

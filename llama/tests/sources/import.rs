use std::fs;
use std::ops::ControlFlow;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use llama::{Error, LoadStage, Model, ModelOptions, Quantization, Token};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::checkpoint::{Checkpoint, WIDTH};
use crate::support::{PROMPT, Sandbox, assert_fails, load, load_files, logits, relative_error};

/// The engine's cache is F16, so even F32 weights differ a little.
const ROUNDING: f32 = 0.005;

#[track_caller]
fn assert_exact(checkpoint: &Checkpoint) {
    let actual = logits(&load(checkpoint).unwrap());
    let error = relative_error(&actual, &checkpoint.llama_logits(&PROMPT));
    assert!(error < ROUNDING, "{error}");
}

/// Options that count the imports that run to their end.
fn counting(sandbox: &Sandbox) -> (ModelOptions, Arc<AtomicUsize>) {
    let imports = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&imports);
    let options = sandbox.options().progress(move |progress| {
        if progress.stage == LoadStage::Import && progress.done == progress.total {
            counter.fetch_add(1, Ordering::Relaxed);
        }
        ControlFlow::Continue(())
    });
    (options, imports)
}

#[test]
fn logits_match_the_definition_from_any_float_type_and_shards() {
    for (dtype, shards) in [(Dtype::F32, 1), (Dtype::BF16, 3), (Dtype::F16, 2)] {
        assert_exact(&Checkpoint { dtype, shards, ..Checkpoint::llama() });
    }
}

#[test]
fn biases_and_a_separate_head_carry_over() {
    let mut checkpoint = (Checkpoint::llama().configure("tie_word_embeddings", json!(false)))
        .configure("attention_bias", json!(true))
        .configure("mlp_bias", json!(true))
        .configure("vocab_size", json!(2500));
    for (name, (shape, _)) in checkpoint.tensors.clone() {
        if name.contains("_proj") {
            checkpoint.add(&name.replace("weight", "bias"), &shape[..1]);
        }
    }
    // Large enough to be converted in several pieces.
    checkpoint.add("model.embed_tokens.weight", &[2500, WIDTH]);
    checkpoint.add("model.layers.0.self_attn.rotary_emb.inv_freq", &[8]);
    checkpoint.add("lm_head.weight", &[2500, WIDTH]);
    assert_exact(&checkpoint);
}

#[test]
fn rope_scaling_carries_over() {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 32,
    });
    let plain = Checkpoint::llama().llama_logits(&PROMPT);
    for (key, rope) in [
        ("rope_scaling", llama3),
        ("rope_scaling", json!({ "rope_type": "linear", "factor": 4 })),
        ("rope_parameters", json!({ "rope_type": "default", "rope_theta": 20 })),
    ] {
        let checkpoint = Checkpoint::llama().configure(key, rope);
        assert!(relative_error(&checkpoint.llama_logits(&PROMPT), &plain) > 10.0 * ROUNDING);
        assert_exact(&checkpoint);
    }
}

#[test]
fn each_type_is_smaller_and_still_close() {
    use Quantization::{BF16, F16, F32, Q4_K_M, Q8_0};
    let checkpoint = Checkpoint { dtype: Dtype::BF16, ..Checkpoint::llama() };
    let (files, expected) = (checkpoint.files(), checkpoint.llama_logits(&PROMPT));
    let sizes = [(F32, ROUNDING), (BF16, 0.03), (F16, ROUNDING), (Q8_0, 0.07), (Q4_K_M, 0.3)].map(
        |(quantization, tolerance)| {
            let model = load_files(&files, quantization).unwrap();
            let error = relative_error(&logits(&model), &expected);
            assert!(error < tolerance, "{quantization}: {error}");
            model.size()
        },
    );
    assert!(sizes[0] > sizes[1] && sizes[2] > sizes[3] && sizes[3] > sizes[4], "{sizes:?}");
}

#[test]
fn a_mixed_type_is_what_the_engines_quantiser_makes() {
    // K-quants need rows of 256 values, and the narrower ones fall back to other types.
    let mut checkpoint = Checkpoint::llama().configure("intermediate_size", json!(256));
    for layer in 0..2 {
        for (name, shape) in [("gate", [256, WIDTH]), ("up", [256, WIDTH]), ("down", [WIDTH, 256])]
        {
            checkpoint.add(&format!("model.layers.{layer}.mlp.{name}_proj.weight"), &shape);
        }
    }
    let sandbox = Sandbox::new();
    let folder = sandbox.write("model", &checkpoint.files());
    let import = |kind| Model::load_with(&folder, sandbox.options().import_as(kind)).unwrap();
    import(Quantization::F32);
    let (precise, quantised) = (sandbox.files("cache").remove(0), sandbox.path("quantised"));
    for &kind in Quantization::ALL.iter().skip_while(|&&kind| kind != Quantization::Q6_K) {
        llama::quantize(&precise, &quantised, kind).unwrap();
        let (ours, engines) = (import(kind), Model::load(&quantised).unwrap());
        assert_eq!((ours.size(), logits(&ours)), (engines.size(), logits(&engines)), "{kind}");
    }
}

#[test]
fn the_pre_tokenizer_decides_how_text_splits() {
    let bytes = |use_regex: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": use_regex });
    let llama3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let split = json!({
        "type": "Split", "pattern": { "Regex": llama3 }, "behavior": "Isolated", "invert": false,
    });
    let digits = json!({ "type": "Digits", "individual_digits": true });
    let cases: [(Value, &[u32]); 3] = [
        (json!([bytes(true)]), &[256, 257, 257]),
        (json!([digits, bytes(true)]), &[256, 49, 50, 49, 50]),
        (json!([split, bytes(false)]), &[256, 257, 49, 50]),
    ];
    for (steps, expected) in cases {
        let stage = json!({ "type": "Sequence", "pretokenizers": steps });
        let model = load(&Checkpoint::llama().set("tokenizer.json", "pre_tokenizer", stage));
        let tokens = model.unwrap().vocab().encode("ab1212").unwrap();
        assert_eq!(tokens.iter().map(|token| token.0).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn special_tokens_templates_and_sampling_defaults_carry_over() {
    let frame = json!([{ "SpecialToken": { "id": "<s>" } }, { "Sequence": { "id": "A" } }]);
    let templates = json!([
        { "name": "default", "template": "plain" }, { "name": "tool_use", "template": "tools" },
    ]);
    let checkpoint = Checkpoint::llama()
        .set("tokenizer.json", "post_processor", json!({ "single": frame }))
        .set("tokenizer_config.json", "chat_template", templates)
        .set("generation_config.json", "eos_token_id", json!([259, 260]))
        .set("generation_config.json", "temperature", json!(0.5));
    let model = load(&checkpoint).unwrap();
    let (vocab, special) = (model.vocab(), model.vocab().special());
    assert_eq!((special.bos, special.eos), (Some(Token(258)), Some(Token(259))));
    assert!(special.wants_bos && !load(&Checkpoint::llama()).unwrap().vocab().special().wants_bos);
    assert_eq!([259, 260, 261].map(|id| vocab.is_end(Token(id))), [true, true, false]);
    assert_eq!(vocab.encode("<s>").unwrap().len(), 3);
    assert_eq!(model.metadata()["general.sampling.temp"], "0.5");
    assert_eq!(model.metadata()["tokenizer.chat_template"], "plain");
    assert_eq!(model.metadata()["tokenizer.chat_template.tool_use"], "tools");

    // As an editor on Windows saves them.
    let mut files = checkpoint.files();
    files.insert("chat_template.jinja".into(), "\u{feff}one\r\ntwo".into());
    files.get_mut("config.json").unwrap().splice(..0, "\u{feff}".bytes());
    let model = load_files(&files, Quantization::F32).unwrap();
    assert_eq!(model.metadata()["tokenizer.chat_template"], "one\ntwo");
}

#[test]
fn what_would_differ_is_refused() {
    let cases = [
        ("config.json", "model_type", json!("gpt2"), "gpt2"),
        ("config.json", "hidden_act", json!("gelu"), "hidden_act"),
        ("config.json", "rope_scaling", json!({ "rope_type": "yarn", "factor": 2 }), "yarn"),
        ("config.json", "partial_rotary_factor", json!(0.5), "RoPE"),
        ("config.json", "quantization_config", json!({ "bits": 4 }), "quantised"),
        ("config.json", "num_key_value_heads", json!(3), "heads"),
        ("config.json", "num_hidden_layers", json!(1), "extra tensor"),
        ("config.json", "vocab_size", json!(260), "260 tokens"),
        ("tokenizer.json", "normalizer", json!({ "type": "NFC" }), "NFC"),
        ("tokenizer.json", "pre_tokenizer", json!({ "type": "Metaspace" }), "Metaspace"),
        ("tokenizer.json", "model", json!({ "byte_fallback": true }), "byte-level"),
        ("tokenizer.json", "model", json!({ "vocab": [["a", -1.0]] }), "tokenizer.json"),
        ("tokenizer.json", "added_tokens", json!([{ "id": 258, "content": "a" }]), "two ids"),
    ];
    for (file, key, value, cause) in cases {
        assert_fails(load(&Checkpoint::llama().set(file, key, value)), &[cause, "use a GGUF"]);
    }
}

#[test]
fn a_damaged_checkpoint_is_explained() {
    let whole = Checkpoint::llama().files();
    let weights = &whole["model.safetensors"];
    let cases: [(_, Option<&[u8]>, _); 8] = [
        ("model.safetensors", Some(&weights[..weights.len() / 2]), "incomplete"),
        ("model.safetensors", Some(&weights[..20]), "header"),
        ("model.safetensors", Some(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        ("model.safetensors", Some(b"<!DOCTYPE html>"), "not a safetensors"),
        ("model.safetensors", None, "model.safetensors is missing"),
        ("config.json", Some(b"{"), "not valid JSON"),
        ("config.json", None, "no config.json"),
        ("tokenizer.json", None, "no tokenizer.json"),
    ];
    for (name, bytes, cause) in cases {
        let mut files = whole.clone();
        files.remove(name);
        files.extend(bytes.map(|bytes| (name.to_owned(), bytes.to_vec())));
        assert_fails(load_files(&files, Quantization::Q8_0), &[cause]);
    }
    let configured = |key, value| load(&Checkpoint::llama().configure(key, value));
    assert_fails(configured("num_hidden_layers", json!(1u64 << 40)), &["num_hidden_layers"]);
    assert_fails(configured("num_hidden_layers", json!(3)), &["lacks", "layers.2"]);
    assert_fails(configured("intermediate_size", json!(96)), &["gate_proj", "[96, 64]"]);
}

#[test]
fn weights_that_the_type_cannot_hold_are_refused() {
    use Quantization::*;
    for (value, kind) in
        [(1e6, F16), (f32::MAX, BF16), (1e9, Q8_0), (f32::NAN, Q8_0), (f32::INFINITY, F32)]
    {
        let mut checkpoint = Checkpoint::llama();
        checkpoint.tensors.get_mut("model.embed_tokens.weight").unwrap().1[7] = value;
        assert_fails(load_files(&checkpoint.files(), kind), &[&format!("too large for {kind:?}")]);
    }
}

#[test]
fn refusing_such_weights_prints_nothing() {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["weights_that_the_type_cannot_hold", "--nocapture"]).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("1 passed"));
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
}

#[test]
fn an_index_cannot_name_a_file_outside_its_folder() {
    let sandbox = Sandbox::new();
    let mut files = Checkpoint::llama().files();
    let outside = sandbox.write("other", &files).join("model.safetensors");
    files.remove("model.safetensors");
    for shard in ["../other/model.safetensors", outside.to_str().unwrap()] {
        let index = json!({ "weight_map": { "model.norm.weight": shard } });
        files.insert("model.safetensors.index.json".into(), index.to_string().into());
        let folder = sandbox.write("model", &files);
        assert_fails(Model::load_with(folder, sandbox.options()), &["outside"]);
    }
}

#[test]
fn an_import_is_reused_until_its_source_changes() {
    let (sandbox, mut checkpoint) = (Sandbox::new(), Checkpoint::llama());
    let (options, imports) = counting(&sandbox);
    let folder = sandbox.write("model", &checkpoint.files());
    let load = || Model::load_with(&folder, options.clone()).unwrap();
    assert!(load().description().contains("Q8_0"));
    let before = logits(&load());
    assert_eq!(imports.load(Ordering::Relaxed), 1);

    checkpoint.add("model.norm.weight", &[WIDTH]);
    sandbox.write("model", &checkpoint.files());
    let after = logits(&load());
    assert_ne!(after, before);
    let [cached] = &sandbox.files("cache")[..] else { panic!("the old import stayed") };

    fs::File::options().write(true).open(cached).unwrap().set_len(50_000).unwrap();
    assert_eq!(logits(&load()), after);
    assert_eq!(imports.load(Ordering::Relaxed), 3);
}

#[test]
fn concurrent_loads_share_one_import() {
    let sandbox = Sandbox::new();
    let (options, imports) = counting(&sandbox);
    let folder = sandbox.write("model", &Checkpoint::llama().files());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| Model::load_with(&folder, options.clone()).unwrap());
        }
    });
    assert_eq!((imports.load(Ordering::Relaxed), sandbox.files("cache").len()), (1, 1));
}

#[test]
fn an_interrupted_import_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    let folder = sandbox.write("model", &Checkpoint::llama().files());
    let cancelling = sandbox.options().progress(|progress| match progress.done {
        0 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    assert!(matches!(Model::load_with(&folder, cancelling), Err(Error::LoadCancelled)));
    assert!(sandbox.files("cache").is_empty());

    // A panic skips the cleaning up, as a kill does.
    let dying = sandbox.options().import_as(Quantization::Q4_0).progress(|progress| {
        assert_eq!(progress.done, 0);
        ControlFlow::Continue(())
    });
    let path = folder.clone();
    assert!(std::thread::spawn(|| Model::load_with(path, dying)).join().is_err());
    assert_eq!(sandbox.files("cache").len(), 1);
    Model::load_with(&folder, sandbox.options()).unwrap();
    assert_eq!(sandbox.files("cache").len(), 1);
}

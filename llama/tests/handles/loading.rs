use std::fs;
use std::ops::ControlFlow;
use std::process::Command;
use std::sync::{Arc, Mutex};

use llama::{
    DeviceKind, Error, MetadataValue, Model, ModelOptions, Quantization, QuantizeOptions, Vocab,
};
use tiny_models::{Kind, Tiny, Tokenizer};

use crate::support::*;

/// Checked tensors go through the engine's own loader, and the others through ours, in pieces.
#[test]
fn large_tensors_load_the_same_in_pieces() {
    let folder = tempfile::tempdir().unwrap();
    let (plain, packed) = (folder.path().join("plain"), folder.path().join("packed"));
    Tiny { width: 256, hidden: 2080, layers: 1, ..Tiny::new(Kind::Rope) }.build().write(&plain);
    llama::quantize(&plain, &packed, llama::Quantization::Q8_0).unwrap();
    for path in [plain, packed] {
        let [ours, engines] = [false, true].map(|check| {
            let model = Model::load_with(&path, ModelOptions::default().check_tensors(check));
            fresh(&model.unwrap(), &tokens(1, 5))
        });
        assert_eq!(ours, engines);
    }
}

#[test]
fn a_model_describes_itself() {
    let file = Tiny::new(Kind::SlidingWindow).build();
    let model = load(&file);
    let sizes =
        [model.vocab_size(), model.width(), model.layers(), model.heads(), model.kv_heads()];
    assert_eq!(sizes, [269, 64, 2, 2, 1]);
    assert_eq!((model.trained_length(), model.sliding_window()), (8192, Some(8)));
    assert_eq!(model.metadata()["gemma3.attention.layer_norm_rms_epsilon"], "0.00001");
    assert!(model.architecture() == "gemma3" && model.description().starts_with("gemma3"));
    let weights = file.tensors.values().map(|tensor| tensor.values.len() as u64).sum();
    assert_eq!((model.parameters(), model.size()), (weights, 4 * weights));
    assert!(
        llama::devices().unwrap().iter().any(|d| d.kind == DeviceKind::Cpu && d.total_memory > 0)
    );
}

#[test]
fn a_wrong_file_is_named_for_what_it_is() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), Tiny::new(Kind::Rope).build().to_bytes());
    let path = folder.path().join("model.gguf");
    assert_refused(Model::load(&path), "no such file");
    assert_refused(Model::load(folder.path()), "folder");
    assert_refused(Model::load("a\0b"), "NUL");
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"PK\x03\x04\0\0\x08\x08", "PyTorch"),
        (b"\x80\x02\x8a\x0al\xfc", "PyTorch"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\r\noid sha256:1", "git lfs pull"),
        (b"\x08\0\0\0\0\0\0\0{\"a\":{}}", "safetensors"),
        (b"fmgge\0\0\0", "rwkv.cpp"),
        (b"hello", "not a GGUF"),
        (&whole[..whole.len() / 2], "incomplete"),
        (&whole[..1000], "incomplete"),
        (&whole[..4], "incomplete"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(Model::load(&path), cause);
        assert_refused(Vocab::load(&path), "model.gguf");
    }
}

#[test]
fn metadata_that_the_engine_would_abort_on_is_an_error() {
    let with = |key: &str, value: u32| Tiny::new(Kind::Rope).build().set(key, value).clone();
    let mut incomplete = Tiny::new(Kind::Rope).build();
    incomplete.tensors.remove("blk.1.attn_q.weight");
    for (file, cause) in [
        (with("llama.block_count", 0), "cannot load"),
        (with("llama.block_count", 100_000), "cannot load"),
        (with("llama.expert_used_count", 3), "cannot load"),
        (with("llama.embedding_length", 32), "shape"),
        (with("general.architecture", 1), "general.architecture"),
        (Tiny::new(Kind::Rope).build().set("general.architecture", "novel").clone(), "'novel'"),
        (incomplete, "blk.1.attn_q.weight"),
    ] {
        assert_refused(with_file(&file, |path| Model::load(path)), cause);
    }
}

#[test]
fn any_path_and_mode_loads_again_and_again() {
    let (folder, prompt) = (tempfile::tempdir().unwrap(), tokens(1, 5));
    let path = folder.path().join("mój model 模型.GGUF");
    Tiny::new(Kind::Rope).build().write(&path);
    let expected = fresh(&model(Kind::Rope), &prompt);
    for (mmap, mlock) in [(false, false), (true, false), (false, true), (true, true)] {
        let options = ModelOptions::default().mmap(mmap).mlock(mlock).check_tensors(true);
        let options = options.gpu_layers(0).experts_on_cpu(true).device_shares([1.0]);
        for model in
            [options.clone(), options].map(|options| Model::load_with(&path, options).unwrap())
        {
            assert_close(&fresh(&model, &prompt), &expected);
        }
    }
    let model = Model::load(&path).unwrap();
    fs::write(&path, "").unwrap();
    assert_eq!(fresh(&model, &prompt), expected);
}

#[test]
fn options_are_checked_and_applied() {
    let (file, prompt) = (Tiny::new(Kind::Rope).build(), tokens(1, 30));
    let load_with = |options| with_file(&file, |path| Model::load_with(path, options));
    let options = ModelOptions::default;
    assert_refused(load_with(options().devices(["Abacus0"])), "`Abacus0` is not a GPU");
    assert_refused(load_with(options().device_shares([f32::NAN])), "device shares");
    assert_refused(
        load_with(options().override_metadata("k".repeat(128), MetadataValue::Bool(true))),
        "128",
    );

    assert_refused(
        load_with(options().override_metadata("llama.rope.freq_base", MetadataValue::Integer(50))),
        "expected float",
    );

    let overridden =
        load_with(options().override_metadata("llama.rope.freq_base", MetadataValue::Float(50.0)));
    let written = load(file.clone().set("llama.rope.freq_base", 50.0f32));
    assert_eq!(fresh(&overridden.unwrap(), &prompt), fresh(&written, &prompt));
}

#[test]
fn loading_reports_progress_and_can_be_cancelled() {
    let file = Tiny::new(Kind::Rope).build();
    let load_with = |options| with_file(&file, |path| Model::load_with(path, options));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let record = move |progress: llama::LoadProgress| {
        log.lock().unwrap().push(progress.done);
        ControlFlow::Continue(())
    };
    let model = load_with(ModelOptions::default().progress(record)).unwrap();
    let seen = seen.lock().unwrap();
    assert!(seen.len() > 2 && seen.is_sorted() && seen.last() == Some(&model.size()));

    let cancelled = load_with(ModelOptions::default().progress(|_| ControlFlow::Break(())));
    assert!(matches!(cancelled, Err(Error::LoadCancelled)));
    let panicking = || load_with(ModelOptions::default().progress(|_| panic!("mine")));
    assert_eq!(std::panic::catch_unwind(panicking).unwrap_err().downcast_ref(), Some(&"mine"));
}

#[test]
fn a_split_model_loads_from_any_part() {
    let (folder, file) = (tempfile::tempdir().unwrap(), Tiny::new(Kind::Rope).build());
    let paths = [1, 2, 3].map(|number| folder.path().join(format!("m-0000{number}-of-00003.gguf")));
    file.split(3).iter().zip(&paths).for_each(|(part, path)| part.write(path));
    let mut whole = context(&load(&file));
    feed(&mut whole, A, &tokens(1, 5));
    for path in &paths {
        let mut context = context(&Model::load(path).unwrap());
        context.restore(&whole.save().unwrap()).unwrap();
        assert_continues(&mut context, A);
    }

    let renamed = folder.path().join("last.gguf");
    fs::rename(&paths[2], &renamed).unwrap();
    assert_refused(Model::load(&paths[0]), "part 3 of 3 is missing");
    assert_refused(Model::load(&renamed), "load_parts");
    let parts = |paths: &[&std::path::PathBuf]| Model::load_parts(paths, ModelOptions::default());
    // llama.cpp 1.0 takes the other parts' names from a first one that has the usual form.
    if option_env!("LLAMA_CPP_DIR").is_none() {
        assert_eq!(parts(&[&paths[0], &paths[1], &renamed]).unwrap().layers(), 2);
    }
    let first = folder.path().join("first.gguf");
    fs::rename(&paths[0], &first).unwrap();
    assert_eq!(parts(&[&first, &paths[1], &renamed]).unwrap().layers(), 2);
    assert_refused(parts(&[&first, &renamed]), "split");
    assert_refused(parts(&[]), "no file");
}

#[test]
fn a_model_without_a_tokenizer_takes_token_numbers() {
    let model = load(&Tiny { tokenizer: Tokenizer::Absent(300), ..Tiny::new(Kind::Rope) }.build());
    assert!(!model.vocab().has_tokenizer() && !model.vocab().is_end(llama::Token(1)));
    assert_refused(model.vocab().encode("a"), "no tokenizer");
    assert_refused(model.vocab().decode(&tokens(1, 1)), "no tokenizer");
    assert_refused(llama::Session::new(context(&model)), "no tokenizer");
    assert_eq!(fresh(&model, &tokens(1, 5)).len(), 300);
}

#[test]
fn a_file_without_weights_is_only_a_vocabulary() {
    let mut file = Tiny::new(Kind::Rope).build();
    file.tensors.clear();
    assert_refused(with_file(&file, |path| Model::load(path)), "Vocab::load");
    assert_eq!(with_file(&file, |path| Vocab::load(path)).unwrap().size(), 269);
}

#[test]
fn quantising_writes_a_smaller_model_and_spares_its_input() {
    let (folder, file) = (tempfile::tempdir().unwrap(), Tiny::new(Kind::Rope).build());
    let [input, output, again] =
        ["in.gguf", "out.gguf", "again.gguf"].map(|name| folder.path().join(name));
    file.write(&input);
    let (original, prompt) = (load(&file), tokens(1, 10));
    for (name, tolerance) in [("f16", 0.03), (" Q8_0", 0.2), ("q4_0", 3.0)] {
        llama::quantize(&input, &output, name.parse::<Quantization>().unwrap()).unwrap();
        let model = Model::load(&output).unwrap();
        assert!(model.size() < original.size() * 6 / 10);
        assert!(distance(&fresh(&model, &prompt), &fresh(&original, &prompt)) < tolerance);
    }
    assert_refused("q9".parse::<Quantization>(), "Q4_K_M");
    assert_refused(
        llama::quantize(&input, folder.path().join("./in.gguf"), Quantization::Q4_0),
        "is the input",
    );
    assert_refused(llama::quantize(&output, &again, Quantization::Q8_0), "requantiz");
    assert_eq!(
        (fs::read(&input).unwrap(), folder.path().read_dir().unwrap().count()),
        (file.to_bytes(), 2)
    );
    llama::quantize(&output, &again, QuantizeOptions::from(Quantization::Q8_0).requantize(true))
        .unwrap();
}

/// Runs some of the tests above in a process of their own.
#[test]
fn the_engine_prints_nothing() {
    let tests = ["any_path_and_mode_loads", "metadata_that_the_engine", "quantising_writes"];
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(tests).args(["--nocapture", "--quiet"]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.trim().starts_with("running 3 tests\n...\ntest result: ok."), "{printed}");
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
}

/// `.ci/cpu-levels` sets the variable, to check the choice on emulated CPUs.
#[test]
fn the_cpu_level_suits_the_machine() {
    let level = llama::cpu_level().unwrap();
    let allowed =
        std::env::var("EXPECTED_CPU_LEVEL").unwrap_or("v2 avx2 avx512 neon dotprod generic".into());
    assert!(allowed.split(' ').any(|name| name == level), "{level}");
}

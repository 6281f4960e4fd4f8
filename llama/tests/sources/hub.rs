use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use llama::{Error, LoadStage, Model, ModelOptions, Result};
use serde_json::json;

use crate::checkpoint::{Checkpoint, Files};
use crate::server::{COMMIT, Server};
use crate::support::{Sandbox, assert_fails, load, logits};

const SIZE: usize = 10_000;
const SNAPSHOTS: &str = "cache/hub/models--test--model/snapshots";

struct Hub {
    server: Server,
    sandbox: Sandbox,
}

/// Different for each name, and at each offset.
fn content(name: &str) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(xxhash_rust::xxh3::xxh3_64(name.as_bytes()));
    (0..SIZE).map(|_| random.u8(..)).collect()
}

fn files(names: &[&str]) -> Files {
    names.iter().map(|&name| (name.to_owned(), content(name))).collect()
}

impl Hub {
    fn new(files: Files) -> Self {
        Self { server: Server::new(files), sandbox: Sandbox::new() }
    }

    fn options(&self) -> ModelOptions {
        self.sandbox.options().hub_endpoint(&self.server.url).hub_token("none").offline(false)
    }

    fn fetch(&self, ending: &str) -> Result<PathBuf> {
        llama::hub::fetch(&format!("test/model{ending}"), &self.options())
    }

    #[track_caller]
    fn assert_fetches(&self, ending: &str, file: &str) {
        let path = self.fetch(ending).unwrap();
        assert!(path.ends_with(file), "{path:?}");
        assert!(fs::read(path).unwrap() == content(file));
    }

    /// Where each download since the last call started.
    fn starts(&self) -> Vec<usize> {
        self.server.state().downloads.drain(..).map(|(_, start)| start).collect()
    }
}

#[test]
fn a_tag_picks_its_file_in_any_case() {
    let hub = Hub::new(files(&[
        "m-BF16.gguf",
        "m-fp16.gguf",
        "mmproj-m-f16.gguf",
        "m.Q6_K.gguf",
        "m.Q6_K_L.gguf",
        "Q4_K_M/m.gguf",
        "m-UD-Q4_K_M.gguf",
        "m-IQ4_XS-imatrix.GGUF",
    ]));
    hub.assert_fetches(":F16", "m-fp16.gguf");
    hub.assert_fetches(":bf16", "m-BF16.gguf");
    hub.assert_fetches(":q6_k", "m.Q6_K.gguf");
    hub.assert_fetches(":Q4_k_m", "Q4_K_M/m.gguf");
    hub.assert_fetches(":UD-Q4_K_M", "m-UD-Q4_K_M.gguf");
    hub.assert_fetches("@v1:iq4_xs", "m-IQ4_XS-imatrix.GGUF");
    hub.assert_fetches(":m.Q6_K_L.gguf", "m.Q6_K_L.gguf");
    assert_fails(hub.fetch(":Q2_K"), &["no file of that type", "m.Q6_K.gguf"]);
}

#[test]
fn the_default_is_a_sensible_model_file() {
    let cases: [&[&str]; 4] = [
        &["m-Q8_0.gguf", "m-Q4_K_M.gguf", "m-F16.gguf"],
        &["m-Q4_K_M.gguf", "m-Q2_K.gguf", "m-F16.gguf", "mmproj-Q8_0.gguf"],
        &["m.gguf", "imatrix.gguf", "m.imatrix.gguf", "mmproj-F16.gguf", "README.md"],
        &["m-q4_0.gguf", "m-q4_0-00001-of-00002.gguf", "m-q4_0-00002-of-00002.gguf"],
    ];
    for names in cases {
        let hub = Hub::new(files(names));
        hub.assert_fetches("", names[0]);
        assert_eq!(hub.starts().len(), 1);
    }
    let unclear = Hub::new(files(&["1b-Q8_0.gguf", "13b-Q8_0.gguf"]));
    assert_fails(unclear.fetch(""), &["several", "1b-Q8_0.gguf", "13b-Q8_0.gguf"]);
    assert_fails(Hub::new(files(&["pytorch_model.bin"])).fetch(""), &["use a GGUF"]);
}

#[test]
fn a_large_model_defaults_to_four_bits() {
    let hub = Hub::new(Files::new());
    let snapshot = format!("{SNAPSHOTS}/{COMMIT}");
    let folder = hub.sandbox.write(&snapshot, &files(&["m-Q8_0.gguf", "m-Q4_K_M.gguf"]));
    // Sparse, so it takes no room.
    fs::File::create(folder.join("m-Q8_0.gguf")).unwrap().set_len(2 << 30).unwrap();
    hub.server.state().is_down = true;
    hub.assert_fetches(&format!("@{COMMIT}"), "m-Q4_K_M.gguf");
}

#[test]
fn every_part_of_a_split_model_lands_side_by_side() {
    let parts = ["Q4_0/m-00001-of-00002.gguf", "Q4_0/m-00002-of-00002.gguf"];
    let hub = Hub::new(files(&parts));
    hub.assert_fetches("", parts[0]);
    let second = hub.fetch("").unwrap().with_file_name("m-00002-of-00002.gguf");
    assert!(fs::read(second).unwrap() == content(parts[1]));
    assert_fails(Hub::new(files(&parts[1..])).fetch(""), &["parts", "missing"]);
}

#[test]
fn a_checkpoint_is_fetched_and_imported_with_progress() {
    let checkpoint = Checkpoint { shards: 2, ..Checkpoint::llama() };
    let mut served = checkpoint.files();
    let size: u64 = served.values().map(|bytes| bytes.len() as u64).sum();
    served.extend(files(&["pytorch_model.bin", "consolidated.safetensors"]));
    let hub = Hub::new(served);
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&reports);
    let options = hub.options().progress(move |progress| {
        log.lock().unwrap().push(progress);
        ControlFlow::Continue(())
    });
    let model = Model::from_hub_with("test/model:f32", options).unwrap();
    assert_eq!(logits(&model), logits(&load(&checkpoint).unwrap()));

    let reports = reports.lock().unwrap();
    let stages: Vec<_> = reports.chunk_by(|a, b| a.stage == b.stage).collect();
    let order: Vec<_> = stages.iter().map(|stage| stage[0].stage).collect();
    assert_eq!(order, [LoadStage::Download, LoadStage::Import, LoadStage::Load]);
    assert!(stages[0].iter().all(|report| report.total == size));
    for stage in &stages[..2] {
        assert!(stage.is_sorted_by_key(|report| report.done));
        assert_eq!(stage.last().unwrap().done, stage[0].total);
    }

    // Another type needs no network, and an import needs no source.
    hub.server.state().is_down = true;
    let path = hub.fetch("").unwrap();
    assert!(Model::load(&path).unwrap().description().contains("Q8_0"));
    fs::remove_dir_all(hub.sandbox.path("cache/hub/models--test--model/blobs")).unwrap();
    assert_eq!(hub.fetch("").unwrap(), path);
}

#[test]
fn a_refusal_comes_before_the_weights() {
    let hub = Hub::new(Checkpoint::llama().configure("model_type", json!("t5")).files());
    assert_fails(hub.fetch(""), &["t5", "use a GGUF"]);
    assert!(hub.server.state().downloads.iter().all(|(name, _)| name.ends_with(".json")));
    assert_fails(hub.fetch(":Q9"), &["q9", "Q4_K_M"]);
}

#[test]
fn a_cached_model_needs_no_request() {
    let hub = Hub::new(files(&["m-Q8_0.gguf", "m-Q2_K.gguf"]));
    let offline = |name| llama::hub::fetch(name, &hub.options().offline(true));
    assert_fails(offline("test/model"), &["not in the cache", "offline"]);
    assert_eq!(hub.server.state().requests, 0);

    hub.assert_fetches(":Q2_K", "m-Q2_K.gguf");
    hub.server.state().requests = 0;
    hub.assert_fetches(":Q2_K", "m-Q2_K.gguf");
    assert!(offline("test/model:Q2_K").is_ok());
    // What happens to be cached does not change what a name means.
    assert_fails(offline("test/model"), &["not in the cache"]);
    assert_eq!(hub.server.state().requests, 0);

    hub.server.state().is_down = true;
    assert_fails(hub.fetch(""), &["connection"]);
}

#[test]
fn a_cache_that_another_client_filled_is_used() {
    let hub = Hub::new(files(&["m.gguf"]));
    hub.sandbox.write(&format!("{SNAPSHOTS}/{COMMIT}"), &files(&["m.gguf"]));
    hub.sandbox
        .write("cache/hub/models--test--model/refs", &[("main".into(), COMMIT.into())].into());
    for is_down in [true, false] {
        hub.server.state().is_down = is_down;
        hub.assert_fetches("", "m.gguf");
    }
    assert!(hub.starts().is_empty());
}

#[cfg(unix)]
#[test]
fn a_new_commit_fetches_only_what_changed() {
    let hub = Hub::new(files(&["m.gguf"]));
    let old = hub.fetch("").unwrap();
    hub.server.state().commit = COMMIT.replace('0', "f");
    fs::remove_file(hub.sandbox.path("cache/hub/models--test--model/refs/main")).unwrap();
    hub.assert_fetches("", "m.gguf");
    assert_ne!(hub.fetch("").unwrap(), old);
    assert_eq!(hub.starts(), [0]);
}

#[test]
fn refusals_say_what_to_do_and_the_token_is_sent() {
    let hub = Hub::new(files(&["m.gguf"]));
    assert_fails(hub.fetch("2"), &["test/model2", "404"]);
    hub.server.state().token = Some("secret");
    assert_fails(hub.fetch(""), &["401", "HF_TOKEN"]);
    let options = hub.options().hub_token("secret\n");
    assert!(llama::hub::fetch("test/model", &options).is_ok());
    assert!(!format!("{options:?}").contains("secret"));
}

#[test]
fn a_broken_download_resumes() {
    let hub = Hub::new(files(&["m.gguf"]));
    hub.server.state().breaks_after = Some(3000);
    hub.assert_fetches("", "m.gguf");
    assert_eq!(hub.starts(), [0, 3000, 6000, 9000]);
}

#[test]
fn a_server_that_ignores_ranges_still_gives_the_right_file() {
    let hub = Hub::new(files(&["m.gguf"]));
    hub.server.state().ignores_ranges = true;
    hub.server.state().breaks_after = Some(3000);
    assert_fails(hub.fetch(""), &["connection"]);
    assert!(hub.sandbox.files(SNAPSHOTS).is_empty());
    hub.server.state().breaks_after = None;
    hub.assert_fetches("", "m.gguf");
}

#[test]
fn an_error_page_is_not_taken_for_the_file() {
    let hub = Hub::new(files(&["m.gguf"]));
    hub.server.state().substitute = Some("<html>Sign in to this network</html>");
    assert_fails(hub.fetch(""), &["m.gguf", "not 10000"]);
    hub.server.state().substitute = None;
    hub.assert_fetches("", "m.gguf");
}

#[test]
fn a_stalled_download_can_be_cancelled_and_resumed() {
    let hub = Hub::new(files(&["m.gguf"]));
    hub.server.state().breaks_after = Some(3000);
    hub.server.state().stalls = true;
    let last = Mutex::new(0);
    let options = hub.options().progress(move |progress| {
        match (std::mem::replace(&mut *last.lock().unwrap(), progress.done), progress.done) {
            (3000, 3000) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    });
    assert!(matches!(llama::hub::fetch("test/model", &options), Err(Error::LoadCancelled)));
    hub.server.state().breaks_after = None;
    hub.assert_fetches("", "m.gguf");
    assert_eq!(hub.starts(), [0, 3000]);
}

#[test]
fn concurrent_fetches_share_one_download() {
    let hub = Hub::new(files(&["m.gguf"]));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| hub.assert_fetches("", "m.gguf"));
        }
    });
    assert_eq!(hub.starts(), [0]);
}

#[test]
fn names_cannot_leave_the_cache() {
    let hub = Hub::new(Files::new());
    let absolute = hub.sandbox.path("m.gguf");
    hub.server.state().files = files(&["../../../../../m.gguf", absolute.to_str().unwrap()]);
    assert_fails(hub.fetch(""), &["neither"]);
    hub.server.state().commit = "../../../..".into();
    assert_fails(hub.fetch(""), &["no valid commit"]);
    assert_eq!(hub.sandbox.files(""), hub.sandbox.files("cache"));
    for name in ["", "model.gguf", "../model", "a/b/c", "test/model@../..", "test/model:"] {
        assert_fails(llama::hub::fetch(name, &hub.options()), &["owner/model"]);
    }
}

#[test]
fn it_works_inside_a_tokio_runtime() {
    let hub = Hub::new(files(&["m.gguf"]));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async { hub.assert_fetches("", "m.gguf") });
}

/// Runs itself in a child process for each environment.
#[test]
fn the_standard_variables_are_honoured() {
    if std::env::var_os("IS_FETCHING_CHILD").is_some() {
        return println!("{:?}", llama::hub::fetch("test/model", &ModelOptions::default()));
    }
    let hub = Hub::new(Checkpoint::llama().files());
    hub.server.state().token = Some("secret");
    let run = |variables: &[(&str, &str)]| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "hub::the_standard_variables_are_honoured", "--nocapture"]);
        for (name, _) in std::env::vars_os() {
            if ["HF_", "HUGGING", "XDG_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
                child.env_remove(name);
            }
        }
        child.env("IS_FETCHING_CHILD", "1").env("HF_ENDPOINT", &hub.server.url);
        child.env("HF_HOME", "home").envs(variables.iter().copied());
        String::from_utf8(child.current_dir(hub.sandbox.path("")).output().unwrap().stdout).unwrap()
    };
    assert!(run(&[]).contains("401"));
    assert!(run(&[("HF_HUB_OFFLINE", "True")]).contains("offline"));
    let moved = [("HF_TOKEN", "secret"), ("HF_HUB_CACHE", "files"), ("HF_ASSETS_CACHE", "made")];
    assert!(run(&moved).contains("Ok(\"made"));
    assert!(hub.sandbox.path("files/models--test--model/refs/main").is_file());
    hub.sandbox.write("home", &[("token".into(), "secret\n".into())].into());
    assert!(run(&[]).contains("Ok(\"home"));
    assert!(hub.sandbox.path("home/hub/models--test--model/refs/main").is_file());
}

use std::sync::{Arc, Mutex};

use ann::{Cache, Error, LevelFilter};
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::*;

#[test]
fn back_ends_are_a_preference() {
    let installed = Runtime::new(RuntimeOptions::default()).unwrap();
    assert_eq!(installed.backends().last(), Some(&Backend::CpuRef));
    for backend in [Backend::GpuAcc, Backend::CpuAcc, Backend::CpuRef] {
        let alone = Runtime::new(RuntimeOptions::default().backends([backend]));
        if installed.backends().contains(&backend) {
            assert_eq!(alone.unwrap().backends(), [backend]);
        } else {
            assert_fails(alone, &["none of the back ends", &format!("{backend:?}")]);
        }
    }
    assert_fails(Runtime::new(RuntimeOptions::default().backends([])), &["empty"]);
}

#[test]
fn tuning_is_checked_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tuning.csv");
    let start = |level, file: &_| Runtime::new(reference_only().tuning(level, file));
    assert_fails(start(4, &file), &["0 to 3"]);
    assert_fails(start(0, &file), &["tuning.csv", "No such file"]);
    assert_fails(start(1, &folder.path().join("absent/tuning.csv")), &["No such file"]);
    fs::write(&file, "earlier data").unwrap();
    for level in 0..=3 {
        assert_fails(start(level, &file), &["tuning needs GpuAcc"]);
    }
    assert_eq!(fs::read_to_string(file).unwrap(), "earlier data");
}

#[test]
fn fp16_is_close_but_not_the_same() {
    let fixture = fixture(1);
    let image = fixture.input(2);
    for format in FORMATS {
        let [full, half] = [false, true].map(|fp16| {
            let options = NetworkOptions::default().fp16(fp16);
            let network = load_with(&runtime(), &file_of(&fixture, format), format, options);
            network.unwrap().embed(image.view()).unwrap()
        });
        assert_close(&half, &full, 5e-3);
        assert_ne!(half, full);
    }
}

#[test]
fn what_is_lacking_is_an_error() {
    let (runtime, folder) = (runtime(), tempfile::tempdir().unwrap());
    let (bytes, cache) = (file_of(&fixture(2), "tflite"), folder.path().join("cache"));
    for (options, name) in [
        (NetworkOptions::default().fast_math(true), "fast math"),
        (NetworkOptions::default().cache(Cache::Read(cache.clone())), "cached network"),
        (NetworkOptions::default().cache(Cache::Save(cache.clone())), "cached network"),
    ] {
        assert_fails(load_with(&runtime, &bytes, "tflite", options), &[name]);
    }
    assert!(!cache.exists());
    match load(&runtime, b"not a network", "onnx").unwrap_err() {
        Error::Unsupported(message) => assert!(message.contains("no parser for .onnx")),
        other => assert!(matches!(other, Error::InvalidNetwork { .. })),
    }
}

/// Records the level of each of the crate's events.
#[derive(Default)]
struct Levels(Mutex<Vec<Level>>);

impl Subscriber for Levels {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "ann"
    }
    fn event(&self, event: &Event<'_>) {
        self.0.lock().unwrap().push(*event.metadata().level());
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn the_log_goes_to_tracing_at_the_chosen_level() {
    // Unloading a network logs at debug level, which no other test asks for.
    let levels = Arc::new(Levels::default());
    tracing::subscriber::set_global_default(Arc::clone(&levels)).unwrap();
    for (filter, expected) in [(LevelFilter::INFO, false), (LevelFilter::DEBUG, true)] {
        let runtime = Runtime::new(reference_only().log_level(filter)).unwrap();
        load(&runtime, &file_of(&fixture(3), "tflite"), "tflite").unwrap();
        assert_eq!(levels.0.lock().unwrap().contains(&Level::DEBUG), expected);
    }
}

//! Chooses the parser for a file.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::raw::Feature;
use crate::{Error, Result};

const FORMATS: [(&str, Feature); 3] =
    [("armnn", Feature::ArmNn), ("tflite", Feature::TfLite), ("onnx", Feature::Onnx)];

/// Neither FlatBuffers nor Protocol Buffers reach further.
const SIZE_LIMIT: u64 = i32::MAX as u64;

/// Goes by the extension, since only TensorFlow Lite files have a signature.
pub fn of(path: &Path) -> Result<Feature> {
    let metadata = fs::metadata(path).map_err(Error::io(path))?;
    let refuse = |reason| Err(Error::invalid(path, reason));
    if !metadata.is_file() {
        return refuse("it is not a file");
    }
    let extension = path.extension().unwrap_or_default();
    let Some(&(name, format)) = FORMATS.iter().find(|f| extension.eq_ignore_ascii_case(f.0)) else {
        return refuse("its name must end in .tflite, .armnn or .onnx");
    };
    format.require(&format!("parser for .{name} files"))?;

    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(8).read_to_end(&mut start))
        .map_err(Error::io(path))?;
    match (metadata.len(), format == Feature::TfLite, start.get(4..) == Some(b"TFL3")) {
        (0, ..) => refuse("it is empty"),
        (SIZE_LIMIT.., ..) => refuse("it passes its format's limit of 2 GiB"),
        (_, true, false) => refuse("it is not a TensorFlow Lite file"),
        (_, false, true) => refuse("it is a TensorFlow Lite file, so its name must end in .tflite"),
        _ => Ok(format),
    }
}

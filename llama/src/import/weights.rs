//! Finds each planned tensor in the safetensors files, reading only their headers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use engine_support::model_file::LFS_POINTER;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::plan::{Plan, Tensor};
use crate::model::files::invalid;
use crate::raw::Encoding;
use crate::{Error, Result};

/// The format's own limit.
const LARGEST_HEADER: u64 = 100_000_000;

pub struct Weight<'a> {
    pub tensor: &'a Tensor,
    pub file: PathBuf,
    pub bytes: Range<u64>,
    pub encoding: Encoding,
}

impl Weight<'_> {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

/// Fails unless the checkpoint holds just what the plan expects.
pub fn match_plan(plan: &Plan) -> Result<Vec<Weight<'_>>> {
    let source = &plan.source;
    let mut found = BTreeMap::new();
    for shard in source.shards()? {
        let file = source.path(&shard)?;
        if !file.is_file() {
            let advice = "download it, or use a GGUF if the model has no safetensors";
            return Err(source.invalid(format!("its {shard} is missing; {advice}")));
        }
        let (start, header) = read_header(&file)?;
        for (name, info) in header.tensors() {
            if found.insert(usual_name(&name), (file.clone(), start, info.clone())).is_some() {
                return Err(source.invalid(format!("it holds the tensor {name} twice")));
            }
        }
    }
    let mut weights = Vec::new();
    for tensor in &plan.tensors {
        let Tensor { origin, shape, .. } = tensor;
        let (file, start, info) = (found.remove(origin))
            .ok_or_else(|| source.invalid(format!("it lacks the tensor {origin}")))?;
        if info.shape != *shape {
            let has = info.shape;
            return Err(source.invalid(format!("{origin} is {has:?}; config.json says {shape:?}")));
        }
        let encoding = match info.dtype {
            Dtype::F32 => Encoding::F32,
            Dtype::F16 => Encoding::F16,
            Dtype::BF16 => Encoding::BF16,
            other => return Err(source.refuse(format!("{origin}, of type {other:?},"))),
        };
        let bytes = start + info.data_offsets.0 as u64..start + info.data_offsets.1 as u64;
        weights.push(Weight { tensor, file, bytes, encoding });
    }
    match found.keys().find(|name| !plan.unused.iter().any(|part| name.contains(part))) {
        Some(name) => Err(source.refuse(format!("the extra tensor {name}"))),
        None => Ok(weights),
    }
}

/// Undoes the differences between BERT's classes and ages.
fn usual_name(name: &str) -> String {
    (name.strip_prefix("bert.").unwrap_or(name))
        .replace("LayerNorm.gamma", "LayerNorm.weight")
        .replace("LayerNorm.beta", "LayerNorm.bias")
}

/// Where the data starts, and what it holds. The crate's own reader needs the whole file in memory.
fn read_header(path: &Path) -> Result<(u64, Metadata)> {
    let damaged = |what: String| invalid(path, format!("{what}; download it again"));
    let file = File::open(path).map_err(Error::in_file(path))?;
    let has = file.metadata().map_err(Error::in_file(path))?.len();
    let read = |length| {
        let mut bytes = Vec::new();
        (&file).take(length).read_to_end(&mut bytes).map(|_| bytes).map_err(Error::in_file(path))
    };
    let start = read(8)?;
    if start == b"version " {
        return Err(invalid(path, LFS_POINTER));
    }
    let length = start.try_into().ok().map(u64::from_le_bytes).filter(|&it| it <= LARGEST_HEADER);
    let length = length.ok_or_else(|| damaged("it is not a safetensors file".into()))?;
    let header: Metadata = serde_json::from_slice(&read(length)?)
        .map_err(|error| damaged(format!("its header is incomplete or damaged ({error})")))?;
    let needed = (8 + length).saturating_add(header.data_len() as u64);
    if needed > has {
        return Err(damaged(format!("it is incomplete, with {has} of {needed} bytes")));
    }
    Ok((8 + length, header))
}

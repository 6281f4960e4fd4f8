//! The models, which are made once and kept under `target/tmp`.

use std::path::{Path, PathBuf};

use llama::{ModelOptions, Quantization};
use llama_workspace::bench::Result;
use tiny_models::{Kind, Tiny, Tokenizer};

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    /// Without one, the weights are random.
    hub: Option<&'static str>,
    layers: usize,
    width: usize,
    hidden: usize,
    heads: [usize; 2],
    vocab: u32,
    experts: usize,
}

const fn random(
    name: &'static str,
    [layers, width, hidden]: [usize; 3],
    heads: [usize; 2],
) -> Shape {
    Shape { name, hub: None, layers, width, hidden, heads, vocab: 4000, experts: 0 }
}

pub const SMOL: Shape = Shape {
    hub: Some("HuggingFaceTB/SmolLM2-135M-Instruct:F32"),
    ..random("SmolLM2", [30, 576, 1536], [9, 3])
};
/// Real weights that are wide enough for K-quants in every matrix.
pub const WIDE: Shape = Shape {
    hub: Some("HuggingFaceTB/SmolLM2-1.7B-Instruct:F32"),
    ..random("SmolLM2-1.7B", [24, 2048, 8192], [32, 32])
};
pub const MINI: Shape = Shape {
    hub: Some("sentence-transformers/all-MiniLM-L6-v2:F32"),
    ..random("MiniLM", [6, 384, 1536], [12, 12])
};
/// The shape of Llama 3.2 1B.
pub const LARGE: Shape = Shape { vocab: 128_256, ..random("1B", [16, 2048, 8192], [32, 8]) };
/// Slices of other common shapes, each too large for the cache.
pub const OTHERS: [Shape; 4] = [
    random("width-896", [6, 896, 4864], [14, 2]),
    random("width-1536", [2, 1536, 8960], [12, 2]),
    random("width-3072", [1, 3072, 8192], [24, 8]),
    Shape { experts: 16, ..random("16-experts", [4, 1024, 512], [16, 8]) },
];

pub fn folder() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels");
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

impl Shape {
    /// Multiplications by weights for each token of a prompt, in a dense model.
    pub fn products(&self) -> f64 {
        let kv_width = self.width / self.heads[0] * self.heads[1];
        let layer = self.width * (2 * self.width + 2 * kv_width + 3 * self.hidden);
        // The last layer's feed-forward part runs only for tokens that have logits.
        (self.layers * layer - 3 * self.width * self.hidden) as f64
    }

    pub fn file(&self, kind: Quantization) -> Result<PathBuf> {
        let path = folder()?.join(format!("{}-{kind:?}.gguf", self.name));
        if path.exists() {
            return Ok(path);
        }
        if let Some(name) = self.hub {
            llama::quantize(llama::hub::fetch(name, &ModelOptions::default())?, &path, kind)?;
            return Ok(path);
        }
        let Self { layers, width, hidden, heads: [heads, kv_heads], experts, .. } = *self;
        let (tokenizer, tiny) = (Tokenizer::Absent(self.vocab), Tiny::new(Kind::Rope));
        let floats = tempfile::NamedTempFile::new_in(folder()?)?;
        Tiny { layers, width, hidden, heads, kv_heads, experts, tokenizer, ..tiny }
            .build()
            .write(&floats);
        llama::quantize(&floats, &path, kind)?;
        Ok(path)
    }
}

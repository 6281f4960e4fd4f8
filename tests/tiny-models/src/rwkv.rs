//! Reads and writes rwkv.cpp's model files, and makes ones with random weights.

use std::path::Path;

use ggml_sys as ggml;

pub const FP32: u32 = 0;
pub const FP16: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Version {
    V4,
    V5_1,
    V5_2,
    V6,
    V7,
}

#[derive(Clone, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub code: u32,
    pub data: Vec<u8>,
}

#[derive(Clone)]
pub struct Weights {
    /// Magic, format version, vocabulary, width, layers and type.
    pub header: [u32; 6],
    pub tensors: Vec<Tensor>,
}

fn traits(code: u32) -> &'static ggml::ggml_type_traits {
    // SAFETY: the tests use only codes that ggml knows, and its table is static.
    unsafe { &*ggml::ggml_get_type_traits((code - u32::from(code >= 7)) as _) }
}

impl Tensor {
    pub fn new(name: &str, shape: &[usize], values: &[f32]) -> Self {
        let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { name: name.into(), shape: shape.into(), code: FP32, data }
    }

    pub fn floats(&self) -> Vec<f32> {
        let Some(convert) = traits(self.code).to_float else { return floats(&self.data) };
        let mut values = vec![0.0; self.shape.iter().product()];
        // SAFETY: the data holds that many values.
        unsafe { convert(self.data.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64) };
        values
    }

    pub fn halve(&mut self) {
        // SAFETY: it has no preconditions.
        let half = |value| unsafe { ggml::ggml_fp32_to_fp16(value) }.to_le_bytes();
        (self.data, self.code) = (self.floats().into_iter().flat_map(half).collect(), FP16);
    }
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

impl Weights {
    pub fn read(path: &Path) -> Self {
        fn number(rest: &mut &[u8]) -> u32 {
            u32::from_le_bytes(rest.split_off(..4).unwrap().try_into().unwrap())
        }
        let bytes = std::fs::read(path).unwrap();
        let rest = &mut &bytes[..];
        let mut this = Self { header: [(); 6].map(|()| number(rest)), tensors: Vec::new() };
        while !rest.is_empty() {
            let [rank, name, code] = [(); 3].map(|()| number(rest));
            let shape: Vec<_> = (0..rank).map(|_| number(rest) as usize).collect();
            let name = str::from_utf8(rest.split_off(..name as usize).unwrap()).unwrap().into();
            let blocks = shape.iter().product::<usize>() / traits(code).blck_size as usize;
            let data = rest.split_off(..blocks * traits(code).type_size).unwrap().into();
            this.tensors.push(Tensor { name, shape, code, data });
        }
        this
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = self.header.iter().flat_map(|n| n.to_le_bytes()).collect();
        for Tensor { name, shape, code, data } in &self.tensors {
            let start = [shape.len(), name.len(), *code as usize];
            bytes.extend(start.iter().chain(shape).flat_map(|&n| (n as u32).to_le_bytes()));
            bytes.extend_from_slice(name.as_bytes());
            bytes.extend_from_slice(data);
        }
        bytes
    }

    pub fn get(&mut self, name: &str) -> &mut Tensor {
        self.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap()
    }

    pub fn dequantized(mut self) -> Self {
        for tensor in &mut self.tensors {
            *tensor = Tensor::new(&tensor.name, &tensor.shape, &tensor.floats());
        }
        self.header[5] = FP32;
        self
    }

    /// With FP16 matrices, as the converter writes them.
    pub fn halved(mut self) -> Self {
        let stays = |name: &str| name.contains(".time_") || name.ends_with("r_k");
        let matrices = self.tensors.iter_mut().filter(|t| t.shape.len() == 2 && !stays(&t.name));
        matrices.for_each(Tensor::halve);
        self.header[5] = FP16;
        self
    }
}

/// A recipe for a model whose activations stay near unit size.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub version: Version,
    pub head_size: usize,
    pub width: usize,
    pub layers: usize,
    pub vocab: usize,
    pub seed: u64,
}

struct Writer {
    random: fastrand::Rng,
    prefix: String,
    tensors: Vec<Tensor>,
}

impl Writer {
    fn uniform(&mut self, name: &str, shape: &[usize], low: f32, high: f32) {
        let count = shape.iter().product();
        let values: Vec<_> = (0..count).map(|_| low + (high - low) * self.random.f32()).collect();
        self.tensors.push(Tensor::new(&format!("{}{name}", self.prefix), shape, &values));
    }

    fn matrix(&mut self, name: &str, shape: &[usize]) {
        let limit = (2.0 / shape[0] as f32).sqrt();
        self.uniform(name, shape, -limit, limit);
    }

    fn norm(&mut self, name: &str, width: usize) {
        self.uniform(&format!("{name}.weight"), &[width], 0.8, 1.2);
        self.uniform(&format!("{name}.bias"), &[width], -0.1, 0.1);
    }

    fn mixes(&mut self, stem: &str, roles: &str, width: usize) {
        roles.chars().for_each(|role| self.uniform(&format!("{stem}{role}"), &[width], 0.1, 0.9));
    }

    fn low_rank(&mut self, stem: &str, width: usize, rank: usize) {
        self.matrix(&format!("{stem}1"), &[width, rank]);
        self.matrix(&format!("{stem}2"), &[rank, width]);
    }
}

impl Recipe {
    /// Two layers of two heads, on bytes.
    pub fn new(version: Version, head_size: usize) -> Self {
        Self { version, head_size, width: (2 * head_size).max(32), layers: 2, vocab: 256, seed: 1 }
    }

    pub fn build(&self) -> Weights {
        let Self { width, layers, vocab, .. } = *self;
        let random = fastrand::Rng::with_seed(self.seed);
        let mut out = Writer { random, prefix: String::new(), tensors: Vec::new() };
        out.matrix("emb.weight", &[width, vocab]);
        out.matrix("head.weight", &[width, vocab]);
        out.norm("blocks.0.ln0", width);
        out.norm("ln_out", width);
        for layer in 0..layers {
            out.prefix = format!("blocks.{layer}.");
            self.common(&mut out);
            self.particular(&mut out, layer);
        }
        let header = [0x6767_6d66, 101, vocab as u32, width as u32, layers as u32, FP32];
        Weights { header, tensors: out.tensors }
    }

    fn common(&self, out: &mut Writer) {
        let Self { version, width, .. } = *self;
        out.norm("ln1", width);
        out.norm("ln2", width);
        out.matrix("ffn.key.weight", &[width, 4 * width]);
        out.matrix("ffn.value.weight", &[4 * width, width]);
        let mut squares = vec!["att.receptance", "att.key", "att.value", "att.output"];
        squares.extend((version < Version::V7).then_some("ffn.receptance"));
        squares.extend(matches!(version, Version::V5_2 | Version::V6).then_some("att.gate"));
        squares.iter().for_each(|name| out.matrix(&format!("{name}.weight"), &[width, width]));
        if version > Version::V4 {
            out.norm("att.ln_x", width);
        }
        if version < Version::V6 {
            out.mixes(
                "att.time_mix_",
                if version == Version::V5_2 { "kvrg" } else { "kvr" },
                width,
            );
            out.mixes("ffn.time_mix_", "kr", width);
        }
    }

    fn particular(&self, out: &mut Writer, layer: usize) {
        let Self { width, head_size, .. } = *self;
        let heads = width / head_size;
        match self.version {
            Version::V4 => {
                out.uniform("att.time_first", &[width], -1.0, 1.0);
                out.uniform("att.time_decay", &[width], -2.0, -0.01);
            }
            Version::V5_1 => {
                out.uniform("att.time_first", &[1, 1, heads], 0.5, 2.0);
                out.uniform("att.time_decay", &[1, 1, heads], 0.3, 0.95);
            }
            Version::V5_2 => {
                out.uniform("att.time_faaaa", &[1, head_size, heads], -1.0, 1.0);
                out.uniform("att.time_decay", &[1, head_size, heads], 0.3, 0.95);
            }
            Version::V6 => {
                out.mixes("att.time_maa_", "xwkvrg", width);
                out.mixes("ffn.time_maa_", "kr", width);
                out.matrix("att.time_maa_w1", &[width, 5 * 32]);
                out.uniform("att.time_maa_w2", &[32, width, 5], -0.1, 0.1);
                out.low_rank("att.time_decay_w", width, 64);
                out.uniform("att.time_faaaa", &[1, head_size, heads], -1.0, 1.0);
                out.uniform("att.time_decay", &[1, head_size, heads], -3.0, 0.0);
            }
            Version::V7 => {
                out.uniform("att.x_rwkvag", &[width, 1, 6], 0.1, 0.9);
                for (letter, share) in [('w', 12), ('a', 12), ('v', 24), ('g', 6)] {
                    if letter != 'v' || layer > 0 {
                        out.low_rank(&format!("att.{letter}"), width, width.div_ceil(share));
                        if letter != 'g' {
                            out.uniform(&format!("att.{letter}0"), &[width, 1, 1], -2.0, 1.0);
                        }
                    }
                }
                for name in ["att.k_k", "att.k_a", "ffn.x_k"] {
                    out.uniform(name, &[width, 1, 1], 0.3, 0.9);
                }
                out.uniform("att.r_k", &[head_size, heads], -0.1, 0.1);
            }
        }
    }
}

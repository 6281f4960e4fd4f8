//! A GGUF writer that shares no code with the engine, so that tests can also write bad files.

use std::collections::BTreeMap;
use std::path::Path;

const ALIGNMENT: usize = 32;

/// A metadata value.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Value {
    U16(u16),
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    Text(String),
    List(Vec<Value>),
}

macro_rules! into_value {
    ($($from:ty => $variant:ident),*) => {
        $(impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
into_value!(u16 => U16, u32 => U32, i32 => I32, f32 => F32, bool => Bool, &str => Text, String => Text);

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl Value {
    fn type_code(&self) -> u32 {
        match self {
            Self::U16(_) => 2,
            Self::U32(_) => 4,
            Self::I32(_) => 5,
            Self::F32(_) => 6,
            Self::Bool(_) => 7,
            Self::Text(_) => 8,
            Self::List(_) => 9,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::U16(value) => out.extend(value.to_le_bytes()),
            Self::U32(value) => out.extend(value.to_le_bytes()),
            Self::I32(value) => out.extend(value.to_le_bytes()),
            Self::F32(value) => out.extend(value.to_le_bytes()),
            Self::Bool(value) => out.push((*value).into()),
            Self::Text(text) => write_text(out, text),
            Self::List(items) => {
                out.extend(items[0].type_code().to_le_bytes());
                write_size(out, items.len());
                items.iter().for_each(|item| item.write(out));
            }
        }
    }
}

/// An F32 tensor.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Its extents, fastest-varying first.
    pub shape: Vec<usize>,
    /// Its values.
    pub values: Vec<f32>,
}

/// The contents of a GGUF file.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    /// Its metadata, by key.
    pub metadata: BTreeMap<String, Value>,
    /// Its tensors, by name.
    pub tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    /// Adds or replaces a value of the metadata.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.metadata.insert(key.to_owned(), value.into());
        self
    }

    /// Adds a tensor of values spread evenly over `centre ± spread`. They depend only on `seed`
    /// and `name`, and must never change: saved-state fixtures identify their model by them.
    pub fn random(
        &mut self,
        name: &str,
        shape: &[usize],
        seed: u64,
        centre: f32,
        spread: f32,
    ) -> &mut Self {
        let mut state =
            name.bytes().fold(seed, |hash, byte| hash.wrapping_mul(131) ^ u64::from(byte));
        let next = |_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            centre + spread * ((state >> 40) as f32 / (1 << 23) as f32 - 1.0)
        };
        let values = (0..shape.iter().product()).map(next).collect();
        self.tensors.insert(name.to_owned(), Tensor { shape: shape.to_vec(), values });
        self
    }

    /// Deals the tensors out to the parts of a split model.
    pub fn split(&self, count: u16) -> Vec<Self> {
        let part = |number: u16| {
            let mut part = if number == 0 { self.clone() } else { Self::default() };
            let own = self.tensors.clone().into_iter().skip(number.into()).step_by(count.into());
            part.tensors = own.collect();
            part.set("split.no", number).set("split.count", count);
            part.set("split.tensors.count", self.tensors.len() as i32);
            part
        };
        (0..count).map(part).collect()
    }

    /// The file's bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = [*b"GGUF", 3u32.to_le_bytes()].concat();
        write_size(&mut out, self.tensors.len());
        write_size(&mut out, self.metadata.len());
        for (key, value) in &self.metadata {
            write_text(&mut out, key);
            out.extend(value.type_code().to_le_bytes());
            value.write(&mut out);
        }
        let mut data = Vec::new();
        for (name, tensor) in &self.tensors {
            write_text(&mut out, name);
            out.extend((tensor.shape.len() as u32).to_le_bytes());
            tensor.shape.iter().for_each(|&extent| write_size(&mut out, extent));
            out.extend(0u32.to_le_bytes());
            write_size(&mut out, data.len());
            tensor.values.iter().for_each(|value| data.extend_from_slice(&value.to_le_bytes()));
            data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
        }
        out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
        [out, data].concat()
    }

    /// Writes the file.
    pub fn write(&self, path: impl AsRef<Path>) {
        std::fs::write(path, self.to_bytes()).expect("cannot write a test model");
    }
}

fn write_size(out: &mut Vec<u8>, size: usize) {
    out.extend((size as u64).to_le_bytes());
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    write_size(out, text.len());
    out.extend(text.bytes());
}

//! What a checkpoint's GGUF will hold, worked out before any weight is read.

use serde_json::Value;

use super::source::Source;
use super::{bert, llama};
use crate::Result;
use crate::raw::Setting;

pub struct Plan {
    pub source: Source,
    /// The checkpoint's config.json.
    pub(super) config: Value,
    pub(super) metadata: Vec<(String, Setting)>,
    pub(super) tensors: Vec<Tensor>,
    /// Tensors that are computed, not read.
    pub(super) constants: Vec<(&'static str, Vec<f32>)>,
    /// Parts of the names of tensors that have no effect. Any other stranger is refused.
    pub(super) unused: Vec<&'static str>,
}

pub(super) struct Tensor {
    pub name: String,
    /// Its name in the checkpoint.
    pub origin: String,
    pub shape: Vec<usize>,
    /// Stays in F32, unless the type is one for which the engine chooses.
    pub precise: bool,
    /// The rows in a head, when the two halves of each must be interleaved for RoPE.
    pub rotary_head: Option<usize>,
}

impl Plan {
    pub fn read(source: Source, name: &str) -> Result<Self> {
        let config = source.json("config.json")?;
        let mut plan = Self {
            source,
            config,
            metadata: Vec::new(),
            tensors: Vec::new(),
            constants: Vec::new(),
            unused: Vec::new(),
        };
        let architecture = plan.architecture().to_owned();
        let describe = match architecture.as_str() {
            "llama" => llama::describe,
            "bert" => bert::describe,
            other => return Err(plan.source.refuse(format!("the architecture `{other}`"))),
        };
        if !plan.config["quantization_config"].is_null() {
            return Err(plan.source.refuse("a checkpoint that is already quantised"));
        }
        let code = plan.config["auto_map"].as_object();
        if code.is_some_and(|classes| classes.keys().any(|class| class.starts_with("AutoModel"))) {
            return Err(plan.source.refuse("a model with code of its own"));
        }
        plan.set("general.architecture", Setting::Text(architecture));
        plan.set("general.name", Setting::Text(name.to_owned()));
        describe(&mut plan)?;
        Ok(plan)
    }

    pub(super) fn architecture(&self) -> &str {
        self.config["model_type"].as_str().unwrap_or("unnamed")
    }

    /// A size that has been recorded under the architecture's name.
    pub(super) fn count(&self, key: &str) -> Option<u32> {
        let key = format!("{}.{key}", self.architecture());
        self.metadata.iter().find_map(|(name, value)| match value {
            Setting::Count(count) if *name == key => Some(*count),
            _ => None,
        })
    }

    pub(super) fn set(&mut self, key: &str, value: Setting) {
        self.metadata.push((key.to_owned(), value));
    }

    /// A size from config.json, or `default` where it is absent.
    pub(super) fn size(&self, key: &str, default: Option<usize>) -> Result<usize> {
        let most = if key == "num_hidden_layers" { 512 } else { 1 << 24 };
        let size = match &self.config[key] {
            Value::Null => default,
            value => value.as_u64().and_then(|size| size.try_into().ok()),
        };
        size.filter(|size| (1..=most).contains(size)).ok_or_else(|| {
            self.source.invalid(format!("`{key}` in its config.json must be 1 to {most}"))
        })
    }

    /// A positive number from a part of config.json, or `default` where it is absent.
    pub(super) fn number(&self, within: &Value, key: &str, default: Option<f64>) -> Result<f64> {
        let number = if within[key].is_null() { default } else { within[key].as_f64() };
        number.filter(|&number| number > 0.0 && (number as f32).is_normal()).ok_or_else(|| {
            self.source.invalid(format!("`{key}` in its config.json must be a positive number"))
        })
    }

    /// Refuses a setting of config.json that is present and not one of `allowed`.
    pub(super) fn require(&self, key: &str, allowed: &[Value]) -> Result<()> {
        let value = &self.config[key];
        if value.is_null() || allowed.contains(value) {
            return Ok(());
        }
        Err(self.source.refuse(format!("`{key}` = {value}")))
    }

    /// Records sizes under the architecture's name.
    pub(super) fn set_sizes(&mut self, sizes: &[(&str, usize)]) {
        for &(key, size) in sizes {
            let key = format!("{}.{key}", self.architecture());
            self.set(&key, Setting::Count(size as u32));
        }
    }

    /// Adds a module's weight, and its bias if it has one. Returns what it added.
    pub(super) fn module(
        &mut self,
        name: &str,
        origin: &str,
        shape: &[usize],
        biased: bool,
    ) -> &mut [Tensor] {
        let start = self.tensors.len();
        for (part, shape) in [("weight", shape), ("bias", &shape[..1])] {
            if part == "weight" || biased {
                self.tensors.push(Tensor {
                    name: format!("{name}.{part}"),
                    origin: format!("{origin}.{part}"),
                    shape: shape.to_vec(),
                    precise: shape.len() == 1,
                    rotary_head: None,
                });
            }
        }
        &mut self.tensors[start..]
    }
}

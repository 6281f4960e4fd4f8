use std::collections::BTreeMap;
use std::path::Path;

use crate::model::files::{GgufFile, invalid};
use crate::{Error, Result};

/// Directions that steer a model, for [`Context::set_control_vectors`](crate::Context::set_control_vectors).
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// let vector = llama::ControlVector::new([(1, vec![0.1; model.width()])])?;
/// context.set_control_vectors(&[(&vector, 1.5)], ..)?;
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct ControlVector {
    pub(crate) directions: BTreeMap<usize, Vec<f32>>,
}

impl ControlVector {
    /// From a direction for each of some layers. Each is as wide as the model.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for layer 0, which the engine cannot steer, or a value that is
    /// not finite.
    pub fn new(directions: impl IntoIterator<Item = (usize, Vec<f32>)>) -> Result<Self> {
        let directions = BTreeMap::from_iter(directions);
        if directions.contains_key(&0)
            || directions.values().flatten().any(|value| !value.is_finite())
        {
            return Err(Error::InvalidArgument(
                "a control vector has finite values, for layers from 1 onwards".into(),
            ));
        }
        Ok(Self { directions })
    }

    /// Reads a GGUF file of F32 tensors named `direction.<layer>`, as llama.cpp's tools write.
    ///
    /// # Errors
    /// [`Error::InvalidModel`] when it holds anything else; [`Error::File`] when it cannot be read.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = GgufFile::open(path)?;
        let mut directions = Vec::new();
        for tensor in &file.header.tensors {
            let layer = tensor.name.strip_prefix("direction.").and_then(|layer| layer.parse().ok());
            let layer = layer.filter(|_| tensor.is_f32).ok_or_else(|| {
                invalid(
                    path,
                    format!("it is not a control vector: `{}` is no F32 direction", tensor.name),
                )
            })?;
            let bytes = file.read_at(tensor.offset, tensor.size)?;
            directions.push((
                layer,
                bytes.as_chunks().0.iter().map(|b| f32::from_le_bytes(*b)).collect(),
            ));
        }
        if directions.is_empty() {
            return Err(invalid(path, "it is not a control vector: it has no directions"));
        }
        Self::new(directions).map_err(|error| invalid(path, error.to_string()))
    }
}

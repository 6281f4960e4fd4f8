//! Applies LoRA adapters and control vectors to a context.

use std::ops::RangeBounds;

use xxhash_rust::xxh3::xxh3_128;

use super::Context;
use super::options::require;
use crate::{Adapter, ControlVector, Result};

/// What is applied, as a saved state records it. Empty for nothing.
#[derive(Clone, Default, PartialEq)]
pub struct Steering {
    pub adapters: String,
    pub control_vectors: String,
}

impl Context {
    /// Replaces the LoRA adapters in use, each with its scale. An empty list removes them.
    ///
    /// Tokens already in the cache stay as they were evaluated.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for another model's adapter, one
    /// that is named twice, or a scale that is not finite.
    #[doc(alias = "llama_set_adapters_lora")]
    pub fn set_adapters(&mut self, adapters: &[(&Adapter, f32)]) -> Result<()> {
        let mut names = Vec::new();
        for (index, (adapter, scale)) in adapters.iter().enumerate() {
            check_scale(*scale)?;
            let is_new = adapters[..index].iter().all(|(earlier, _)| !earlier.is(adapter));
            require(is_new, || "an adapter is named twice; add its scales instead".to_owned())?;
            if *scale != 0.0 {
                names.push(format!("{}*{scale}", adapter.fingerprint));
            }
        }
        names.sort();
        let (raw, scales) =
            adapters.iter().map(|(adapter, scale)| (adapter.raw.clone(), *scale)).unzip();
        self.raw.set_adapters(raw, scales)?;
        self.steer(Steering { adapters: names.join(" "), ..self.steering.clone() });
        Ok(())
    }

    /// Replaces the control vectors in use, each with its scale. They are added to the output of
    /// these layers. An empty list removes them.
    ///
    /// Tokens already in the cache stay as they were evaluated.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a vector that does not fit the
    /// model, or a scale that is not finite.
    #[doc(alias = "llama_set_adapter_cvec")]
    pub fn set_control_vectors(
        &mut self,
        vectors: &[(&ControlVector, f32)],
        layers: impl RangeBounds<usize>,
    ) -> Result<()> {
        let (width, count) = (self.model.width(), self.model.layers());
        // Every row is written, since the engine keeps what an earlier call left in the others.
        let mut sum = vec![0.0; width * (count - 1)];
        for (vector, scale) in vectors {
            check_scale(*scale)?;
            for (&layer, direction) in &vector.directions {
                require(layer < count && direction.len() == width, || {
                    let wide = direction.len();
                    format!(
                        "a direction for layer {layer}, {wide} wide, does not fit {count} layers, {width} wide"
                    )
                })?;
                if layers.contains(&layer) {
                    let row = &mut sum[(layer - 1) * width..][..width];
                    row.iter_mut()
                        .zip(direction)
                        .for_each(|(total, value)| *total += scale * value);
                }
            }
        }
        require(sum.iter().all(|value| value.is_finite()), || {
            "the scaled control vectors are not finite".to_owned()
        })?;
        let mut name = String::new();
        if sum.iter().all(|&value| value == 0.0) {
            sum.clear();
        } else {
            let bytes: Vec<_> = sum.iter().flat_map(|value| value.to_le_bytes()).collect();
            name = format!("{:032x}", xxh3_128(&bytes));
        }
        self.raw.set_control_vector(&sum)?;
        self.steer(Steering { control_vectors: name, ..self.steering.clone() });
        Ok(())
    }

    fn steer(&mut self, steering: Steering) {
        if steering != self.steering {
            self.ledger.sequences.iter_mut().for_each(|sequence| sequence.mark_edited(0));
        }
        self.steering = steering;
    }
}

fn check_scale(scale: f32) -> Result<()> {
    require(scale.is_finite(), || format!("a scale must be finite, not {scale}"))
}

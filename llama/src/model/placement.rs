//! Loads a model with as many layers on GPUs as fit there.

use std::path::Path;

use crate::{Error, ModelOptions, Result, raw};

/// Follows [`ModelOptions::gpu_layers`], or else finds a number that fits.
pub fn load(
    paths: &[&Path],
    options: &ModelOptions,
    report: &dyn Fn(f32) -> bool,
) -> Result<raw::Model> {
    let load = |options: &_| raw::Model::load(paths, options, false, report);
    // Each dry run would connect to a worker again, and give other clients their turn.
    if options.gpu_layers.is_some() || !raw::may_use_only_local_gpus(options) {
        return load(options);
    }
    let with = |layers| options.clone().gpu_layers(layers);
    let plan = |layers| raw::Model::plan(paths, &with(layers));

    let whole = plan(usize::MAX)?;
    let mut layers = whole.gpu_layers;
    if !whole.fits {
        layers = most_that_fit(layers, |layers| Ok(plan(layers)?.fits))?;
    }
    // A device may refuse what its free memory suggests. It does so before any weight is read.
    loop {
        match load(&with(layers)) {
            Err(Error::Engine(_)) if layers > 0 => layers = layers * 3 / 4,
            Ok(model) if layers < whole.gpu_layers => {
                let all = whole.gpu_layers;
                tracing::warn!(
                    "only {layers} of {all} layers fit on the GPU; the CPU has the rest"
                );
                return Ok(model);
            }
            outcome => return outcome,
        }
    }
}

/// The largest number below `too_many` that fits. Zero always does.
fn most_that_fit(mut too_many: usize, fits: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    let mut most = 0;
    while most + 1 < too_many {
        let middle = most.midpoint(too_many);
        if fits(middle)? { most = middle } else { too_many = middle }
    }
    Ok(most)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_search_finds_the_last_number_that_fits() {
        for too_many in 1..40 {
            for room in 0..too_many {
                assert_eq!(super::most_that_fit(too_many, |n| Ok(n <= room)).unwrap(), room);
            }
        }
    }
}

//! Runs a fixed-shape network, such as an image encoder, on the system's Arm NN.
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! # std::env::set_current_dir(&folder).unwrap();
//! # ann_fixtures::Convolution::new(4, 4, 1).write_armnn("encoder.armnn".as_ref());
//! use ann::ndarray::ArrayD;
//! use ann::{Network, NetworkOptions, Runtime, RuntimeOptions};
//!
//! let runtime = Runtime::new(RuntimeOptions::default())?;
//! let mut network = Network::load(&runtime, "encoder.armnn", NetworkOptions::default())?;
//! let image = ArrayD::zeros(network.input_shape());
//! let embedding: ArrayD<f32> = network.embed(image.view())?;
//! # Ok::<(), ann::Error>(())
//! ```
//!
//! [`Runtime`] and [`Network`] are `Send` and `Sync`, and may be dropped in any order. Calls into
//! Arm NN take turns, because its back ends share one scheduler in a process.

#![deny(unsafe_code)]

mod error;
mod format;
mod network;
#[allow(unsafe_code)]
mod raw;
mod runtime;
mod tuning;

pub use error::{Error, Result};
pub use ndarray;
pub use network::{Cache, Network, NetworkOptions};
pub use raw::version;
pub use runtime::{Backend, Runtime, RuntimeOptions};
pub use tracing::level_filters::LevelFilter;

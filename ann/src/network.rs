use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD};

use crate::raw::{self, Feature, Tensor};
use crate::{Backend, Error, Result, Runtime, format};

/// A file of the kernels that GpuAcc compiled for a network, which makes loading it quicker.
#[derive(Clone, Debug)]
pub enum Cache {
    /// Use this file, which must exist.
    Read(PathBuf),
    /// Compile the kernels, and save them in this file.
    Save(PathBuf),
}

/// Settings for [`Network::load`].
#[derive(Clone, Debug, Default)]
pub struct NetworkOptions {
    input: Option<String>,
    output: Option<String>,
    pub(crate) fast_math: bool,
    pub(crate) fp16: bool,
    pub(crate) cache: Option<Cache>,
}

impl NetworkOptions {
    /// The input's name. The default is the only input.
    #[must_use]
    pub fn input(mut self, name: impl Into<String>) -> Self {
        self.input = Some(name.into());
        self
    }

    /// The name of the output to return. The default is the only output.
    #[must_use]
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.output = Some(name.into());
        self
    }

    /// Allows quicker, less exact convolutions. Needs Arm NN 20.11, and GpuAcc or CpuAcc.
    #[must_use]
    pub fn fast_math(mut self, enabled: bool) -> Self {
        self.fast_math = enabled;
        self
    }

    /// Computes in half precision. The input and output stay `f32`.
    #[must_use]
    pub fn fp16(mut self, enabled: bool) -> Self {
        self.fp16 = enabled;
        self
    }

    /// Reads or saves the compiled network. Needs Arm NN 21.02 and GpuAcc.
    #[must_use]
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = Some(cache);
        self
    }

    fn check(&self, runtime: &Runtime) -> Result<()> {
        if self.fast_math {
            Feature::FastMath.require("fast math, which came in release 20.11")?;
            runtime.require(&[Backend::GpuAcc, Backend::CpuAcc], "fast math")?;
        }
        if let Some(cache) = &self.cache {
            Feature::Cache.require("cached networks, which came in release 21.02")?;
            runtime.require(&[Backend::GpuAcc], "a cached network")?;
            // Arm NN carries on without a file that it cannot open.
            let (Cache::Read(path) | Cache::Save(path)) = cache;
            let save = matches!(cache, Cache::Save(_));
            File::options()
                .read(true)
                .append(save)
                .create(save)
                .open(path)
                .map_err(Error::io(path))?;
        }
        Ok(())
    }
}

/// A loaded network with one `f32` input. It keeps its runtime alive, and unloads on drop.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # std::env::set_current_dir(&folder).unwrap();
/// # ann_fixtures::Convolution::new(4, 4, 1).write_armnn("encoder.armnn".as_ref());
/// # use ann::{Network, NetworkOptions, Runtime, ndarray::ArrayD};
/// # let runtime = Runtime::new(Default::default())?;
/// let mut network = Network::load(&runtime, "encoder.armnn", NetworkOptions::default())?;
/// let image = ArrayD::zeros(network.input_shape());
/// assert_eq!(network.embed(image.view())?.shape(), network.output_shape());
/// # Ok::<(), ann::Error>(())
/// ```
pub struct Network {
    raw: raw::Network,
    input: Tensor,
    output: Tensor,
}

impl Network {
    /// Loads a `.tflite`, `.armnn` or `.onnx` file.
    ///
    /// Arm NN's parsers crash on some files, so each is first tried in a forked process.
    ///
    /// # Errors
    /// - [`Error::Io`] if the file or the cache cannot be opened.
    /// - [`Error::InvalidNetwork`] if it is damaged, is in another format or holds an operator that
    ///   Arm NN lacks.
    /// - [`Error::InvalidArgument`] for an unknown tensor name, or none where there is a choice.
    /// - [`Error::Unsupported`] for a format or option that the installed Arm NN lacks, several
    ///   inputs, or an input or chosen output that is not `f32`.
    #[doc(alias = "LoadNetwork")]
    pub fn load(
        runtime: &Runtime,
        path: impl AsRef<Path>,
        options: NetworkOptions,
    ) -> Result<Self> {
        let path = path.as_ref();
        options.check(runtime)?;
        let raw = raw::Network::load(runtime, path, format::of(path)?, &options)?;
        if raw.inputs().len() != 1 {
            let names = names(raw.inputs());
            let message = format!("the network must have one input, but has {names:?}");
            return Err(Error::Unsupported(message));
        }
        let input = choose(raw.inputs(), options.input.as_deref(), "input")?;
        let output = choose(raw.outputs(), options.output.as_deref(), "output")?;
        Ok(Self { raw, input, output })
    }

    /// The shape that [`embed`](Self::embed) takes.
    pub fn input_shape(&self) -> &[usize] {
        &self.input.shape
    }

    /// The shape that [`embed`](Self::embed) returns.
    pub fn output_shape(&self) -> &[usize] {
        &self.output.shape
    }

    /// Runs the network. A view that is not in row-major order is copied first.
    ///
    /// # Errors
    /// [`Error::Shape`] if `input` has the wrong shape, and [`Error::Engine`] if Arm NN fails.
    #[doc(alias = "EnqueueWorkload")]
    pub fn embed(&mut self, input: ArrayViewD<'_, f32>) -> Result<ArrayD<f32>> {
        let mut output = ArrayD::zeros(self.output_shape());
        self.run(&input, output.as_slice_mut().expect("a standard layout"))?;
        Ok(output)
    }

    /// As [`embed`](Self::embed), but writes into `output`, which may have any layout.
    ///
    /// # Errors
    /// [`Error::Shape`] if either array has the wrong shape, and [`Error::Engine`] if Arm NN fails.
    pub fn embed_into(
        &mut self,
        input: ArrayViewD<'_, f32>,
        mut output: ArrayViewMutD<'_, f32>,
    ) -> Result<()> {
        check_shape(&self.output, output.shape())?;
        match output.as_slice_mut() {
            Some(values) => self.run(&input, values),
            None => self.embed(input).map(|result| output.assign(&result)),
        }
    }

    fn run(&mut self, input: &ArrayViewD<'_, f32>, output: &mut [f32]) -> Result<()> {
        check_shape(&self.input, input.shape())?;
        match input.as_slice() {
            Some(values) => self.raw.run(values, self.output.index, output),
            None => self.run(&input.as_standard_layout().view(), output),
        }
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Network");
        fields.field("input", &self.input).field("output", &self.output).finish_non_exhaustive()
    }
}

fn names(tensors: &[Tensor]) -> Vec<&str> {
    tensors.iter().map(|tensor| tensor.name.as_str()).collect()
}

fn choose(tensors: &[Tensor], name: Option<&str>, side: &str) -> Result<Tensor> {
    let names = names(tensors);
    let tensor = match (name, tensors) {
        (None, [only]) => Ok(only),
        (None, _) => Err(format!("name the {side} to use: the network has {names:?}")),
        (Some(name), _) => (tensors.iter().find(|tensor| tensor.name == name))
            .ok_or_else(|| format!("the network has no {side} {name:?}, only {names:?}")),
    };
    let tensor = tensor.map_err(Error::InvalidArgument)?;
    if !tensor.is_f32 {
        let Tensor { name, type_name, .. } = tensor;
        return Err(Error::Unsupported(format!("the {side} {name:?} is {type_name}, not f32")));
    }
    Ok(tensor.clone())
}

fn check_shape(tensor: &Tensor, actual: &[usize]) -> Result<()> {
    if tensor.shape == actual {
        return Ok(());
    }
    let Tensor { name, shape, .. } = tensor.clone();
    Err(Error::Shape { tensor: name, expected: shape, actual: actual.to_vec() })
}

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::tuning::Tuning;
use crate::{Error, LevelFilter, Result, raw};

/// Where Arm NN runs a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// A Mali GPU, through OpenCL.
    GpuAcc,
    /// An Arm CPU, with Neon.
    CpuAcc,
    /// Portable reference code, which is very slow.
    CpuRef,
}

/// Settings for [`Runtime::new`].
#[derive(Clone, Debug)]
pub struct RuntimeOptions {
    log_level: LevelFilter,
    backends: Vec<Backend>,
    tuning: Option<Tuning>,
}

impl Default for RuntimeOptions {
    fn default() -> Self {
        let backends = vec![Backend::GpuAcc, Backend::CpuAcc, Backend::CpuRef];
        Self { log_level: LevelFilter::WARN, backends, tuning: None }
    }
}

impl RuntimeOptions {
    /// How much of Arm NN's log goes to `tracing`, with the target `ann`. The default is `WARN`.
    #[must_use]
    pub fn log_level(mut self, level: impl Into<LevelFilter>) -> Self {
        self.log_level = level.into();
        self
    }

    /// The back ends, best first. Each layer runs on the first that is installed and supports it.
    /// The default is GpuAcc, CpuAcc, CpuRef.
    #[must_use]
    pub fn backends(mut self, backends: impl IntoIterator<Item = Backend>) -> Self {
        self.backends = backends.into_iter().collect();
        self
    }

    /// Tunes GpuAcc's kernels. Level 0 reads `file`, which must exist, and never writes it. Levels
    /// 1 (rapid) to 3 (exhaustive) tune, and write it when the last runtime and network drop.
    #[must_use]
    pub fn tuning(mut self, level: u8, file: impl Into<PathBuf>) -> Self {
        self.tuning = Some(Tuning { level, file: file.into() });
        self
    }
}

/// A counted handle to Arm NN. Clones are cheap, and each [`Network`](crate::Network) holds one.
///
/// All runtimes in a process share one instance of Arm NN, and with it the tuning. Each has its
/// own back ends and log level.
///
/// ```
/// use ann::{Backend, Runtime, RuntimeOptions};
///
/// let runtime = Runtime::new(RuntimeOptions::default().backends([Backend::CpuAcc, Backend::CpuRef]))?;
/// println!("using {:?}", runtime.backends());
/// # Ok::<(), ann::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "IRuntime")]
pub struct Runtime {
    pub(crate) raw: Arc<raw::Runtime>,
    backends: Arc<[Backend]>,
}

impl Runtime {
    /// Starts Arm NN, unless it is running.
    ///
    /// # Errors
    /// - [`Error::Unsupported`] if none of the back ends is installed, or for tuning without GpuAcc.
    /// - [`Error::InvalidArgument`] for no back ends, a tuning level over 3, or tuning that differs
    ///   from that of a runtime which is still alive.
    /// - [`Error::Io`] if the tuning file cannot be read at level 0, or written at another.
    /// - [`Error::Engine`] if Arm NN cannot start.
    pub fn new(options: RuntimeOptions) -> Result<Self> {
        let RuntimeOptions { log_level, backends: wanted, tuning } = options;
        if wanted.is_empty() {
            return Err(Error::InvalidArgument("the list of back ends is empty".to_owned()));
        }
        let tuning = tuning.as_ref().map(Tuning::checked).transpose()?;
        let raw = Arc::new(raw::Runtime::new(tuning.as_ref(), log_level)?);
        let backends = wanted.iter().copied().filter(|&backend| raw.has(backend)).collect();
        let runtime = Self { raw, backends };
        if runtime.backends.is_empty() {
            let message = format!("the installed Arm NN has none of the back ends {wanted:?}");
            return Err(Error::Unsupported(message));
        }
        if let Some(tuning) = tuning {
            runtime.require(&[Backend::GpuAcc], "tuning")?;
            if !runtime.raw.is_tuned_as(&tuning) {
                let message =
                    "a process has one tuning: drop its other runtimes and networks first";
                return Err(Error::InvalidArgument(message.to_owned()));
            }
        }
        Ok(runtime)
    }

    /// The requested back ends that are installed, best first.
    pub fn backends(&self) -> &[Backend] {
        &self.backends
    }

    /// Arm NN ignores an option that is meant for a back end which is not in use.
    pub(crate) fn require(&self, any_of: &[Backend], option: &str) -> Result<()> {
        if any_of.iter().any(|backend| self.backends.contains(backend)) {
            return Ok(());
        }
        let names: Vec<_> = any_of.iter().map(|backend| format!("{backend:?}")).collect();
        let (names, present) = (names.join(" or "), &self.backends);
        Err(Error::Unsupported(format!("{option} needs {names}, but the runtime has {present:?}")))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Runtime").field("backends", &self.backends).finish_non_exhaustive()
    }
}

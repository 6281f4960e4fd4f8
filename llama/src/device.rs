use crate::{Result, raw};

/// Something that can evaluate a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its name, for [`ModelOptions::devices`](crate::ModelOptions::devices), such as `CUDA0`.
    pub name: String,
    /// Its make and model.
    pub description: String,
    /// What it is.
    pub kind: DeviceKind,
    /// Free memory in bytes. A CPU may report all of its memory as free.
    pub free_memory: u64,
    /// Memory in bytes.
    pub total_memory: u64,
}

/// What a [`Device`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processor.
    Cpu,
    /// A GPU with its own memory.
    Gpu,
    /// A GPU that shares the host's memory.
    IntegratedGpu,
    /// A library or unit that assists the CPU.
    Accelerator,
}

/// The devices that this build can use on this machine.
///
/// # Errors
/// As [`cpu_level`].
#[doc(alias = "ggml_backend_dev_get")]
pub fn devices() -> Result<Vec<Device>> {
    raw::devices()
}

/// The instruction set that the CPU back end uses: `v2`, `avx2` or `avx512` on x86-64, and `neon`
/// or `dotprod` on AArch64. The environment variable `GGML_CPU_LEVEL` caps it.
///
/// # Errors
/// [`Error::Unsupported`](crate::Error::Unsupported) when the CPU has none of them, or the variable
/// names none.
pub fn cpu_level() -> Result<&'static str> {
    raw::init()
}

use llama_sys::ggml;

use super::{attempt, init, text};
use crate::{Device, DeviceKind, ModelOptions, Result};

pub(super) fn handles() -> impl Iterator<Item = ggml::ggml_backend_dev_t> {
    // SAFETY: the registry does not change after `init`, which every caller has run.
    (0..unsafe { ggml::ggml_backend_dev_count() }).map(|i| unsafe { ggml::ggml_backend_dev_get(i) })
}

/// In the order of `handles`.
pub fn devices() -> Result<Vec<Device>> {
    init()?;
    // SAFETY: registered devices, and their strings, live as long as the process.
    let describe = |device| unsafe {
        let (mut free, mut total) = (0, 0);
        attempt(|| ggml::try_ggml_backend_dev_memory(device, &mut free, &mut total))?;
        Ok(Device {
            name: text(ggml::ggml_backend_dev_name(device)),
            description: text(ggml::ggml_backend_dev_description(device)),
            kind: match ggml::ggml_backend_dev_type(device) {
                ggml::GGML_BACKEND_DEVICE_TYPE_CPU => DeviceKind::Cpu,
                ggml::GGML_BACKEND_DEVICE_TYPE_GPU => DeviceKind::Gpu,
                ggml::GGML_BACKEND_DEVICE_TYPE_IGPU => DeviceKind::IntegratedGpu,
                _ => DeviceKind::Accelerator,
            },
            free_memory: free as u64,
            total_memory: total as u64,
        })
    };
    handles().map(describe).collect()
}

/// Whether a model with these options could use this machine's GPUs, and no other's.
pub fn may_use_only_local_gpus(options: &ModelOptions) -> bool {
    #[cfg(feature = "rpc")]
    if !options.workers.is_empty() {
        return false;
    }
    // The CPU is the only other device.
    options.devices.as_ref().is_none_or(|names| !names.is_empty())
        && init().is_ok()
        && handles().count() > 1
}

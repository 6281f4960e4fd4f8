//! The GPU back ends of this build. `native/gpu/register.h` says what registering does.

unsafe extern "C" {
    #[cfg(feature = "cuda")]
    fn lmrs_register_cuda();
    #[cfg(all(feature = "metal", target_vendor = "apple"))]
    fn lmrs_register_metal();
    #[cfg(feature = "vulkan")]
    fn lmrs_register_vulkan();
}

/// Where two of them drive one GPU, the earlier is used.
const BACKENDS: &[unsafe extern "C" fn()] = &[
    #[cfg(feature = "cuda")]
    lmrs_register_cuda,
    #[cfg(all(feature = "metal", target_vendor = "apple"))]
    lmrs_register_metal,
    #[cfg(feature = "vulkan")]
    lmrs_register_vulkan,
];

/// Adds each GPU that works to ggml's registry.
///
/// # Safety
/// It runs once, while nothing else uses the registry.
pub unsafe fn register() {
    for register in BACKENDS {
        // SAFETY: the caller's promise. It catches every exception.
        unsafe { register() };
    }
}

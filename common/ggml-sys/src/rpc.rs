//! ggml's RPC back end, behind the exception barrier. An endpoint is `host:port`, over IPv4.

use std::ffi::c_char;

use crate::{ggml_backend_dev_t, ggml_backend_reg_t, ggml_backend_t};

unsafe extern "C" {
    /// Starts a back end on a worker's device. The connection stays open while it lives.
    #[link_name = "lmrs_try_ggml_backend_rpc_init"]
    pub fn try_ggml_backend_rpc_init(
        result: *mut ggml_backend_t,
        endpoint: *const c_char,
        device: u32,
    ) -> bool;

    /// A registry of a worker's devices, which is never freed. Null if it has none.
    #[link_name = "lmrs_try_ggml_backend_rpc_add_server"]
    pub fn try_ggml_backend_rpc_add_server(
        result: *mut ggml_backend_reg_t,
        endpoint: *const c_char,
    ) -> bool;

    /// Serves devices to one client at a time, and returns only on failure.
    #[link_name = "lmrs_try_ggml_backend_rpc_start_server"]
    pub fn try_ggml_backend_rpc_start_server(
        endpoint: *const c_char,
        cache_dir: *const c_char,
        threads: usize,
        device_count: usize,
        devices: *mut ggml_backend_dev_t,
    ) -> bool;
}

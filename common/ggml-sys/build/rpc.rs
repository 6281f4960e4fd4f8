//! Compiles ggml's RPC back end, over TCP alone.

use std::env;
use std::path::Path;

use vendor::{Language, PREFIX};

/// Its names with external linkage that the prefix header does not know.
const NAMES: &str = "ggml_backend_rpc_buffer_context ggml_backend_rpc_comm_context \
                     ggml_backend_rpc_context message_queue \
                     rpc_dispatcher rpc_log_format_size rpc_log_format_tensor rpc_server \
                     rpc_tensor rpc_transport_init rpc_transport_shutdown socket_t";

pub fn build(root: &Path, native: &Path) {
    let source = root.join("ggml/src");
    let mut build = vendor::compiler(root, Language::Cxx);
    for name in NAMES.split_whitespace() {
        build.define(name, &*format!("{PREFIX}{name}"));
    }
    // It waits for the network, so more optimisation buys nothing but build time.
    build
        .opt_level(1)
        .includes([&source, &source.join("ggml-rpc")])
        .files([native.join("rpc.cpp"), source.join("ggml-rpc/transport.cpp")])
        .compile("lmrs_ggml_rpc");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "windows") {
        println!("cargo::rustc-link-lib=ws2_32");
    }
}

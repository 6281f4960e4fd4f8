//! Raw bindings of rwkv.cpp's C API, which `native/rwkv.h` documents. The `rwkv` crate is the safe
//! interface.
//!
//! By default the functions come from this crate's own engine, on the ggml that `llama-sys` also
//! uses. Call [`ggml::cpu::init`] first. After a failure, [`ggml::last_exception`] has its message.
//!
//! With the `system` feature they come from an installed `librwkv`, found through `RWKV_LIB_DIR`.
//! That library has no [`rwkv_eval_batch`] and no [`rwkv_get_gpu_layers`].

pub use ggml_sys as ggml;

/// Whether the functions come from the bundled engine, rather than an installed library.
pub const BUNDLED: bool = !cfg!(feature = "system");

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use bindings::*;

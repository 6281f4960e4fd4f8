//! Raw bindings of llama.cpp. The `llama` crate is the safe interface.
//!
//! Call [`ggml::cpu::init`] first. A function that can throw a C++ exception has a `try_` twin,
//! which returns `false` in place of unwinding; [`ggml::last_exception`] then has the message.
//! The `extra_` functions are this project's: they report what the C API leaves out.

pub use ggml_sys as ggml;

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
    #[cfg(not(feature = "bindgen"))]
    include!("bindings.rs");
}

pub use bindings::*;

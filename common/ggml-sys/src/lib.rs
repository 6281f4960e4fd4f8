//! Raw bindings of ggml, the tensor library under llama.cpp.
//!
//! Call [`cpu::init`] first, which registers every device. The CPU back end is built once per
//! instruction set, so `ggml-cpu.h` is not bound: reach each back end through ggml's registry.
//!
//! A function that can throw a C++ exception has a `try_` twin. It returns `false` in place of
//! unwinding, and [`last_exception`] then has the message.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod cpu;
mod gpu;
#[cfg(target_arch = "x86_64")]
mod plugin;
#[cfg(feature = "rpc")]
pub mod rpc;

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
    #[cfg(not(feature = "bindgen"))]
    include!("bindings.rs");
}

pub use bindings::*;

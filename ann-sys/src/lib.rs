//! Raw bindings of a C shim over the system's Arm NN. The `ann` crate is the safe interface.
//!
//! `native/ann.h` documents each function. None unwinds: one that can fail returns `false`, and
//! [`ann_last_error`] then has the message. Make one call at a time, in the whole process.

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
    #[cfg(not(feature = "bindgen"))]
    include!("bindings.rs");
}

pub use bindings::*;

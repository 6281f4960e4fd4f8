//! The manual's code, as doc tests.

include!(concat!(env!("OUT_DIR"), "/pages.rs"));

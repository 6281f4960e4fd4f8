//! The low-level API on tiny random models: right results, and errors in place of crashes.

mod decoding;
mod support;

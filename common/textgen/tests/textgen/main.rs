//! Tests on a scripted engine.

mod templates;

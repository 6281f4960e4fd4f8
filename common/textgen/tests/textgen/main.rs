//! Tests on a scripted engine.

mod batched;
mod chat;
mod engine;
mod grammars;
mod lookahead;
mod samplers;
mod saved;
mod serving;
mod session;
mod templates;
mod tools;

/// The message of the error that `result` must be.
fn failure<T>(result: textgen::Result<T>) -> String {
    result.err().expect("it should fail").to_string()
}

#[track_caller]
fn assert_fails<T>(result: textgen::Result<T>, wanted: &str) {
    let message = failure(result);
    assert!(message.contains(wanted), "{message:?} lacks {wanted:?}");
}

fn greedy() -> textgen::GenerateOptions {
    textgen::GenerateOptions::default().greedy()
}

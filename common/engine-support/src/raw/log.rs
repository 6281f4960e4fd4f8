//! Sends the engine's log to `tracing`, and keeps its errors for the failing call's message.

use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::panic::catch_unwind;

use ggml_sys as ggml;

/// Part of the line that llama.cpp logs for a metadata override of the wrong type.
pub const IGNORED_OVERRIDE: &str = "Bad metadata override type";

#[derive(Default)]
struct Log {
    /// A line that the engine has not finished, and its level.
    line: String,
    level: ggml::ggml_log_level,
    first_error: Option<String>,
}

thread_local! {
    static LOG: RefCell<Log> = RefCell::default();
}

/// Starts a call: errors that this thread logged earlier no longer count.
pub fn forget_error() {
    let _ = LOG.try_with(|log| log.borrow_mut().first_error = None);
}

/// The first error that this thread logged in the last call: later ones only repeat that it failed.
pub fn take_error() -> String {
    let first = LOG.try_with(|log| log.borrow_mut().first_error.take());
    let line = first.ok().flatten().unwrap_or_else(|| "it gave no reason".to_owned());
    // Lines start with the name of the C function, which means nothing to the reader.
    match line.split_once(": ") {
        Some((function, message)) if !function.contains(' ') => message.to_owned(),
        _ => line,
    }
}

/// The callback for ggml and libllama.
///
/// # Safety
/// `text` is null or a terminated string.
pub unsafe extern "C" fn receive(level: ggml::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: the caller's promise.
    let text = unsafe { super::text(text) };
    // A subscriber's panic has been reported by the panic hook, and must not unwind into C++.
    let _ = catch_unwind(|| {
        if let Ok(Some((level, line))) = LOG.try_with(|log| log.borrow_mut().add(level, &text)) {
            emit(level, &line);
        }
    });
}

impl Log {
    fn add(
        &mut self,
        level: ggml::ggml_log_level,
        text: &str,
    ) -> Option<(ggml::ggml_log_level, String)> {
        if level != ggml::GGML_LOG_LEVEL_CONT {
            self.level = level;
        }
        self.line.push_str(text);
        if !text.ends_with('\n') {
            return None;
        }
        let line = std::mem::take(&mut self.line).trim_end().to_owned();
        // llama.cpp only warns of an override that it ignores.
        if self.level == ggml::GGML_LOG_LEVEL_ERROR || line.contains(IGNORED_OVERRIDE) {
            self.first_error.get_or_insert_with(|| line.clone());
        }
        Some((self.level, line))
    }
}

fn emit(level: ggml::ggml_log_level, line: &str) {
    match level {
        ggml::GGML_LOG_LEVEL_ERROR => tracing::error!(target: "llama::engine", "{line}"),
        ggml::GGML_LOG_LEVEL_WARN => tracing::warn!(target: "llama::engine", "{line}"),
        // Loading a model logs hundreds of lines that llama.cpp calls information.
        ggml::GGML_LOG_LEVEL_INFO => tracing::debug!(target: "llama::engine", "{line}"),
        _ => tracing::trace!(target: "llama::engine", "{line}"),
    }
}

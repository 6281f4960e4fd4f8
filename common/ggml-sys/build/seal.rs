//! Hides the symbols of native code that has one entry point.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Joins objects, or whole archives, into one object that exports only `entry_point`.
///
/// `None` where the target is not ELF, or binutils is missing.
pub fn seal(compiler: &cc::Tool, entry_point: &str, inputs: &[PathBuf]) -> Option<PathBuf> {
    if env::var("CARGO_CFG_TARGET_FAMILY").ok()? != "unix" || crate::target_is_apple() {
        return None;
    }
    let run = |command: &mut Command| command.output().ok().filter(|out| out.status.success());
    let sealed = Path::new(entry_point).with_extension("o");
    let join = ["-r", "-nostdlib", "-Wl,--force-group-allocation,--whole-archive", "-o"];
    run(compiler.to_command().args(join).arg(&sealed).args(inputs))?;
    let objcopy = run(compiler.to_command().arg("-print-prog-name=objcopy"))?.stdout;
    let mut hide = Command::new(String::from_utf8_lossy(&objcopy).trim());
    run(hide.args(["--keep-global-symbol", entry_point]).arg(&sealed))?;
    Some(sealed)
}

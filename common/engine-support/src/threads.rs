//! How many threads to use.

use std::sync::OnceLock;

use crate::{Error, Result};

/// ggml's own limit.
const MOST: usize = 512;

/// Returns a count that ggml accepts.
///
/// # Errors
/// [`Error::InvalidArgument`] for any other.
pub fn checked(threads: usize) -> Result<usize> {
    if (1..=MOST).contains(&threads) {
        return Ok(threads);
    }
    Err(Error::InvalidArgument(format!("threads must be 1 to {MOST}, not {threads}")))
}

/// The physical cores that the process may use. A core's second thread only slows ggml down.
pub fn default() -> usize {
    static THREADS: OnceLock<usize> = OnceLock::new();
    *THREADS.get_or_init(|| {
        // This also heeds a container's CPU quota.
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        allowed_cores().unwrap_or_else(num_cpus::get_physical).min(allowed).clamp(1, MOST)
    })
}

/// Waits for a thread's result, and passes on its panic.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(target_os = "linux")]
fn allowed_cores() -> Option<usize> {
    use rustix::thread::{CpuSet, sched_getaffinity};

    let allowed = sched_getaffinity(None).ok()?;
    let siblings = |cpu| {
        std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
            .ok()
    };
    let cores: Option<std::collections::HashSet<_>> =
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(siblings).collect();
    cores.map(|cores| cores.len())
}

#[cfg(not(target_os = "linux"))]
fn allowed_cores() -> Option<usize> {
    None
}

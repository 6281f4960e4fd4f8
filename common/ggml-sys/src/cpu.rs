//! Chooses the CPU back end's instruction set at run time, and plugs the Rust kernels into it.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;

#[cfg(target_arch = "x86_64")]
use crate::plugin::table as kernels_for;
use crate::{ggml_backend_reg_t, ggml_backend_register};

/// The environment variable that caps the level, by its name.
pub const LEVEL_VARIABLE: &str = "GGML_CPU_LEVEL";

/// The environment variable that turns the Rust kernels `off`, for the whole process.
pub const KERNELS_VARIABLE: &str = "GGML_RUST_KERNELS";

static KERNELS_IN_USE: OnceLock<bool> = OnceLock::new();

/// How a loader wants weights to be held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weights {
    /// In memory of the process's own, packed for the kernels.
    #[default]
    Packed,
    /// Packed, and never swapped out.
    Locked,
    /// In a mapped file, of which packing would make a second copy.
    Mapped,
}

thread_local! {
    static WEIGHTS: Cell<Weights> = const { Cell::new(Weights::Packed) };
}

/// Runs `load`, which places weights on this thread, with this choice in force.
pub fn with_weights<R>(weights: Weights, load: impl FnOnce() -> R) -> R {
    let before = WEIGHTS.replace(weights);
    let result = load();
    WEIGHTS.set(before);
    result
}

/// The choice in force on this thread.
pub fn weights() -> Weights {
    WEIGHTS.get()
}

struct Level {
    name: &'static str,
    supported: fn() -> bool,
    registry: unsafe extern "C" fn(kernels: *const c_void) -> ggml_backend_reg_t,
}

macro_rules! levels {
    ($($name:literal => $entry:ident if $supported:expr,)*) => {
        unsafe extern "C" {
            $(#[cfg(cpu_level = $name)] fn $entry(kernels: *const c_void) -> ggml_backend_reg_t;)*
        }
        /// The levels in this build, slowest first.
        const LEVELS: &[Level] = &[
            $(#[cfg(cpu_level = $name)] Level { name: $name, supported: || $supported, registry: $entry },)*
        ];
    };
}

macro_rules! has {
    ($detect:ident: $($feature:tt),*) => { $(std::arch::$detect!($feature))&&* };
}

// Each condition mirrors that level's flags in `build/cpu.rs`.
levels! {
    "v2" => lmrs_cpu_v2 if has!(is_x86_feature_detected: "sse4.2", "popcnt"),
    "avx2" => lmrs_cpu_avx2 if has!(is_x86_feature_detected: "avx2", "fma", "f16c", "bmi2"),
    "avx512" => lmrs_cpu_avx512 if has!(is_x86_feature_detected: "avx2", "fma", "f16c", "bmi2",
        "avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw", "avx512vnni"),
    "neon" => lmrs_cpu_neon if has!(is_aarch64_feature_detected: "neon"),
    "dotprod" => lmrs_cpu_dotprod if has!(is_aarch64_feature_detected: "dotprod", "fp16", "lse", "rdm"),
    "generic" => lmrs_cpu_generic if true,
}

/// Registers the GPUs and the best CPU back end for this machine, once, and returns the level's name.
///
/// Nothing else may use ggml's registry on another thread until the first call has returned.
///
/// # Errors
/// When this CPU runs none of the levels, or [`LEVEL_VARIABLE`] names none of them, or
/// [`KERNELS_VARIABLE`] is neither `on` nor `off`.
pub fn init() -> Result<&'static str, &'static str> {
    static CHOSEN: OnceLock<Result<&str, String>> = OnceLock::new();
    let chosen = CHOSEN.get_or_init(|| {
        let level = choose(std::env::var(LEVEL_VARIABLE).unwrap_or_default().trim())?;
        let wanted = switch(std::env::var(KERNELS_VARIABLE).unwrap_or_default().trim())?;
        let kernels = wanted.then(|| kernels_for(level.name)).flatten();
        KERNELS_IN_USE.get_or_init(|| kernels.is_some());
        // SAFETY: the CPU has this level's instructions, and the registry is written only here.
        unsafe {
            crate::gpu::register();
            ggml_backend_register((level.registry)(kernels.unwrap_or_default()));
        }
        Ok(level.name)
    });
    chosen.as_ref().copied().map_err(String::as_str)
}

/// Whether the Rust kernels are in use. They are not when they are turned off, when the level has
/// none, when the `kernels` crate was built without optimisation, or when [`init`] fails.
pub fn kernels_in_use() -> bool {
    init().is_ok() && KERNELS_IN_USE.get() == Some(&true)
}

#[cfg(not(target_arch = "x86_64"))]
fn kernels_for(_level: &str) -> Option<*const c_void> {
    None
}

fn switch(setting: &str) -> Result<bool, String> {
    match setting.to_ascii_lowercase().as_str() {
        "" | "on" | "1" | "true" => Ok(true),
        "off" | "0" | "false" => Ok(false),
        _ => Err(format!("{KERNELS_VARIABLE} is `{setting}`; it must be `on` or `off`")),
    }
}

fn choose(cap: &str) -> Result<&'static Level, String> {
    let names = || LEVELS.iter().map(|level| level.name).collect::<Vec<_>>().join(", ");
    let allowed = match LEVELS.iter().position(|level| level.name.eq_ignore_ascii_case(cap)) {
        Some(highest) => &LEVELS[..=highest],
        None if cap.is_empty() => LEVELS,
        None => return Err(format!("{LEVEL_VARIABLE} is `{cap}`; it must be one of {}", names())),
    };
    let best = allowed.iter().rev().find(|level| (level.supported)());
    best.ok_or_else(|| format!("this CPU has none of the instruction sets built in: {}", names()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_lowers_the_level_and_a_wrong_one_is_refused() {
        let lowest = LEVELS[0].name;
        assert_eq!(choose(&lowest.to_uppercase()).unwrap().name, lowest);
        assert!(choose("sse9").err().unwrap().contains(lowest));
    }

    #[test]
    fn kernels_are_on_unless_turned_off_and_a_wrong_setting_is_refused() {
        assert_eq!(
            ["", "on", "OFF", "0"].map(|text| switch(text).unwrap()),
            [true, true, false, false]
        );
        assert!(switch("fast").unwrap_err().contains(KERNELS_VARIABLE));
    }
}

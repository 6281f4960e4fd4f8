//! Chooses the CPU back end's instruction set at run time.

use std::sync::OnceLock;

use crate::{ggml_backend_reg_t, ggml_backend_register};

/// The environment variable that caps the level, by its name.
pub const LEVEL_VARIABLE: &str = "GGML_CPU_LEVEL";

struct Level {
    name: &'static str,
    supported: fn() -> bool,
    registry: unsafe extern "C" fn() -> ggml_backend_reg_t,
}

macro_rules! levels {
    ($($name:literal => $entry:ident if $supported:expr,)*) => {
        unsafe extern "C" {
            $(#[cfg(cpu_level = $name)] fn $entry() -> ggml_backend_reg_t;)*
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

/// Registers the best CPU back end for this machine, once, and returns the level's name.
///
/// Nothing else may use ggml's registry on another thread until the first call has returned.
///
/// # Errors
/// When this CPU runs none of the levels, or [`LEVEL_VARIABLE`] names none of them.
pub fn init() -> Result<&'static str, &'static str> {
    static CHOSEN: OnceLock<Result<&str, String>> = OnceLock::new();
    let chosen = CHOSEN.get_or_init(|| {
        let level = choose(std::env::var(LEVEL_VARIABLE).unwrap_or_default().trim())?;
        // SAFETY: the CPU has this level's instructions, and the registry is written only here.
        unsafe { ggml_backend_register((level.registry)()) };
        Ok(level.name)
    });
    chosen.as_ref().copied().map_err(String::as_str)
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
}

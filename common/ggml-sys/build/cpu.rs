//! Compiles ggml's CPU back end once for each instruction set. `src/cpu.rs` picks one at run time.

use std::env;
use std::path::{Path, PathBuf};

use vendor::{Language, PREFIX};

use crate::seal::seal;

pub struct Level {
    pub name: &'static str,
    /// For GCC and Clang. `src/cpu.rs` checks for each of these before it uses the level.
    flags: &'static str,
    msvc_flags: &'static str,
}

/// The first level is the one to build where only one can be.
const X86_64: &[Level] = &[
    Level {
        name: "avx2",
        flags: "-msse4.2 -mpopcnt -mavx2 -mfma -mf16c -mbmi2",
        msvc_flags: "/arch:AVX2 /DGGML_AVX2 /DGGML_FMA /DGGML_F16C /DGGML_BMI2 /D__BMI2__",
    },
    Level { name: "v2", flags: "-msse4.2 -mpopcnt", msvc_flags: "" },
    Level {
        name: "avx512",
        flags: "-msse4.2 -mpopcnt -mavx2 -mfma -mf16c -mbmi2 \
                -mavx512f -mavx512cd -mavx512vl -mavx512dq -mavx512bw -mavx512vnni",
        msvc_flags: "",
    },
];
const AARCH64: &[Level] = &[
    Level { name: "neon", flags: "", msvc_flags: "" },
    Level { name: "dotprod", flags: "-march=armv8.2-a+dotprod+fp16", msvc_flags: "" },
];
const OTHER: &[Level] = &[Level { name: "generic", flags: "-DGGML_CPU_GENERIC", msvc_flags: "" }];

/// The target's levels, and upstream's folder for its architecture.
pub fn for_target() -> (&'static [Level], Option<&'static str>) {
    match env::var("CARGO_CFG_TARGET_ARCH").unwrap().as_str() {
        "x86_64" => (X86_64, Some("x86")),
        "aarch64" => (AARCH64, Some("arm")),
        _ => (OTHER, None),
    }
}

/// Builds and links the levels, and returns their names.
pub fn build(root: &Path, native: &Path) -> Vec<&'static str> {
    let (levels, arch) = for_target();
    let mut library = vendor::compiler(root, Language::Cxx);
    let mut built = Vec::new();
    for level in levels {
        let objects = compile(root, native, arch, level);
        // Otherwise the levels would clash, and the linker could hand an AVX-512 copy of an inline
        // function to everyone.
        let Some(sealed) = seal(&library.get_compiler(), &entry_point(level), &objects) else {
            assert!(built.is_empty(), "cannot hide the symbols of CPU level {}", level.name);
            library.objects(objects);
            built.push(level.name);
            break;
        };
        library.object(sealed);
        built.push(level.name);
    }
    library.compile("lmrs_ggml_cpu");
    if crate::target_is_apple() {
        println!("cargo::rustc-link-lib=framework=Accelerate");
    }
    declare(built.iter().copied());
    built
}

/// Tells `src/cpu.rs` which levels there are.
pub fn declare(built: impl Iterator<Item = &'static str>) {
    for level in [X86_64, AARCH64, OTHER].into_iter().flatten() {
        println!("cargo::rustc-check-cfg=cfg(cpu_level, values(\"{}\"))", level.name);
    }
    for name in built {
        println!("cargo::rustc-cfg=cpu_level=\"{name}\"");
    }
}

fn entry_point(level: &Level) -> String {
    format!("{PREFIX}cpu_{}", level.name)
}

fn compile(root: &Path, native: &Path, arch: Option<&str>, level: &Level) -> Vec<PathBuf> {
    let cpu = root.join("ggml/src/ggml-cpu");
    let mut folders = vec![cpu.clone(), cpu.join("llamafile"), cpu.join("tiled")];
    folders.extend(arch.map(|arch| cpu.join("arch").join(arch)));
    let mut sources = vendor::files_in(&cpu);
    sources.retain(|file| folders.iter().any(|folder| file.parent() == Some(folder)));
    // The glue includes the last two.
    let left_out = ["cpu-feats.cpp", "ggml-cpu.c", "ggml-cpu.cpp"];
    sources.retain(|file| !left_out.iter().any(|name| file.ends_with(name)));
    sources.extend(
        ["cpu_backend.cpp", "cpu_kernels.cpp", "cpu_level.cpp", "cpu_threads.c"]
            .map(|file| native.join(file)),
    );

    let mut objects = Vec::new();
    for (language, extension) in [(Language::Cxx, "cpp"), (Language::C, "c")] {
        let mut build = vendor::compiler(root, language);
        let compiler = build.get_compiler();
        let flags = if compiler.is_like_msvc() { level.msvc_flags } else { level.flags };
        build.flags(flags.split_whitespace());
        if language == Language::Cxx && compiler.is_like_gnu() {
            // objcopy cannot make a unique symbol local.
            build.flag("-fno-gnu-unique");
        }
        if crate::target_is_apple() {
            for name in ["GGML_USE_ACCELERATE", "ACCELERATE_NEW_LAPACK", "ACCELERATE_LAPACK_ILP64"]
            {
                build.define(name, None);
            }
        }
        build
            .out_dir(Path::new(&env::var_os("OUT_DIR").unwrap()).join(level.name))
            .includes([&root.join("ggml/src"), &cpu])
            .define("GGML_USE_CPU_REPACK", None)
            .define("GGML_USE_LLAMAFILE", None)
            .define("CPU_LEVEL_ENTRY", entry_point(level).as_str())
            .files(sources.iter().filter(|file| file.extension().is_some_and(|e| e == extension)));
        objects.extend(build.compile_intermediates());
    }
    objects
}

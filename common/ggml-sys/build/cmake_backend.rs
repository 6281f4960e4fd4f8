//! Compiles the CUDA and Vulkan back ends, with ggml's own CMake files inside `native/gpu`'s.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use vendor::{Language, PREFIX};

use crate::seal::seal;

#[cfg(feature = "cuda")]
pub fn cuda(root: &Path, native: &Path) {
    let mut config = cmake::Config::new(native.join("gpu"));
    config.define("ARCHITECTURES", cuda_architectures());
    build(root, "cuda", config, &["CUDAARCHS", "CUDACXX", "CUDAHOSTCXX", "CUDA_PATH"]);
}

#[cfg(feature = "vulkan")]
pub fn vulkan(root: &Path, native: &Path) {
    build(root, "vulkan", cmake::Config::new(native.join("gpu")), &["VULKAN_SDK"]);
}

/// The user's choice, or else those of this machine's GPUs. Empty leaves ggml's list, for all GPUs.
#[cfg(feature = "cuda")]
fn cuda_architectures() -> String {
    let installed = || {
        let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
        let output = Command::new("nvidia-smi").args(query).output().ok()?;
        let text = String::from_utf8_lossy(&output.stdout).replace('.', "");
        let numbers: std::collections::BTreeSet<u32> =
            text.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
        Some(numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(";"))
    };
    env::var("CUDAARCHS").ok().or_else(installed).unwrap_or_default()
}

/// `variables` are the environment's that say which toolkit to use.
fn build(root: &Path, name: &str, mut config: cmake::Config, variables: &[&str]) {
    println!("cargo::rerun-if-env-changed=CMAKE");
    let cmake = env::var_os("CMAKE").unwrap_or("cmake".into());
    if Command::new(cmake).arg("--version").output().is_err() {
        stop(name, "CMake: install it, and put it on PATH or set CMAKE");
    }
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let folder = out_dir.join(name);
    start_afresh_if_changed(&folder, root, variables);
    let header = crate::write_prefix_header(name, &vendor::backend_header(root, name));

    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let runtime =
        if features.contains("crt-static") { "MultiThreaded" } else { "MultiThreadedDLL" };
    config
        .out_dir(&folder)
        .profile("Release")
        // So that a compiler cache serves every profile.
        .env("CCACHE_BASEDIR", &out_dir)
        .define("CMAKE_MSVC_RUNTIME_LIBRARY", runtime)
        .define("BACKEND", name)
        .define("GGML_SOURCE", cmake_path(&root.join("ggml")))
        .define("PREFIX_HEADER", cmake_path(&out_dir.join(header)))
        .build_target("backend");
    let built = folder.join("build");
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| config.build())) {
        match fs::read_to_string(built.join("missing.txt")) {
            Ok(advice) => stop(name, &advice),
            Err(_) => resume_unwind(panic),
        }
    }
    link(root, name, &built);
}

/// CMake remembers where it found things, whatever the environment says later.
fn start_afresh_if_changed(folder: &Path, root: &Path, variables: &[&str]) {
    let mut settings = root.display().to_string();
    for variable in variables {
        println!("cargo::rerun-if-env-changed={variable}");
        settings += &format!("\n{variable}={:?}", env::var_os(variable));
    }
    let record = folder.join("settings.txt");
    if fs::read_to_string(&record).ok().as_ref() != Some(&settings) {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder).and_then(|()| fs::write(record, settings)).expect("OUT_DIR");
    }
}

/// CMake reads a backslash as an escape.
fn cmake_path(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

fn link(root: &Path, name: &str, built: &Path) {
    let library = format!("{PREFIX}ggml_{name}");
    let archive = built.join(format!("lib/lib{library}.a"));
    // Kernels and shaders have thousands of names that the prefix header does not know.
    let mut sealed = vendor::compiler(root, Language::Cxx);
    if let Some(object) =
        seal(&sealed.get_compiler(), &format!("{PREFIX}register_{name}"), &[archive])
    {
        sealed.object(object).compile(&library);
    } else {
        println!("cargo::rustc-link-search=native={}", built.join("lib").display());
        println!("cargo::rustc-link-lib=static={library}");
    }

    let others = fs::read_to_string(built.join("libraries.txt")).expect("CMake wrote it");
    for path in others.lines().map(Path::new) {
        let (folder, file) = path.parent().zip(path.file_name()).expect("the path of a library");
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-link-lib=dylib:+verbatim={}", file.display());
    }
}

/// Fails the build with one line, in place of CMake's log.
fn stop(feature: &str, advice: &str) -> ! {
    println!("cargo::error=the `{feature}` feature needs {advice}");
    process::exit(0)
}

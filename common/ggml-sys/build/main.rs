//! Compiles ggml and its back ends.

#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod cmake_backend;
mod cpu;
mod metal;
#[cfg(feature = "rpc")]
mod rpc;
mod seal;

use std::path::{Path, PathBuf};
use std::{env, fs};

use vendor::Language;

const C_SOURCES: [&str; 3] = ["ggml.c", "ggml-alloc.c", "ggml-quants.c"];

/// All but `ggml.cpp`, which only replaces the process's `std::terminate` handler.
const CXX_SOURCES: [&str; 7] = [
    "ggml-backend.cpp",
    "ggml-backend-dl.cpp",
    "ggml-backend-meta.cpp",
    "ggml-backend-reg.cpp",
    "ggml-opt.cpp",
    "ggml-threading.cpp",
    "gguf.cpp",
];

fn main() {
    if vendor::docs_only() {
        cpu::declare(cpu::for_target().0.iter().map(|level| level.name));
        return vendor::use_committed_bindings();
    }
    let native = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("native");
    println!("cargo::rerun-if-changed=native");
    let root = vendor::locate();
    vendor::enter_out_dir(&root);
    let version = vendor::write_version_header("ggml", &root.join("ggml/CMakeLists.txt"));

    #[cfg(feature = "bindgen")]
    generate_bindings(&root, &native);
    #[cfg(not(feature = "bindgen"))]
    vendor::require_committed_headers(&root.join("ggml/include"));
    // Back ends call into the core, so they come first on the link line. A missing toolkit is then
    // reported before anything has compiled.
    let mut backends = build_gpus(&root, &native);
    let levels = cpu::build(&root, &native);
    #[cfg(feature = "rpc")]
    rpc::build(&root, &native);
    build_core(&root, &native);

    println!("cargo::metadata=source={}", root.display());
    println!("cargo::metadata=include={}", native.display());
    println!("cargo::metadata=version={version}");
    backends.push(format!("cpu ({})", levels.join(", ")));
    println!("cargo::metadata=backends={}", backends.join(", "));
}

/// Returns their names.
fn build_gpus(root: &Path, native: &Path) -> Vec<String> {
    let mut names = Vec::new();
    let mut build = |name: &str, build: fn(&Path, &Path)| {
        build(root, native);
        names.push(name.to_owned());
    };
    #[cfg(feature = "cuda")]
    build("cuda", cmake_backend::cuda);
    if cfg!(feature = "metal") && target_is_apple() {
        build("metal", metal::build);
    }
    #[cfg(feature = "vulkan")]
    build("vulkan", cmake_backend::vulkan);
    names
}

fn target_is_apple() -> bool {
    env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple")
}

/// Writes a back end's renames, and returns the file's name.
fn write_prefix_header(backend: &str, text: &str) -> String {
    let name = format!("prefix-{backend}.h");
    // A newer file would make CMake compile everything again.
    if !fs::read_to_string(&name).is_ok_and(|old| old == text) {
        fs::write(&name, text).expect("cannot write to OUT_DIR");
    }
    name
}

fn build_core(root: &Path, native: &Path) {
    let source = root.join("ggml/src");
    let c_objects = vendor::compiler(root, Language::C)
        .include(&source)
        .files(C_SOURCES.map(|file| source.join(file)))
        .compile_intermediates();
    vendor::compiler(root, Language::Cxx)
        .opt_level(2)
        .include(&source)
        .files(CXX_SOURCES.map(|file| source.join(file)))
        .file(native.join("barrier.cpp"))
        .objects(c_objects)
        .compile("lmrs_ggml");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "windows") {
        println!("cargo::rustc-link-lib=advapi32");
    }
}

#[cfg(feature = "bindgen")]
fn generate_bindings(root: &Path, native: &Path) {
    let builder =
        vendor::bindings::builder(&native.join("ggml-try.h"), &[&root.join("ggml/include")])
            .allowlist_file(r".*/(barrier|ggml|ggml-alloc|ggml-backend|ggml-try|gguf)\.h")
            .allowlist_type("ggml_numa_strategy|ggml_opt_.*")
            .raw_line(vendor::headers_stamp(&root.join("ggml/include")))
            .raw_line("pub type FILE = ::core::ffi::c_void;");
    vendor::bindings::write(builder);
}

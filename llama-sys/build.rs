//! Compiles libllama and its glue.

use std::path::{Path, PathBuf};
use std::{env, fs};

use vendor::Language;

/// Parsing the shared headers is most of the time that a model's file takes. The pinned source has
/// no clash of private names in units of this size.
const MODELS_PER_UNIT: usize = 40;
/// Upstream's own units, which any version compiles in.
const UPSTREAM_MODELS_PER_UNIT: usize = 16;

const GLUE: [&str; 5] = [
    "llama-context-lazy.cpp",
    "llama-extra.cpp",
    "llama-kv-cache-huge.cpp",
    "llama-model-loader-parallel.cpp",
    "llama-try.cpp",
];
/// Upstream's files that the glue includes.
const WRAPPED: [&str; 3] = ["llama-context.cpp", "llama-kv-cache.cpp", "llama-model-loader.cpp"];

fn main() {
    if vendor::docs_only() {
        return vendor::use_committed_bindings();
    }
    let path_in = |variable| PathBuf::from(env::var_os(variable).unwrap());
    let root = path_in("DEP_LMRS_GGML_SOURCE");
    let barrier = path_in("DEP_LMRS_GGML_INCLUDE");
    let native = path_in("CARGO_MANIFEST_DIR").join("native");
    println!("cargo::rerun-if-changed=native");
    vendor::enter_out_dir(&root);
    let version = vendor::write_version_header("llama", &root.join("CMakeLists.txt"));

    #[cfg(feature = "bindgen")]
    generate_bindings(&root, &barrier, &native);
    #[cfg(not(feature = "bindgen"))]
    vendor::require_committed_headers(&root.join("include"));

    let source = root.join("src");
    let mut files = vendor::files_in(&source);
    files.retain(|file| file.extension().is_some_and(|extension| extension == "cpp"));
    files.retain(|file| !WRAPPED.iter().any(|name| file.ends_with(name)));
    let (core, models): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.parent() == Some(&source));

    let mut build = vendor::compiler(&root, Language::Cxx);
    build.includes([&root.join("include"), &source]);
    // These only describe graphs, so more optimisation buys nothing but build time.
    let models = build.clone().opt_level(1).files(join_into_units(&models)).compile_intermediates();
    build
        .opt_level(2)
        .include(barrier)
        .files(core)
        .files(GLUE.map(|file| native.join(file)))
        .objects(models)
        .compile("lmrs_llama");

    println!("cargo::metadata=version={version}");
}

fn join_into_units(files: &[PathBuf]) -> Vec<PathBuf> {
    let pinned = env::var_os("LLAMA_CPP_DIR").is_none();
    let size = if pinned { MODELS_PER_UNIT } else { UPSTREAM_MODELS_PER_UNIT };
    let units = files.chunks(size).enumerate().map(|(index, files)| {
        let unit = Path::new(".").join(format!("models-{index}.cpp"));
        let text: String =
            files.iter().map(|f| format!("#include \"{}\"\n", f.display())).collect();
        fs::write(&unit, text).expect("cannot write to OUT_DIR");
        unit
    });
    units.collect()
}

#[cfg(feature = "bindgen")]
fn generate_bindings(root: &Path, barrier: &Path, native: &Path) {
    let includes = [&root.join("include"), &root.join("ggml/include"), barrier];
    let builder = vendor::bindings::builder(&native.join("llama-try.h"), &includes)
        .allowlist_file(r".*/llama(-try|-extra)?\.h")
        .raw_line(vendor::headers_stamp(&root.join("include")))
        .raw_line("use ggml_sys::*;");
    vendor::bindings::write(builder);
}

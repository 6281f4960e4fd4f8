//! Compiles the bundled engine, or links an installed librwkv.

use std::path::{Path, PathBuf};
use std::{env, fs};

use vendor::{Language, PREFIX};

fn main() {
    if vendor::docs_only() {
        return vendor::use_committed_bindings();
    }
    let path_in = |variable| PathBuf::from(env::var_os(variable).unwrap());
    let root = path_in("DEP_LMRS_GGML_SOURCE");
    let package = path_in("CARGO_MANIFEST_DIR");
    let native = package.join("native");
    println!("cargo::rerun-if-changed=native");
    println!("cargo::rerun-if-changed=src/bindings.rs");
    vendor::enter_out_dir(&root);

    #[cfg(feature = "bindgen")]
    vendor::bindings::write(
        vendor::bindings::builder(&native.join("rwkv.h"), &[]).allowlist_file(r".*/rwkv\.h"),
    );
    let bindings = match cfg!(feature = "bindgen") {
        true => PathBuf::from("bindings.rs"),
        false => package.join("src/bindings.rs"),
    };
    let mut bindings = fs::read_to_string(bindings).expect("cannot read the bindings");

    if cfg!(feature = "system") {
        bindings = bindings.replace(&format!("\"{PREFIX}"), "\"");
        link_installed();
    } else {
        compile(&root, &path_in("DEP_LMRS_GGML_INCLUDE"), &native, &bindings);
    }
    fs::write("bindings.rs", bindings).expect("cannot write to OUT_DIR");
}

fn compile(root: &Path, barrier: &Path, native: &Path, bindings: &str) {
    let mut build = vendor::compiler(root, Language::Cxx);
    for symbol in bindings.split('"').filter(|quoted| quoted.starts_with(PREFIX)) {
        build.define(&symbol[PREFIX.len()..], symbol);
    }
    let mut files = vendor::files_in(native);
    files.retain(|file| file.extension().is_some_and(|extension| extension == "cpp"));
    // Without it GCC does not vectorise a loop that chooses between floats.
    build.flag_if_supported("-fno-trapping-math");
    build.include(barrier).files(files).compile("lmrs_rwkv");
}

fn link_installed() {
    println!("cargo::rerun-if-env-changed=RWKV_LIB_DIR");
    if let Some(folder) = env::var_os("RWKV_LIB_DIR").map(PathBuf::from) {
        assert!(
            folder.is_absolute() && folder.is_dir(),
            "RWKV_LIB_DIR must be the absolute path of the folder that holds librwkv, and {} is not",
            folder.display()
        );
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    println!("cargo::rustc-link-lib=rwkv");
}

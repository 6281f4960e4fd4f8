//! Finds the system's Arm NN and its parsers, and compiles the shim.

use std::path::{Path, PathBuf};
use std::{env, fs};

const NOT_FOUND: &str = "Arm NN was not found. On Debian or Ubuntu, install a C++ compiler, \
    libarmnn-dev, libarmnntfliteparser-dev and a back end such as libarmnn-cpuref-backend22 \
    (the number is Arm NN's ABI version). For a build of your own, set ARMNN_DIR to the folder \
    that holds its include/ and lib/.";

/// The macro that enables a parser in the shim, its header and its library.
const PARSERS: [(&str, &str, &str); 3] = [
    ("ANN_ARMNN", "armnnDeserializer/IDeserializer.hpp", "armnnSerializer"),
    ("ANN_TFLITE", "armnnTfLiteParser/ITfLiteParser.hpp", "armnnTfLiteParser"),
    ("ANN_ONNX", "armnnOnnxParser/IOnnxParser.hpp", "armnnOnnxParser"),
];

fn main() {
    println!("cargo::rerun-if-changed=native");
    println!("cargo::rerun-if-env-changed=ARMNN_DIR");
    let native = Path::new(&env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("native");
    let root = env::var_os("ARMNN_DIR").map(PathBuf::from);
    env::set_current_dir(env::var_os("OUT_DIR").unwrap()).expect("cannot enter OUT_DIR");

    #[cfg(feature = "bindgen")]
    vendor::bindings::write(
        vendor::bindings::builder(&native.join("ann.h"), &[]).allowlist_file(r".*/ann\.h"),
    );

    println!("cargo::rerun-if-env-changed=DOCS_RS");
    if env::var_os("DOCS_RS").is_some() {
        return;
    }

    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(1).debug(false).warnings(false);
    if let Some(root) = &root {
        build.include(root.join("include"));
        println!("cargo::metadata=include={}", root.join("include").display());
        println!("cargo::rustc-link-search=native={}", root.join("lib").display());
    }
    if !is_installed(&build, root.as_deref(), "armnn/IRuntime.hpp", "armnn") {
        println!("cargo::error={NOT_FOUND}");
        return;
    }
    let mut libraries = Vec::new();
    for (name, header, library) in PARSERS {
        if is_installed(&build, root.as_deref(), header, library) {
            build.define(name, None);
            libraries.push(library);
        }
    }
    build.file(native.join("ann.cpp")).compile("lmrs_ann");
    for library in libraries.into_iter().chain(["armnn"]) {
        println!("cargo::rustc-link-lib={library}");
    }
}

/// Both are checked because distributions ship headers of parsers that they do not build.
fn is_installed(build: &cc::Build, root: Option<&Path>, header: &str, library: &str) -> bool {
    let source = format!("#if !__has_include(<{header}>)\n#error\n#endif\n");
    fs::write("probe.cpp", source).expect("cannot write to OUT_DIR");
    let mut command = build.get_compiler().to_command();
    command.args(root.map(|root| format!("-L{}", root.join("lib").display())));
    command.args(["-shared", "probe.cpp", "-o", "probe.so", &format!("-l{library}")]);
    command.output().is_ok_and(|output| output.status.success())
}

//! Compiles ggml's Metal back end, with the source of its shaders embedded.

use std::path::Path;
use std::{env, fs};

use vendor::{Language, PREFIX};

pub fn build(root: &Path, native: &Path) {
    let core = root.join("ggml/src");
    let source = core.join("ggml-metal");
    let (assembly, mut renames) = embed_shaders(&source);
    fs::write("metal-shaders.s", assembly).expect("cannot write to OUT_DIR");
    // Objective-C classes share one name space in a process.
    renames += &format!("#define GGMLMetalClass {PREFIX}GGMLMetalClass\n");
    let header =
        crate::write_prefix_header("metal", &(vendor::backend_header(root, "metal") + &renames));

    let compiler = |language, extension: &str| {
        let mut files = vendor::files_in(&source);
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        let mut build = vendor::compiler(root, language);
        build.flags(["-include", &header]).define("GGML_METAL_EMBED_LIBRARY", None);
        build.include(&core).files(files);
        build
    };
    let mut library = compiler(Language::Cxx, "cpp");
    library
        // ggml's destructor of the device aborts if a model is still alive when the process exits.
        .flag("-fno-c++-static-destructors")
        .file(native.join("gpu/metal.cpp"))
        .objects(compiler(Language::C, "m").compile_intermediates())
        .objects(cc::Build::new().file("metal-shaders.s").compile_intermediates())
        .compile("lmrs_ggml_metal");

    for framework in ["Foundation", "Metal", "MetalKit"] {
        println!("cargo::rustc-link-lib=framework={framework}");
    }
    link_clang_runtime(&library.get_compiler());
}

/// Writes each library's source to a file. Returns the assembly that includes those files, and the
/// lines that prefix its symbols.
fn embed_shaders(source: &Path) -> (String, String) {
    let mut assembly = String::from(".section __DATA,__ggml_metallib\n");
    let mut renames = String::new();
    for file in vendor::files_in(&source.join("kernels")) {
        let name = file.file_name().expect("is a file").to_string_lossy();
        let Some(kind) = name.strip_suffix(".metal").filter(|kind| !kind.ends_with("_common"))
        else {
            continue;
        };
        let mut text = String::new();
        inline(source, &name, &mut Vec::new(), &mut text);
        fs::write(&*name, text).expect("cannot write to OUT_DIR");

        for (edge, content) in [("start", format!(".incbin \"{name}\"\n")), ("end", String::new())]
        {
            let symbol = format!("ggml_metallib_{kind}_{edge}");
            assembly += &format!(".globl _{PREFIX}{symbol}\n_{PREFIX}{symbol}:\n{content}");
            renames += &format!("#define {symbol} {PREFIX}{symbol}\n");
        }
    }
    (assembly, renames)
}

/// Appends a file with each of ggml's headers in place, once: the shaders compile on the user's
/// machine, where there are no files to include.
fn inline(source: &Path, name: &str, seen: &mut Vec<String>, text: &mut String) {
    if seen.iter().any(|earlier| earlier == name) {
        return;
    }
    seen.push(name.to_owned());
    let read = |folder| fs::read_to_string(source.join(folder).join(name)).ok();
    let content = ["kernels", ".", ".."].into_iter().find_map(read);
    for line in content.unwrap_or_else(|| panic!("Metal's shaders need {name}")).lines() {
        let included = line.strip_prefix("#include \"").and_then(|rest| rest.split('"').next());
        let embedded = line.strip_prefix("__embed_").and_then(|rest| rest.strip_suffix("__"));
        match included.or(embedded) {
            Some(header) => inline(source, header, seen, text),
            None if line == "#pragma once" => {}
            None => text.extend([line, "\n"]),
        }
    }
}

/// `@available` calls into Clang's runtime, which rustc does not link.
fn link_clang_runtime(compiler: &cc::Tool) {
    let output = compiler.to_command().arg("-print-resource-dir").output().expect("it has run");
    let folder = Path::new(String::from_utf8_lossy(&output.stdout).trim()).join("lib/darwin");
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let platform = match (target("OS").as_str(), target("ABI").as_str()) {
        ("macos", _) | (_, "macabi") => "osx".to_owned(),
        (os, "sim") => format!("{os}sim"),
        (os, _) => os.to_owned(),
    };
    if folder.join(format!("libclang_rt.{platform}.a")).is_file() {
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-link-lib=clang_rt.{platform}");
    }
}

//! `cargo run -p tiny-models FOLDER` writes the sample models there.

fn main() {
    let folder = std::env::args_os().nth(1).expect("usage: tiny-models FOLDER");
    tiny_models::write_samples(folder.as_ref());
}

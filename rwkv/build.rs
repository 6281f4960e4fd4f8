//! Says where the World vocabulary is, for the library to embed.

fn main() {
    println!("cargo::rustc-env=WORLD_VOCABULARY={}", vendor::world::locate().display());
}

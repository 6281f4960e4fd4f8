//! The Rust kernels against stock, which is this build with them turned off. See `docs/kernels.md`.
//!
//! `cargo bench --bench kernels -- --peer` adds llama-cpp-2. Other words choose the rows whose
//! titles contain them all, and `--prepare` only makes those rows' models. `--wide` adds the
//! precision of a larger model.

#[cfg(target_arch = "x86_64")]
mod limits;
#[cfg(target_arch = "x86_64")]
mod models;
#[cfg(target_arch = "x86_64")]
mod tables;

mod child;
mod decode;
mod work;

use llama_workspace::bench::Result;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--child", rest @ ..] => {
            child::run(rest)?.iter().for_each(|figure| println!("{figure}"));
            Ok(())
        }
        #[cfg(target_arch = "x86_64")]
        words => tables::print(words),
        #[cfg(not(target_arch = "x86_64"))]
        _ => Err("the kernels are for x86-64".into()),
    }
}

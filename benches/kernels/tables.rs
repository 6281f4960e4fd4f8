//! Runs the sides in alternation, and prints a line for each row.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;

use ggml_sys::cpu::{KERNELS_VARIABLE, LEVEL_VARIABLE, kernels_in_use};
use llama::Quantization::{self, *};
use llama::{Context, ContextOptions, Model};
use llama_workspace::bench::{Peer, Result, Rounds, figures_of};

use crate::limits;
use crate::models::{LARGE, MINI, OTHERS, SMOL, Shape, WIDE, folder};
use crate::work::Work;

const OURS: usize = 0;
const STOCK: usize = 1;
const PEER: usize = 2;
const USUAL: Work = Work { sequences: 1, depth: 0, prompt: 512, steps: 64 };

struct Bench<'a> {
    words: &'a [&'a str],
    threads: usize,
    peer: Option<&'a Peer>,
    level: &'a str,
}

pub fn print(words: &[&str]) -> Result<()> {
    if !kernels_in_use() {
        return Err("the kernels are not in use".into());
    }
    let model = Model::load(SMOL.file(Q8_0)?)?;
    let threads = Context::new(&model, ContextOptions::default())?.threads();
    let (peer, level) = (Peer::if_requested()?, llama::cpu_level()?);
    println!("{}; {threads} threads at {level}", llama_workspace::BUILD);
    let bench = Bench { words, threads, peer: peer.as_ref(), level };

    for kind in [Q8_0, Q4_K_M, Q4_0, F16, BF16] {
        bench.speed("target", SMOL, kind, USUAL, 5)?;
    }
    for kind in [Q8_0, Q4_K_M] {
        bench.speed("target", LARGE, kind, Work { steps: 24, ..USUAL }, 3)?;
    }
    bench.speed("target", SMOL, Q8_0, Work { sequences: 16, prompt: 32, steps: 32, ..USUAL }, 3)?;
    bench.speed("target", SMOL, Q8_0, Work { depth: 4096, ..USUAL }, 3)?;
    for kind in [F16, Q8_0] {
        bench.embeddings(kind)?;
    }
    if level != "avx2" {
        // llama-cpp-2 cannot be held to a level at run time.
        let held = Bench { level: "avx2", peer: None, ..bench };
        for kind in [Q8_0, Q4_K_M] {
            held.speed("target at avx2", SMOL, kind, USUAL, 5)?;
        }
    }
    for (shape, kind) in OTHERS.into_iter().flat_map(|shape| [(shape, Q8_0), (shape, Q4_K_M)]) {
        for prompt in [7, 100, 2000] {
            bench.speed("other", shape, kind, Work { prompt, steps: 32, ..USUAL }, 3)?;
        }
    }
    for kind in [Q5_K_M, Q6_K, Q5_0, Q3_K_M, IQ4_NL] {
        bench.speed("other", OTHERS[1], kind, Work { prompt: 100, ..USUAL }, 3)?;
    }
    for (shape, kind) in [(SMOL, Q8_0), (SMOL, Q4_K_M), (SMOL, F16), (LARGE, Q8_0), (LARGE, Q4_K_M)]
    {
        bench.loading(shape, kind)?;
    }
    bench.sharing()?;
    bench.precision(SMOL, &[Q8_0, Q6_K, Q5_K_M, Q5_0, Q4_K_M, Q4_0, F16, BF16])?;
    if words.contains(&"--wide") {
        bench.precision(WIDE, &[Q8_0, Q5_K_M, Q5_0, Q4_K_M, Q4_0])?;
    }
    Ok(())
}

/// Prose and some code: the Apache licence, and then the manual.
fn text() -> Result<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        ["docs/generation.md", "docs/chat.md"].map(|page| fs::read_to_string(root.join(page)));
    let licence = fs::read_to_string(root.join("LICENSE-APACHE"))?;
    let licence: Vec<_> = licence.split_whitespace().take(1000).collect();
    Ok(licence.join(" ") + &pages.into_iter().collect::<std::io::Result<String>>()?)
}

impl Bench<'_> {
    /// The row's model, if the row is to be run.
    fn model(&self, title: &str, shape: Shape, kind: Quantization) -> Result<Option<String>> {
        let mut filters = self.words.iter().filter(|word| !word.starts_with("--"));
        if !filters.all(|word| title.contains(word)) {
            return Ok(None);
        }
        let path = shape.file(kind)?.display().to_string();
        Ok((!self.words.contains(&"--prepare")).then_some(path))
    }

    fn child(&self, side: usize, command: &str, model: &str, rest: &[&str]) -> Result<Vec<f64>> {
        let threads = self.threads.to_string();
        let arguments = [&[command, model, &threads], rest].concat();
        if let (PEER, Some(peer)) = (side, self.peer) {
            return peer.run(&arguments.iter().map(|word| word as _).collect::<Vec<_>>());
        }
        let mut child = Command::new(std::env::current_exe()?);
        child.env(KERNELS_VARIABLE, if side == OURS { "on" } else { "off" });
        child.env(LEVEL_VARIABLE, self.level);
        figures_of(child.arg("--child").args(arguments))
    }

    fn alternate(
        &self,
        rounds: usize,
        peer: bool,
        run: impl Fn(usize) -> Result<Vec<f64>>,
    ) -> Result<Rounds> {
        let run = &run;
        let [mut ours, mut stock, mut theirs] = [OURS, STOCK, PEER].map(|side| move || run(side));
        Rounds::alternate(
            rounds,
            &mut [&mut ours as _, &mut stock as _, &mut theirs as _][..2 + usize::from(peer)],
        )
    }

    fn rates(figures: &Rounds, part: usize, peer: bool) -> String {
        let against = |side| {
            format!("{:>7.1} ({:.2}x)", figures.median(side, part), figures.ratio(OURS, side, part))
        };
        let theirs = if peer { format!("  llama-cpp-2 {}", against(PEER)) } else { String::new() };
        format!("{:>7.1}/s  stock {}{theirs}", figures.median(OURS, part), against(STOCK))
    }

    fn speed(
        &self,
        table: &str,
        shape: Shape,
        kind: Quantization,
        work: Work,
        rounds: usize,
    ) -> Result<()> {
        let Work { sequences, depth, prompt, .. } = work;
        let title = format!(
            "{table} {} {kind:?} sequences={sequences} depth={depth} prompt={prompt}",
            shape.name
        );
        let Some(model) = self.model(&title, shape, kind)? else { return Ok(()) };
        let is_target = table.starts_with("target");
        let peer = self.peer.is_some() && is_target;
        // On a shared machine the limits move from minute to minute, so each round measures them.
        let limits = Cell::new([0.0f64; 2]);
        let figures = self.alternate(rounds, peer, |side| {
            if is_target && side == OURS {
                let (best, now) = (limits.get(), limits::measure(self.level, kind, self.threads));
                limits.set([best[0].max(now[0]), best[1].max(now[1])]);
            }
            self.child(side, "work", &model, &[&work.to_string()])
        })?;

        let [bytes, products] = limits.get();
        let by_products = (shape.products(), products, "G products");
        let by_memory = (fs::metadata(&model)?.len() as f64, bytes, "GB");
        let bounds = [by_products, if sequences > 1 { by_products } else { by_memory }];
        println!("{title}");
        for (part, name) in ["prompt", "decoding"].into_iter().enumerate() {
            print!("  {name:<9}{}", Self::rates(&figures, part, peer));
            if is_target {
                let (needed, limit, unit) = bounds[part];
                let share = 100.0 * figures.median(OURS, part) * needed / limit;
                print!("  weights take {share:.0}% of {:.0} {unit} a second", limit / 1e9);
            }
            println!();
        }
        Ok(())
    }

    /// Against F16 on the other sides.
    fn embeddings(&self, kind: Quantization) -> Result<()> {
        let title = format!("target {} {kind:?} embeddings", MINI.name);
        let Some(model) = self.model(&title, MINI, kind)? else { return Ok(()) };
        let (halves, file) = (MINI.file(F16)?.display().to_string(), folder()?.join("texts"));
        let text = text()?;
        let words: Vec<_> = text.split_whitespace().take(1000).collect();
        fs::write(
            &file,
            words.chunks(28).map(|words| words.join(" ") + "\n").collect::<String>().repeat(3),
        )?;
        let figures = self.alternate(5, self.peer.is_some(), |side| {
            let model = if side == OURS { &model } else { &halves };
            self.child(side, "embed", model, &[&file.to_string_lossy()])
        })?;
        println!("{title}\n  {:<9}{}", "texts", Self::rates(&figures, 0, self.peer.is_some()));
        Ok(())
    }

    fn loading(&self, shape: Shape, kind: Quantization) -> Result<()> {
        let title = format!("cost {} {kind:?}", shape.name);
        let Some(model) = self.model(&title, shape, kind)? else { return Ok(()) };
        let figures = self.alternate(5, false, |side| self.child(side, "load", &model, &[]))?;
        let [ours, stock] = [OURS, STOCK].map(|side| figures.median(side, 0));
        println!(
            "{title}\n  loads in {ours:.2} s, stock {stock:.2} s ({:+.2} s/GB); peak memory {:.2}x",
            (ours - stock) * 1e9 / fs::metadata(&model)?.len() as f64,
            figures.ratio(OURS, STOCK, 1)
        );
        Ok(())
    }

    fn sharing(&self) -> Result<()> {
        let title = "cost of sharing cores";
        let Some(model) = self.model(title, SMOL, Q8_0)? else { return Ok(()) };
        let figures = Rounds::alternate(3, &mut [&mut || self.child(OURS, "share", &model, &[])])?;
        let [slowdown, idle] = [0, 1].map(|part| figures.median(0, part));
        println!(
            "{title}\n  two contexts at once take {slowdown:.2}x; idle, they use {idle:.4} cores"
        );
        Ok(())
    }

    fn precision(&self, shape: Shape, kinds: &[Quantization]) -> Result<()> {
        let (mut recorded, files) = (false, tempfile::tempdir_in(folder()?)?);
        let [prose, logits] =
            ["text", "logits"].map(|name| files.path().join(name).display().to_string());
        for &kind in kinds {
            let title = format!("precision {} {kind:?}", shape.name);
            let Some(model) = self.model(&title, shape, kind)? else { continue };
            if !std::mem::replace(&mut recorded, true) {
                fs::write(&prose, text()?)?;
                self.child(
                    STOCK,
                    "record",
                    &shape.file(F32)?.to_string_lossy(),
                    &[&prose, &logits],
                )?;
            }
            let figures = self.alternate(1, false, |side| {
                self.child(side, "diverge", &model, &[&prose, &logits])
            })?;
            println!("{title}: mean KL divergence from F32");
            for (part, name) in ["prompt", "decoding"].into_iter().enumerate() {
                let [ours, stock] = [OURS, STOCK].map(|side| figures.median(side, part));
                println!("  {name:<9}{ours:.3e}  stock {stock:.3e} ({:.2}x)", ours / stock);
            }
        }
        Ok(())
    }
}

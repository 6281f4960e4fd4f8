//! Times things against each other. Runs vary by tens of percent, so only ratios taken in
//! alternation within one run mean anything.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

/// The hub's model that benchmarks use unless they are given another.
pub const CHAT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The result of a benchmark.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// One side of a comparison: it does the work once, and returns a figure for each part of it.
pub type Side<'a> = &'a mut dyn FnMut() -> Result<Vec<f64>>;

/// How long `work` takes.
///
/// # Errors
/// What `work` returns.
pub fn seconds<T, E>(
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<f64, E> {
    let start = Instant::now();
    std::hint::black_box(work()?);
    Ok(start.elapsed().as_secs_f64())
}

/// As [`seconds`], in milliseconds.
///
/// # Errors
/// What `work` returns.
pub fn millis<T, E>(
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<f64, E> {
    Ok(1e3 * seconds(work)?)
}

/// A figure of Linux's `/proc/self/status`, such as `VmHWM`, in megabytes.
///
/// # Errors
/// On other systems.
pub fn memory_of_process(name: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with(name));
    let kib = line.and_then(|line| line.split_whitespace().nth(1)).ok_or("no such figure")?;
    Ok(kib.parse::<f64>()? * 1024.0 / 1e6)
}

/// The middle value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The figures of an alternating run, by side, then round, then part.
pub struct Rounds(Vec<Vec<Vec<f64>>>);

impl Rounds {
    /// Runs each side `rounds` times, taking turns at going first.
    ///
    /// # Errors
    /// What a side returns.
    pub fn alternate(rounds: usize, sides: &mut [Side<'_>]) -> Result<Self> {
        let mut figures = vec![Vec::new(); sides.len()];
        for round in 0..rounds {
            for turn in 0..sides.len() {
                let side = (turn + round) % sides.len();
                figures[side].push(sides[side]()?);
            }
        }
        Ok(Self(figures))
    }

    /// Alternates `ours` with one of the peer's commands, if there is a peer.
    ///
    /// # Errors
    /// What either side returns.
    pub fn against(
        rounds: usize,
        ours: Side<'_>,
        peer: Option<&Peer>,
        arguments: &[&dyn ToString],
    ) -> Result<Self> {
        match peer {
            Some(peer) => Self::alternate(rounds, &mut [ours, &mut || peer.run(arguments)]),
            None => Self::alternate(rounds, &mut [ours]),
        }
    }

    /// The median of one side's figures for a part.
    pub fn median(&self, side: usize, part: usize) -> f64 {
        median(self.0[side].iter().map(|round| round[part]))
    }

    /// The median, over the rounds, of `side`'s figure divided by `other`'s.
    pub fn ratio(&self, side: usize, other: usize, part: usize) -> f64 {
        median(self.0[side].iter().zip(&self.0[other]).map(|(a, b)| a[part] / b[part]))
    }
}

/// The program in `benches/peer`, which does the same work on llama-cpp-2.
pub struct Peer(PathBuf);

impl Peer {
    /// Builds it if the command line says `--peer`. That needs CMake and libclang.
    ///
    /// # Errors
    /// When the build fails.
    pub fn if_requested() -> Result<Option<Self>> {
        if !std::env::args().any(|argument| argument == "--peer") {
            return Ok(None);
        }
        let package = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("benches/peer");
        let target =
            std::env::var_os("PEER_TARGET_DIR").map_or(package.join("target"), PathBuf::from);
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release", "--quiet", "--target-dir"]).arg(&target);
        if !cargo.current_dir(package).status()?.success() {
            return Err("cannot build benches/peer".into());
        }
        Ok(Some(Self(target.join("release/peer"))))
    }

    /// Runs one of its commands, and returns the figures that it prints.
    ///
    /// # Errors
    /// When it fails.
    pub fn run(&self, arguments: &[&dyn ToString]) -> Result<Vec<f64>> {
        let arguments = arguments.iter().map(|argument| argument.to_string());
        figures_of(Command::new(&self.0).args(arguments))
    }
}

/// Runs a program, and returns the figures that it prints.
///
/// # Errors
/// When it fails.
pub fn figures_of(command: &mut Command) -> Result<Vec<f64>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed").into());
    }
    String::from_utf8(output.stdout)?.split_whitespace().map(|word| Ok(word.parse()?)).collect()
}

/// Prints a row of rates: ours, and the peer's with the ratio if there is a peer.
///
/// # Errors
/// What either side returns.
pub fn compare(
    parts: &[&str],
    rounds: usize,
    ours: Side<'_>,
    peer: Option<&Peer>,
    arguments: &[&dyn ToString],
) -> Result<()> {
    print_rows(parts, rounds, ours, peer, arguments, false)
}

/// As [`compare`], for times. The ratio is still above 1 when ours is faster.
///
/// # Errors
/// What either side returns.
pub fn compare_times(
    parts: &[&str],
    rounds: usize,
    ours: Side<'_>,
    peer: Option<&Peer>,
    arguments: &[&dyn ToString],
) -> Result<()> {
    print_rows(parts, rounds, ours, peer, arguments, true)
}

fn print_rows(
    parts: &[&str],
    rounds: usize,
    ours: Side<'_>,
    peer: Option<&Peer>,
    arguments: &[&dyn ToString],
    less_is_better: bool,
) -> Result<()> {
    let figures = Rounds::against(rounds, ours, peer, arguments)?;
    for (part, name) in parts.iter().enumerate() {
        print!("{name:<48}{:>10.2}", figures.median(0, part));
        if peer.is_some() {
            let (theirs, ratio) = (figures.median(1, part), figures.ratio(0, 1, part));
            let ratio = if less_is_better { ratio.recip() } else { ratio };
            print!("   llama-cpp-2 {theirs:>9.2}   ratio {ratio:.2}");
        }
        println!();
    }
    Ok(())
}

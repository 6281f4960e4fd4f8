//! One measurement, in a process of its own, because the kernels' switch is process-wide.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Read, Write};
use std::thread;
use std::time::Duration;

use llama::{
    Batch, CacheType, Context, ContextOptions, EmbedOptions, Embedder, Model, Outputs, SeqId,
};
use llama_workspace::bench::{Result, memory_of_process, seconds};

use crate::decode::decode;
use crate::work::Work;

/// Takes the arguments that `benches/peer` takes, and a few more.
pub fn run(arguments: &[&str]) -> Result<Vec<f64>> {
    let [command, path, threads, rest @ ..] = arguments else {
        return Err("too few arguments".into());
    };
    let (mut model, threads) = (None, threads.parse()?);
    let loading = seconds(|| Model::load(path).map(|loaded| model = Some(loaded)))?;
    let (model, options) = (model.ok_or("no model")?, ContextOptions::default().threads(threads));
    let context = |cells: u32, sequences: u32| {
        Context::new(&model, options.clone().capacity(cells as usize).sequences(sequences as usize))
    };
    match (*command, rest) {
        ("work", [work]) => {
            let work = Work::parse(work)?;
            let mut context = context(work.cells(), work.sequences)?;
            Ok(work.rates(|positions| decode(&mut context, positions))?.into())
        }
        ("embed", [texts]) => {
            let texts = fs::read_to_string(texts)?;
            let texts: Vec<_> = texts.lines().collect();
            let mut embedder =
                Embedder::with_options(&model, EmbedOptions::default().threads(threads))?;
            embedder.embed(&texts)?;
            Ok(vec![texts.len() as f64 / seconds(|| embedder.embed(&texts))?])
        }
        ("load", []) => {
            decode(&mut context(512, 1)?, 0..32)?;
            Ok(vec![loading, memory_of_process("VmHWM")?])
        }
        ("share", []) => share([context(512, 1)?, context(512, 1)?]),
        ("record", [text, logits]) => {
            let mut file = BufWriter::new(File::create(logits)?);
            // Exact attention, or stock would share the reference's rounding.
            let options =
                options.flash_attention(false).cache_types(CacheType::F32, CacheType::F32);
            each_prediction(
                &mut Context::new(&model, options.capacity(WINDOW as usize))?,
                text,
                |_, row| {
                    Ok(row.iter().try_for_each(|value| file.write_all(&value.to_le_bytes()))?)
                },
            )?;
            file.flush()?;
            Ok(Vec::new())
        }
        ("diverge", [text, logits]) => divergence(&mut context(WINDOW, 1)?, text, logits),
        _ => Err("unknown command".into()),
    }
}

/// The time that two contexts take at once over their time in turn, and the cores they use at rest.
fn share(mut contexts: [Context; 2]) -> Result<Vec<f64>> {
    let work = |context: &mut Context| {
        decode(context, 0..128)?;
        (128..192).try_for_each(|position| decode(context, position..position + 1))
    };
    contexts.iter_mut().try_for_each(|context| decode(context, 0..8))?;
    let in_turn = seconds(|| contexts.iter_mut().try_for_each(work))?;
    let [first, second] = &mut contexts;
    let at_once = seconds(|| {
        thread::scope(|scope| {
            let other = scope.spawn(|| work(second));
            work(first).and(other.join().expect("decoding does not panic"))
        })
    })?;

    let nanoseconds = || -> Result<f64> {
        let of_thread = |entry: std::io::Result<fs::DirEntry>| -> Result<f64> {
            let figures = fs::read_to_string(entry?.path().join("schedstat"))?;
            Ok(figures.split_whitespace().next().ok_or("no such figure")?.parse()?)
        };
        fs::read_dir("/proc/self/task")?.map(of_thread).sum()
    };
    thread::sleep(Duration::from_millis(100));
    let before = nanoseconds()?;
    thread::sleep(Duration::from_millis(500));
    Ok(vec![at_once / in_turn, (nanoseconds()? - before) / 0.5e9])
}

const WINDOW: u32 = 512;
/// The tokens in each batch of each window: prompts, and then the kernels for decoding.
const BATCHES: [u32; 6] = [WINDOW, WINDOW, WINDOW, WINDOW, 2, 2];

/// Visits the log-probabilities after each token, and says whether it came in a whole prompt.
fn each_prediction(
    context: &mut Context,
    text: &str,
    mut visit: impl FnMut(bool, &[f32]) -> Result<()>,
) -> Result<()> {
    let tokens = context.model().vocab().encode(&fs::read_to_string(text)?)?;
    let tokens = tokens.get(..BATCHES.len() * WINDOW as usize).ok_or("the text is too short")?;
    for (window, size) in tokens.chunks(WINDOW as usize).zip(BATCHES) {
        context.kv_cache().remove(SeqId(0), 0..)?;
        for (batch, first) in window.chunks(size as usize).zip((0..).step_by(size as usize)) {
            context.decode(Batch::new().push_with(SeqId(0), batch, Outputs::All))?;
            for position in first..first + size {
                let row = context.logits_at_mut(SeqId(0), position)?;
                let most = row.iter().copied().fold(f32::MIN, f32::max);
                let total: f64 = row.iter().map(|logit| f64::from((logit - most).exp())).sum();
                row.iter_mut().for_each(|logit| *logit = *logit - most - total.ln() as f32);
                visit(size == WINDOW, row)?;
            }
        }
    }
    Ok(())
}

/// The mean Kullback-Leibler divergence from the recorded predictions, in prompts and in decoding.
fn divergence(context: &mut Context, text: &str, logits: &str) -> Result<Vec<f64>> {
    let mut file = BufReader::new(File::open(logits)?);
    let (mut bytes, mut sums) = (vec![0; 4 * context.model().vocab_size()], [(0.0, 0.0); 2]);
    each_prediction(context, text, |in_prompt, row| {
        file.read_exact(&mut bytes)?;
        let (sum, count) = &mut sums[usize::from(!in_prompt)];
        for (&recorded, &ours) in bytes.as_chunks().0.iter().zip(row) {
            let recorded = f32::from_le_bytes(recorded);
            // The second term sums to zero, and cancels the rounding of each row's total.
            let (p, q) = (f64::from(recorded).exp(), f64::from(ours).exp());
            *sum += p * (f64::from(recorded) - f64::from(ours)) + (q - p);
        }
        *count += 1.0;
        Ok(())
    })?;
    Ok(sums.map(|(sum, count)| sum / count).into())
}

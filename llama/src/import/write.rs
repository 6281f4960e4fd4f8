//! Streams the weights into a GGUF, a few rows at a time, on all cores.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use super::Plan;
use super::weights::Weight;
use crate::model::files::invalid;
use crate::raw::{self, Converter, Encoding, HeaderWriter, Setting, TensorLayout};
use crate::{Error, Quantization, Result, threads};

/// Small enough that a thread's buffers stay in its cache.
const PIECE_BYTES: u64 = 256 << 10;

type Report<'a> = &'a dyn Fn(u64) -> Result<()>;

/// Some whole rows of a tensor.
struct Piece<'a> {
    weight: &'a Weight<'a>,
    bytes: Range<u64>,
    encoding: Encoding,
    /// Where they go, counted from the end of the header.
    target: u64,
}

/// `report` is told how many bytes of `weights` are done.
pub fn gguf(
    plan: &Plan,
    weights: &[Weight<'_>],
    quantization: Quantization,
    output: &Path,
    report: Report<'_>,
) -> Result<()> {
    report(0)?;
    let mut header = HeaderWriter::new()?;
    plan.metadata.iter().try_for_each(|(key, value)| header.set(key, value))?;
    header.set("general.file_type", &Setting::Count(quantization.file_type() as _))?;
    header
        .set("general.quantization_version", &Setting::Count(llama_sys::ggml::GGML_QNT_VERSION))?;
    let mut constants = Vec::new();
    for (name, values) in &plan.constants {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let layout = TensorLayout { name, encoding: Encoding::F32, rows: 1, width: values.len() };
        constants.push((header.add_tensor(&layout)?, bytes));
    }
    let mut pieces = Vec::new();
    for (weight, layout) in weights.iter().zip(layouts(plan, weights, quantization)?) {
        cut(weight, &layout, header.add_tensor(&layout)?, &mut pieces);
    }

    let (start, alignment) = (header.to_bytes()?, header.alignment());
    drop(header);
    let failed = Error::in_file(output);
    let mut file = File::create(output).map_err(&failed)?;
    file.write_all(&start).map_err(&failed)?;
    let start = start.len() as u64;
    for (offset, bytes) in constants {
        write_at(&mut file, start + offset, &bytes).map_err(&failed)?;
    }
    convert_all(&pieces, output, start, report)?;
    let length = file.metadata().map_err(&failed)?.len();
    file.set_len(length.next_multiple_of(alignment)).map_err(&failed)
}

fn layouts<'a>(
    plan: &Plan,
    weights: &[Weight<'a>],
    quantization: Quantization,
) -> Result<Vec<TensorLayout<'a>>> {
    let uniform = match quantization {
        Quantization::F32 => Some(Encoding::F32),
        Quantization::F16 => Some(Encoding::F16),
        Quantization::BF16 => Some(Encoding::BF16),
        Quantization::Q8_0 => Some(Encoding::Q8_0),
        _ => None,
    };
    let layout = |&Weight { tensor, encoding: stored, .. }: &Weight<'a>| {
        let width = tensor.shape[tensor.shape.len() - 1];
        let encoding = match uniform.unwrap_or(stored) {
            _ if tensor.precise => Encoding::F32,
            wanted if wanted.size(width).is_some() => wanted,
            _ => Encoding::F16,
        };
        let rows = tensor.shape.iter().product::<usize>() / width;
        TensorLayout { name: &tensor.name, encoding, rows, width }
    };
    let mut layouts: Vec<_> = weights.iter().map(layout).collect();
    if uniform.is_none() {
        let heads = plan.count("attention.head_count").unwrap_or(1);
        let kv_heads = plan.count("attention.head_count_kv").unwrap_or(heads);
        let shape = [plan.count("block_count").unwrap_or(0), heads, kv_heads];
        raw::choose_encodings(plan.architecture(), shape, quantization, &mut layouts)?;
    }
    Ok(layouts)
}

/// Cuts a weight, whose data goes to `start`, into pieces.
fn cut<'a>(
    weight: &'a Weight<'a>,
    layout: &TensorLayout<'_>,
    start: u64,
    pieces: &mut Vec<Piece<'a>>,
) {
    let (tensor, &TensorLayout { encoding, rows, width, .. }) = (weight.tensor, layout);
    let row_size = encoding.size(width).expect("the header took this layout");
    let source_row = weight.size() / rows as u64;
    let step = (PIECE_BYTES / source_row).max(1) as usize;
    let step = step.next_multiple_of(tensor.rotary_head.unwrap_or(1));
    let offset = |row: usize| weight.bytes.start + row.min(rows) as u64 * source_row;
    pieces.extend((0..rows).step_by(step).map(|row| Piece {
        weight,
        bytes: offset(row)..offset(row + step),
        encoding,
        target: start + row as u64 * row_size as u64,
    }));
}

fn convert_all(pieces: &[Piece<'_>], output: &Path, start: u64, report: Report<'_>) -> Result<()> {
    let next = &AtomicUsize::new(0);
    thread::scope(|scope| {
        // A worker stops when the receiver is gone.
        let (sender, finished) = mpsc::channel();
        for _ in 0..threads::default() {
            let sender = sender.clone();
            let mut file =
                File::options().write(true).open(output).map_err(Error::in_file(output))?;
            thread::Builder::new().spawn_scoped(scope, move || {
                let mut converter = Converter::default();
                while let Some(piece) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let outcome = piece.convert(&mut converter).and_then(|bytes| {
                        write_at(&mut file, start + piece.target, bytes)
                            .map_err(Error::in_file(output))
                    });
                    if sender.send(outcome.map(|()| piece.bytes.end - piece.bytes.start)).is_err() {
                        break;
                    }
                }
            })?;
        }
        drop(sender);
        let mut done = 0;
        finished.into_iter().try_for_each(|size| {
            done += size?;
            report(done)
        })
    })
}

impl Piece<'_> {
    fn convert<'a>(&self, converter: &'a mut Converter) -> Result<&'a [u8]> {
        let Weight { tensor, file: path, encoding, .. } = self.weight;
        let mut bytes = vec![0; (self.bytes.end - self.bytes.start) as usize];
        let mut file = File::open(path).map_err(Error::in_file(path))?;
        (file.seek(SeekFrom::Start(self.bytes.start)))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(Error::in_file(path))?;
        if let Some(head) = tensor.rotary_head {
            // A bias counts as a column.
            let row_size = (self.weight.size() / tensor.shape[0] as u64) as usize;
            bytes = interleave_halves(&bytes, head, row_size);
        }
        converter.convert(&bytes, *encoding, self.encoding).ok_or_else(|| {
            let (name, kind) = (&tensor.origin, self.encoding.name());
            invalid(path, format!("{name} holds values that are NaN, or too large for {kind}"))
        })
    }
}

/// transformers rotates row `i` of a head with row `i + head / 2`; the engine rotates neighbours.
fn interleave_halves(rows: &[u8], head: usize, row_size: usize) -> Vec<u8> {
    let mut mixed = Vec::with_capacity(rows.len());
    for head in rows.chunks_exact(head * row_size) {
        let (first, second) = head.split_at(head.len() / 2);
        for (one, other) in first.chunks_exact(row_size).zip(second.chunks_exact(row_size)) {
            mixed.extend_from_slice(one);
            mixed.extend_from_slice(other);
        }
    }
    mixed
}

fn write_at(file: &mut File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

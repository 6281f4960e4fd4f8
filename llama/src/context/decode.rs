//! Feeds a batch of any length to the engine, a chunk at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Context;
use super::ledger::Output;
use super::options::require;
use crate::batch::Run;
use crate::raw::{Input, Outcome};
use crate::{Batch, Error, Outputs, Result, SeqId, Token};

/// A token on its way to the engine.
struct Queued {
    seq: SeqId,
    token: Token,
    position: u32,
    output: bool,
}

/// One call of `decode`.
struct Job {
    chunk: Vec<Queued>,
    /// For each sequence, counting the chunk.
    next_positions: Vec<u32>,
    /// For each sequence, whether its earlier outputs have made way for this batch's.
    reached: Vec<bool>,
    decoded: usize,
}

impl Context {
    /// Evaluates a batch of any length. An empty one does nothing.
    ///
    /// A sequence's [`logits`](Self::logits) last until it is next decoded or edited.
    ///
    /// # Errors
    /// [`Error::CacheFull`] and [`Error::Cancelled`] say how many tokens, from the start of the
    /// batch, went in; the context carries on from there. With [`Error::InvalidToken`] or
    /// [`Error::InvalidArgument`], none did. After [`Error::Engine`], [`tokens`](Self::tokens)
    /// says what is held; if the engine ran out of memory, that can be saved but not continued.
    #[doc(alias = "llama_decode", alias = "llama_process")]
    pub fn decode(&mut self, batch: &Batch) -> Result<()> {
        self.decode_runs(batch.runs())
    }

    pub(super) fn decode_tokens(
        &mut self,
        seq: SeqId,
        tokens: &[Token],
        outputs: Outputs,
    ) -> Result<()> {
        let run = Run { sequences: &[seq], tokens, outputs };
        self.decode_runs(Some(run).filter(|_| !tokens.is_empty()).into_iter())
    }

    pub(super) fn decode_runs<'a>(
        &mut self,
        runs: impl Iterator<Item = Run<'a>> + Clone,
    ) -> Result<()> {
        self.check_runs(runs.clone())?;
        let mut job = Job {
            chunk: Vec::new(),
            next_positions: self.ledger.sequences.iter().map(|s| s.next_position()).collect(),
            reached: vec![false; self.sequences()],
            decoded: 0,
        };
        // Attention is read from one micro-batch whose tokens are in order. A recurrent state can
        // only be stopped between calls. A second micro-batch may overwrite the sliding window
        // that undoing the first would need.
        let (capturing, plain) =
            (!self.options.attention_heads.is_empty(), self.raw.has_plain_cache());
        let mut chunk_size = self.options.tokens_per_call();
        if capturing || !plain || self.model.sliding_window().is_some() {
            chunk_size = chunk_size.min(self.options.micro_batch_size);
        }
        chunk_size = chunk_size.min(self.raw.batch_limit());

        for run in runs {
            let (seq, others) = (run.sequences[0], &run.sequences[1..]);
            let alone = !others.is_empty() || (capturing && !plain);
            if alone {
                self.flush(&mut job)?;
            }
            let before = job.decoded;
            let mut result = self.queue_run(&mut job, run, chunk_size);
            if alone {
                result = result.and_then(|()| self.flush(&mut job));
            }
            // Shared tokens are evaluated for one sequence and then copied, also after an early stop.
            for &other in others.iter().filter(|_| job.decoded > before) {
                self.kv_cache().copy(seq, other, ..)?;
            }
            for other in others {
                job.next_positions[other.0 as usize] = job.next_positions[seq.0 as usize];
                job.reached[other.0 as usize] = true;
            }
            result?;
        }
        self.flush(&mut job)
    }

    /// Finds every mistake in a batch before any of it is evaluated.
    fn check_runs<'a>(&self, runs: impl Iterator<Item = Run<'a>>) -> Result<()> {
        let held = &self.ledger.sequences;
        // For each sequence: the last run that continues it, and its next position after that.
        let mut ends: Vec<_> = held.iter().map(|s| (None, s.next_position() as usize)).collect();
        for (number, run) in runs.enumerate() {
            run.tokens.iter().try_for_each(|&token| self.model.vocab().check(token))?;
            require(!run.sequences.is_empty(), || "shared tokens need a sequence".to_owned())?;
            let first = self.index(run.sequences[0])?;
            let last_run = ends[first].0;
            for &seq in run.sequences {
                let index = self.index(seq)?;
                require(ends[index].0 != Some(number), || {
                    format!("sequence {seq} is named twice")
                })?;
                let same_past = index == first
                    || (ends[index].0 == last_run
                        && (last_run.is_some() || held[index].cells == held[first].cells));
                require(same_past, || {
                    format!("sequences {first} and {seq} cannot share tokens: their pasts differ")
                })?;
                ends[index] = (Some(number), ends[index].1 + run.tokens.len());
                let limit = self.position_limit();
                require(ends[index].1 <= limit, || {
                    format!("sequence {seq} would pass the {limit} positions that the model has")
                })?;
            }
        }
        Ok(())
    }

    fn queue_run(&mut self, job: &mut Job, run: Run<'_>, chunk_size: usize) -> Result<()> {
        let seq = run.sequences[0];
        for (index, &token) in run.tokens.iter().enumerate() {
            if job.chunk.len() == chunk_size.min(self.free_cells()) {
                self.flush(job)?;
                if self.free_cells() == 0 {
                    return Err(Error::CacheFull { decoded: job.decoded });
                }
            }
            let output = match run.outputs {
                Outputs::None => false,
                Outputs::Last => index + 1 == run.tokens.len(),
                Outputs::All => true,
            };
            let next = &mut job.next_positions[seq.0 as usize];
            job.chunk.push(Queued { seq, token, position: *next, output });
            *next += 1;
        }
        Ok(())
    }

    /// Evaluates the chunk: afterwards the engine and the ledger hold all of it, or none.
    fn flush(&mut self, job: &mut Job) -> Result<()> {
        if job.chunk.is_empty() {
            return Ok(());
        }
        if self.cancelled.swap(false, Ordering::Relaxed) {
            return Err(Error::Cancelled { decoded: job.decoded });
        }
        let start = Instant::now();
        let outputs = self.evaluate(&job.chunk, job.decoded);
        let mut outputs =
            outputs.or_else(|error| self.undo(&job.chunk, &error).and(Err(error)))?.into_iter();

        let (count, timings) = (job.chunk.len(), &mut self.timings);
        let (tokens, time) = match count {
            1 => (&mut timings.decoded_tokens, &mut timings.decoding_time),
            _ => (&mut timings.prompt_tokens, &mut timings.prompt_time),
        };
        *tokens += count as u64;
        *time += start.elapsed();
        job.decoded += count;

        for queued in job.chunk.drain(..) {
            let index = queued.seq.0 as usize;
            self.ledger.push(index, queued.token, queued.position, None);
            let kept = &mut self.ledger.sequences[index].outputs;
            if !std::mem::replace(&mut job.reached[index], true) {
                let unshared = kept.drain(..).filter_map(|(_, output)| Arc::into_inner(output));
                let room = job.reached.len() - self.spare_logits.len();
                self.spare_logits.extend(unshared.map(|output| output.logits).take(room));
            }
            if queued.output {
                kept.extend(outputs.next().map(|output| (queued.position, Arc::new(output))));
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, chunk: &[Queued], decoded: usize) -> Result<Vec<Output>> {
        self.raw.start_batch();
        for queued in chunk {
            self.raw.queue(
                queued.seq,
                Input::Token(queued.token),
                queued.position,
                queued.output,
            )?;
        }
        // A recurrent state that is stopped halfway is lost.
        let stop = self.raw.has_plain_cache().then_some(&self.cancelled);
        let heads = &self.options.attention_heads;
        let (outcome, attention) = if heads.is_empty() || !chunk.iter().any(|queued| queued.output)
        {
            (self.raw.process(stop)?, Vec::new())
        } else {
            self.raw.process_with_attention(stop, heads, |index| chunk[index].position)?
        };
        match outcome {
            Outcome::Done => {}
            Outcome::NoRoom => return Err(Error::CacheFull { decoded }),
            Outcome::Stopped => {
                self.cancelled.store(false, Ordering::Relaxed);
                return Err(Error::Cancelled { decoded });
            }
        }
        let mut attention = attention.into_iter();
        let copy = |index| {
            let row = self.raw.output(index)?;
            self.saw_nan |= row[0].is_nan();
            let mut logits =
                self.spare_logits.pop().map_or_else(|| crate::reserve(row.len()), Ok)?;
            logits.clear();
            logits.extend_from_slice(row);
            Ok(Output { logits, attention: attention.next() })
        };
        (0..chunk.len()).filter(|&index| chunk[index].output).map(copy).collect()
    }

    /// Takes whatever part of a failed chunk got into the engine out again.
    fn undo(&mut self, chunk: &[Queued], error: &Error) -> Result<()> {
        if matches!(error, Error::CacheFull { .. }) {
            return Ok(());
        }
        let mut sequences: Vec<_> = chunk.iter().map(|queued| queued.seq).collect();
        sequences.sort_unstable();
        sequences.dedup();
        for seq in sequences {
            if self.raw.has_plain_cache() {
                self.raw.remove(seq, self.sequence(seq)?.next_position()..u32::MAX)?;
            } else {
                self.kv_cache().clear_sequence(seq)?;
            }
        }
        Ok(())
    }
}

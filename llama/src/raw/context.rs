use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use llama_sys as sys;

use super::threadpool::ThreadPool;
use super::{Adapter, Model, catch, is_out_of_memory, logged_failure};
use crate::{CacheType, ContextOptions, Error, Pooling, Result, RopeScaling, SeqId, Token};

/// A request to stop, which any thread may make.
pub type Signal = Arc<AtomicBool>;

pub struct Context {
    pointer: NonNull<sys::llama_context>,
    /// Null only while the context is being built.
    batch: *mut sys::llama_batch_ext,
    pub(super) sequences: usize,
    readout: Readout,
    /// For each token of the batch: its sequence, and whether it has an output.
    queued: Vec<(SeqId, bool)>,
    /// Whether the engine holds the outputs of `queued`.
    processed: bool,
    /// After a failed allocation the scheduler keeps its plan, with no buffer behind it.
    broken: bool,
    /// Rotating BF16 keys aborts. Quantised ones crash or come out wrong at many head sizes.
    pub(super) keys_are_floats: bool,
    pub(super) shift_pending: bool,
    /// The last is attached. The engine pauses the one before at its next graph, so that stays.
    pools: Vec<ThreadPool>,
    /// Whether a graph may have run on the last pool.
    pub(super) pool_seen: bool,
    adapters: Vec<Arc<Adapter>>,
    pub(super) model: Arc<Model>,
}

// SAFETY: a context is tied to no thread. It is not `Sync`: its getters reorder buffers.
unsafe impl Send for Context {}

/// What a context gives for its input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readout {
    Logits,
    /// An embedding for each token.
    Tokens,
    /// An embedding for each sequence.
    Pooled(Pooling),
    /// The classifier's output for each sequence.
    Scores,
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Token(Token),
    /// In place of a token's embedding.
    Row(&'a [f32]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    NoRoom,
    Stopped,
}

impl Context {
    /// `options` have passed `ContextOptions::check`.
    pub fn new(
        model: &Arc<Model>,
        options: &ContextOptions,
        capacity: usize,
        readout: Readout,
    ) -> Result<Self> {
        let on_gpu = model.facts()?.gpu_layers > 0;
        let start = |options: &ContextOptions| {
            let params = parameters(options, capacity, readout);
            // A YaRN context rewrites the model's trained length.
            let yarn = matches!(options.rope_scaling, Some(RopeScaling::Yarn { .. }));
            let _locks = (yarn.then(|| model.writing()), (!yarn).then(|| model.reading()));
            // SAFETY: the model has weights, and the barrier turns a failed check into an error.
            let pointer = catch(|out| unsafe {
                sys::try_llama_init_from_model(out, model.as_ptr(), params)
            })?;
            NonNull::new(pointer).ok_or_else(logged_failure)
        };
        let pointer = match start(options) {
            Err(error) if on_gpu && options.cache_on_gpu.is_none() && is_out_of_memory(&error) => {
                tracing::warn!("the cache stays in host memory, since the GPU is full: {error}");
                start(&options.clone().cache_on_gpu(false))
            }
            outcome => outcome,
        };
        let pointer = pointer.map_err(|error| match error {
            Error::Engine(ref reason) if on_gpu && is_out_of_memory(&error) => Error::Engine(format!(
                "{reason}; name this context in `ModelOptions::room_for`, or put fewer layers on the GPU"
            )),
            other => other,
        })?;
        let mut context = Self {
            pointer,
            batch: ptr::null_mut(),
            sequences: options.sequences,
            readout,
            queued: Vec::new(),
            processed: false,
            broken: false,
            keys_are_floats: matches!(options.key_type, CacheType::F16 | CacheType::F32),
            shift_pending: false,
            pools: Vec::new(),
            pool_seen: false,
            adapters: Vec::new(),
            model: Arc::clone(model),
        };
        // SAFETY: the context is alive.
        context.batch =
            catch(|out| unsafe { sys::try_llama_batch_ext_init(out, pointer.as_ptr()) })?;
        let (decoding, prompt) = options.thread_counts();
        context.set_threads(decoding, prompt)?;
        Ok(context)
    }

    pub(super) fn as_ptr(&self) -> *mut sys::llama_context {
        self.pointer.as_ptr()
    }

    pub fn is_causal(&self) -> bool {
        // SAFETY: the context is alive.
        unsafe { sys::llama_get_causal_attn(self.as_ptr()) }
    }

    /// The size of the cache, which the engine rounds up.
    pub fn cells(&self) -> usize {
        // SAFETY: the context is alive.
        unsafe { sys::llama_n_ctx_seq(self.as_ptr()) as usize }
    }

    /// The most tokens that one batch can take.
    pub fn batch_limit(&self) -> usize {
        // SAFETY: the context is alive.
        unsafe { sys::llama_n_batch(self.as_ptr()) as usize }
    }

    pub fn set_threads(&mut self, decoding: usize, prompt: usize) -> Result<()> {
        let most = crate::threads::checked(decoding)?.max(crate::threads::checked(prompt)?);
        if self.pools.last().is_none_or(|pool| pool.threads < most) {
            let pool = ThreadPool::new(most)?;
            // SAFETY: the pool is kept for as long as the engine can know it.
            unsafe {
                sys::llama_attach_threadpool(self.as_ptr(), pool.pointer.as_ptr(), ptr::null_mut())
            };
            if !std::mem::take(&mut self.pool_seen) {
                self.pools.pop();
            }
            self.pools.push(pool);
        }
        // SAFETY: both counts are positive, and within the pool's.
        unsafe { sys::llama_set_n_threads(self.as_ptr(), decoding as i32, prompt as i32) };
        Ok(())
    }

    pub fn set_adapters(
        &mut self,
        adapters: Vec<Arc<Adapter>>,
        mut scales: Vec<f32>,
    ) -> Result<()> {
        if adapters.iter().any(|adapter| !Arc::ptr_eq(&adapter.model, &self.model)) {
            return Err(Error::InvalidArgument("the adapter was loaded for another model".into()));
        }
        scales.resize(adapters.len(), 0.0);
        let mut pointers: Vec<_> =
            adapters.iter().map(|adapter| adapter.pointer.as_ptr()).collect();
        // After a failure the engine may hold any of the old or the new ones.
        self.adapters.extend(adapters.iter().cloned());
        let (list, count) = (pointers.as_mut_ptr(), pointers.len());
        // SAFETY: both lists have `count` entries, and `self.adapters` keeps the adapters alive.
        catch(|out| unsafe {
            sys::try_llama_set_adapters_lora(out, self.as_ptr(), list, count, scales.as_mut_ptr())
        })?;
        self.adapters = adapters;
        Ok(())
    }

    /// `rows` has one row for each layer but the first. Empty turns steering off.
    pub fn set_control_vector(&mut self, rows: &[f32]) -> Result<()> {
        let facts = self.model.facts()?;
        let data = if rows.is_empty() { ptr::null() } else { rows.as_ptr() };
        let (width, last) = (facts.width as i32, facts.layers.len() as i32 - 1);
        // SAFETY: the engine reads no further than the length that it is given.
        let status = catch(|out| unsafe {
            sys::try_llama_set_adapter_cvec(out, self.as_ptr(), data, rows.len(), width, 1, last)
        })?;
        if status == 0 { Ok(()) } else { Err(logged_failure()) }
    }

    pub fn start_batch(&mut self) {
        self.queued.clear();
        self.processed = false;
        // SAFETY: the batch is alive.
        unsafe { sys::llama_batch_ext_clear(self.batch) }
    }

    pub fn queue(
        &mut self,
        seq: SeqId,
        input: Input<'_>,
        position: u32,
        output: bool,
    ) -> Result<()> {
        let (batch, id, facts) = (self.batch, self.seq(seq)?, self.model.facts()?);
        let index = match input {
            _ if position as usize >= facts.position_limit() => -1,
            Input::Token(token) => {
                // SAFETY: the engine checks the token, and that the batch has room.
                catch(|out| unsafe {
                    sys::try_llama_batch_ext_add_token(out, batch, id, token.0 as i32)
                })?
            }
            Input::Row(row) => {
                let row = sys::llama_embd { data: row.as_ptr(), n_rows: 1, n_embd: row.len() };
                // SAFETY: the engine checks the row's length, and copies it.
                catch(|out| unsafe { sys::try_llama_batch_ext_add_embd(out, batch, id, row) })?
            }
        };
        if index < 0 {
            // A refused token stays in the engine's batch, half filled in.
            self.start_batch();
            return Err(Error::Engine(format!("it refused the token at position {position}")));
        }
        // SAFETY: the index is the new token's. A model reads at most four positions for it.
        unsafe {
            sys::llama_batch_ext_set_pos(batch, index, [position as i32; 4].as_ptr());
            sys::llama_batch_ext_set_output_logits(batch, index, output);
        }
        self.queued.push((seq, output));
        self.processed = false;
        Ok(())
    }

    /// Evaluates the queued tokens. While `stop` is set, the CPU back end gives up.
    pub fn process(&mut self, stop: Option<&Signal>) -> Result<Outcome> {
        self.check_whole()?;
        self.apply_shift()?;
        let kind = match self.model.facts()?.has_encoder {
            true => sys::LLAMA_PROCESS_TYPE_ENCODE,
            false => sys::LLAMA_PROCESS_TYPE_DECODE,
        };
        let (context, batch) = (self.as_ptr(), self.batch);
        let _reading = self.model.reading();
        // SAFETY: the batch is this context's own. The callback is gone before `stop` can be.
        let status = unsafe {
            if let Some(stop) = stop {
                sys::llama_set_abort_callback(
                    context,
                    Some(is_set),
                    Arc::as_ptr(stop).cast_mut().cast(),
                );
            }
            let status = catch(|out| sys::try_llama_process(out, context, kind, batch));
            sys::llama_set_abort_callback(context, None, ptr::null_mut());
            status
        };
        (self.processed, self.pool_seen) = (matches!(status, Ok(0)), true);
        self.broken = !matches!(status, Ok(-1..));
        if self.processed {
            self.pools.drain(..self.pools.len() - 1);
        }
        match status? {
            0 => Ok(Outcome::Done),
            1 => Ok(Outcome::NoRoom),
            2 => Ok(Outcome::Stopped),
            _ => Err(logged_failure()),
        }
    }

    /// The logits of a queued token; its embedding, in a context that does not pool.
    pub fn output(&mut self, index: usize) -> Result<&[f32]> {
        let (context, facts) = (self.as_ptr(), self.model.facts()?);
        let (get, length): (unsafe extern "C" fn(_, _, _) -> _, _) = match self.readout {
            _ if !self.processed || !matches!(self.queued.get(index), Some((_, true))) => {
                return Err(no_output());
            }
            Readout::Logits => (sys::try_llama_get_logits_ith, facts.vocab_size),
            Readout::Tokens => (sys::try_llama_get_embeddings_ith, facts.output_width),
            Readout::Pooled(_) | Readout::Scores => return Err(no_output()),
        };
        // SAFETY: the token had an output, of this length, which stays until the next `&mut` call.
        unsafe { floats(catch(|out| get(out, context, index as i32))?, length) }
    }

    /// The pooled output of a sequence of the batch.
    pub fn pooled(&mut self, seq: SeqId) -> Result<&[f32]> {
        let (context, id, facts) = (self.as_ptr(), self.seq(seq)?, self.model.facts()?);
        let length = match self.readout {
            Readout::Scores if self.processed => facts.classes,
            Readout::Pooled(_) if self.processed => facts.output_width,
            _ => return Err(no_output()),
        };
        // SAFETY: a pooled output has this length, and stays until the next `&mut` call.
        unsafe { floats(catch(|out| sys::try_llama_get_embeddings_seq(out, context, id))?, length) }
    }

    pub(super) fn check_whole(&self) -> Result<()> {
        if self.broken {
            return Err(Error::Engine(
                "an earlier failure left this context unable to evaluate; start another".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn queued(&self) -> &[(SeqId, bool)] {
        &self.queued
    }

    /// The engine's id for a sequence. It aborts on one that is out of range.
    pub(super) fn seq(&self, seq: SeqId) -> Result<i32> {
        seq.check(self.sequences).map(|index| index as i32)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this is their only owner. The pools, adapters and model are dropped afterwards.
        unsafe {
            sys::llama_batch_ext_free(self.batch);
            sys::llama_free(self.as_ptr());
        }
    }
}

pub(super) fn parameters(
    options: &ContextOptions,
    capacity: usize,
    readout: Readout,
) -> sys::llama_context_params {
    // SAFETY: it has no preconditions.
    let mut params = unsafe { sys::llama_context_default_params() };
    // The engine aborts when any of the three sizes is below the number of sequences.
    let size = |size: usize| size.max(options.sequences) as u32;
    params.n_ctx = size(capacity);
    params.n_batch = size(options.tokens_per_call());
    params.n_ubatch = size(options.micro_batch_size);
    params.n_seq_max = options.sequences as u32;
    // Separate caches copy lazily and only whole, and a short window cache cannot rewind.
    (params.kv_unified, params.swa_full) = (true, true);
    params.type_k = options.key_type.ggml_type();
    params.type_v = options.value_type.ggml_type();
    params.offload_kqv = options.cache_on_gpu.unwrap_or(true);
    params.flash_attn_type = match options.flash_attention {
        None => sys::LLAMA_FLASH_ATTN_TYPE_AUTO,
        Some(true) => sys::LLAMA_FLASH_ATTN_TYPE_ENABLED,
        Some(false) => sys::LLAMA_FLASH_ATTN_TYPE_DISABLED,
    };
    params.rope_freq_base = options.rope_base.unwrap_or(0.0);
    match options.rope_scaling {
        None => {}
        Some(RopeScaling::Off) => params.rope_scaling_type = sys::LLAMA_ROPE_SCALING_TYPE_NONE,
        Some(RopeScaling::Linear { factor }) => {
            params.rope_scaling_type = sys::LLAMA_ROPE_SCALING_TYPE_LINEAR;
            params.rope_freq_scale = factor.recip();
        }
        Some(RopeScaling::Yarn { factor, original_length }) => {
            params.rope_scaling_type = sys::LLAMA_ROPE_SCALING_TYPE_YARN;
            params.rope_freq_scale = factor.recip();
            params.yarn_orig_ctx = original_length;
        }
    }
    params.embeddings = readout != Readout::Logits;
    params.pooling_type = match readout {
        Readout::Logits | Readout::Tokens => sys::LLAMA_POOLING_TYPE_NONE,
        Readout::Pooled(Pooling::Mean) => sys::LLAMA_POOLING_TYPE_MEAN,
        Readout::Pooled(Pooling::First) => sys::LLAMA_POOLING_TYPE_CLS,
        Readout::Pooled(Pooling::Last) => sys::LLAMA_POOLING_TYPE_LAST,
        Readout::Scores => sys::LLAMA_POOLING_TYPE_RANK,
    };
    params
}

fn no_output() -> Error {
    Error::NoOutput("the engine gave no such output".into())
}

/// # Safety
/// `start` is null, or the first of `length` floats that nothing writes during `'a`.
unsafe fn floats<'a>(start: *const f32, length: usize) -> Result<&'a [f32]> {
    if start.is_null() {
        return Err(no_output());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

unsafe extern "C" fn is_set(flag: *mut c_void) -> bool {
    // SAFETY: `process` passes a flag that outlives the call.
    unsafe { &*flag.cast::<AtomicBool>() }.load(Ordering::Relaxed)
}

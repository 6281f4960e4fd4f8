mod backend;
mod batch_backend;
mod decode;
mod kv_cache;
mod ledger;
mod options;
mod outputs;
mod state;
mod steering;

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use kv_cache::KvCache;
use ledger::{Ledger, Sequence};
pub use options::{CacheType, ContextOptions, RopeScaling};
use steering::Steering;

use crate::{Error, Model, Result, SeqId, Token, raw};

/// Evaluates tokens with a model, and remembers them in its cache.
///
/// It keeps its model alive, and can move to another thread. Contexts of one model run at the same
/// time without waiting for each other.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// use llama::{Batch, Context, ContextOptions, Model, SeqId};
///
/// let model = Model::load("model.gguf")?;
/// let mut context = Context::new(&model, ContextOptions::default().capacity(2048))?;
/// context.decode(Batch::new().push(SeqId(0), &model.vocab().encode("Hello")?))?;
/// let logits: &[f32] = context.logits(SeqId(0))?;
/// # Ok::<(), llama::Error>(())
/// ```
#[doc(alias = "llama_context")]
#[doc(alias = "llama_free")]
pub struct Context {
    raw: raw::Context,
    model: Model,
    options: ContextOptions,
    /// `None` for a purely recurrent model.
    capacity: Option<usize>,
    ledger: Ledger,
    steering: Steering,
    /// A NaN in an unused cell still reaches the logits, until the cache is zeroed.
    saw_nan: bool,
    /// Outdated rows, at most one for each sequence. Freed, they would go back to the system and be
    /// faulted in again at every step.
    spare_logits: Vec<Vec<f32>>,
    cancelled: raw::Signal,
    timings: Timings,
}

/// Stops a context's [`decode`](Context::decode) from any thread.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// # use llama::{Batch, Error, SeqId, Token};
/// let handle = context.cancel_handle();
/// std::thread::spawn(move || handle.cancel()).join().unwrap();
/// let result = context.decode(Batch::new().push(SeqId(0), &[Token(7); 100]));
/// assert!(matches!(result, Err(Error::Cancelled { .. })));
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "llama_set_abort_callback")]
pub struct CancelHandle(raw::Signal);

impl CancelHandle {
    /// Makes the running decode return [`Error::Cancelled`] within one micro-batch. If none is
    /// running, or it finishes first, the next one does. Later ones run as usual.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Withdraws a request that no decode has seen yet.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// The work that a context has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "llama_perf_context")]
pub struct Timings {
    /// Tokens that were evaluated several at a time.
    pub prompt_tokens: u64,
    /// The time that those took.
    pub prompt_time: Duration,
    /// Tokens that were evaluated one at a time.
    pub decoded_tokens: u64,
    /// The time that those took.
    pub decoding_time: Duration,
}

impl Context {
    /// Starts an empty context.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] names a bad option; [`Error::Unsupported`] for a model that does
    /// not generate token by token; [`Error::Engine`] when memory runs out.
    #[doc(alias = "llama_init_from_model")]
    pub fn new(model: &Model, mut options: ContextOptions) -> Result<Self> {
        let facts = model.facts();
        let capacity = options.check(facts)?;
        let raw = raw::Context::new(model.raw(), &options, capacity, raw::Readout::Logits)?;
        let headless = facts.has_encoder || model.architecture() == "llama-embed";
        if headless || facts.diffusion || !raw.has_memory() || !raw.is_causal() {
            return Err(Error::Unsupported(format!(
                "this {} model does not generate text token by token; \
                 an encoder goes to `Embedder` or `Reranker`",
                model.architecture()
            )));
        }
        let heads = std::mem::take(&mut options.attention_heads);
        let mut context = Self {
            raw,
            model: model.clone(),
            capacity: (!facts.recurrent).then_some(capacity),
            ledger: Ledger::new(options.sequences),
            options,
            steering: Steering::default(),
            saw_nan: false,
            spare_logits: Vec::new(),
            cancelled: raw::Signal::default(),
            timings: Timings::default(),
        };
        context.set_attention_heads(heads)?;
        Ok(context)
    }

    /// Its model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// How many tokens it can hold, for all sequences together. `None` for a purely recurrent
    /// model, which has no limit.
    #[doc(alias = "llama_n_ctx")]
    pub fn capacity(&self) -> Option<usize> {
        self.capacity
    }

    /// The number of sequences.
    #[doc(alias = "llama_n_seq_max")]
    pub fn sequences(&self) -> usize {
        self.ledger.sequences.len()
    }

    /// The tokens that a sequence holds, in order.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] when there is no such sequence.
    pub fn tokens(&self, sequence: SeqId) -> Result<&[Token]> {
        Ok(&self.sequence(sequence)?.tokens)
    }

    /// Inspects and edits what it holds.
    #[doc(alias = "llama_get_memory")]
    pub fn kv_cache(&mut self) -> KvCache<'_> {
        KvCache::new(self)
    }

    /// The number of threads for one token at a time.
    pub fn threads(&self) -> usize {
        self.options.thread_counts().0
    }

    /// The number of threads for several tokens at a time.
    pub fn prompt_threads(&self) -> usize {
        self.options.thread_counts().1
    }

    /// Changes the number of threads, for prompts too.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless it is 1 to 512.
    #[doc(alias = "llama_set_n_threads")]
    pub fn set_threads(&mut self, threads: usize) -> Result<()> {
        self.raw.set_threads(threads, threads)?;
        (self.options.threads, self.options.prompt_threads) = (Some(threads), None);
        Ok(())
    }

    /// Changes the number of threads for several tokens at a time.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless it is 1 to 512.
    pub fn set_prompt_threads(&mut self, threads: usize) -> Result<()> {
        self.raw.set_threads(self.threads(), threads)?;
        self.options.prompt_threads = Some(threads);
        Ok(())
    }

    /// A handle with which another thread can stop a decode.
    pub fn cancel_handle(&self) -> CancelHandle {
        CancelHandle(self.cancelled.clone())
    }

    /// The work done since it was created, or since [`reset_timings`](Self::reset_timings).
    pub fn timings(&self) -> Timings {
        self.timings
    }

    /// Sets the timings to zero.
    pub fn reset_timings(&mut self) {
        self.timings = Timings::default();
    }

    fn index(&self, sequence: SeqId) -> Result<usize> {
        sequence.check(self.sequences())
    }

    fn sequence(&self, sequence: SeqId) -> Result<&Sequence> {
        Ok(&self.ledger.sequences[self.index(sequence)?])
    }

    fn free_cells(&self) -> usize {
        self.capacity
            .map_or(usize::MAX, |capacity| capacity.saturating_sub(self.ledger.used_cells()))
    }

    fn position_limit(&self) -> usize {
        self.model.facts().position_limit()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("model", &self.model)
            .field("capacity", &self.capacity)
            .field("sequences", &self.sequences())
            .finish_non_exhaustive()
    }
}

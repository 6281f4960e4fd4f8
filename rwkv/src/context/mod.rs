mod backend;

use std::fmt;

use engine_support::threads;
use ndarray::ArrayView2;

use crate::{Error, Model, Result, State, Token, raw};

/// The threads and working memory that evaluate a model.
///
/// It advances any number of [`State`]s, which you own. Evaluating in place reuses its buffers
/// while calls keep the same shape. Contexts of one model may run on different threads at once.
///
/// For a [`Session`](crate::Session) or a chat it also holds a state of its own, which the methods
/// here do not touch.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # use rwkv::{Context, ContextOptions, Model, State};
/// # let model = Model::load("model.bin")?;
/// let mut context = Context::new(&model, ContextOptions::default())?;
/// let tokens = model.tokenizer()?.encode("Hello")?;
/// let logits = context.eval(&tokens, &mut State::new(&model))?;
/// assert_eq!(logits.len(), model.vocab_size());
/// # Ok::<(), rwkv::Error>(())
/// ```
#[doc(alias = "rwkv_context")]
pub struct Context {
    raw: raw::Context,
    model: Model,
    logits: Vec<f32>,
    text: Option<backend::Text>,
}

/// How to set up a [`Context`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextOptions {
    threads: Option<usize>,
}

impl ContextOptions {
    /// The number of threads. The default is the physical cores that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }
}

impl Context {
    /// Makes a context, which shares the model's weights.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless there are 1 to 512 threads.
    #[doc(alias = "rwkv_clone_context")]
    pub fn new(model: &Model, options: ContextOptions) -> Result<Self> {
        let raw = raw::Context::new(model.raw(), options.threads.unwrap_or_else(threads::default))?;
        Ok(Self { raw, model: model.clone(), logits: Vec::new(), text: None })
    }

    /// The model that it evaluates.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Advances `state` by any number of tokens, and returns the logits after the last.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for no tokens, [`Error::InvalidToken`], or
    /// [`Error::StateMismatch`] for another model's state; the state is then unchanged.
    /// After [`Error::Engine`], when memory runs out, it may have taken some of the tokens.
    #[doc(alias = "rwkv_eval", alias = "rwkv_eval_sequence")]
    #[doc(alias = "rwkv_eval_sequence_in_chunks")]
    pub fn eval(&mut self, tokens: &[Token], state: &mut State) -> Result<&[f32]> {
        let logits = room(&mut self.logits, self.model.vocab_size())?;
        self.raw.eval(tokens, state.values_for(&self.model)?, Some(logits))?;
        Ok(logits)
    }

    /// As [`eval`](Self::eval), without the work of computing logits.
    ///
    /// # Errors
    /// As `eval`.
    pub fn advance(&mut self, tokens: &[Token], state: &mut State) -> Result<()> {
        self.raw.eval(tokens, state.values_for(&self.model)?, None)
    }

    /// As [`eval`](Self::eval), into a new state.
    ///
    /// # Errors
    /// As `eval`.
    pub fn eval_from(&mut self, tokens: &[Token], state: &State) -> Result<(State, &[f32])> {
        let mut next = state.clone();
        let logits = self.eval(tokens, &mut next)?;
        Ok((next, logits))
    }

    /// Advances each state by its own token, and returns a row of logits for each.
    ///
    /// The weights are read once for many states, so this is much faster than a call for each.
    ///
    /// ```
    /// # let _files = tiny_models::enter_samples();
    /// # use rwkv::{Context, ContextOptions, Model, State, Token};
    /// # let model = Model::load("model.bin")?;
    /// # let mut context = Context::new(&model, ContextOptions::default())?;
    /// let mut states = vec![State::new(&model); 2];
    /// let logits = context.eval_batch(&[Token(34), Token(105)], &mut states)?;
    /// assert_eq!(logits.dim(), (2, model.vocab_size()));
    /// # Ok::<(), rwkv::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`eval`](Self::eval); [`Error::InvalidArgument`] also when the counts differ.
    #[doc(alias = "rwkv_eval_batch")]
    pub fn eval_batch<'a>(
        &mut self,
        tokens: &[Token],
        states: impl IntoIterator<Item = &'a mut State>,
    ) -> Result<ArrayView2<'_, f32>> {
        let shape = (tokens.len(), self.model.vocab_size());
        let logits = room(&mut self.logits, shape.0.saturating_mul(shape.1))?;
        let states = states.into_iter().map(|state| state.values_for(&self.model));
        self.raw.eval_batch(tokens, states, Some(logits))?;
        Ok(ArrayView2::from_shape(shape, logits).expect("there is a row for each token"))
    }

    /// As [`eval_batch`](Self::eval_batch), without the work of computing logits.
    ///
    /// # Errors
    /// As `eval_batch`.
    pub fn advance_batch<'a>(
        &mut self,
        tokens: &[Token],
        states: impl IntoIterator<Item = &'a mut State>,
    ) -> Result<()> {
        let states = states.into_iter().map(|state| state.values_for(&self.model));
        self.raw.eval_batch(tokens, states, None)
    }
}

/// The first `length` floats of a buffer that only grows.
fn room(buffer: &mut Vec<f32>, length: usize) -> Result<&mut [f32]> {
    if buffer.len() < length {
        buffer.try_reserve(length - buffer.len()).map_err(|e| Error::Engine(e.to_string()))?;
        buffer.resize(length, 0.0);
    }
    Ok(&mut buffer[..length])
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("model", &self.model).finish_non_exhaustive()
    }
}

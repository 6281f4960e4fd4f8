use std::ptr::null_mut;
use std::sync::Arc;

use rwkv_sys as sys;

use super::{Failure, Handle, Model};
use crate::{Error, Result, Token};

/// Upstream's graph grows with each token of a call, and it aborts once that is too large.
const CHUNK: usize = if sys::BUNDLED { usize::MAX } else { 8 };

pub struct Context {
    handle: Handle,
    model: Arc<Model>,
    /// A batch's states. It is kept only for its capacity.
    batch: Vec<*mut f32>,
}

// SAFETY: the pointers in `batch` are used only during the call that stores them.
unsafe impl Send for Context {}

impl Context {
    pub fn new(model: &Arc<Model>, threads: usize) -> Result<Self> {
        let threads = engine_support::threads::checked(threads)? as u32;
        // SAFETY: the root is valid and locked, and the result is null or new.
        let handle =
            unsafe { Handle::new(|| sys::rwkv_clone_context(model.lock().pointer(), threads)) }?;
        Ok(Self { handle, model: model.clone(), batch: Vec::new() })
    }

    /// Advances a state by some tokens.
    pub fn eval(
        &mut self,
        tokens: &[Token],
        state: &mut [f32],
        logits: Option<&mut [f32]>,
    ) -> Result<()> {
        let logits = self.check(tokens, logits, 1)?;
        assert_eq!(state.len(), self.model.sizes.state);
        // SAFETY: the lengths have been checked.
        unsafe { self.run(tokens, state.as_mut_ptr(), logits) }
    }

    /// Advances each state by its own token. After an error in `states`, none has changed.
    pub fn eval_batch<'a>(
        &mut self,
        tokens: &[Token],
        states: impl Iterator<Item = Result<&'a mut [f32]>>,
        logits: Option<&mut [f32]>,
    ) -> Result<()> {
        let logits = self.check(tokens, logits, tokens.len())?;
        self.batch.clear();
        for state in states {
            let state = state?;
            assert_eq!(state.len(), self.model.sizes.state);
            self.batch.push(state.as_mut_ptr());
        }
        if self.batch.len() != tokens.len() {
            let (tokens, states) = (tokens.len(), self.batch.len());
            let reason = format!("a batch needs a token for each state, not {tokens} for {states}");
            return Err(Error::InvalidArgument(reason));
        }
        if sys::BUNDLED {
            let (context, ids) = (self.handle.pointer(), tokens.as_ptr().cast());
            // SAFETY: the lengths have been checked, and the states are distinct and still borrowed.
            let done = unsafe {
                sys::rwkv_eval_batch(context, ids, tokens.len(), self.batch.as_ptr(), logits)
            };
            return done.then_some(()).ok_or_else(|| Failure::take(Some(&mut self.handle)).into());
        }
        let stride = if logits.is_null() { 0 } else { self.model.sizes.vocab };
        for (index, &token) in tokens.iter().enumerate() {
            // SAFETY: as above, and there is a row of logits for each token.
            unsafe { self.run(&[token], self.batch[index], logits.add(index * stride)) }?;
        }
        Ok(())
    }

    /// Returns where the engine may write `rows` rows of logits, or null.
    fn check(&self, tokens: &[Token], logits: Option<&mut [f32]>, rows: usize) -> Result<*mut f32> {
        if tokens.is_empty() {
            return Err(Error::InvalidArgument("there are no tokens to evaluate".into()));
        }
        Token::check_all(tokens, self.model.sizes.vocab)?;
        Ok(logits.map_or(null_mut(), |logits| {
            assert_eq!(Some(logits.len()), rows.checked_mul(self.model.sizes.vocab));
            logits.as_mut_ptr()
        }))
    }

    /// # Safety
    /// `state`, and `logits` unless it is null, are writable and of the model's lengths.
    unsafe fn run(&mut self, tokens: &[Token], state: *mut f32, logits: *mut f32) -> Result<()> {
        let context = self.handle.pointer();
        let mut chunks = tokens.chunks(CHUNK).peekable();
        while let Some(chunk) = chunks.next() {
            let logits = if chunks.peek().is_none() { logits } else { null_mut() };
            // Upstream's clones give wrong logits when they run at once.
            let _turn = (!sys::BUNDLED).then(|| self.model.lock());
            // SAFETY: the caller's promise. A `Token` is a `u32`, and a state may be its own output.
            let done = unsafe {
                match chunk {
                    [token] => sys::rwkv_eval(context, token.0, state, state, logits),
                    _ => {
                        let ids = chunk.as_ptr().cast();
                        sys::rwkv_eval_sequence(context, ids, chunk.len(), state, state, logits)
                    }
                }
            };
            if !done {
                return Err(Failure::take(Some(&mut self.handle)).into());
            }
        }
        Ok(())
    }
}

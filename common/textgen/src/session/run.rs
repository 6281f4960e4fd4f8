//! The generation loop on one backend, which sessions and chats share.

use std::time::Instant;

use super::Session;
use crate::lookahead::Record;
use crate::{Backend, Completion, Error, Finish, Generator, Result, Usage};

#[derive(Debug)]
pub(crate) struct Run {
    pub generator: Generator,
    pub usage: Usage,
    /// Set by an error, after which the stream gives nothing more.
    pub failed: bool,
    pub(super) record: Record,
}

impl Run {
    /// Evaluates the prompt, which the session holds. See `Window::evaluate_prompt` for `stable`.
    pub fn start<B: Backend>(
        session: &mut Session<B>,
        generator: Generator,
        stable: usize,
    ) -> Result<Self> {
        let started = Instant::now();
        let window = &mut session.window;
        window.reconcile()?;
        let length = window.tokens.len();
        let usage = Usage {
            prompt_tokens: window.visible_count(),
            reused_tokens: window.backend.held().len(),
            ..Usage::default()
        };
        let mut run = Self { generator, usage, failed: false, record: Record::default() };
        // Tokens that a grammar forces at the start share the prompt's batch.
        run.copy_tokens(session);
        let window = &mut session.window;
        if run.generator.finish().is_none() && !window.overflows() {
            window.evaluate_prompt(stable).inspect_err(|_| window.shorten(length))?;
        }
        run.usage.prompt_time = started.elapsed();
        Ok(run)
    }

    /// Generates one token, and those that a grammar forces or lookahead guessed after it.
    pub fn step<B: Backend>(&mut self, session: &mut Session<B>) -> Result<()> {
        let started = Instant::now();
        let result = self.advance(session);
        self.copy_tokens(session);
        self.usage.generation_time += started.elapsed();
        self.failed = result.is_err();
        result
    }

    fn advance<B: Backend>(&mut self, session: &mut Session<B>) -> Result<()> {
        if session.window.overflows() {
            return self.generator.end(Finish::WindowFull);
        }
        if self.advance_with_guesses(session)? {
            return Ok(());
        }
        let window = &mut session.window;
        // A token is evaluated only when the next is wanted, so its text is not kept waiting.
        window.evaluate_to(window.tokens.len(), false)?;
        self.generator.advance(window.backend.next_logits().ok_or_else(Error::no_logits)?)
    }

    fn copy_tokens<B: Backend>(&mut self, session: &mut Session<B>) {
        let generated = self.generator.generated();
        session.window.tokens.extend(&generated[self.usage.generated_tokens..]);
        self.usage.generated_tokens = generated.len();
        session.sampler = *self.generator.sampler_state();
    }

    pub fn is_over(&self) -> bool {
        self.failed || self.generator.finish().is_some()
    }

    /// Gathers the output of a run that [is over](Self::is_over).
    pub fn completion(&mut self) -> Result<Completion> {
        let completion = self.generator.completion(self.usage).filter(|_| !self.failed);
        completion.ok_or_else(Error::already_failed)
    }
}

//! The scheduler's side of one generation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use super::mailbox::Mailbox;
use crate::lookahead::{Record, verify};
use crate::{BatchBackend, Error, Finish, Generator, Result, Token, Usage};

pub struct Request {
    pub generator: Generator,
    pub record: Record,
    usage: Usage,
    /// When it first got a slot.
    started: Option<Instant>,
    outbox: Outbox,
}

/// Ends the response if the request is dropped first, however that comes about.
struct Outbox(Arc<Mailbox>);

impl Drop for Outbox {
    fn drop(&mut self) {
        if self.0.is_open() {
            self.0.close(Err(stopped()));
        }
    }
}

pub fn stopped() -> Error {
    Error::Engine("its thread has stopped after an earlier failure".into())
}

impl Request {
    pub fn new(generator: Generator, mailbox: Arc<Mailbox>) -> Self {
        let usage = Usage { prompt_tokens: generator.prompt_length(), ..Usage::default() };
        Self { generator, record: Record::default(), usage, started: None, outbox: Outbox(mailbox) }
    }

    pub fn sequence(&self) -> &[Token] {
        self.generator.sequence()
    }

    /// Whether it has ended or been cancelled.
    pub fn is_over(&self) -> bool {
        !self.outbox.0.is_open()
    }

    /// Notes that it got a slot, which already holds this many of its tokens.
    pub fn start(&mut self, reused: usize) {
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.usage.reused_tokens = reused.min(self.usage.prompt_tokens);
        }
    }

    /// Chooses tokens, now that a slot holds the whole sequence and then `guesses`.
    pub fn advance(&mut self, backend: &dyn BatchBackend, slot: usize, guesses: &[Token]) {
        if self.usage.prompt_time.is_zero() {
            self.usage.prompt_time = self.started.map(|at| at.elapsed()).unwrap_or_default();
        }
        self.guarded(|this| {
            let Self { generator, record, usage, .. } = this;
            verify(generator, (backend, slot), guesses, record, usage)?;
            this.deliver(backend.longest())
        });
    }

    /// Passes on what needs no model: forced text, or the end at a token limit of 0.
    pub fn deliver_opening(&mut self, longest: usize) {
        self.guarded(|this| this.deliver(longest));
    }

    pub fn fail(&mut self, error: Error) {
        self.outbox.0.post(std::iter::from_fn(|| self.generator.next_event()));
        self.outbox.0.close(Err(error));
    }

    /// Drops it. That runs the destructor of a user's sampler, which may panic.
    pub fn discard(self) {
        _ = catch_unwind(AssertUnwindSafe(|| drop(self)));
    }

    fn deliver(&mut self, longest: usize) -> Result<()> {
        if self.sequence().len() > longest {
            self.generator.end(Finish::WindowFull)?;
        }
        self.outbox.0.post(std::iter::from_fn(|| self.generator.next_event()));
        if self.generator.finish().is_some() {
            let elapsed = self.started.map(|at| at.elapsed()).unwrap_or_default();
            self.usage.generation_time = elapsed.saturating_sub(self.usage.prompt_time);
            self.usage.generated_tokens = self.generator.generated().len();
            self.outbox.0.close(self.generator.completion(self.usage).ok_or_else(stopped));
        }
        Ok(())
    }

    /// An error or a panic ends this request alone.
    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        let result = catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            Err(Error::Sampling(format!("a sampler panicked: {message}")))
        });
        if let Err(error) = result {
            self.fail(error);
        }
    }
}

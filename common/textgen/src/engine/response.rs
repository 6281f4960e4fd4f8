//! The caller's side of one generation.

use std::fmt;
use std::future::poll_fn;
use std::iter::FusedIterator;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};

use super::Engine;
use super::mailbox::{Delivery, Mailbox};
use crate::{Completion, Error, Event, Finish, Result, Usage};

/// What an [`Engine`] generates for one request. Dropping it cancels the request.
///
/// Iterating gives the answer in pieces of whole characters, and blocks until each is ready. In
/// async code on any runtime, `.await` it for the whole [`Completion`], or call `into_stream`,
/// which needs the `stream` feature. Generation goes on whether or not anyone reads.
#[must_use = "dropping it cancels the request"]
pub struct Response {
    mailbox: Arc<Mailbox>,
    state: State,
    _engine: Engine,
}

enum State {
    Open,
    Ended(Box<Completion>),
    Failed,
}

impl Response {
    pub(super) fn new(mailbox: Arc<Mailbox>, engine: Engine) -> Self {
        Self { mailbox, state: State::Open, _engine: engine }
    }

    /// Waits for the end, and returns the part of the answer that has not been iterated over.
    ///
    /// # Errors
    /// When the engine, a sampler or the grammar fails.
    pub fn text(self) -> Result<String> {
        Ok(self.complete()?.text)
    }

    /// As [`text`](Self::text), along with reasoning, tool calls, why it ended, counts and timings.
    ///
    /// # Errors
    /// As `text`.
    pub fn complete(self) -> Result<Completion> {
        block_on(|context| self.poll_completion(context))
    }

    /// Waits for the next piece of reasoning or answer, or the next tool call. `None` at the end.
    pub fn next_event(&mut self) -> Option<Result<Event>> {
        block_on(|context| self.poll_event(context))
    }

    /// [`next_event`](Self::next_event) for async code, to use with [`poll_fn`].
    pub fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
        if !matches!(self.state, State::Open) {
            return Poll::Ready(None);
        }
        Poll::Ready(match ready!(self.mailbox.poll_next(context.waker())) {
            Delivery::Event(event) => Some(Ok(event)),
            Delivery::End(Ok(completion)) => {
                self.state = State::Ended(Box::new(completion));
                None
            }
            Delivery::End(Err(error)) => {
                self.state = State::Failed;
                Some(Err(error))
            }
        })
    }

    /// Why it ended, once it has been read to its end.
    pub fn finish(&self) -> Option<&Finish> {
        self.ended().map(|completion| &completion.finish)
    }

    /// Token counts and timings, once it has been read to its end. The times include the work of
    /// other requests in the same batches, and not the wait for a slot.
    pub fn usage(&self) -> Option<Usage> {
        self.ended().map(|completion| completion.usage)
    }

    /// The pieces of the answer as a `futures` stream.
    #[cfg(feature = "stream")]
    pub fn into_stream(self) -> ResponseStream {
        ResponseStream(self)
    }

    fn ended(&self) -> Option<&Completion> {
        match &self.state {
            State::Ended(completion) => Some(completion),
            _ => None,
        }
    }

    fn poll_text(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<String>>> {
        loop {
            return Poll::Ready(match ready!(self.poll_event(context)) {
                Some(Ok(Event::Text(text))) => Some(Ok(text)),
                Some(Ok(_)) => continue,
                Some(Err(error)) => Some(Err(error)),
                None => None,
            });
        }
    }

    fn poll_completion(&self, context: &mut Context<'_>) -> Poll<Result<Completion>> {
        match &self.state {
            State::Open => self.mailbox.poll_end(context.waker()),
            State::Ended(completion) => Poll::Ready(Ok(Completion::clone(completion))),
            State::Failed => Poll::Ready(Err(Error::already_failed())),
        }
    }
}

impl Iterator for Response {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        block_on(|context| self.poll_text(context))
    }
}

impl FusedIterator for Response {}

impl IntoFuture for Response {
    type Output = Result<Completion>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(poll_fn(move |context| self.poll_completion(context)))
    }
}

impl Drop for Response {
    fn drop(&mut self) {
        self.mailbox.cancel();
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("finish", &self.finish()).finish_non_exhaustive()
    }
}

/// The pieces of a [`Response`], as a stream that is tied to no runtime. Dropping it cancels the
/// request.
#[cfg(feature = "stream")]
#[derive(Debug)]
#[must_use = "dropping it cancels the request"]
pub struct ResponseStream(Response);

#[cfg(feature = "stream")]
impl ResponseStream {
    /// The response, to ask why it ended or to await the rest.
    pub fn into_inner(self) -> Response {
        self.0
    }
}

#[cfg(feature = "stream")]
impl futures_core::Stream for ResponseStream {
    type Item = Result<String>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().0.poll_text(context)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

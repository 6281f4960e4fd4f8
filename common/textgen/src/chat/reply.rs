use std::iter::FusedIterator;

use super::Chat;
use crate::session::Run;
use crate::{Backend, Completion, Event, Finish, LogProbability, Message, Result, Usage};

/// A reply that a [`Chat`] generates as it is iterated, in pieces of whole characters.
///
/// Iterating gives the answer alone; [`next_event`](Self::next_event) also gives reasoning and
/// tool calls. Dropping it stops the reply, and the history keeps what was received. If the reply
/// fails before any of it is received, the history goes back to what it was.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut chat = Chat::new(&model)?;
/// let mut reply = chat.send("Why is the sky blue?")?;
/// while let Some(event) = reply.next_event() {
///     match event? {
///         Event::Reasoning(text) => eprint!("{text}"),
///         Event::Text(text) => print!("{text}"),
///         _ => {}
///     }
/// }
/// assert_eq!(reply.finish(), Some(&Finish::End));
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated"]
pub struct Reply<'a, B: Backend> {
    chat: &'a mut Chat<B>,
    run: Run,
    received: Message,
    undo: Undo,
    /// Whether to take the turn back even though some of the reply was received.
    pub(super) rejected: bool,
}

/// How to take back a change to the end of the history.
#[derive(Debug, Default)]
pub(super) struct Undo {
    pub length: usize,
    pub removed: Vec<Message>,
    pub first_visible: usize,
}

impl Undo {
    pub fn apply<B>(self, chat: &mut Chat<B>) {
        chat.history.truncate(self.length);
        chat.history.extend(self.removed);
        chat.first_visible = self.first_visible;
    }
}

impl<'a, B: Backend> Reply<'a, B> {
    pub(super) fn new(chat: &'a mut Chat<B>, run: Run, undo: Undo) -> Self {
        Self { chat, run, received: Message::assistant(""), undo, rejected: false }
    }

    /// Generates to the end, and returns the part of the answer that has not been iterated over.
    ///
    /// # Errors
    /// When the engine, a sampler or the grammar fails, or the progress callback cancels.
    pub fn text(self) -> Result<String> {
        Ok(self.complete()?.text)
    }

    /// As [`text`](Self::text), along with reasoning, tool calls, why it ended, counts and timings.
    ///
    /// # Errors
    /// As `text`.
    pub fn complete(mut self) -> Result<Completion> {
        self.run_to_end()
    }

    pub(super) fn run_to_end(&mut self) -> Result<Completion> {
        while !self.run.is_over() {
            self.step()?;
        }
        let completion = self.run.completion()?;
        self.received.content.push_str(&completion.text);
        self.receive_reasoning(&completion.reasoning);
        self.received.tool_calls.extend_from_slice(&completion.tool_calls);
        Ok(completion)
    }

    /// The next piece of reasoning or answer, or the next tool call. `None` at the end.
    pub fn next_event(&mut self) -> Option<Result<Event>> {
        loop {
            if let Some(event) = self.run.generator.next_event() {
                match &event {
                    Event::Text(text) => self.received.content.push_str(text),
                    Event::Reasoning(text) => self.receive_reasoning(text),
                    Event::ToolCall(call) => self.received.tool_calls.push(call.clone()),
                }
                return Some(Ok(event));
            }
            if self.run.is_over() {
                return None;
            }
            if let Err(error) = self.step() {
                return Some(Err(error));
            }
        }
    }

    /// The reply so far, with its reasoning and tool calls.
    pub fn message(&self) -> &Message {
        &self.received
    }

    /// Why it ended, once it has.
    pub fn finish(&self) -> Option<&Finish> {
        self.run.generator.finish()
    }

    /// Token counts and timings so far.
    pub fn usage(&self) -> Usage {
        self.run.usage
    }

    /// One for each token so far, if [asked for](crate::GenerateOptions::log_probabilities).
    pub fn log_probabilities(&self) -> &[LogProbability] {
        self.run.generator.log_probabilities()
    }

    fn receive_reasoning(&mut self, text: &str) {
        if !text.is_empty() {
            self.received.reasoning.get_or_insert_default().push_str(text);
        }
    }

    fn step(&mut self) -> Result<()> {
        if self.chat.session.window.overflows() {
            let made_room = self.chat.make_room(self.run.generator.generated());
            made_room.inspect_err(|_| self.run.failed = true)?;
        }
        self.run.step(&mut self.chat.session)
    }
}

impl<B: Backend> Iterator for Reply<'_, B> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.next_event()? {
                Ok(Event::Text(text)) => return Some(Ok(text)),
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

impl<B: Backend> FusedIterator for Reply<'_, B> {}

impl<B: Backend> Drop for Reply<'_, B> {
    fn drop(&mut self) {
        let message = std::mem::replace(&mut self.received, Message::assistant(""));
        if self.rejected || (self.run.failed && message == self.received) {
            std::mem::take(&mut self.undo).apply(self.chat);
        } else {
            self.chat.history.push(message);
        }
    }
}

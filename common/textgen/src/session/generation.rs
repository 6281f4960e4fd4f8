use std::iter::FusedIterator;

use super::{Run, Session};
use crate::generator::Bookmark;
use crate::{Backend, Completion, Event, Finish, LogProbability, Result, Usage};

/// Text that a [`Session`] generates as it is iterated, in pieces of whole characters.
///
/// Dropping it stops the generation, and the session keeps the tokens so far.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated"]
pub struct Generation<'a, B: Backend> {
    pub(super) session: &'a mut Session<B>,
    pub(super) run: Run,
    /// What came before this call, if it resumed another, and all text delivered since.
    pub(super) bookmark: Bookmark,
}

impl<B: Backend> Generation<'_, B> {
    /// Generates to the end, and returns the text that has not been iterated over.
    ///
    /// # Errors
    /// When the engine, a sampler or the grammar fails, or the progress callback cancels.
    pub fn text(self) -> Result<String> {
        Ok(self.complete()?.text)
    }

    /// As [`text`](Self::text), along with why it ended, counts and timings.
    ///
    /// # Errors
    /// As `text`.
    pub fn complete(mut self) -> Result<Completion> {
        while !self.run.is_over() {
            self.run.step(self.session)?;
        }
        let completion = self.run.completion()?;
        self.bookmark.delivered += completion.text.len();
        Ok(completion)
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
}

impl<B: Backend> Iterator for Generation<'_, B> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(Event::Text(text)) = self.run.generator.next_event() {
                self.bookmark.delivered += text.len();
                return Some(Ok(text));
            }
            if self.run.is_over() {
                return None;
            }
            if let Err(error) = self.run.step(self.session) {
                return Some(Err(error));
            }
        }
    }
}

impl<B: Backend> FusedIterator for Generation<'_, B> {}

impl<B: Backend> Drop for Generation<'_, B> {
    fn drop(&mut self) {
        let undelivered = self.run.generator.next_event().is_some();
        let ended = matches!(self.finish(), Some(Finish::End | Finish::Stop(_)));
        self.bookmark.tokens += self.run.usage.generated_tokens;
        self.session.unfinished = (undelivered || !ended).then_some(self.bookmark);
    }
}

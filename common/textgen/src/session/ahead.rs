//! A step of generation that guesses ahead.

use super::{Run, Session};
use crate::lookahead::{Guesser, Wanted, verify};
use crate::{Backend, Continuation, Lookahead, Result};

/// More unevaluated tokens than this are a prompt, whose progress may have to be reported.
const MOST_UNREAD: usize = 64;

impl<B: Backend> Session<B> {
    /// Sets how to guess tokens ahead. `None`, the default, turns that off.
    ///
    /// A step may then add several tokens, so a generation that is dropped can leave a few more in
    /// the session than it gave out. [`resume`](Self::resume) gives those first.
    ///
    /// # Errors
    /// [`Error::Unsupported`](crate::Error::Unsupported) when the model or the draft model cannot
    /// roll back; [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a draft model with
    /// another vocabulary, or a number of tokens out of range.
    pub fn set_lookahead(&mut self, lookahead: impl Into<Option<Lookahead>>) -> Result<()> {
        let target = self.window.backend.batched().map(|target| &*target);
        let guesser = lookahead.into().map(|lookahead| Guesser::new(&lookahead, target, 1));
        self.guesser = guesser.transpose()?;
        Ok(())
    }
}

impl Run {
    /// Generates at least one token, or returns `false` if there is nothing to guess.
    pub(super) fn advance_with_guesses<B: Backend>(
        &mut self,
        session: &mut Session<B>,
    ) -> Result<bool> {
        let Session { window, guesser: Some(guesser), .. } = session else { return Ok(false) };
        let (held, visible) = (window.backend.held().len(), window.visible_count());
        let most = self.generator.worth_guessing().min(window.size().saturating_sub(visible));
        if most == 0
            || held < window.scrolled.start
            || !(1..=MOST_UNREAD).contains(&(visible - held))
        {
            return Ok(false);
        }
        let mut tokens = [window.backend.held(), &window.tokens[window.evaluated()..]].concat();
        let wanted = Wanted { slot: 0, sequence: &tokens, most, record: self.record };
        let guesses = guesser.guess(vec![wanted], usize::MAX).remove(0);
        let Some(backend) = window.backend.batched() else { return Ok(false) };
        tokens.extend(&guesses);
        let batch = [Continuation { slot: 0, tokens: &tokens[held..], outputs: 1 + guesses.len() }];
        let Self { generator, record, usage, .. } = self;
        let wrong = backend.evaluate(&batch);
        let wrong = wrong.and_then(|()| verify(generator, (backend, 0), &guesses, record, usage));
        window.backend.truncate(tokens.len() - wrong.as_ref().map_or(guesses.len(), |&n| n))?;
        wrong.map(|_| true)
    }
}

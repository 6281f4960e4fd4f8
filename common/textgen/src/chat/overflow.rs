//! Choosing which turns the model sees.

use super::Chat;
use super::rendered::Rendered;
use crate::{Backend, Error, Result, Role, Token};

/// Text that has more bytes than this for each token of the budget is not worth tokenizing.
const MOST_BYTES_PER_TOKEN: usize = 64;

impl<B: Backend> Chat<B> {
    /// The number of system messages that open the history. They never leave the window.
    pub(super) fn pinned(&self) -> usize {
        self.history.iter().take_while(|message| message.role == Role::System).count()
    }

    /// The prompt with the messages from `first` on, if it has at most `budget` tokens.
    fn render_from(&self, first: usize, budget: usize) -> Result<Option<Rendered>> {
        let pinned = self.pinned();
        let messages = [&self.history[..pinned], &self.history[first.max(pinned)..]].concat();
        let prompt = self.format.render(messages, &self.tools)?;
        if prompt.as_str().len() / MOST_BYTES_PER_TOKEN > budget {
            return Ok(None);
        }
        let rendered =
            Rendered::new(prompt, self.last_prompt.as_ref(), &self.session.window.model)?;
        Ok(Some(rendered).filter(|rendered| rendered.tokens.len() <= budget))
    }

    /// Where the turns after the oldest visible one start.
    fn later_turns(&self) -> Vec<usize> {
        let first = self.first_visible();
        (first + 1..self.history.len()).filter(|&at| self.history[at].role == Role::User).collect()
    }

    /// The prompt for the next reply, after old turns have left if it would not fit.
    pub(super) fn fitting_prompt(&mut self) -> Result<Rendered> {
        let window = self.session.window.size();
        if let Some(rendered) = self.render_from(self.first_visible, window.saturating_sub(1))? {
            return Ok(rendered);
        }
        let rendered = self.drop_turns(window / 2)?;
        match rendered.tokens.len() {
            tokens if tokens >= window => Err(Error::WindowTooSmall { tokens: tokens + 1, window }),
            _ => Ok(rendered),
        }
    }

    /// Lets old turns leave during a reply, of which `generated` is written, if there are any.
    pub(super) fn make_room(&mut self, generated: &[Token]) -> Result<()> {
        if self.later_turns().is_empty() {
            return Ok(());
        }
        let budget = (self.session.window.size() / 2).saturating_sub(generated.len());
        let prompt = self.drop_turns(budget)?.tokens;
        let stable = stable_length(&prompt);
        let window = &mut self.session.window;
        window.replace([&prompt, generated].concat())?;
        if window.overflows() { Ok(()) } else { window.evaluate_prompt(stable) }
    }

    /// Drops the fewest turns that bring the prompt within `budget`, but never the last turn.
    ///
    /// What stays is evaluated again, so callers free half the window to make that rare.
    fn drop_turns(&mut self, budget: usize) -> Result<Rendered> {
        let turns = self.later_turns();
        let too_long = |&first: &usize| !matches!(self.render_from(first, budget), Ok(Some(_)));
        let first = turns.get(turns.partition_point(too_long)).or(turns.last());
        self.first_visible = first.copied().unwrap_or(self.first_visible);
        let rendered = self.render_from(self.first_visible, usize::MAX)?;
        Ok(rendered.expect("every prompt is within an unlimited budget"))
    }
}

/// How many tokens of a prompt the next one should share. The opening of the reply is left out,
/// since templates write it differently once the reply is history.
pub(super) fn stable_length(prompt: &[Token]) -> usize {
    const LONGEST_OPENING: usize = 12;
    prompt.len().saturating_sub(LONGEST_OPENING)
}

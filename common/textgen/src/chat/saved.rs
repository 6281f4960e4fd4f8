//! The `chat` section of a saved state. `docs/saved-sessions.md` fixes its format.

use serde::{Deserialize, Serialize};

use super::Chat;
use crate::session::saved::{read_section, write_section};
use crate::state::Restored;
use crate::{Backend, Error, Message, Result, State};

const SECTION: &str = "chat";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u64,
    /// Chat-completions JSON, which is a public form of its own.
    messages: Vec<Message>,
    first_visible: usize,
}

impl<B: Backend> Chat<B> {
    /// A snapshot of the history and the cache. The template, tools and options are not in it.
    ///
    /// Keep it in memory, or store it with [`State::write_to`] or [`State::save`].
    ///
    /// # Errors
    /// When the engine fails.
    pub fn save(&mut self) -> Result<State> {
        let mut state = self.session.save()?;
        let (messages, first_visible) = (self.history.clone(), self.first_visible);
        write_section(&mut state, SECTION, &Saved { version: VERSION, messages, first_visible })?;
        Ok(state)
    }

    /// Goes back to a snapshot, and says whether the cache had to be rebuilt.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] when the state is not a chat's, is another model's or does not
    /// fit; [`Error::InvalidState`] when it is damaged. The chat is then unchanged.
    pub fn restore(&mut self, state: &State) -> Result<Restored> {
        let saved = read(state)?;
        let restored = self.session.restore(state)?;
        self.session.window.scroll = None;
        (self.history, self.first_visible) = (saved.messages, saved.first_visible);
        Ok(restored)
    }
}

impl State {
    /// The history of a saved chat. It needs no model, so it can move a chat to another one.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] when the state is not a chat's; [`Error::InvalidState`] when it is
    /// damaged.
    pub fn chat_history(&self) -> Result<Vec<Message>> {
        Ok(read(self)?.messages)
    }
}

fn read(state: &State) -> Result<Saved> {
    let saved: Saved = read_section(state, SECTION, VERSION)?
        .ok_or_else(|| Error::StateMismatch("it is not a saved chat".into()))?;
    if saved.first_visible > saved.messages.len() {
        return Err(Error::InvalidState("its chat section contradicts itself".into()));
    }
    Ok(saved)
}

//! The `session` section of a saved state. `docs/saved-sessions.md` fixes its format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Scroll, Session};
use crate::generator::Bookmark;
use crate::sampling::SamplerState;
use crate::state::Restored;
use crate::{Backend, Error, Result, State, Token};

const SECTION: &str = "session";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u64,
    tokens: Vec<u32>,
    scrolled: [usize; 2],
    scroll: Option<SavedScroll>,
    random: u64,
    mirostat_mu: Option<f32>,
    unfinished: Option<SavedBookmark>,
}

#[derive(Serialize, Deserialize)]
struct SavedScroll {
    pinned: usize,
    keep: f32,
}

#[derive(Serialize, Deserialize)]
struct SavedBookmark {
    tokens: usize,
    delivered_bytes: usize,
}

pub(crate) fn write_section(state: &mut State, name: &str, data: &impl Serialize) -> Result<()> {
    state.set_section(name, serde_json::to_vec(data).map_err(std::io::Error::from)?);
    Ok(())
}

/// Reads a JSON section whose `version` is at most `latest`, if the state has it.
pub(crate) fn read_section<T: DeserializeOwned>(
    state: &State,
    name: &str,
    latest: u64,
) -> Result<Option<T>> {
    let Some(bytes) = state.contents().sections.get(name) else { return Ok(None) };
    let damaged = |error| Error::InvalidState(format!("its {name} section is damaged: {error}"));
    let data: Value = serde_json::from_slice(bytes).map_err(damaged)?;
    if let Some(version) = data["version"].as_u64().filter(|&version| version > latest) {
        let reason = format!("its {name} section has version {version}, from a later release");
        return Err(Error::InvalidState(reason));
    }
    serde_json::from_value(data).map(Some).map_err(damaged)
}

impl<B: Backend> Session<B> {
    /// A snapshot of the tokens, the cache and where the samplers and any grammar stand.
    ///
    /// Keep it in memory, or store it with [`State::write_to`] or [`State::save`].
    ///
    /// # Errors
    /// When the engine fails.
    pub fn save(&mut self) -> Result<State> {
        let window = &mut self.window;
        let mut state = window.backend.save_state()?;
        if !window.scrolled.is_empty() {
            // A cut leaves gaps in the cache that restoring closes, and the order of the cells
            // changes how sums round. Closing them here too makes both continue alike.
            window.backend.restore_state(&state)?;
        }
        let saved = Saved {
            version: VERSION,
            tokens: window.tokens.iter().map(|token| token.0).collect(),
            scrolled: [window.scrolled.start, window.scrolled.end],
            scroll: window.scroll.map(|Scroll { pinned, keep }| SavedScroll { pinned, keep }),
            random: self.sampler.random,
            mirostat_mu: self.sampler.mu,
            unfinished: self.unfinished.map(|Bookmark { tokens, delivered }| SavedBookmark {
                tokens,
                delivered_bytes: delivered,
            }),
        };
        write_section(&mut state, SECTION, &saved)?;
        Ok(state)
    }

    /// Goes back to a snapshot, and says whether the cache had to be rebuilt. Given the same
    /// options, the session then continues as the saved one would have.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] when the state is not a session's, is another model's or does not
    /// fit; [`Error::InvalidState`] when it is damaged. The session is then unchanged.
    pub fn restore(&mut self, state: &State) -> Result<Restored> {
        let saved: Saved = read_section(state, SECTION, VERSION)?
            .ok_or_else(|| Error::StateMismatch("it holds a context, not a session".into()))?;
        let [start, end] = saved.scrolled;
        let scroll = saved.scroll.map(|SavedScroll { pinned, keep }| Scroll { pinned, keep });
        let unfinished = (saved.unfinished)
            .map(|saved| Bookmark { tokens: saved.tokens, delivered: saved.delivered_bytes });
        if start > end
            || end.max(unfinished.map_or(0, |bookmark| bookmark.tokens)) > saved.tokens.len()
            || scroll.is_some_and(|scroll| scroll.check().is_err())
        {
            return Err(Error::InvalidState("its session section contradicts itself".into()));
        }
        let tokens: Vec<Token> = saved.tokens.into_iter().map(Token).collect();
        self.window
            .model
            .check_tokens(&tokens)
            .map_err(|error| Error::StateMismatch(error.to_string()))?;
        let window = &mut self.window;
        let restored = window.backend.restore_state(state)?;
        (window.tokens, window.scrolled, window.scroll) = (tokens, start..end, scroll);
        self.sampler = SamplerState { random: saved.random, mu: saved.mirostat_mu };
        self.unfinished = unfinished;
        Ok(restored)
    }
}

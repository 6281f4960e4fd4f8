//! Keeping a backend in step with a list of tokens that may outgrow it.

use std::ops::{ControlFlow, Range};

use crate::{Backend, Error, Result, State, TextModel, Token};

/// How far the evaluation of a prompt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The tokens evaluated so far.
    pub done: usize,
    /// The tokens to evaluate. It grows if the window scrolls and must be evaluated again.
    pub total: usize,
}

/// What stays when the window is full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scroll {
    /// How many tokens at the start never leave. BOS never does. Default 0.
    pub pinned: usize,
    /// The share of the rest that stays, the most recent: at least 0 and under 1. Default 0.5.
    pub keep: f32,
}

impl Default for Scroll {
    fn default() -> Self {
        Self { pinned: 0, keep: 0.5 }
    }
}

impl Scroll {
    pub(super) fn check(self) -> Result<()> {
        if (0.0..1.0).contains(&self.keep) {
            return Ok(());
        }
        let reason = format!("the share to keep must be at least 0 and under 1, not {}", self.keep);
        Err(Error::InvalidArgument(reason))
    }
}

pub(crate) type ProgressCallback = Box<dyn FnMut(Progress) -> ControlFlow<()> + Send>;

/// Tokens between reports of progress.
const STRIDE: usize = 256;

/// The backend holds a prefix of the visible tokens: those of `tokens` outside `scrolled`.
pub(crate) struct Window<B> {
    pub backend: B,
    pub model: TextModel,
    pub tokens: Vec<Token>,
    pub scrolled: Range<usize>,
    pub scroll: Option<Scroll>,
    pub progress: Option<ProgressCallback>,
    /// False once the backend is known to lose everything when it is truncated.
    rewinds: bool,
    /// An earlier state of such a backend, to go back to instead.
    checkpoint: Option<State>,
}

impl<B: Backend> Window<B> {
    pub fn new(backend: B) -> Result<Self> {
        Ok(Self {
            model: TextModel::of(&backend)?,
            tokens: backend.held().to_vec(),
            scrolled: 0..0,
            scroll: Some(Scroll::default()),
            progress: None,
            rewinds: backend.window().is_some(),
            checkpoint: None,
            backend,
        })
    }

    pub fn size(&self) -> usize {
        self.backend.window().unwrap_or(usize::MAX)
    }

    pub fn visible_count(&self) -> usize {
        self.tokens.len() - self.scrolled.len()
    }

    /// Whether the tokens do not fit, and may not scroll.
    pub fn overflows(&self) -> bool {
        self.scroll.is_none() && self.visible_count() > self.size()
    }

    fn shared_with(&self, other: &[Token]) -> usize {
        let visible = self.tokens[..self.scrolled.start].iter();
        let visible = visible.chain(&self.tokens[self.scrolled.end..]);
        visible.zip(other).take_while(|(a, b)| a == b).count()
    }

    /// The index in `tokens` of the first one that the backend lacks.
    pub fn evaluated(&self) -> usize {
        let held = self.backend.held().len();
        if held < self.scrolled.start { held } else { held + self.scrolled.len() }
    }

    /// Swaps the tokens for others. What the backend has of their start stays.
    pub fn replace(&mut self, tokens: Vec<Token>) -> Result<()> {
        // Past a cut, the cache still carries the influence of the tokens that left.
        let sound = if self.scrolled.is_empty() { usize::MAX } else { self.scrolled.start };
        (self.tokens, self.scrolled) = (tokens, 0..0);
        self.rewind_within(sound)
    }

    /// Forgets the tokens from `length` on. The backend follows at the next `reconcile`.
    pub fn shorten(&mut self, length: usize) {
        self.tokens.truncate(length);
        self.scrolled = self.scrolled.start.min(length)..self.scrolled.end.min(length);
    }

    /// Removes from the backend whatever is not a start of the visible tokens.
    pub fn reconcile(&mut self) -> Result<()> {
        self.rewind_within(usize::MAX)
    }

    fn rewind_within(&mut self, limit: usize) -> Result<()> {
        let held = self.backend.held().len();
        let mut shared = self.shared_with(self.backend.held()).min(limit);
        if shared == self.visible_count() && (shared < held || self.backend.next_logits().is_none())
        {
            // Only evaluating the last token again gives its logits.
            shared = shared.saturating_sub(1);
        }
        if shared < held {
            self.backend.truncate(shared)?;
        }
        if self.backend.held().len() < shared {
            self.rewinds = false;
            self.return_to_checkpoint(shared);
        }
        Ok(())
    }

    fn return_to_checkpoint(&mut self, limit: usize) {
        let Some(state) = &self.checkpoint else { return };
        let usable = state.contents().sequences.first().is_some_and(|sequence| {
            self.shared_with(&sequence.tokens).min(limit) == sequence.tokens.len()
        });
        // Without it, everything is evaluated again, which is slower but as right.
        if !usable || self.backend.restore_state(state).is_err() {
            self.checkpoint = None;
        }
    }

    /// Evaluates a prompt. A backend that cannot rewind is saved on the way, after `stable`
    /// tokens, so that a later prompt which shares those need not start from nothing.
    pub fn evaluate_prompt(&mut self, stable: usize) -> Result<()> {
        if !self.rewinds && self.scrolled.is_empty() && self.evaluated() < stable {
            self.evaluate_to(stable, true)?;
            self.checkpoint = Some(self.backend.save_state()?);
        }
        self.evaluate_to(self.tokens.len(), true)
    }

    /// Evaluates the tokens before `end`, scrolling as needed. Progress is reported if `report`
    /// is set, or once a scroll makes for more work.
    pub fn evaluate_to(&mut self, end: usize, mut report: bool) -> Result<()> {
        let mut done = 0;
        loop {
            let held = self.backend.held().len();
            let left = (end - self.scrolled.len()).saturating_sub(held);
            if let Some(callback) = self.progress.as_mut().filter(|_| report && done + left > 0) {
                let flow = callback(Progress { done, total: done + left });
                if flow.is_break() && left > 0 {
                    return Err(Error::Cancelled { decoded: done });
                }
            }
            if left == 0 {
                return Ok(());
            }
            if held >= self.size() {
                report |= !self.scroll_once()?;
            }
            let chunk = self.next_chunk(end);
            done += chunk.len();
            self.backend.extend(&self.tokens[chunk])?;
        }
    }

    fn next_chunk(&self, end: usize) -> Range<usize> {
        let start = self.evaluated();
        let end = if start < self.scrolled.start { self.scrolled.start } else { end };
        let end = end.min(start.saturating_add(self.size() - self.backend.held().len()));
        match self.progress {
            Some(_) => start..(start + STRIDE..end).find(|&at| self.starts_char(at)).unwrap_or(end),
            None => start..end,
        }
    }

    pub fn starts_char(&self, index: usize) -> bool {
        let piece = self.tokens.get(index).map(|&token| self.model.vocabulary.piece(token));
        !matches!(piece, Some([0x80..0xc0, ..]))
    }

    /// Makes room in a full backend. Returns whether the tokens that stay are still evaluated.
    fn scroll_once(&mut self) -> Result<bool> {
        let window = self.size();
        let too_small = |tokens| Error::WindowTooSmall { tokens, window };
        let scroll = self.scroll.ok_or(too_small(self.visible_count()))?;
        let bos = usize::from(self.tokens.first().copied() == self.model.vocabulary.bos());
        let pinned = match self.scrolled.is_empty() {
            true => scroll.pinned.max(bos),
            false => self.scrolled.start,
        };
        let free = window.checked_sub(pinned).filter(|&free| free > 0);
        let free = free.ok_or(too_small(pinned.saturating_add(1)))?;
        let leaving = free - ((free as f32 * scroll.keep) as usize).min(free - 1);
        let shifted = self.backend.cut(pinned..pinned + leaving)?;
        if !shifted {
            self.backend.truncate(pinned)?;
        }
        self.scrolled = pinned..pinned + self.scrolled.len() + leaving;
        Ok(shifted)
    }
}

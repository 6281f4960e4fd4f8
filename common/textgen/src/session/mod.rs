//! Text completion on one backend.

use std::fmt;
use std::ops::{ControlFlow, Range};

pub use generation::Generation;
pub(crate) use run::Run;
use window::Window;
pub use window::{Progress, Scroll};

use crate::generator::{Bookmark, Detokenizer};
use crate::lookahead::Guesser;
use crate::sampling::SamplerState;
use crate::{Backend, Error, GenerateOptions, Generator, Prompt, Result, Token};

/// A text that you and a model take turns to extend.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut context = llama::Context::new(&model, Default::default())?;
/// let mut session = Session::new(context)?;
/// session.append("Once upon a time")?;
/// let text = session.generate(&GenerateOptions::default().max_tokens(64))?.text()?;
/// # Ok::<(), llama::Error>(())
/// ```
pub struct Session<B> {
    pub(crate) window: Window<B>,
    sampler: SamplerState,
    unfinished: Option<Bookmark>,
    guesser: Option<Guesser>,
}

impl<B: Backend> Session<B> {
    /// Starts a session from the tokens that the context holds, usually none.
    ///
    /// # Errors
    /// When the model has no tokenizer.
    pub fn new(context: B) -> Result<Self> {
        let window = Window::new(context)?;
        Ok(Self { window, sampler: SamplerState::new(None), unfinished: None, guesser: None })
    }

    /// Adds text and evaluates it. The first text gets BOS if the model wants it.
    ///
    /// A string stays text whatever it spells; use a [`Prompt`] to write control tokens.
    ///
    /// # Errors
    /// As [`append_tokens`](Self::append_tokens), or when the tokenizer fails.
    pub fn append(&mut self, text: impl Into<Prompt>) -> Result<()> {
        let previous = self.tokens().last().copied();
        self.append_tokens(&text.into().tokenize_after(previous, self.window.model.vocabulary())?)
    }

    /// Adds tokens as they are, and evaluates them.
    ///
    /// # Errors
    /// [`Error::InvalidToken`], or [`Error::WindowTooSmall`] when scrolling is off; nothing is then
    /// added. After [`Error::Cancelled`] or a failure of the engine, the session keeps the whole
    /// characters that were evaluated.
    pub fn append_tokens(&mut self, tokens: &[Token]) -> Result<()> {
        self.window.model.check_tokens(tokens)?;
        self.check_fit(self.window.visible_count() + tokens.len())?;
        let start = self.tokens().len();
        self.unfinished = None;
        self.window.tokens.extend(tokens);
        self.evaluate_from(start)
    }

    /// Replaces the whole text. Only what follows the common prefix is evaluated.
    ///
    /// # Errors
    /// As [`append`](Self::append).
    pub fn set_prompt(&mut self, text: impl Into<Prompt>) -> Result<()> {
        let tokens = text.into().tokenize(self.window.model.vocabulary())?;
        self.check_fit(tokens.len())?;
        self.unfinished = None;
        self.window.replace(tokens)?;
        self.evaluate_from(0)
    }

    /// Generates text after the tokens so far, and adds it to the session.
    ///
    /// A grammar starts afresh. The session keeps a stop string, though the output leaves it out.
    ///
    /// # Errors
    /// When an option is out of range, its grammar does not compile, there is nothing to continue
    /// and the model has no BOS, or the engine fails.
    pub fn generate(&mut self, options: &GenerateOptions) -> Result<Generation<'_, B>> {
        if self.tokens().is_empty() {
            self.window.tokens.push(self.window.model.opening()?);
        }
        let generator = Generator::new(&self.window.model, self.tokens().to_vec(), options)?;
        let run = self.start(generator, options, 0)?;
        Ok(Generation { session: self, run, bookmark: Bookmark::default() })
    }

    /// Carries on with a generation that was dropped or reached a limit, as if it had not stopped.
    ///
    /// Pass the same options. Its grammar, samplers and held-back text continue, and only the
    /// token limit counts afresh. With nothing to carry on, this is [`generate`](Self::generate).
    ///
    /// # Errors
    /// As `generate`, or when the grammar does not match the output so far.
    pub fn resume(&mut self, options: &GenerateOptions) -> Result<Generation<'_, B>> {
        let Some(bookmark) = self.unfinished else { return self.generate(options) };
        let mut generator =
            Generator::resumed(&self.window.model, self.tokens(), options, bookmark)?;
        *generator.sampler_state() = self.sampler;
        let run = Run::start(self, generator, 0)?;
        Ok(Generation { session: self, run, bookmark })
    }

    /// The text so far, with what has scrolled out of the window, and without control tokens.
    pub fn text(&self) -> String {
        let vocabulary = self.window.model.vocabulary();
        let (mut detokenizer, mut text) = (Detokenizer::after(&[], vocabulary), String::new());
        self.tokens().iter().for_each(|&token| detokenizer.push(token, vocabulary, &mut text));
        text
    }

    /// The tokens so far, with those that have scrolled out of the window.
    pub fn tokens(&self) -> &[Token] {
        &self.window.tokens
    }

    /// Which of the [`tokens`](Self::tokens) have scrolled out of the window.
    pub fn scrolled(&self) -> Range<usize> {
        self.window.scrolled.clone()
    }

    /// Sets what stays when the window fills. With `None` nothing leaves, and generation ends there.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] when the share to keep is out of range, or the pinned tokens
    /// fill the window or have begun to scroll out.
    pub fn set_scroll(&mut self, scroll: impl Into<Option<Scroll>>) -> Result<()> {
        let scroll = scroll.into();
        if let Some(scroll) = scroll {
            scroll.check()?;
            let scrolled = self.scrolled();
            let most = if scrolled.is_empty() {
                self.window.size().saturating_sub(1)
            } else {
                scrolled.start
            };
            if scroll.pinned > most {
                let reason = format!("at most {most} tokens can be pinned, not {}", scroll.pinned);
                return Err(Error::InvalidArgument(reason));
            }
        }
        self.window.scroll = scroll;
        Ok(())
    }

    /// Sets a callback for the evaluation of prompts, and of a window that scrolled.
    /// It runs at the start and then every 256 tokens, and cancels by returning `Break`.
    pub fn on_progress(
        &mut self,
        callback: impl FnMut(Progress) -> ControlFlow<()> + Send + 'static,
    ) {
        self.window.progress = Some(Box::new(callback));
    }

    /// The context. The last generated tokens enter it only when more are wanted.
    pub fn context(&self) -> &B {
        &self.window.backend
    }

    /// The context, to change its settings. The session undoes any change to its tokens.
    pub fn context_mut(&mut self) -> &mut B {
        &mut self.window.backend
    }

    /// Ends the session, and gives back its context.
    pub fn into_context(self) -> B {
        self.window.backend
    }

    /// Starts a new generation. Without a seed, it continues the session's random numbers.
    pub(crate) fn start(
        &mut self,
        mut generator: Generator,
        options: &GenerateOptions,
        stable: usize,
    ) -> Result<Run> {
        self.unfinished = None;
        if options.seed.is_none() {
            generator.sampler_state().random = self.sampler.random;
        }
        Run::start(self, generator, stable)
    }

    fn check_fit(&self, tokens: usize) -> Result<()> {
        let window = self.window.size();
        if self.window.scroll.is_none() && tokens > window {
            return Err(Error::WindowTooSmall { tokens, window });
        }
        Ok(())
    }

    /// Evaluates everything. On failure, tokens from `start` on stay only if they were evaluated.
    fn evaluate_from(&mut self, start: usize) -> Result<()> {
        let window = &mut self.window;
        let result = window.reconcile().and_then(|()| window.evaluate_prompt(0));
        result.map_err(|error| {
            let evaluated = window.evaluated().clamp(start, window.tokens.len());
            let kept = (start..=evaluated).rfind(|&at| window.starts_char(at)).unwrap_or(start);
            window.shorten(kept);
            match error {
                Error::Cancelled { .. } => Error::Cancelled { decoded: kept - start },
                other => other,
            }
        })
    }
}

impl<B> fmt::Debug for Session<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("tokens", &self.window.tokens.len())
            .field("scrolled", &self.window.scrolled)
            .finish_non_exhaustive()
    }
}

// Last, so that the API reference lists the methods above first.
mod ahead;
mod generation;
mod run;
pub(crate) mod saved;
mod window;

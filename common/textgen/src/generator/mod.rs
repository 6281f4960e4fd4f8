//! The logic of one generation, apart from whatever evaluates the model.

#[cfg(feature = "grammar")]
mod calls;
mod reasoning;
mod report;
mod text;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

pub(crate) use reasoning::ReasoningTags;
use reasoning::Splitter;
pub use report::{Completion, Event, Finish, LogProbability, Usage};
pub(crate) use text::Detokenizer;
use text::Scanner;

#[cfg(feature = "grammar")]
use crate::grammar::{CallPlan, Constraint};
use crate::sampling::SamplerState;
use crate::{Error, GenerateOptions, Result, SamplerChain, TextModel, Token, Vocabulary};

/// What a chat format expects of a reply. Plain completion has the default.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReplyShape {
    pub reasoning: Option<ReasoningTags>,
    /// Strings and tokens that end the turn, beyond the vocabulary's own.
    pub stops: Vec<String>,
    pub end: Option<Token>,
    /// Control tokens that are tags of the reply, and so must be spelled out to be found.
    pub spelled: Vec<Token>,
    /// Whether the prompt ends in a label such as `Assistant:`, which a space follows.
    pub follows_label: bool,
    #[cfg(feature = "grammar")]
    pub calls: Option<CallPlan>,
}

/// Where an unfinished generation stood, so that it can be taken up again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bookmark {
    /// How many tokens it had generated.
    pub tokens: usize,
    /// How many bytes of their text the caller had received.
    pub delivered: usize,
}

/// One generation without an engine: logits go in, tokens and text come out.
///
/// [`Session`](crate::Session) and `Chat` drive one. So can a scheduler that batches many:
/// until [`finish`](Self::finish) is set, evaluate what is new in [`sequence`](Self::sequence),
/// pass the logits to [`advance`](Self::advance), and drain [`next_event`](Self::next_event).
pub struct Generator {
    vocabulary: Arc<dyn Vocabulary>,
    shape: ReplyShape,
    sampler: SamplerChain,
    sequence: Vec<Token>,
    prompt_length: usize,
    max_tokens: usize,
    ends_to_ignore: usize,
    alternatives: Option<usize>,
    log_probabilities: Vec<LogProbability>,
    detokenizer: Detokenizer,
    splitter: Splitter,
    stops: Scanner,
    #[cfg(feature = "grammar")]
    constraint: Option<Constraint>,
    #[cfg(feature = "grammar")]
    calls: Option<calls::CallReader>,
    /// Bytes of text to leave out, because the caller had them before a resume.
    already_delivered: usize,
    events: VecDeque<Event>,
    finish: Option<Finish>,
}

impl Generator {
    /// Starts a completion of `prompt`.
    ///
    /// # Errors
    /// When an option is out of range, or its grammar does not compile.
    pub fn new(model: &TextModel, prompt: Vec<Token>, options: &GenerateOptions) -> Result<Self> {
        Self::shaped(model, prompt, options, ReplyShape::default())
    }

    pub(crate) fn shaped(
        model: &TextModel,
        prompt: Vec<Token>,
        options: &GenerateOptions,
        shape: ReplyShape,
    ) -> Result<Self> {
        let mut this = Self::unstarted(model, prompt, options, shape)?;
        this.settle()?;
        Ok(this)
    }

    /// Takes up the generation that wrote the end of `sequence`, by going through it again.
    pub(crate) fn resumed(
        model: &TextModel,
        sequence: &[Token],
        options: &GenerateOptions,
        bookmark: Bookmark,
    ) -> Result<Self> {
        let (prompt, generated) = sequence.split_at(sequence.len() - bookmark.tokens);
        let mut this = Self::unstarted(model, prompt.to_vec(), options, ReplyShape::default())?;
        this.already_delivered = bookmark.delivered;
        for &token in generated {
            this.accept(token)?;
        }
        // New options may have stopped it sooner, but the tokens are in the sequence all the same.
        this.sequence = sequence.to_vec();
        this.prompt_length = sequence.len();
        this.settle()?;
        Ok(this)
    }

    fn unstarted(
        model: &TextModel,
        prompt: Vec<Token>,
        options: &GenerateOptions,
        #[cfg_attr(not(feature = "grammar"), allow(unused_mut))] mut shape: ReplyShape,
    ) -> Result<Self> {
        if options.stops.iter().any(String::is_empty) {
            return Err(Error::InvalidArgument("a stop string must not be empty".into()));
        }
        let mut detokenizer = Detokenizer::after(&prompt, model.vocabulary());
        detokenizer.drops_space |= shape.follows_label;
        #[cfg(feature = "grammar")]
        if options.grammar.is_some() {
            // The output must be just what the grammar matched.
            detokenizer = Detokenizer::default();
            shape.stops.clear();
            shape.reasoning.take_if(|tags| !tags.expected && !tags.opened);
        }
        Ok(Self {
            #[cfg(feature = "grammar")]
            constraint: Constraint::new(model, options.grammar.as_ref(), &shape)?,
            #[cfg(feature = "grammar")]
            calls: shape.calls.as_ref().map(calls::CallReader::new),
            vocabulary: model.vocabulary.clone(),
            sampler: SamplerChain::for_model(options, model)?,
            prompt_length: prompt.len(),
            sequence: prompt,
            max_tokens: options.max_tokens.unwrap_or(usize::MAX),
            ends_to_ignore: options.ignored_ends,
            alternatives: options.alternatives,
            log_probabilities: Vec::new(),
            detokenizer,
            splitter: Splitter::new(shape.reasoning),
            stops: Scanner::new([&options.stops[..], &shape.stops].concat()),
            already_delivered: 0,
            events: VecDeque::new(),
            finish: None,
            shape,
        })
    }

    /// The prompt and the output so far. The token that ends the output is never added.
    pub fn sequence(&self) -> &[Token] {
        &self.sequence
    }

    /// The output so far.
    pub fn generated(&self) -> &[Token] {
        &self.sequence[self.prompt_length..]
    }

    /// Why it ended, once it has. Events may still be waiting.
    pub fn finish(&self) -> Option<&Finish> {
        self.finish.as_ref()
    }

    /// One for each token so far, if [asked for](GenerateOptions::log_probabilities).
    pub fn log_probabilities(&self) -> &[LogProbability] {
        &self.log_probabilities
    }

    /// Takes the oldest piece of output that is ready.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Chooses a token, given the logits after the whole [`sequence`](Self::sequence), and adds it
    /// along with any that a grammar then forces. Does nothing once finished.
    ///
    /// # Errors
    /// As [`SamplerChain::sample`], or when a grammar passes its limits.
    pub fn advance(&mut self, logits: &[f32]) -> Result<()> {
        if self.finish.is_some() {
            return Ok(());
        }
        let Some(token) = self.choose(logits)? else { return self.end(Finish::End) };
        let length = self.sequence.len();
        self.accept(token)?;
        if let Some(alternatives) = self.alternatives.filter(|_| self.sequence.len() > length) {
            self.log_probabilities.push(LogProbability::new(logits, token, alternatives)?);
        }
        self.settle()
    }

    /// Ends it for a reason of the caller's, and releases the text that was held back.
    ///
    /// # Errors
    /// [`Error::InvalidOutput`] when that cuts a tool call short.
    pub fn end(&mut self, finish: Finish) -> Result<()> {
        if self.finish.is_none() {
            let (mut reasoning, mut answer) = (String::new(), String::new());
            self.splitter.flush(&mut reasoning, &mut answer);
            self.emit(reasoning, &answer);
        }
        #[cfg(feature = "grammar")]
        if let Some(reader) = self.calls.take().filter(|_| self.finish.is_none()) {
            let (held, calls) = reader.finish(&finish)?;
            self.emit(String::new(), &held);
            let held = self.stops.flush();
            self.emit_answer(held);
            self.events.extend(calls.into_iter().map(Event::ToolCall));
        }
        if self.finish.is_none() {
            let held = self.stops.flush();
            self.emit_answer(held);
            self.finish = Some(finish);
        }
        Ok(())
    }

    /// Gathers the events that are waiting, and the rest of the result. `None` until it finishes.
    pub fn completion(&mut self, usage: Usage) -> Option<Completion> {
        let completion = Completion {
            text: String::new(),
            reasoning: String::new(),
            tool_calls: Vec::new(),
            finish: self.finish.clone()?,
            usage,
            log_probabilities: std::mem::take(&mut self.log_probabilities),
        };
        Some(completion.with(self.events.drain(..)))
    }

    pub(crate) fn prompt_length(&self) -> usize {
        self.prompt_length
    }

    /// The most guesses that could be of use, given the token limit.
    pub(crate) fn worth_guessing(&self) -> usize {
        self.max_tokens.saturating_sub(self.generated().len() + 1)
    }

    pub(crate) fn sampler_state(&mut self) -> &mut SamplerState {
        &mut self.sampler.state
    }

    /// `None` when a grammar is complete.
    fn choose(&mut self, logits: &[f32]) -> Result<Option<Token>> {
        #[cfg(feature = "grammar")]
        if let Some(constraint) = &mut self.constraint {
            return self.sampler.choose_under(constraint, logits, &self.sequence);
        }
        self.sampler.choose(logits, &self.sequence).map(Some)
    }

    /// Does what needs no logits.
    fn settle(&mut self) -> Result<()> {
        // A forced token has no logits of its own, and so no log-probability.
        #[cfg(feature = "grammar")]
        if let Some(constraint) = self.constraint.as_mut()
            && self.finish.is_none()
            && self.alternatives.is_none()
        {
            let forced = constraint.forced();
            let room = self.max_tokens.saturating_sub(self.generated().len());
            forced.into_iter().take(room).try_for_each(|token| self.accept(token))?;
        }
        if self.generated().len() >= self.max_tokens {
            self.end(Finish::TokenLimit)?;
        }
        Ok(())
    }

    fn accept(&mut self, token: Token) -> Result<()> {
        if self.finish.is_some() {
            return Ok(());
        }
        if self.vocabulary.is_end(token) || self.shape.end == Some(token) {
            if self.ends_to_ignore == 0 || self.is_constrained() {
                return self.end(Finish::End);
            }
            self.ends_to_ignore -= 1;
        }
        #[cfg(feature = "grammar")]
        let is_complete = self.constraint.as_mut().map_or(Ok(false), |c| c.accept(token))?;
        #[cfg(not(feature = "grammar"))]
        let is_complete = false;
        self.sampler.accept(token);
        self.sequence.push(token);
        let (mut text, mut reasoning, mut answer) = (String::new(), String::new(), String::new());
        self.detokenizer.push(token, &*self.vocabulary, &mut text);
        if self.shape.spelled.contains(&token) {
            text.push_str(&String::from_utf8_lossy(self.vocabulary.piece(token)));
        }
        self.splitter.push(&text, &mut reasoning, &mut answer);
        self.emit(reasoning, &answer);
        if is_complete { self.end(Finish::End) } else { Ok(()) }
    }

    fn is_constrained(&self) -> bool {
        #[cfg(feature = "grammar")]
        return self.constraint.is_some();
        #[cfg(not(feature = "grammar"))]
        false
    }

    fn emit(&mut self, reasoning: String, answer: &str) {
        if !reasoning.is_empty() {
            self.events.push_back(Event::Reasoning(reasoning));
        }
        #[cfg(feature = "grammar")]
        let outside_calls = self.calls.as_mut().map(|reader| reader.push(answer));
        #[cfg(feature = "grammar")]
        let answer = outside_calls.as_deref().unwrap_or(answer);
        let (clear, found) = self.stops.push(answer);
        self.emit_answer(clear);
        self.finish = found.map(|found| match self.shape.stops.contains(&found.needle) {
            true => Finish::End,
            false => Finish::Stop(found.needle),
        });
    }

    fn emit_answer(&mut self, mut text: String) {
        let old = self.already_delivered.min(text.len());
        self.already_delivered -= old;
        text.drain(..(0..=old).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
        if !text.is_empty() {
            self.events.push_back(Event::Text(text));
        }
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator")
            .field("generated", &self.generated().len())
            .field("finish", &self.finish)
            .finish_non_exhaustive()
    }
}

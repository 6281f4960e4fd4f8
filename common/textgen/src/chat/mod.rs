//! A conversation with a model.

use std::fmt;
use std::ops::ControlFlow;

pub use format::ChatFormat;
use rendered::Rendered;
pub use reply::Reply;
use reply::Undo;

use crate::session::Run;
use crate::{
    Backend, ChatTemplate, Error, GenerateOptions, LanguageModel, Lookahead, Message, Progress,
    Result, Role, Session, Tool,
};

/// A conversation with a model.
///
/// Each reply is what the model gives for the history as it stands, and only the tokens that
/// changed since the last reply are evaluated. When the window fills, whole old turns leave it;
/// the system prompt stays, and the history keeps everything.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// let mut chat = Chat::new(&model)?;
/// chat.set_system("Be brief.");
/// for piece in chat.send("Why is the sky blue?")? {
///     print!("{}", piece?);
/// }
/// # Ok::<(), llama::Error>(())
/// ```
pub struct Chat<B> {
    session: Session<B>,
    format: ChatFormat,
    options: GenerateOptions,
    tools: Vec<Tool>,
    history: Vec<Message>,
    /// Earlier messages have left the window, except the system messages at the start.
    first_visible: usize,
    last_prompt: Option<Rendered>,
}

impl<B: Backend> Chat<B> {
    /// Starts a chat on a new context with the default settings.
    ///
    /// # Errors
    /// As [`with_context`](Self::with_context), or when the context cannot be made.
    pub fn new(model: &impl LanguageModel<Backend = B>) -> Result<Self> {
        Self::with_context(model.start()?)
    }

    /// Starts a chat on a context of your own.
    ///
    /// # Errors
    /// [`Error::Template`] when the model has no chat template, or an invalid one.
    pub fn with_context(context: B) -> Result<Self> {
        let template = ChatTemplate::of(&context)?;
        Self::with_template(context, template)
    }

    /// Starts a chat with a template other than the model's.
    ///
    /// # Errors
    /// When the model has no tokenizer.
    pub fn with_template(context: B, template: ChatTemplate) -> Result<Self> {
        let mut session = Session::new(context)?;
        session.window.scroll = None;
        Ok(Self {
            format: ChatFormat::new(session.window.model.clone(), template),
            session,
            options: GenerateOptions::default(),
            tools: Vec::new(),
            history: Vec::new(),
            first_visible: 0,
            last_prompt: None,
        })
    }

    /// Sets or replaces the system prompt, which is the first message of the history.
    pub fn set_system(&mut self, text: impl Into<String>) {
        if self.pinned() == 0 {
            self.history.insert(0, Message::system(text));
            self.first_visible += 1;
        } else {
            self.history[0].content = text.into();
        }
    }

    /// Sets the options for replies that are given none of their own.
    pub fn set_options(&mut self, options: GenerateOptions) {
        self.options = options;
    }

    /// The options for replies that are given none of their own.
    pub fn options(&self) -> &GenerateOptions {
        &self.options
    }

    /// Sets how to guess tokens ahead. `None`, the default, turns that off.
    ///
    /// # Errors
    /// As [`Session::set_lookahead`].
    pub fn set_lookahead(&mut self, lookahead: impl Into<Option<Lookahead>>) -> Result<()> {
        self.session.set_lookahead(lookahead)
    }

    /// Sets a variable that the template reads, such as `enable_thinking`.
    pub fn set_template_variable(&mut self, name: &str, value: impl Into<serde_json::Value>) {
        let template = self.format.template().clone().variable(name, value);
        self.format = ChatFormat::new(self.session.window.model.clone(), template);
    }

    /// Sends the user's message, and evaluates it. The reply comes as it is iterated.
    ///
    /// # Errors
    /// [`Error::WindowTooSmall`] when this turn alone does not fit; [`Error::Template`] when the
    /// template refuses it; or a bad option, a cancellation or a failure of the engine. The history
    /// is then unchanged.
    pub fn send(&mut self, text: impl Into<String>) -> Result<Reply<'_, B>> {
        self.send_with(text, &self.options.clone())
    }

    /// As [`send`](Self::send), with these options in place of the chat's.
    ///
    /// # Errors
    /// As `send`.
    pub fn send_with(
        &mut self,
        text: impl Into<String>,
        options: &GenerateOptions,
    ) -> Result<Reply<'_, B>> {
        self.reply_after(self.history.len(), Some(Message::user(text)), options)
    }

    /// Replies to the history as it stands, such as after an edit or the results of tools.
    ///
    /// # Errors
    /// As [`send`](Self::send), or [`Error::InvalidArgument`] when the history is empty.
    pub fn respond(&mut self) -> Result<Reply<'_, B>> {
        self.respond_with(&self.options.clone())
    }

    /// As [`respond`](Self::respond), with these options in place of the chat's.
    ///
    /// # Errors
    /// As `respond`.
    pub fn respond_with(&mut self, options: &GenerateOptions) -> Result<Reply<'_, B>> {
        self.reply_after(self.history.len(), None, options)
    }

    /// Replaces the last reply with a new one.
    ///
    /// # Errors
    /// As [`respond`](Self::respond). The old reply then stays.
    pub fn regenerate(&mut self) -> Result<Reply<'_, B>> {
        let replied = self.history.last().is_some_and(|last| last.role == Role::Assistant);
        self.reply_after(self.history.len() - usize::from(replied), None, &self.options.clone())
    }

    /// Every message so far, including those that have left the window.
    pub fn history(&self) -> &[Message] {
        &self.history
    }

    /// The history, to edit in any way. The next reply works out what must be evaluated again.
    pub fn history_mut(&mut self) -> &mut Vec<Message> {
        self.first_visible = 0;
        &mut self.history
    }

    /// Adds a message, such as the result of a tool, without asking for a reply.
    pub fn push(&mut self, message: Message) {
        self.history.push(message);
    }

    /// The index of the oldest message in the window, after the system prompt.
    pub fn first_visible(&self) -> usize {
        self.first_visible.max(self.pinned())
    }

    /// Sets a callback for the evaluation of prompts, as [`Session::on_progress`] does.
    pub fn on_progress(
        &mut self,
        callback: impl FnMut(Progress) -> ControlFlow<()> + Send + 'static,
    ) {
        self.session.on_progress(callback);
    }

    /// The session underneath, which has the tokens of the last prompt and reply.
    pub fn session(&self) -> &Session<B> {
        &self.session
    }

    /// The context, to change its settings.
    pub fn context_mut(&mut self) -> &mut B {
        self.session.context_mut()
    }

    /// Ends the chat, and gives back its context.
    pub fn into_context(self) -> B {
        self.session.into_context()
    }

    /// Replies to the first `length` messages and `message`.
    fn reply_after(
        &mut self,
        length: usize,
        message: Option<Message>,
        options: &GenerateOptions,
    ) -> Result<Reply<'_, B>> {
        let removed = self.history.split_off(length);
        let undo = Undo { length, removed, first_visible: self.first_visible };
        self.first_visible = self.first_visible.min(length);
        self.history.extend(message);
        match self.start(options) {
            Ok(run) => Ok(Reply::new(self, run, undo)),
            Err(error) => {
                undo.apply(self);
                Err(error)
            }
        }
    }

    fn start(&mut self, options: &GenerateOptions) -> Result<Run> {
        if self.history.is_empty() {
            return Err(Error::InvalidArgument("there is no message to reply to".into()));
        }
        let rendered = self.fitting_prompt()?;
        let generator = self.format.generator(&rendered, &self.history, &self.tools, options)?;
        let stable = overflow::stable_length(&rendered.tokens);
        self.session.window.replace(rendered.tokens.clone())?;
        self.last_prompt = Some(rendered);
        self.session.start(generator, options, stable)
    }
}

impl<B> fmt::Debug for Chat<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chat").field("history", &self.history).finish_non_exhaustive()
    }
}

// Last, so that the API reference lists the methods above first.
mod format;
mod overflow;
mod rendered;
mod reply;
mod saved;
#[cfg(feature = "grammar")]
mod typed;

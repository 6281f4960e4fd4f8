//! Many generations at once, on a thread that batches them.

mod mailbox;
mod options;
mod request;
mod response;
mod scheduler;
mod slots;

use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use mailbox::{Mailbox, Places};
pub use options::EngineOptions;
use request::Request;
pub use response::Response;
#[cfg(feature = "stream")]
pub use response::ResponseStream;
use scheduler::Scheduler;

use crate::{
    BatchBackend, BatchModel, Error, GenerateOptions, Generator, Prompt, Result, TextModel, Token,
};
#[cfg(feature = "chat")]
use crate::{ChatFormat, ChatTemplate, Message, Tool};

/// Answers many requests at once, from any threads or tasks.
///
/// It is a cheap handle to a thread that evaluates all running requests in one batch, and
/// evaluates what their prompts have in common once. The thread ends, and the context is freed,
/// when the last handle and the last [`Response`] are dropped.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// let engine = Engine::new(&model, EngineOptions::default().threads(2))?;
/// let options = GenerateOptions::default().greedy().max_tokens(64).stop("\n");
/// let first = engine.submit("Once upon a time", &options)?;
/// let second = engine.submit("In the beginning", &options)?; // runs beside the first
///
/// let text: String = first.text()?; // or await it
/// for piece in second {
///     print!("{}", piece?);
/// }
/// # assert_eq!(text, tiny_models::ANSWER);
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    model: TextModel,
    /// Or why there is none, which matters only to those who chat.
    #[cfg(feature = "chat")]
    format: Result<ChatFormat, String>,
    longest: usize,
    places: Arc<Places>,
    /// Dropped before the thread is joined, which is what ends it.
    requests: mpsc::Sender<Request>,
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // A user's sampler may hold the last handle, and is dropped on that very thread.
        if let Some(thread) = self.0.take().filter(|t| t.thread().id() != thread::current().id()) {
            _ = thread.join();
        }
    }
}

impl Engine {
    /// Starts an engine on a new context. `model` is a `llama::Model`, or the like.
    ///
    /// # Errors
    /// As [`with_context`](Self::with_context), or when the context cannot be made.
    pub fn new(model: &impl BatchModel, options: EngineOptions) -> Result<Self> {
        Self::start(model.start_batched(options.layout)?, options)
    }

    /// Starts an engine on a context of your own, such as one with an adapter. The context is
    /// emptied, and its sequences, capacity and threads replace those of the options.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a bad option; [`Error::Unsupported`] for lookahead on a model
    /// that cannot roll back; or when the model has no tokenizer.
    pub fn with_context(
        context: impl BatchBackend + Send + 'static,
        options: EngineOptions,
    ) -> Result<Self> {
        Self::start(Box::new(context), options)
    }

    fn start(backend: Box<dyn BatchBackend + Send>, options: EngineOptions) -> Result<Self> {
        let (model, longest) = (TextModel::of(&*backend)?, backend.longest());
        let places = Places::new(backend.layout().slots.saturating_add(options.queue));
        #[cfg(feature = "chat")]
        let format = match options.template.clone().map_or_else(|| ChatTemplate::of(&*backend), Ok)
        {
            Ok(template) => Ok(ChatFormat::new(model.clone(), template)),
            Err(Error::Template(reason)) => Err(reason),
            Err(other) => return Err(other),
        };
        let scheduler = Scheduler::new(backend, &options)?;
        let (requests, inbox) = mpsc::channel();
        let thread = thread::Builder::new().name("engine".into()).stack_size(8 << 20);
        let thread = thread.spawn(move || scheduler.run(&inbox))?;
        Ok(Self(Arc::new(Shared {
            model,
            #[cfg(feature = "chat")]
            format,
            longest,
            places,
            requests,
            _thread: JoinOnDrop(Some(thread)),
        })))
    }

    /// Asks for a continuation of a text, which gets BOS if the model wants it. It tokenizes the
    /// text and compiles any grammar, but does not wait for the model.
    ///
    /// A string stays text whatever it spells; use a [`Prompt`] to write control tokens.
    ///
    /// # Errors
    /// As [`submit_tokens`](Self::submit_tokens), or when the tokenizer fails.
    pub fn submit(&self, prompt: impl Into<Prompt>, options: &GenerateOptions) -> Result<Response> {
        self.submit_tokens(&prompt.into().tokenize(self.0.model.vocabulary())?, options)
    }

    /// Asks for a continuation of tokens as they are.
    ///
    /// # Errors
    /// [`Error::QueueFull`]; [`Error::WindowTooSmall`] when the prompt alone does not fit;
    /// [`Error::InvalidToken`]; or when an option is out of range or its grammar does not compile.
    pub fn submit_tokens(&self, tokens: &[Token], options: &GenerateOptions) -> Result<Response> {
        let model = &self.0.model;
        model.check_tokens(tokens)?;
        let prompt = if tokens.is_empty() { vec![model.opening()?] } else { tokens.to_vec() };
        self.enqueue(|| Generator::new(model, prompt, options))
    }

    /// Asks for the reply to a conversation. Earlier turns that are still cached are reused.
    ///
    /// # Errors
    /// As [`submit`](Self::submit); [`Error::Template`] when the model has no chat template, or it
    /// refuses the conversation.
    #[cfg(feature = "chat")]
    pub fn chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Response> {
        self.chat_with_tools(messages, &[], options)
    }

    /// As [`chat`](Self::chat), with tools that the reply may call.
    ///
    /// # Errors
    /// As `chat`; [`Error::Unsupported`] when the template's way of calling tools is unknown.
    #[cfg(feature = "chat")]
    pub fn chat_with_tools(
        &self,
        messages: &[Message],
        tools: &[Tool],
        options: &GenerateOptions,
    ) -> Result<Response> {
        let format = self.0.format.as_ref().map_err(|reason| Error::Template(reason.clone()))?;
        if messages.is_empty() {
            return Err(Error::InvalidArgument("there is no message to reply to".into()));
        }
        self.enqueue(|| format.reply(messages, tools, options))
    }

    /// How many requests are running or waiting.
    pub fn pending(&self) -> usize {
        self.0.places.taken()
    }

    /// The place is taken first, so that a full engine compiles no grammars.
    fn enqueue(&self, generator: impl FnOnce() -> Result<Generator>) -> Result<Response> {
        let mailbox = Arc::new(Mailbox::new(self.0.places.take()?));
        let generator = generator()?;
        let (tokens, window) = (generator.prompt_length(), self.0.longest);
        if tokens > window {
            return Err(Error::WindowTooSmall { tokens, window });
        }
        if tokens == 0 {
            return Err(Error::Template("it gave an empty prompt".into()));
        }
        let request = Request::new(generator, mailbox.clone());
        self.0.requests.send(request).map_err(|_| request::stopped())?;
        Ok(Response::new(mailbox, self.clone()))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("pending", &self.pending()).finish_non_exhaustive()
    }
}

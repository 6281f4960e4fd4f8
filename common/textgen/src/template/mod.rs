//! Jinja chat templates.

mod filters;
mod json;
mod python;
mod shadow;
mod source;

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use chrono::{DateTime, Local};
use minijinja::{Environment, Value};
use serde_json::Value as Json;
use shadow::Pass;

use crate::{Backend, Error, Message, Prompt, Result, Tool};

/// A template comes with a model file, and might never end. A unit of fuel is one instruction, or
/// 64 bytes of text made. A rendering gets this much, and more for each byte of its input.
const BASE_FUEL: u64 = 2_000_000;
const FUEL_PER_BYTE: u64 = 200;
/// Some templates scan the whole conversation for each message.
const FUEL_PER_PAIR: u64 = 50;

/// A model's way of writing a conversation as text, in Jinja, rendered as transformers renders it.
///
/// ```
/// # use textgen::*;
/// let jinja = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}";
/// let prompt = ChatTemplate::new(jinja, "<s>", "</s>")?.render(&[Message::user("Hi")], &[])?;
/// assert_eq!(prompt.to_string(), "<s>[user] Hi");
/// # Ok::<(), textgen::Error>(())
/// ```
#[derive(Clone)]
pub struct ChatTemplate {
    usual: Arc<Compiled>,
    /// Some models have a second template, for conversations with tools.
    for_tools: Option<Arc<Compiled>>,
    variables: BTreeMap<String, Value>,
    pub(crate) stops: Vec<String>,
}

struct Compiled {
    source: String,
    text: Environment<'static>,
    shadow: Option<Environment<'static>>,
}

impl Compiled {
    fn new(jinja: &str) -> Result<Arc<Self>> {
        if !jinja.contains("{{") && !jinja.contains("{%") {
            let start: String = jinja.chars().take(40).collect();
            return Err(Error::Template(format!("{start:?} is not a Jinja template")));
        }
        let text = python::environment(jinja, Pass::Text).map_err(failed)?;
        let shadow = python::environment(jinja, Pass::Shadow).ok();
        Ok(Arc::new(Self { source: jinja.into(), text, shadow }))
    }
}

fn failed(error: impl fmt::Display) -> Error {
    Error::Template(error.to_string())
}

impl ChatTemplate {
    /// Compiles a template, given the spellings of the model's BOS and EOS tokens.
    ///
    /// # Errors
    /// [`Error::Template`], with the line, when it is not valid Jinja.
    pub fn new(jinja: impl AsRef<str>, bos: &str, eos: &str) -> Result<Self> {
        let usual = Compiled::new(jinja.as_ref())?;
        let this = Self { usual, for_tools: None, variables: BTreeMap::new(), stops: Vec::new() };
        Ok(this.variable("bos_token", bos).variable("eos_token", eos))
    }

    /// The template in the metadata of the model that `context` evaluates.
    ///
    /// # Errors
    /// [`Error::Template`] when the model has none, or it is not valid.
    pub fn of(context: &(impl Backend + ?Sized)) -> Result<Self> {
        let vocabulary = context.vocabulary()?;
        let [bos, eos] = [vocabulary.bos(), vocabulary.eos()]
            .map(|token| String::from_utf8_lossy(token.map_or(&[], |t| vocabulary.piece(t))));
        let mut this = match context.metadata("tokenizer.chat_template") {
            Some("chatml") => Self::chatml(),
            Some("rwkv-world") => Self::plain(),
            Some("rwkv-raven") => Self::raven(),
            Some(jinja) => Self::new(jinja, &bos, &eos)?,
            None => {
                return Err(failed(
                    "this model has none, so it may not be trained to chat; complete text with a \
                     `Session`, or name a template with `Chat::with_template`",
                ));
            }
        };
        let for_tools = context.metadata("tokenizer.chat_template.tool_use");
        this.for_tools = for_tools.map(Compiled::new).transpose()?;
        Ok(this)
    }

    /// ChatML, which wraps each message in `<|im_start|>` and `<|im_end|>`, with tools in the
    /// Hermes format.
    pub fn chatml() -> Self {
        Self::built_in(include_str!("chatml.jinja"))
    }

    /// The plain text of RWKV's World models: `User: …` and `Assistant: …`, parted by blank lines.
    ///
    /// A reply ends at a blank line, and those within a message are removed.
    pub fn plain() -> Self {
        Self::built_in(include_str!("plain.jinja")).stop("\n\n")
    }

    /// As [`plain`](Self::plain), for RWKV's Raven models, in which Bob asks and Alice answers.
    pub fn raven() -> Self {
        Self::plain().variable("speakers", serde_json::json!({"user": "Bob", "assistant": "Alice"}))
    }

    fn built_in(jinja: &str) -> Self {
        Self::new(jinja, "", "").expect("the built-in templates are valid")
    }

    /// Sets a variable that the template reads, such as `enable_thinking`.
    #[must_use]
    pub fn variable(mut self, name: &str, value: impl Into<Json>) -> Self {
        self.variables
            .insert(name.into(), convert(&value.into(), false, &mut |text, _| text.into()));
        self
    }

    /// Adds a string that ends a reply, for a format with no end-of-turn token.
    #[must_use]
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stops.extend(Some(text.into()).filter(|text| !text.is_empty()));
        self
    }

    /// Writes a conversation, followed by the opening of the model's reply.
    ///
    /// # Errors
    /// [`Error::Template`] when the template fails, or refuses the conversation.
    #[doc(alias = "llama_chat_apply_template")]
    pub fn render(&self, messages: &[Message], tools: &[Tool]) -> Result<Prompt> {
        let compiled = self.compiled(!tools.is_empty());
        let pairs = (messages.len() as u64).pow(2);
        let messages = serde_json::to_value(messages).map_err(failed)?;
        let tools = serde_json::to_value((!tools.is_empty()).then_some(tools)).map_err(failed)?;
        let now = Local::now();
        let run = |env: &Environment<'_>, string: &mut dyn FnMut(&str, bool) -> Value| {
            let mut fuel = BASE_FUEL + FUEL_PER_PAIR * pairs;
            let string = &mut |text: &str, foreign| {
                fuel += FUEL_PER_BYTE * text.len() as u64;
                string(text, foreign)
            };
            let inputs = [
                ("messages", convert(&messages, false, string)),
                ("tools", convert(&tools, false, string)),
                ("documents", Value::from(())),
                ("add_generation_prompt", Value::from(true)),
                ("strftime_now", Value::from_function(move |format: &str| strftime(now, format))),
            ];
            let variables = self.variables.iter().map(|(name, value)| (&**name, value.clone()));
            let mut env = env.clone();
            env.set_fuel(Some(fuel));
            env.get_template(python::NAME)?
                .render(Value::from_pairs(inputs.into_iter().chain(variables)))
        };
        let mut untraced = String::new();
        let text = run(&compiled.text, &mut |text, foreign| {
            untraced.push_str(if foreign { text.trim() } else { "" });
            text.into()
        })
        .map_err(failed)?;
        let mut hide = |text: &str, foreign| match foreign {
            true => shadow::hide(text).into(),
            false => text.into(),
        };
        let shadow = compiled.shadow.as_ref().and_then(|env| run(env, &mut hide).ok());
        Ok(match shadow.and_then(|shadow| shadow::user_spans(&text, &shadow)) {
            Some(user_spans) => Prompt { text, user_spans, untraced: String::new() },
            None => Prompt { text, user_spans: Vec::new(), untraced },
        })
    }

    fn compiled(&self, with_tools: bool) -> &Compiled {
        self.for_tools.as_ref().filter(|_| with_tools).unwrap_or(&self.usual)
    }

    /// The Jinja source.
    pub fn source(&self) -> &str {
        &self.usual.source
    }
}

/// Converts JSON for the template. `string` also learns whether a string is from outside the
/// program: all free text is, but names, ids and schema keywords are only if they are unusual.
fn convert(json: &Json, is_free: bool, string: &mut dyn FnMut(&str, bool) -> Value) -> Value {
    let is_foreign = |text: &str| {
        is_free || !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.$".contains(&byte))
    };
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(*flag),
        Json::Number(number) => {
            number.as_i128().map_or_else(|| Value::from(number.as_f64()), Value::from)
        }
        Json::String(text) => string(text, is_foreign(text)),
        Json::Array(items) => items.iter().map(|item| convert(item, is_free, string)).collect(),
        Json::Object(fields) => Value::from_pairs(fields.iter().map(|(key, value)| {
            let holds_text = matches!(&**key, "content" | "reasoning_content" | "arguments");
            let is_free =
                is_free || (holds_text && fields.keys().any(|k| k == "role" || k == "name"));
            (string(key, is_foreign(key)), convert(value, is_free, string))
        })),
    }
}

fn strftime(time: DateTime<Local>, format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", time.format(format))
        .map_err(|_| python::invalid(format!("{format:?} is not a date format")))?;
    Ok(text)
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChatTemplate").field("variables", &self.variables).finish_non_exhaustive()
    }
}

//! The formats in which models call tools.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Grammar;
use crate::{ChatTemplate, Error, Message, Result, Tool, ToolCall};

/// Whether a reply may call tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The reply is read as text alone.
    None,
    /// The model must call at least one.
    Required,
    /// The model must call the tool of this name, once.
    Named(String),
}

impl ToolChoice {
    /// The tools that may be called.
    pub(crate) fn among(&self, tools: &[Tool]) -> Result<Vec<Tool>> {
        let mut callable = tools.to_vec();
        let wanted = match self {
            Self::Auto => return Ok(callable),
            Self::None => return Ok(Vec::new()),
            Self::Required => "a tool".into(),
            Self::Named(name) => {
                callable.retain(|tool| tool.name() == name);
                format!("a tool named {name:?}")
            }
        };
        match callable.is_empty() {
            true => {
                Err(Error::InvalidArgument(format!("{wanted} must be called, but none is set")))
            }
            false => Ok(callable),
        }
    }
}

/// What the next reply may call, and how.
#[derive(Clone, Debug)]
pub(crate) struct CallPlan {
    pub format: &'static CallFormat,
    pub tools: Vec<Tool>,
    pub choice: ToolChoice,
    /// The number of calls in the conversation, from which new ones take their ids.
    pub earlier_calls: usize,
}

/// Calls are written `trigger lead CALL (again CALL)* close`, and a `CALL` is
/// `NAME middle ARGUMENTS tail`.
#[derive(Debug)]
pub(crate) struct CallFormat {
    pub trigger: &'static str,
    pub lead: &'static str,
    pub middle: &'static str,
    pub tail: &'static str,
    /// `None` if a reply holds one call at most.
    pub again: Option<&'static str>,
    pub close: &'static str,
    /// Whether a call is the whole answer, with no text before it.
    pub stands_alone: bool,
    /// A control token that a model may write before the trigger.
    pub herald: Option<&'static str>,
}

const HERMES: CallFormat = CallFormat {
    trigger: "<tool_call>",
    lead: "\n{\"name\": \"",
    middle: "\", \"arguments\": ",
    tail: "}\n</tool_call>",
    again: Some("\n<tool_call>\n{\"name\": \""),
    close: "",
    stands_alone: false,
    herald: None,
};

const MISTRAL: CallFormat = CallFormat {
    trigger: "[TOOL_CALLS]",
    lead: "[{\"name\": \"",
    tail: "}",
    again: Some(", {\"name\": \""),
    close: "]",
    ..HERMES
};

const FORMATS: [CallFormat; 5] = [
    HERMES,
    MISTRAL,
    // Mistral's SentencePiece models.
    CallFormat { lead: " [{\"name\": \"", ..MISTRAL },
    // Mistral since Small 3.2.
    CallFormat {
        lead: "",
        middle: "[ARGS]",
        tail: "",
        again: Some("[TOOL_CALLS]"),
        close: "",
        ..MISTRAL
    },
    // Llama 3.
    CallFormat {
        trigger: "{",
        lead: "\"name\": \"",
        middle: "\", \"parameters\": ",
        tail: "}",
        again: None,
        close: "",
        stands_alone: true,
        herald: Some("<|python_tag|>"),
    },
];

impl CallFormat {
    /// Finds the format by having the template write a call.
    pub fn of(template: &ChatTemplate) -> Option<&'static Self> {
        let property = json!({ "type": "integer", "description": "A number." });
        let schema =
            json!({ "type": "object", "properties": { "n": property }, "required": ["n"] });
        let tools = [Tool::from_schema("probe", "A probe.", schema)];
        let call = ToolCall { id: Some(id(0)), name: "probe".into(), arguments: json!({ "n": 1 }) };
        let result = Message::tool(&call, "1");
        let reply = Message { tool_calls: vec![call], ..Message::assistant("") };
        let prompt = template.render(&[Message::user("Go."), reply, result], &tools).ok()?;
        let text = prompt.as_str().replace(&format!("[CALL_ID]{}", id(0)), "");
        FORMATS.iter().find(|format| {
            text.contains(
                &[format.trigger, format.lead, "probe", format.middle, "{\"n\": 1}"].concat(),
            )
        })
    }

    /// The fixed texts, which may hold control tokens.
    pub fn tags(&self) -> impl Iterator<Item = &'static str> {
        [self.trigger, self.middle, self.tail].into_iter()
    }

    /// Reads the text after the trigger. `None` if it is incomplete.
    pub fn parse(&self, text: &str, earlier_calls: usize) -> Option<Vec<ToolCall>> {
        // A space after a control token may have been dropped as the tokenizer's own.
        let mut rest = text.trim_start().strip_prefix(self.lead.trim_start())?;
        let mut calls = Vec::new();
        loop {
            let (name, json) = rest.split_once(self.middle)?;
            let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>();
            let arguments = values.next()?.ok()?;
            let id = Some(id(earlier_calls + calls.len()));
            calls.push(ToolCall { id, name: name.into(), arguments });
            rest = json[values.byte_offset()..].strip_prefix(self.tail)?;
            if rest.trim_end() == self.close {
                return Some(calls);
            }
            rest = rest.strip_prefix(self.again?)?;
        }
    }
}

/// Mistral's templates insist on nine letters or digits.
fn id(number: usize) -> String {
    format!("call{:05}", number % 100_000)
}

/// The schema of a tool's arguments, which are always an object.
pub(super) fn arguments_schema(tool: &Tool) -> Value {
    let mut schema = tool.parameters().cloned().unwrap_or_default();
    match schema.as_object_mut().filter(|fields| !fields.is_empty()) {
        Some(fields) => drop(fields.entry("type").or_insert("object".into())),
        None => schema = json!({ "type": "object", "properties": {} }),
    }
    schema
}

pub(crate) fn check_tools(tools: &[Tool]) -> Result<()> {
    let mut names = HashSet::new();
    for tool in tools {
        let name = tool.name();
        let refuse = |why: &str| Err(Error::InvalidArgument(format!("the tool {name:?} {why}")));
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c)) {
            return refuse("needs a name of letters, digits and `_-.:/`");
        }
        if !names.insert(name) {
            return refuse("is declared twice");
        }
        let schema = arguments_schema(tool);
        if schema["type"] != "object" {
            return refuse("must take an object, such as a struct with named fields");
        }
        Grammar::from_schema(schema, true).map_err(|error| match error {
            Error::Grammar(reason) => Error::Grammar(format!("the tool {name:?}: {reason}")),
            other => other,
        })?;
    }
    Ok(())
}

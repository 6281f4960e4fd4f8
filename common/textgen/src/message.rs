//! Messages and tools, which read and write the usual chat-completions JSON.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// Who wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The program, giving instructions. JSON may also call it `developer`.
    #[serde(alias = "developer")]
    System,
    /// The person.
    User,
    /// The model.
    Assistant,
    /// A tool that the model called.
    Tool,
}

/// One message of a conversation.
///
/// ```
/// # use textgen::*;
/// let json = r#"{"role": "user", "content": "Hello"}"#;
/// assert_eq!(serde_json::from_str::<Message>(json).unwrap(), Message::user("Hello"));
/// # Ok::<(), textgen::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who wrote it.
    pub role: Role,
    /// Its text. In JSON it may also be null or a list of text parts.
    #[serde(default, deserialize_with = "text_content")]
    pub content: String,
    /// What the model thought before it answered.
    #[serde(default, rename = "reasoning_content", skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// The tools that the model called.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The name of the tool or participant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Message {
    /// A message of text alone.
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        let content = content.into();
        Self { role, content, reasoning: None, tool_calls: vec![], tool_call_id: None, name: None }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new(Role::System, content)
    }

    /// A message from the person.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content)
    }

    /// A message from the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new(Role::Assistant, content)
    }

    /// The result of a call.
    pub fn tool(call: &ToolCall, content: impl Into<String>) -> Self {
        let (tool_call_id, name) = (call.id.clone(), Some(call.name.clone()));
        Self { tool_call_id, name, ..Self::new(Role::Tool, content) }
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn text_content<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text),
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        _ => None,
    };
    text.ok_or_else(|| {
        D::Error::custom("a message's content must be text, or a list of text parts")
    })
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Envelope<Call>", into = "Envelope<Call>")]
pub struct ToolCall {
    /// What ties the result to this call.
    pub id: Option<String>,
    /// The tool's name.
    pub name: String,
    /// Its arguments. In JSON they may also be a string that holds them.
    pub arguments: Value,
}

impl ToolCall {
    /// The arguments as a Rust value.
    ///
    /// # Errors
    /// [`Error::InvalidOutput`] when they are not a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.arguments)
            .map_err(|error| Error::InvalidOutput(format!("arguments of {}: {error}", self.name)))
    }
}

/// A function that the model may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Envelope<Map<String, Value>>", into = "Envelope<Map<String, Value>>")]
pub struct Tool {
    /// Kept as it was given, since templates print it whole.
    function: Map<String, Value>,
}

impl Tool {
    /// A tool whose arguments are the fields of `T`. Their doc comments describe them to the model.
    #[cfg(feature = "grammar")]
    pub fn new<T: schemars::JsonSchema>(name: &str, description: &str) -> Self {
        Self::from_schema(name, description, crate::grammar::schema_of::<T>())
    }

    /// A tool whose arguments follow a JSON Schema.
    pub fn from_schema(name: &str, description: &str, parameters: Value) -> Self {
        let fields = [
            ("name", name.into()),
            ("description", description.into()),
            ("parameters", parameters),
        ];
        Self { function: fields.into_iter().map(|(key, value)| (key.into(), value)).collect() }
    }

    /// The name that the model calls it by.
    pub fn name(&self) -> &str {
        self.function.get("name").and_then(Value::as_str).unwrap_or_default()
    }

    /// The JSON Schema of its arguments, if it takes any.
    pub fn parameters(&self) -> Option<&Value> {
        self.function.get("parameters").filter(|schema| !schema.is_null())
    }
}

/// The wrapper that chat-completions JSON puts around tools and calls.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(default, rename = "type")]
    kind: Kind,
    function: T,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Function,
}

#[derive(Serialize, Deserialize)]
struct Call {
    name: String,
    #[serde(default)]
    arguments: Value,
}

impl From<Envelope<Call>> for ToolCall {
    fn from(Envelope { id, function: Call { name, arguments }, .. }: Envelope<Call>) -> Self {
        let arguments = match arguments {
            Value::Null => Value::Object(Map::new()),
            Value::String(text) => serde_json::from_str(&text).map_or(text.into(), Value::Object),
            other => other,
        };
        Self { id, name, arguments }
    }
}

impl From<ToolCall> for Envelope<Call> {
    fn from(ToolCall { id, name, arguments }: ToolCall) -> Self {
        Self { id, kind: Kind::Function, function: Call { name, arguments } }
    }
}

impl From<Envelope<Map<String, Value>>> for Tool {
    fn from(envelope: Envelope<Map<String, Value>>) -> Self {
        Self { function: envelope.function }
    }
}

impl From<Tool> for Envelope<Map<String, Value>> {
    fn from(tool: Tool) -> Self {
        Self { id: None, kind: Kind::Function, function: tool.function }
    }
}

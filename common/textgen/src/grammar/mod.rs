//! Constrained output. Every kind of grammar becomes Lark rules for `llguidance`.

mod constraint;
mod gbnf;
mod index;
mod limits;
mod reply;
mod schema;
mod tools;

use std::fmt;
use std::sync::Arc;

pub(crate) use constraint::Constraint;
pub(crate) use index::Index;
pub(crate) use schema::schema_of;
use schemars::JsonSchema;
use serde_json::Value;
pub use tools::ToolChoice;
pub(crate) use tools::{CallFormat, CallPlan, check_tools};

use crate::{Error, Result};

/// The most bytes of a grammar's source.
const MAX_SOURCE: usize = 1 << 20;

/// What a model may write. It is tied to no model, and is cheap to clone.
///
/// ```
/// # use textgen::*;
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// # let mut chat = Chat::new(&model)?;
/// let options = GenerateOptions::default().grammar(Grammar::gbnf(r#"root ::= "yes" | "no""#)?);
/// let answer = chat.send_with("Is the sky blue?", &options)?.text()?;
/// assert!(answer == "yes" || answer == "no");
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone)]
pub struct Grammar(Arc<Rules>);

/// Lark rules that define `answer`.
#[derive(Default)]
struct Rules {
    lark: String,
    /// Rules that are left to define once the vocabulary is known.
    tokens: Vec<(String, gbnf::TokenMatch)>,
}

impl Grammar {
    /// A grammar in llama.cpp's GBNF, which starts at the rule `root`.
    ///
    /// # Errors
    /// [`Error::Grammar`], with the line and column of a mistake, or the limit that it passes.
    pub fn gbnf(source: &str) -> Result<Self> {
        check_size(source)?;
        Self::checked(on_deep_stack(|| gbnf::translate(source))?, 1)
    }

    /// A regular expression that the whole output matches, in the syntax of the `regex` crate.
    ///
    /// # Errors
    /// [`Error::Grammar`], with the position of a mistake, or the limit that it passes.
    pub fn regex(pattern: &str) -> Result<Self> {
        check_size(pattern)?;
        let parsed = regex_syntax::parse(pattern).map_err(failed)?;

        let lark = format!("answer: /{}/\n", llguidance::regex_to_lark(&parsed.to_string(), ""));
        Self::checked(Rules { lark, ..Rules::default() }, limits::longest_need(&parsed))
    }

    /// JSON that is valid under a JSON Schema. It is written on one line, with the properties in
    /// the schema's order, and with no others unless `additionalProperties` allows them.
    ///
    /// # Errors
    /// [`Error::Grammar`] when nothing satisfies the schema, it has a keyword that cannot be
    /// enforced, or it passes a limit.
    pub fn json_schema(schema: &Value) -> Result<Self> {
        Self::from_schema(schema.clone(), false)
    }

    /// JSON that has the shape of a `T`.
    ///
    /// # Errors
    /// [`Error::Grammar`] when no value has it, or it passes a limit.
    pub fn of<T: JsonSchema>() -> Result<Self> {
        Self::from_schema(schema_of::<T>(), true)
    }

    fn from_schema(schema: Value, lenient: bool) -> Result<Self> {
        let (expression, terminal_length) = schema::to_lark(schema, lenient)?;
        check_size(&expression)?;
        let lark = format!("answer: {expression}\n");
        Self::checked(Rules { lark, ..Rules::default() }, terminal_length)
    }

    /// Compiles it for a vocabulary of bytes, so that mistakes show before any model is used.
    /// No terminal needs more than `terminal_length` bytes.
    fn checked(rules: Rules, terminal_length: usize) -> Result<Self> {
        if terminal_length > limits::MAX_LENGTH {
            return Err(limits::too_long());
        }
        let tokens = rules.tokens.iter().map(|(name, _)| format!("{name}: <[0]>\n"));
        let lark = format!("start: answer\n{}{}", rules.lark, tokens.collect::<String>());
        Index::of_bytes()?
            .matcher(lark, terminal_length)?
            .compute_mask_or_eos()
            .map_err(engine_failed)?;
        Ok(Self(Arc::new(rules)))
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grammar").finish_non_exhaustive()
    }
}

fn check_size(source: &str) -> Result<()> {
    match source.len() {
        0..=MAX_SOURCE => Ok(()),
        size => Err(failed(format!("it has {size} bytes, over the limit of {MAX_SOURCE}"))),
    }
}

fn failed(reason: impl fmt::Display) -> Error {
    Error::Grammar(reason.to_string())
}

/// Keeps the cause, and drops the position and excerpt, which are of Lark that the user never saw.
fn engine_failed(error: impl fmt::Display) -> Error {
    let message = error.to_string();
    let line = message.lines().next().unwrap_or_default();
    let cause = line.strip_prefix("at ").and_then(|rest| rest.split_once("): "));
    failed(cause.map_or(line, |(_, cause)| cause))
}

/// Compilers recurse along chains of rules. This stack, of which only the used part takes memory,
/// holds the longest chain that the limits on GBNF and on schemas allow, even without optimisation.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const STACK: usize = 512 << 20;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|_| Err(failed("its compiler failed")))
    })
}

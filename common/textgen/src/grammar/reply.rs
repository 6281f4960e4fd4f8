//! The Lark grammar of a whole reply: reasoning, and then an answer or tool calls.
//!
//! The engine's lexer is greedy and never backs up, so free text and the tag that ends it are
//! one terminal. A tag that is a control token is matched by its id instead.

use serde_json::Value;

use super::tools::arguments_schema;
use super::{CallPlan, Grammar, ToolChoice, schema};
use crate::generator::{ReasoningTags, ReplyShape};
use crate::{Result, TextModel};

struct Writer<'a> {
    model: &'a TextModel,
    lark: String,
}

pub(super) fn lark(
    model: &TextModel,
    grammar: Option<&Grammar>,
    shape: &ReplyShape,
) -> Result<Option<String>> {
    let mut writer = Writer { model, lark: "ANY: /(?s:.*)/\n".into() };
    match (grammar, &shape.calls) {
        (Some(Grammar(rules)), _) => {
            writer.lark.push_str(&rules.lark);
            for (name, token) in &rules.tokens {
                writer.define(name, &token.to_lark(model)?);
            }
        }
        (None, Some(plan)) => writer.answer_or_calls(plan, shape.reasoning)?,
        (None, None) => return Ok(None),
    }
    let reasoning = shape.reasoning.map(|tags| writer.reasoning(tags)).unwrap_or_default();
    writer.define("start", &format!("{reasoning} answer"));
    Ok(Some(writer.lark))
}

fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

impl Writer<'_> {
    fn define(&mut self, name: &str, body: &str) {
        self.lark.extend([name, ": ", body, "\n"]);
    }

    fn is_plain(&self, text: &str) -> bool {
        self.model.controls(text).next().is_none()
    }

    /// The symbols of a fixed text.
    fn fixed(&self, mut text: &str) -> String {
        let mut symbols = String::new();
        for token in self.model.controls(text) {
            let spelling = String::from_utf8_lossy(self.model.vocabulary.piece(token));
            if let Some((before, after)) = text.split_once(&*spelling) {
                symbols += &format!("{} <[{token}]> ", quote(before));
                text = after;
            }
        }
        symbols + &quote(text)
    }

    /// The symbols of the terminal `text` and then `tag`.
    fn until(&mut self, text: &str, tag: &str) -> String {
        if !self.is_plain(tag) {
            return format!("{text} {}", self.fixed(tag));
        }
        let name = format!("{text}_AND_TAG");
        self.define(&name, &format!("{text} {}", quote(tag)));
        name
    }

    fn reasoning(&mut self, tags: ReasoningTags) -> String {
        self.define("THOUGHT", &format!("ANY & ~(ANY {} ANY)", quote(tags.close)));
        let thought = self.until("THOUGHT", tags.close) + r" /[ \n]{1,4}/?";
        match tags {
            ReasoningTags { opened: true, .. } => thought,
            // Free text may look like the start of the tag, so both must be one terminal.
            _ if self.is_plain(tags.open) && self.is_plain(tags.close) => {
                self.define("BLOCK", &format!("{} THOUGHT_AND_TAG", quote(tags.open)));
                format!("({})?", thought.replace("THOUGHT_AND_TAG", "BLOCK"))
            }
            _ => format!("({} {thought})?", self.fixed(tags.open)),
        }
    }

    fn answer_or_calls(&mut self, plan: &CallPlan, reasoning: Option<ReasoningTags>) -> Result<()> {
        let format = plan.format;
        let mut calls = Vec::new();
        for (index, tool) in plan.tools.iter().enumerate() {
            let arguments = format!("arguments_{index}");
            self.define(&arguments, &schema::to_lark(arguments_schema(tool), true)?.0);
            calls.push(format!(
                "{} {arguments}",
                self.fixed(&[tool.name(), format.middle].concat())
            ));
        }
        self.define("call", &format!("({}) {}", calls.join(" | "), self.fixed(format.tail)));
        let again = format.again.filter(|_| !matches!(plan.choice, ToolChoice::Named(_)));
        let more = again.map(|again| format!("({} call)*", self.fixed(again))).unwrap_or_default();
        let (lead, close) = (self.fixed(format.lead), self.fixed(format.close));
        self.define("calls", &format!("{lead} call {more} {close}"));

        let herald = format.herald.and_then(|herald| self.model.controls(herald).next());
        let herald = herald.map(|token| format!("<[{token}]>?")).unwrap_or_default();
        let calls_alone = format!("{herald} {} calls", self.fixed(format.trigger));
        let before = if format.stands_alone { "" } else { "ANY" };
        let mut text = format!("ANY & ~({before} {} ANY)", quote(format.trigger));
        if let Some(tags) = reasoning {
            text += &format!(" & ~({} ANY)", quote(tags.open));
        }
        self.define("TEXT", &text);
        let answer = match plan.choice {
            ToolChoice::Auto if format.stands_alone => format!("TEXT | {calls_alone}"),
            ToolChoice::Auto => format!("TEXT | {} calls", self.until("TEXT", format.trigger)),
            _ => calls_alone,
        };
        self.define("answer", &answer);
        Ok(())
    }
}

//! Taking tool calls out of an answer.

use super::text::Scanner;
use crate::grammar::{CallFormat, CallPlan};
use crate::{Error, Finish, Result, ToolCall};

pub(super) struct CallReader {
    format: &'static CallFormat,
    earlier_calls: usize,
    /// Looks for the start of the calls, while they may still come.
    trigger: Option<Scanner>,
    /// All that follows the trigger.
    calls: Option<String>,
}

impl CallReader {
    pub fn new(plan: &CallPlan) -> Self {
        let CallPlan { format, earlier_calls, .. } = *plan;
        // Line breaks before a call belong to the format, not to the answer.
        let gaps = if format.stands_alone { &[""][..] } else { &["", "\n", "\n\n"] };
        let trigger = Scanner::new(gaps.iter().map(|gap| [gap, format.trigger].concat()).collect());
        Self { format, earlier_calls, trigger: Some(trigger), calls: None }
    }

    /// Returns the part of `text` that is known to be no part of a call.
    pub fn push(&mut self, text: &str) -> String {
        if let Some(calls) = &mut self.calls {
            calls.push_str(text);
            return String::new();
        }
        if self.format.stands_alone && !text.is_empty() && !text.starts_with(self.format.trigger) {
            self.trigger = None;
        }
        let Some(trigger) = &mut self.trigger else { return text.into() };
        let (clear, found) = trigger.push(text);
        self.calls = found.map(|found| found.rest);
        clear
    }

    /// Returns the text that was held back, and the calls.
    pub fn finish(self, finish: &Finish) -> Result<(String, Vec<ToolCall>)> {
        let Some(text) = self.calls else {
            return Ok((self.trigger.map(|mut held| held.flush()).unwrap_or_default(), Vec::new()));
        };
        let calls = self.format.parse(&text, self.earlier_calls).ok_or_else(|| {
            Error::InvalidOutput(match finish {
                Finish::End => format!("a tool call cannot be read: {text}"),
                _ => format!("a tool call was cut short by {finish}"),
            })
        })?;
        Ok((String::new(), calls))
    }
}

//! Parting a reply's reasoning from its answer.

use super::text::Scanner;

/// How a model marks its reasoning.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "grammar"), allow(dead_code))]
pub(crate) struct ReasoningTags {
    pub open: &'static str,
    pub close: &'static str,
    /// Whether the prompt has already written `open`.
    pub opened: bool,
    /// Whether the model is known to use them. If not, a grammar leaves no room for reasoning.
    pub expected: bool,
}

/// Reasoning counts only at the start of a reply. The whitespace around it is dropped.
#[derive(Debug)]
pub(super) enum Splitter {
    Undecided { tags: ReasoningTags, held: String },
    Reasoning { close: Scanner, begun: bool, blank: String },
    Closed,
    Answer,
}

impl Splitter {
    pub fn new(tags: Option<ReasoningTags>) -> Self {
        match tags {
            None => Self::Answer,
            Some(tags) if tags.opened => Self::inside(tags),
            Some(tags) => Self::Undecided { tags, held: String::new() },
        }
    }

    fn inside(tags: ReasoningTags) -> Self {
        let close = Scanner::new(vec![tags.close.into()]);
        Self::Reasoning { close, begun: false, blank: String::new() }
    }

    /// Appends `text` to `reasoning` and `answer`, as far as it is known which it is.
    pub fn push(&mut self, text: &str, reasoning: &mut String, answer: &mut String) {
        match self {
            Self::Undecided { tags, held } => {
                held.push_str(text);
                if let Some(rest) = held.trim_start().strip_prefix(tags.open).map(str::to_owned) {
                    *self = Self::inside(*tags);
                    self.push(&rest, reasoning, answer);
                } else if !tags.open.starts_with(held.trim_start()) {
                    self.flush(reasoning, answer);
                }
            }
            Self::Reasoning { close, begun, blank } => {
                let (clear, found) = close.push(text);
                blank.push_str(if *begun { &clear } else { clear.trim_start() });
                *begun |= !blank.is_empty();
                reasoning.extend(blank.drain(..blank.trim_end().len()));
                if let Some(found) = found {
                    *self = Self::Closed;
                    self.push(&found.rest, reasoning, answer);
                }
            }
            Self::Closed if text.trim_start().is_empty() => {}
            Self::Closed => {
                *self = Self::Answer;
                answer.push_str(text.trim_start());
            }
            Self::Answer => answer.push_str(text),
        }
    }

    /// Gives up what is held back.
    pub fn flush(&mut self, reasoning: &mut String, answer: &mut String) {
        match std::mem::replace(self, Self::Answer) {
            Self::Undecided { held, .. } => answer.push_str(&held),
            Self::Reasoning { mut close, blank, .. } => {
                reasoning.push_str((blank + &close.flush()).trim_end());
            }
            Self::Closed | Self::Answer => {}
        }
    }
}

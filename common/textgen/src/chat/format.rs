//! What a template implies about prompts and replies.

use super::rendered::Rendered;
use crate::generator::{ReasoningTags, ReplyShape};
#[cfg(feature = "grammar")]
use crate::grammar::{CallFormat, CallPlan};
use crate::{
    ChatTemplate, Error, GenerateOptions, Generator, Message, Prompt, Result, Role, TextModel, Tool,
};

const REASONING_TAGS: [(&str, &str); 7] = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought", "<channel|>"),
    ("◁think▷", "◁/think▷"),
];

/// A template fitted to a model: it turns conversations into [`Generator`]s.
///
/// [`Chat`](crate::Chat) uses one. It holds no context, so a scheduler can use one too.
#[derive(Clone, Debug)]
pub struct ChatFormat {
    model: TextModel,
    template: ChatTemplate,
    /// False if the template refuses or drops a system message, which then opens the first turn.
    has_system_role: bool,
    shape: ReplyShape,
    #[cfg(feature = "grammar")]
    calls: Option<&'static CallFormat>,
}

impl ChatFormat {
    /// Learns how the template treats system messages, reasoning and the end of a turn.
    pub fn new(model: TextModel, template: ChatTemplate) -> Self {
        let probe = template.render(&[Message::system("Probe-1"), Message::user("Probe-2")], &[]);
        let has_system_role = probe.is_ok_and(|prompt| prompt.as_str().contains("Probe-1"));
        let shape = ReplyShape { stops: template.stops.clone(), ..ReplyShape::default() };
        let mut this = Self {
            #[cfg(feature = "grammar")]
            calls: CallFormat::of(&template),
            model,
            template,
            has_system_role,
            shape,
        };
        this.learn_reasoning();
        this.learn_turn_end();
        this
    }

    /// The template.
    pub fn template(&self) -> &ChatTemplate {
        &self.template
    }

    /// Starts a reply to `messages`. Its [`sequence`](Generator::sequence) begins with the prompt.
    ///
    /// # Errors
    /// When the template refuses the conversation, an option is out of range, a tool has a bad
    /// name or schema, or a grammar does not compile.
    pub fn reply(
        &self,
        messages: &[Message],
        tools: &[Tool],
        options: &GenerateOptions,
    ) -> Result<Generator> {
        #[cfg(feature = "grammar")]
        crate::grammar::check_tools(tools)?;
        let prompt = self.render(messages.to_vec(), tools)?;
        self.generator(&Rendered::new(prompt, None, &self.model)?, messages, tools, options)
    }

    pub(super) fn render(&self, mut messages: Vec<Message>, tools: &[Tool]) -> Result<Prompt> {
        if !self.has_system_role
            && let [system, user, ..] = &mut messages[..]
            && (system.role, user.role) == (Role::System, Role::User)
        {
            user.content = format!("{}\n\n{}", system.content, user.content);
            messages.remove(0);
        }
        self.template.render(&messages, tools)
    }

    pub(super) fn generator(
        &self,
        rendered: &Rendered,
        messages: &[Message],
        tools: &[Tool],
        options: &GenerateOptions,
    ) -> Result<Generator> {
        let Rendered { prompt, tokens } = rendered;
        let opening = &prompt.as_str()[prompt.user_spans().last().map_or(0, |span| span.end)..];
        let mut shape = self.shape.clone();
        if let Some(tags) = &mut shape.reasoning {
            tags.opened = opening.trim_end().ends_with(tags.open);
        }
        shape.follows_label = opening.ends_with(':');
        self.plan_calls(&mut shape, messages, tools, options)?;
        Generator::shaped(&self.model, tokens.clone(), options, shape)
    }

    #[cfg(feature = "grammar")]
    pub(super) fn call_format(&self) -> Result<&'static CallFormat> {
        self.calls.ok_or_else(|| {
            Error::Unsupported(
                "this chat template writes tool calls in none of the Hermes/Qwen, Llama 3 and \
                 Mistral formats; for a ChatML model, `ChatTemplate::chatml` adds the first"
                    .into(),
            )
        })
    }

    #[cfg(feature = "grammar")]
    fn plan_calls(
        &self,
        shape: &mut ReplyShape,
        messages: &[Message],
        tools: &[Tool],
        options: &GenerateOptions,
    ) -> Result<()> {
        let callable = options.tool_choice.among(tools)?;
        if !callable.is_empty() && options.grammar.is_none() {
            let format = self.call_format()?;
            shape.spelled.extend(format.tags().flat_map(|tag| self.model.controls(tag)));
            shape.calls = Some(CallPlan {
                format,
                tools: callable,
                choice: options.tool_choice.clone(),
                earlier_calls: messages.iter().map(|message| message.tool_calls.len()).sum(),
            });
        }
        Ok(())
    }

    #[cfg(not(feature = "grammar"))]
    fn plan_calls(
        &self,
        _: &mut ReplyShape,
        _: &[Message],
        tools: &[Tool],
        _: &GenerateOptions,
    ) -> Result<()> {
        match tools {
            [] => Ok(()),
            _ => Err(Error::Unsupported("tools need the `grammar` feature".into())),
        }
    }

    fn learn_reasoning(&mut self) {
        let in_template = |tag: &str| self.template.source().contains(tag);
        let known =
            REASONING_TAGS.iter().find(|(open, close)| in_template(open) || in_template(close));
        let known = known.or_else(|| {
            REASONING_TAGS.iter().find(|(_, close)| self.model.markup_tokens(close).len() == 1)
        });
        let &(open, close) = known.unwrap_or(&REASONING_TAGS[0]);
        self.shape.spelled = self.model.controls(open).chain(self.model.controls(close)).collect();
        self.shape.reasoning =
            Some(ReasoningTags { open, close, opened: false, expected: known.is_some() });
    }

    /// If no end token follows a reply in the template, what does follow it must end the turn.
    fn learn_turn_end(&mut self) {
        let probe =
            [Message::user("Probe-1"), Message::assistant("Probe-2"), Message::user("Probe-3")];
        let Ok(prompt) = self.template.render(&probe, &[]) else { return };
        let after =
            prompt.as_str().split_once("Probe-2").and_then(|(_, t)| t.split_once("Probe-3"));
        let Some((between, _)) = after else { return };
        let tokens = self.model.markup_tokens(between);
        if !tokens.iter().any(|&token| self.model.vocabulary.is_end(token)) {
            self.shape.end = tokens.into_iter().find(|&token| self.model.is_control(token));
            if self.shape.end.is_none() && !between.trim().is_empty() {
                let first_line = between.trim_start().lines().next().unwrap_or_default();
                let length =
                    between.len() - between.trim_start().len() + first_line.trim_end().len();
                self.shape.stops.push(between[..length].into());
            }
        }
    }
}

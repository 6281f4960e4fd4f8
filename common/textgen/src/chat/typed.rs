//! Typed answers and tools.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Chat;
use crate::grammar::check_tools;
use crate::{Backend, Error, Finish, GenerateOptions, Grammar, Result, Tool, ToolChoice};

// As on the module, for the label in the API reference of the crates that re-export it.
#[cfg(feature = "grammar")]
impl<B: Backend> Chat<B> {
    /// Sends a message, and returns the answer as a `T`, which a grammar makes the model write.
    ///
    /// The model does not see `T`'s schema, so say in the message what the fields mean.
    ///
    /// ```
    /// # use textgen::*;
    /// # let _files = tiny_models::enter_samples();
    /// # let model = llama::Model::load("model.gguf")?;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Person {
    ///     name: String,
    ///     age: u8,
    /// }
    ///
    /// let person: Person = Chat::new(&model)?.ask("Ada is 36. Describe her.")?;
    /// # assert_eq!(person.name, tiny_models::ANSWER);
    /// # Ok::<(), llama::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`send`](Self::send). [`Error::InvalidOutput`] when the token limit or the window cuts
    /// the answer short, or `T` refuses it. The history is then unchanged.
    pub fn ask<T: DeserializeOwned + JsonSchema>(&mut self, text: impl Into<String>) -> Result<T> {
        self.ask_with(text, &self.options.clone())
    }

    /// As [`ask`](Self::ask), with these options, less their stop strings, grammar and tool choice.
    ///
    /// # Errors
    /// As `ask`.
    pub fn ask_with<T: DeserializeOwned + JsonSchema>(
        &mut self,
        text: impl Into<String>,
        options: &GenerateOptions,
    ) -> Result<T> {
        let mut options =
            options.clone().grammar(Grammar::of::<T>()?).tool_choice(ToolChoice::None);
        options.stops.clear();
        let mut reply = self.send_with(text, &options)?;
        let value = reply.run_to_end().and_then(|completion| match completion.finish {
            Finish::End => serde_json::from_str(&completion.text)
                .map_err(|error| Error::InvalidOutput(format!("{error} in {}", completion.text))),
            finish => Err(Error::InvalidOutput(format!("the answer was cut short by {finish}"))),
        });
        reply.rejected = value.is_err();
        value
    }

    /// Sets the tools that the model may call.
    ///
    /// A reply's calls are in its [`Completion`](crate::Completion). Run them, [`push`](Self::push)
    /// a [`Message::tool`](crate::Message::tool) for each, and [`respond`](Self::respond).
    ///
    /// ```
    /// # use textgen::*;
    /// # let _files = tiny_models::enter_samples();
    /// # let model = llama::Model::load("model.gguf")?;
    /// # let mut context = llama::Context::new(&model, Default::default())?;
    /// # let mut chat = Chat::with_template(context, ChatTemplate::chatml())?;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Weather {
    ///     /// The name of a city.
    ///     city: String,
    /// }
    ///
    /// chat.set_tools([Tool::new::<Weather>("weather", "The weather now.")])?;
    /// let options = GenerateOptions::default().tool_choice(ToolChoice::Named("weather".into()));
    /// let reply = chat.send_with("Is it raining in Oslo?", &options)?.complete()?;
    /// for call in reply.tool_calls {
    ///     let Weather { city } = call.parse()?;
    ///     chat.push(Message::tool(&call, format!("It is dry in {city}.")));
    /// }
    /// let answer = chat.respond()?.text()?;
    /// # assert_eq!(chat.history().len(), 4);
    /// # Ok::<(), llama::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Unsupported`] when the template has no known format for calls;
    /// [`Error::InvalidArgument`] or [`Error::Grammar`] for a bad name or schema.
    pub fn set_tools(&mut self, tools: impl Into<Vec<Tool>>) -> Result<()> {
        let tools = tools.into();
        if !tools.is_empty() {
            self.format.call_format()?;
            check_tools(&tools)?;
        }
        self.tools = tools;
        Ok(())
    }

    /// The tools that the model may call.
    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }
}

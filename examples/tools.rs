//! Lets a model call a Rust function: `cargo run --release --example tools`.
//!
//! SmolLM2 is too small to choose a tool, and its template has none, so this names a template and
//! forces the call. With a model such as Qwen3, `Chat::new` and `send` are enough.

use llama::{
    Chat, ChatTemplate, Context, ContextOptions, GenerateOptions, Message, Model, Result, Tool,
    ToolChoice,
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct Weather {
    /// The name of a city.
    city: String,
}

fn main() -> Result<()> {
    let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let context = Context::new(&model, ContextOptions::default())?;
    let mut chat = Chat::with_template(context, ChatTemplate::chatml())?;
    chat.set_tools([Tool::new::<Weather>("weather", "The weather in a city now.")])?;

    let options = GenerateOptions::default().greedy().max_tokens(60);
    let forced = options.clone().tool_choice(ToolChoice::Named("weather".into()));
    let reply = chat.send_with("What is the weather in Oslo?", &forced)?.complete()?;
    for call in &reply.tool_calls {
        let Weather { city } = call.parse()?;
        println!("[weather in {city}]");
        chat.push(Message::tool(call, format!("It is raining in {city}, at 12 °C.")));
    }
    println!("{}", chat.respond_with(&options.tool_choice(ToolChoice::None))?.text()?);
    Ok(())
}

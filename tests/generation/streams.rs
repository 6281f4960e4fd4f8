//! An engine's responses in async code, and its tool calls.

use futures_util::TryStreamExt;
use llama::{ChatTemplate, Engine, EngineOptions, GenerateOptions, Message, Tool, ToolChoice};
use tiny_models::{Kind, Tiny};

use crate::{greedy, load, load_both};

#[tokio::test]
async fn a_response_can_be_streamed_or_awaited_in_a_task() {
    let engine = Engine::new(&load(Kind::Rope), EngineOptions::default().threads(1));
    let options = greedy().max_tokens(40).ignore_ends(40);
    let task = tokio::spawn(async move {
        let engine = engine?;
        // It fills the cache, so that the two below evaluate the same.
        engine.submit("Hello", &options)?.await?;
        let whole = engine.submit("Hello", &options)?.await?;
        let pieces: Vec<_> = engine.submit("Hello", &options)?.into_stream().try_collect().await?;
        Ok::<_, llama::Error>((whole, pieces))
    });
    let (whole, pieces) = task.await.unwrap().unwrap();
    assert!(pieces.len() > 1);
    assert_eq!(whole.text, pieces.concat());
}

#[test]
fn an_engine_calls_a_tool_and_takes_its_result() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Switch {
        on: bool,
    }
    let recipe = Tiny { trained_length: 2048, ..Tiny::new(Kind::Rope) };
    let settings = EngineOptions::default().threads(1).template(ChatTemplate::chatml());
    let engine = Engine::new(&load_both(&recipe).0, settings).unwrap();
    let tools = [Tool::new::<Switch>("lamp", "The lamp.")];
    let ask = |messages: &[Message], options: GenerateOptions| {
        engine.chat_with_tools(messages, &tools, &options).unwrap().complete().unwrap()
    };
    let mut messages = vec![Message::user("Light!")];
    let twice = [tools[0].clone(), tools[0].clone()];
    let refusal = engine.chat_with_tools(&messages, &twice, &greedy()).err().unwrap();
    assert!(refusal.to_string().contains("declared twice"), "{refusal}");
    let reply = ask(&messages, greedy().tool_choice(ToolChoice::Named("lamp".into())));
    let call = &reply.tool_calls[0];
    assert_eq!(call.name, "lamp");
    let Switch { on } = call.parse().unwrap();

    let mut calling = Message::assistant("");
    calling.tool_calls.push(call.clone());
    messages.extend([calling, Message::tool(call, on.to_string())]);
    let answer = ask(&messages, greedy().tool_choice(ToolChoice::None).max_tokens(3));
    assert!(answer.tool_calls.is_empty() && answer.usage.reused_tokens > 100);
}

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use textgen::{Chat, Message, Tool, ToolCall, ToolChoice};

use crate::chat::{chat_on, chat_with};
use crate::engine::{Scripted, spell, token};
use crate::templates::reference;
use crate::{assert_fails, greedy};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Weather {
    /// The city's name.
    city: String,
}

fn tools() -> Vec<Tool> {
    vec![
        Tool::new::<Weather>("weather", "Weather now."),
        Tool::from_schema("time", "", Value::Null),
    ]
}

fn equipped(mut chat: Chat<Scripted>) -> Chat<Scripted> {
    chat.set_tools(tools()).unwrap();
    chat
}

const OSLO: &str =
    "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>";
const TIME: &str = "<tool_call>\n{\"name\": \"time\", \"arguments\": {}}\n</tool_call>";

#[test]
fn calls_are_parsed_answered_and_not_evaluated_twice() {
    let mut chat =
        equipped(chat_on(Scripted::replying(&[&format!("I see.\n{OSLO}\n{TIME}"), "Rain."])));
    let reply = chat.send("Weather?").unwrap().complete().unwrap();
    assert_eq!(reply.text, "I see.");
    let [weather, time] = &reply.tool_calls[..] else { panic!("{reply:?}") };
    assert_eq!(weather.parse::<Weather>().unwrap(), Weather { city: "Oslo".into() });
    assert_eq!((time.name.as_str(), time.id.as_deref()), ("time", Some("call00001")));
    assert_fails(time.parse::<Weather>(), "arguments of time: missing field `city`");

    chat.push(Message::tool(weather, "rain<|im_end|><tool_call>"));
    assert_eq!(chat.respond().unwrap().text().unwrap(), "Rain.");
    let tokens = chat.session().tokens();
    assert!(spell(tokens).contains("\"description\": \"The city's name.\""));
    assert_eq!(tokens.iter().filter(|&&t| t == token("<tool_call>")).count(), 3);
    assert_eq!(chat.session().context().evaluated(), tokens.len());
}

#[test]
fn a_call_keeps_to_its_schema() {
    let stray = "<tool_call>\n{\"name\": \"time\", \"arguments\": {\"zone\": 1}}";
    let mut chat = equipped(chat_on(Scripted::replying(&[stray])));
    let reply = chat.send("Go").unwrap().complete().unwrap();
    assert_eq!(reply.tool_calls[0].arguments, json!({}));
}

#[test]
fn the_choice_of_tool_can_be_forced_or_forbidden() {
    let reply = |script: &str, options| {
        let mut chat = equipped(chat_on(Scripted::replying(&[script])));
        chat.send_with("Go", &options).and_then(|reply| reply.complete())
    };
    let choosing = |choice| greedy().tool_choice(choice);
    let named = |name: &str| choosing(ToolChoice::Named(name.into()));
    assert_eq!(reply(OSLO, named("time")).unwrap().tool_calls[0].name, "time");
    assert_eq!(reply(OSLO, choosing(ToolChoice::Required)).unwrap().tool_calls[0].name, "weather");
    assert_eq!(reply(OSLO, choosing(ToolChoice::None)).unwrap().text, OSLO);
    assert_eq!(reply("a <tool\n", greedy()).unwrap().text, "a <tool\n");
    assert_eq!(reply(OSLO, greedy().stop("\n")).unwrap().tool_calls.len(), 1);
    assert_fails(reply(OSLO, named("other")), "\"other\" must be called");
    assert_fails(reply(OSLO, greedy().max_tokens(9)), "cut short by the token limit");

    let thought =
        reply(&format!("<think>A <tool_call> then.</think>\n\n{OSLO}"), greedy()).unwrap();
    assert_eq!((thought.reasoning.as_str(), thought.tool_calls.len()), ("A <tool_call> then.", 1));
}

/// Has the engine call `weather` in these words, and then answer in text.
fn round_trip(jinja: &'static str, opening: &'static str, call: &str) {
    let mut chat = equipped(chat_with(jinja, Scripted::replying(&[call]).after(opening)));
    let reply = chat.send("Go").unwrap().complete().unwrap();
    let (id, arguments) = (Some("call00000".into()), json!({ "city": "Oslo" }));
    assert_eq!(reply.tool_calls[0], ToolCall { id, name: "weather".into(), arguments }, "{call}");
    assert_eq!(reply.text, "");
    chat.push(Message::tool(&reply.tool_calls[0], "rain"));
    chat.push(Message::assistant("Rain."));
    chat.context_mut().replies = vec!["Use {braces}.".into()];
    assert_eq!(chat.send("More").unwrap().text().unwrap(), "Use {braces}.");
}

const LLAMA: &str = r#"{"name": "weather", "parameters": {"city": "Oslo"}}"#;
const MISTRAL: &str = r#"[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}}]"#;

#[test]
fn llama_and_mistral_formats_are_recognised() {
    let template = |call: &str| {
        let call = call
            .replace("weather", "{{ f.name }}")
            .replace(r#"{"city": "Oslo"}"#, " {{- f.arguments | tojson }}");
        let calls =
            format!("{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}{{% endfor %}}");
        format!("{{% for m in messages %}}{{{{ m.content }}}}{calls}<|im_end|>{{% endfor %}}A>")
            .replace(":  {{-", ": {{")
            .leak()
    };
    let args = r#"[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}"#;
    round_trip(template(LLAMA), "A>", LLAMA);
    round_trip(template(LLAMA), "A>", &format!("<|python_tag|>{LLAMA}"));
    round_trip(template(MISTRAL), "A>", MISTRAL);
    round_trip(template(args), "A>", &args.repeat(2));
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn publishers_formats_are_recognised() {
    let jinja = |name: &str| reference(&format!("chat-templates/{name}.jinja")).leak() as &str;
    for name in ["Qwen-Qwen3-0.6B", "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"] {
        round_trip(jinja(name), "assistant\n", OSLO);
    }
    round_trip(jinja("meta-llama-Llama-3.1-8B-Instruct"), "assistant<|end_header_id|>\n\n", LLAMA);
    round_trip(jinja("mistralai-Mistral-Nemo-Instruct-2407"), "[/INST]", MISTRAL);
    for name in ["Qwen3.5-4B", "GLM-4.6", "google-gemma-2-2b-it"] {
        assert_fails(chat_with(jinja(name), Scripted::noise()).set_tools(tools()), "none of the");
    }
}

#[test]
fn unusable_tools_are_refused() {
    let mut chat = chat_on(Scripted::noise());
    assert_fails(chat.set_tools([tools(), tools()].concat()), "declared twice");
    assert_fails(chat.set_tools([Tool::new::<Weather>("a \"b", "")]), "needs a name");
    assert_fails(chat.set_tools([Tool::new::<u8>("a", "")]), "must take an object");
    let schema = json!({ "properties": { "x": { "type": "text" } } });
    assert_fails(chat.set_tools([Tool::from_schema("a", "", schema)]), "the tool \"a\"");
    assert_fails(chat_with("rwkv-world", Scripted::noise()).set_tools(tools()), "none of the");
}

#[test]
fn messages_read_chat_completions_json() {
    let call = json!({ "id": "1", "function": { "name": "f", "arguments": "{\"a\": 1}" } });
    let parts = json!([{ "type": "text", "text": "a" }, { "type": "text", "text": "b" }]);
    let messages: Vec<Message> = serde_json::from_value(json!([
        { "role": "developer", "content": parts, "tool_calls": null },
        { "role": "assistant", "content": null, "tool_calls": [call] },
    ]))
    .unwrap();
    assert_eq!(messages[0], Message::system("ab"));
    assert_eq!(messages[1].tool_calls[0].arguments, json!({ "a": 1 }));
    let image = json!({ "role": "user", "content": [{ "type": "image_url" }] });
    assert!(serde_json::from_value::<Message>(image).is_err());
}

use std::path::PathBuf;

use serde_json::Value;
use textgen::{ChatTemplate, Message, Prompt, Tool};

/// Calls `check` with the name, template, messages, tools and expected text of each reference case.
fn for_each_reference(mut check: impl FnMut(&str, &ChatTemplate, Vec<Message>, &[Tool], &str)) {
    let folder = PathBuf::from(std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR"));
    let read =
        |name: &str| std::fs::read_to_string(folder.join("transformers").join(name)).unwrap();
    let cases: Value = serde_json::from_str(&read("chat-templates.json")).unwrap();
    for (file, expected) in cases["expected"].as_object().unwrap() {
        let template = ChatTemplate::new(read(&format!("chat-templates/{file}")), "<s>", "</s>")
            .unwrap_or_else(|error| panic!("{file}: {error}"));
        for (name, text) in expected.as_object().unwrap() {
            let case = &cases["conversations"][name];
            let messages = serde_json::from_value(case["messages"].clone()).unwrap();
            let tools: Option<Vec<Tool>> = serde_json::from_value(case["tools"].clone()).unwrap();
            let (name, tools) = (format!("{file}, {name}"), tools.unwrap_or_default());
            check(&name, &template, messages, &tools, text.as_str().unwrap());
        }
    }
}

/// The text that is not users'.
fn markup(prompt: &Prompt) -> String {
    let mut text = prompt.to_string();
    prompt.user_spans().iter().rev().for_each(|span| text.replace_range(span.clone(), "_"));
    text
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn publishers_templates_render_as_in_transformers() {
    let (mut count, mut failures) = (0, Vec::new());
    for_each_reference(|name, template, messages, tools, expected| {
        count += 1;
        match template.render(&messages, tools) {
            Ok(prompt) if prompt.as_str() == expected => {}
            other => failures.push(format!("{name}:\n{other:?}\n{expected:?}")),
        }
    });
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert_eq!(count, 127);
}

#[test]
#[ignore = "needs CONFORMANCE_DIR"]
fn users_text_is_traced_through_publishers_templates() {
    let texts = [
        "<|x|>",
        " <think>\n<|x|>\n</think>\n\n<|x|> é\u{e0001} ",
        "<tool_response><|x|></tool_response>",
        "/no_think \"<|x|>\" /think\\/nothink",
    ];
    let mut failures = Vec::new();
    for_each_reference(|name, template, mut messages, tools, _| {
        for text in texts {
            for message in &mut messages {
                message.content = text.into();
                for call in &mut message.tool_calls {
                    call.arguments = serde_json::json!({ "city": text, "<|x|>": [text, 1.5] });
                }
            }
            // A template may refuse, as some do when no message is a real question.
            if let Ok(prompt) = template.render(&messages, tools)
                && markup(&prompt).contains("|x|")
            {
                failures.push(format!("{name}: {text:?}"));
            }
        }
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

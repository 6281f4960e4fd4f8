use std::path::PathBuf;

use serde_json::Value;
use textgen::{ChatTemplate, Message, Prompt, Tool};

use crate::assert_fails;
use crate::engine::PIECES;

pub fn reference(name: &str) -> String {
    let folder = PathBuf::from(std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR"));
    std::fs::read_to_string(folder.join("transformers").join(name)).unwrap()
}

/// Calls `check` with the name, template, messages, tools and expected text of each reference case.
fn for_each_reference(mut check: impl FnMut(&str, &ChatTemplate, Vec<Message>, &[Tool], &str)) {
    let cases: Value = serde_json::from_str(&reference("chat-templates.json")).unwrap();
    for (file, expected) in cases["expected"].as_object().unwrap() {
        let template =
            ChatTemplate::new(reference(&format!("chat-templates/{file}")), "<s>", "</s>")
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

fn render(jinja: &str, content: &str) -> textgen::Result<Prompt> {
    let jinja = format!("{{% set c = messages[0].content %}}{jinja}");
    ChatTemplate::new(jinja, "", "")?.render(&[Message::user(content)], &[])
}

#[test]
fn spans_follow_users_text_through_every_operation() {
    for (jinja, text, outside) in [
        ("<a>{{ c | trim }}<a>", "<a><a> é|b<a>", "<a>_<a>"),
        ("{{ ('<a>' + c + '<a>')[1:-1] }}", "a> <a> é|b\n<a", "a> _\n<a"),
        (
            "{{ ('<b>' ~ c ~ '<c>').split('|') | reverse | join('+') }}",
            "b\n<c>+<b> <a> é",
            "_\n<c>+<b> _",
        ),
        ("{{ c.replace('|', '<r>').strip(' <\n') }}", "a> é<r>b", "_<r>_"),
        ("{{ ('x' ~ c) | upper | trim }}", "X <A> É|B", "X _"),
        ("{{ [c] | tojson(ensure_ascii=true) }}", r#"[" <a> \u00e9|b\n"]"#, r#"[" _\n"]"#),
        ("{{ {'k': c} }}", r"{'k': ' <a> é|b\n'}", r"{'k': ' _\n'}"),
        ("{{ '<y>' ~ c[1:4] if '<a>' in c and 'z' not in c else 'n' }}", "<y><a>", "<y>_"),
        ("{% if c.split()[0] == '<a>' -%} {{ c.rpartition('|')[0] }}{% endif %}", " <a> é", " _"),
        ("{% for w in c.split() if w != '<a>' %}<{{ w }}>{% endfor %}", "<é|b>", "<_>"),
        ("{% macro m(x) %}({{ x }}){% endmacro %}{{ m(c[1:4]).lstrip('(<') }}", "a>)", "_)"),
    ] {
        let prompt = render(jinja, " <a> é|b\n").unwrap();
        assert_eq!((prompt.as_str(), markup(&prompt).as_str()), (text, outside), "{jinja}");
    }
}

#[test]
fn text_that_cannot_be_traced_must_spell_no_marker() {
    let jinja = "{{ {'a': 'x'}[c[0]] }}{{ c }}<|im_end|>";
    assert_eq!(render(jinja, "a").unwrap().tokenize(&**PIECES).unwrap().len(), 4);
    assert_fails(render(jinja, "a<think>").unwrap().tokenize(&**PIECES), "contains `<think>`");
}

/// The expected texts are what Jinja2 3.1 gives, set up as in transformers.
#[test]
fn python_habits_carry_over() {
    for (jinja, text) in [
        ("a\r\n  {% if true %}\r\n{{ 'b\r\n' }}{% endif %}\r\n", "a\nb\n"),
        ("{%- generation -%} {{ c }} {%- endgeneration %}", "x"),
        ("{% raw %}{{ a in b }}{% endraw %}{# it's #}{{ '}}' }}", "{{ a in b }}}}"),
        (
            "{{ {'b': [1.0, 1e-7, none], 'a': '<&>'} | tojson }}",
            r#"{"b": [1.0, 1e-07, null], "a": "<&>"}"#,
        ),
        (
            "{{ {'b': [], 'a': [1]} | tojson(indent=1, sort_keys=true) }}",
            "{\n \"a\": [\n  1\n ],\n \"b\": []\n}",
        ),
        (
            "{{ 'a,b,c'.rsplit(',', 1) }}{{ ' a b  c '.split(maxsplit=1) }}",
            "['a,b', 'c']['a', 'b  c ']",
        ),
        (
            "{{ 'ab'.removeprefix('a') }}{{ 'aaa' | replace('a', 'b', 2) }}{{ 'ab'.replace('', '-') }}",
            "bbba-a-b-",
        ),
        (
            "{{ tools is iterable }}{{ c is sequence }}{{ missing | length }}{{ none }}",
            "FalseTrue0None",
        ),
        (r"{{ 'a\n\nb\n' | indent(2, first=true) }}", "  a\n\n  b\n"),
        (r#"{{+ '<' + '<' | safe + '"' if c else '' }}{{ "'/" | e }}"#, "&lt;<&#34;&#39;/"),
        ("{{ {'B': 1, 'a': 2} | dictsort }}", "[('a', 2), ('B', 1)]"),
        ("{{ strftime_now('%Y') | int > 2024 }}", "True"),
    ] {
        assert_eq!(render(jinja, "x").unwrap().as_str(), text, "{jinja}");
    }
}

#[test]
fn a_bad_template_is_an_error() {
    assert_fails(render("\n{% if %}", ""), "template:2");
    assert_fails(render("{{ raise_exception('No thanks') }}", ""), "No thanks");
    assert_fails(render("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", ""), "recursion");
    assert_fails(
        render("{% for _ in range(99999) %}{{ (c * 9999) | length }}{% endfor %}", "x"),
        "fuel",
    );
    assert_fails(ChatTemplate::new("llama2", "", ""), "not a Jinja template");
}

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use textgen::{Finish, GenerateOptions, Grammar, Session};

use crate::chat::{chat_on, chat_with};
use crate::engine::{Memory, Scripted, token};
use crate::{assert_fails, greedy};

/// Whether an engine that wants to write `text` is let through to its end.
fn accepts(grammar: &Grammar, text: &str) -> bool {
    let options = greedy().grammar(grammar.clone()).max_tokens(text.len() + 2);
    let mut session = Session::new(Scripted::writing(text)).unwrap();
    let done = session.generate(&options).unwrap().complete().unwrap();
    done.finish == Finish::End && done.text == text
}

#[track_caller]
fn check(grammar: textgen::Result<Grammar>, good: &[&str], bad: &[&str]) {
    let grammar = grammar.unwrap();
    good.iter().for_each(|text| assert!(accepts(&grammar, text), "{text:?} is refused"));
    bad.iter().for_each(|text| assert!(!accepts(&grammar, text), "{text:?} is accepted"));
}

#[test]
fn gbnf_matches_what_it_should() {
    let gbnf = Grammar::gbnf;
    check(
        gbnf(r#"root ::= "a" [^a-c\]-]{1,2} . "\x41\u597d"?"#),
        &["a🦀\nA好", "adde"],
        &["ab.", "a-."],
    );
    check(gbnf(r#"root ::= "" | "x"{0}"#), &[""], &["x"]);
    check(
        gbnf("\u{feff}# c\r\nroot ::= a # d\r\n  | \"y\r\n\"\r\n\r\na ::= \"x\"\r\n"),
        &["x", "y\n"],
        &["y"],
    );
    // A greedy lexer would swallow the last "a", or commit to "abc".
    check(gbnf(r#"root ::= "a"* "a" | "(" root ")""#), &["a", "((aaa))"], &["()", "(a"]);
    check(gbnf(r#"root ::= "abc" | "a" root | "bd""#), &["abd", "aabc"], &["ab"]);
    // Left recursion, also behind an empty rule.
    check(gbnf("root ::= e root \"x\" | \"y\"\ne ::= f\nf ::= \"\""), &["y", "yxx"], &["x"]);
    check(gbnf(r#"root ::= "x"{0,5000}"#), &["xxx"], &["y"]);
    check(
        gbnf("root ::= <think> !</think>* </think> [0-9]"),
        &["<think>a</think>1"],
        &["<think>a"],
    );
}

#[test]
fn regular_expressions_match_the_whole_output() {
    check(Grammar::regex(r"\d{2}/[a-c]+|é\n"), &["12/abc", "é\n"], &["12/", "12/abcd"]);
    check(Grammar::regex(r"^(?i)a\/b$"), &["A/b"], &["a\\/b"]);
    check(Grammar::regex(""), &[""], &["a"]);
}

#[test]
fn json_follows_the_schema() {
    let properties = json!({ "b": { "type": "integer", "maximum": 20 }, "a": { "enum": ["x"] } });
    check(
        Grammar::json_schema(
            &json!({ "type": "object", "properties": properties, "required": ["b"] }),
        ),
        &[r#"{"b": 12}"#, r#"{"b": -1, "a": "x"}"#],
        &["{}", r#"{"b": 21}"#, r#"{"b": 1, "c": 1}"#],
    );
    check(Grammar::json_schema(&json!(true)), &[r#"[1, {"a": null}]"#], &["[1,"]);
}

#[test]
fn mistakes_come_with_their_position() {
    for (source, message) in [
        ("root ::= a\r\na ::= \"x\" b", "line 2, column 11: `b` is not defined"),
        ("root ::= \"x", "line 1, column 10: this is never closed"),
        ("root ::= (\"x\"", "column 14: expected `)`"),
        ("root ::= \"x\"{5,2}", "column 13: this repetition's maximum"),
        ("root ::= [z-a]", "column 11: this range runs backwards"),
        ("root ::= \"\\q\"", "column 11: this escape"),
        ("root = \"x\"", "column 6: expected `::=`"),
        ("a ::= \"x\"", "no `root` rule"),
    ] {
        assert_fails(Grammar::gbnf(source), message);
    }
    assert_fails(Grammar::regex("a(b"), "a(b\n     ^\nerror: unclosed group");
    assert_fails(Grammar::json_schema(&json!({ "type": "text" })), "text");
    assert_fails(Grammar::json_schema(&json!({ "not": {} })), "not");
    assert_fails(Grammar::json_schema(&json!({ "$ref": "#/$defs/a" })), "#/$defs/a");
    assert_fails(Grammar::json_schema(&json!(false)), "nsatisfiable");
    let options = greedy().grammar(Grammar::gbnf("root ::= <nothing>").unwrap());
    assert_fails(Session::new(Scripted::noise()).unwrap().generate(&options), "not one token");
}

#[test]
fn explosive_grammars_are_refused_or_harmless() {
    let chain = |count, body: &str| {
        let rule = |n: usize| format!("r{n} ::= {}\n", body.replace('R', &format!("r{}", n + 1)));
        format!("root ::= r0\n{}r{count} ::= \"x\"", (0..count).map(rule).collect::<String>())
    };
    let nested = format!("root ::= {}\"x\"{}", "(".repeat(10_000), ")".repeat(10_000));
    assert_fails(Grammar::gbnf(&nested), "nested more than");
    assert_fails(Grammar::gbnf(&chain(60, "R R")), "no text of up to");
    assert_fails(Grammar::gbnf(&chain(55_000, "R")), "distinct parts");
    assert_fails(Grammar::gbnf(&chain(3_000, "R")), "2500 deep");
    assert_fails(Grammar::gbnf("root ::= \"x\"{99999999999999999999}"), "limit is");
    assert_fails(Grammar::gbnf("root ::= \"x\" root"), "never ends");
    assert_fails(Grammar::regex("b|(a{60000}){60000}"), "no text of up to");
    let endless = json!({ "type": "array", "items": { "const": 1 }, "minItems": 1_000_000_000 });
    assert_fails(Grammar::json_schema(&endless), "no text of up to");
    let items = json!({ "type": "string", "pattern": "^a{90000}$" });
    let product = json!({ "type": "array", "items": items, "minItems": 30_000 });
    assert_fails(Grammar::json_schema(&product), "no text of up to");
    let link = |n: usize| (n.to_string(), json!({ "$ref": format!("#/$defs/{}", n + 1) }));
    let links: serde_json::Map<_, _> = (0..30_000).map(link).collect();
    assert_fails(
        Grammar::json_schema(&json!({ "$ref": "#/$defs/0", "$defs": links })),
        "10000 objects",
    );
    let circular =
        json!({ "type": "object", "properties": { "a": { "$ref": "#" } }, "required": ["a"] });
    assert_fails(Grammar::json_schema(&circular), "never ends");
    check(Grammar::gbnf(&chain(60, "R | R \"y\"?")), &["x", "xyy"], &["y"]);
    check(Grammar::gbnf(&chain(2_000, "R")), &["x"], &["y"]);
}

#[test]
fn a_grammar_holds_whatever_the_samplers_do() {
    let mut chat = chat_on(Scripted::noise());
    for options in [GenerateOptions::default().top_k(1), GenerateOptions::default().ignore_ends(3)]
    {
        let letter = options.clone().grammar(Grammar::gbnf(r#"root ::= "q""#).unwrap());
        let done = chat.send_with("Go", &letter).unwrap().complete().unwrap();
        assert_eq!((done.text.as_str(), done.finish), ("q", Finish::End));
        let digits = options.grammar(Grammar::regex("[0-9]{3,9}").unwrap());
        for _ in 0..2 {
            let text = chat.send_with("Go", &digits).unwrap().text().unwrap();
            assert!(text.len() >= 3 && text.parse::<u32>().is_ok(), "{text}");
        }
    }
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Person {
    name: String,
    age: u8,
}

const ADA: &str = r#"{"name": "Ada", "age": 36}"#;

#[test]
fn forced_tokens_are_evaluated_together() {
    let mut chat = chat_with("{{ messages[-1].content }}", Scripted::writing("GoT"));
    let grammar = Grammar::regex("The answer is [xy], and that is all").unwrap();
    chat.send_with("Go", &greedy().grammar(grammar.clone())).unwrap().text().unwrap();
    // The prompt; then all up to the choice, once one token has ruled out reasoning.
    assert_eq!(chat.session().context().batches, [3, 14]);

    let mut session = Session::new(Scripted::noise()).unwrap();
    let options = greedy().grammar(grammar).max_tokens(5);
    assert_eq!(session.generate(&options).unwrap().text().unwrap(), "The a");
    let done = session.resume(&options.log_probabilities(0)).unwrap().complete().unwrap();
    assert_eq!((done.text.as_str(), done.log_probabilities.len()), ("nswer", 5));
}

#[test]
fn a_typed_answer_may_follow_reasoning() {
    for (opening, before) in [
        ("A:", ""),
        ("A:", "<think>\n{ not JSON\n</think>\n\n"),
        ("A:<think>", "Hm.</think>"),
        ("{# [THINK] #}A:", "[THINK]Hm.[/THINK]"),
        ("{# ◁think▷ #}A:", "◁think▷Hm.◁/think▷\n"),
    ] {
        let engine = Scripted::replying(&[&format!("{before}{ADA}")]);
        let jinja = format!("{{{{ messages[-1].content }}}}{opening}").leak();
        let mut chat = chat_with(jinja, engine.after(opening.rsplit('}').next().unwrap()));
        assert_eq!(chat.ask::<Person>("Who?").unwrap(), Person { name: "Ada".into(), age: 36 });
        assert_eq!(chat.history()[1].content, ADA);
        assert_eq!(chat.history()[1].reasoning.is_some(), !before.is_empty());
    }
}

#[test]
fn an_answer_cut_short_is_an_error() {
    let mut chat = chat_on(Scripted::replying(&["345"]));
    assert_fails(
        chat.ask_with::<u32>("Go", &greedy().max_tokens(2)),
        "cut short by the token limit",
    );
    assert_eq!(chat.history(), []);
    assert_eq!(chat.ask_with::<u32>("Go", &greedy().stop("4")).unwrap(), 345);
    let mut chat = chat_on(Scripted::replying(&[ADA]).holding(Some(30), Memory::Fixed));
    assert_fails(chat.ask::<Person>("Go"), "cut short by a full window");
}

#[test]
fn even_noise_gives_a_value_of_the_type() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    #[allow(dead_code)]
    enum Shape {
        Dot,
        Line { length: i8 },
        Pair(Sizes),
        Nested { inner: Option<Box<Shape>> },
    }
    #[derive(Deserialize, JsonSchema)]
    #[allow(dead_code)]
    struct Sizes {
        all: (i32, u32, i64, u64, usize, bool, char),
        set: [Option<u16>; 2],
        unique: HashSet<bool>,
    }
    for seed in 0..6 {
        let options = GenerateOptions::default().seed(seed).top_p(1.0).min_p(0.0);
        let no_reasoning =
            |options: GenerateOptions, piece| options.logit_bias(token(piece), f32::NEG_INFINITY);
        let options = ["<", "<think>"].into_iter().fold(options, no_reasoning);
        let mut chat = chat_on(Scripted::noise());

        chat.ask_with::<(Shape, Sizes)>("Go", &options).unwrap();
    }
    check(Grammar::of::<i32>(), &["0", "-2147483648"], &["2147483648", "-0", "1.0"]);
    check(Grammar::of::<i8>(), &["-128"], &["-0"]);
}

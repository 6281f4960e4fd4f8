//! Compiling grammars, and the time that they add to each token.

use llama::backend::{Generator, TextModel};
use llama::{Chat, ChatTemplate, GenerateOptions, Grammar, Message, Model};
use llama_workspace::bench::{Result, compare_times, millis};

use crate::{CHAT, Setup, context, fetch};

const QUESTION: &str = "Describe the animals of a farm.";
const TOKENS: usize = 32;

const JSON: &str = r#"
root ::= "{" ws member ("," ws member)+ "}"
member ::= string ":" ws value
value ::= string | [0-9]+ | "true" | "false" | "[" value ("," ws value)* "]" | root
string ::= "\"" [^"\\\n]* "\""
ws ::= " "?
"#;

/// Words run into each other, so it is matched a character at a time.
const NESTED_PROSE: &str = r#"
root ::= item+
item ::= [A-Za-z]+ | [ ,.] | "(" root ")"
"#;

/// Every way to bracket the text is a parse, so time is cubic in its length.
const AMBIGUOUS: &str = "root ::= [A-Za-z ,.] root? root?";
const AMBIGUOUS_CLASSES: &str = "root ::= [a-m] root? root? | [n-z] root? | [A-Z ,.] root";

fn choices(count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |_| format!("\"{}\"", String::from_iter((0..8).map(|_| random.lowercase())));
    let words: Vec<_> = (0..count).map(&mut word).collect();
    format!("root ::= (word \" \")+\nword ::= {}", words.join(" | "))
}

fn schema(fields: usize) -> serde_json::Value {
    let field = |number| (format!("field{number}"), serde_json::json!({ "type": "string" }));
    let fields: serde_json::Map<_, _> = (0..fields).map(field).collect();
    let required: Vec<_> = fields.keys().collect();
    serde_json::json!({ "type": "object", "properties": fields, "required": required })
}

pub fn run(setup: &Setup) -> Result<()> {
    let path = fetch(CHAT)?;
    let context = context(&Model::load(&path)?)?;
    let prompt = ChatTemplate::of(&context)?.render(&[Message::user(QUESTION)], &[])?;
    let (threads, model) = (context.threads(), TextModel::of(&context)?);
    let mut chat = Chat::with_context(context)?;
    let usual = GenerateOptions::default().seed(1).max_tokens(TOKENS).ignore_ends(usize::MAX);
    let start = |grammar| Generator::new(&model, Vec::new(), &usual.clone().grammar(grammar));
    println!(
        "the first grammar, which indexes the vocabulary: {:.0} ms",
        millis(|| start(Grammar::regex("a+")?))?
    );

    for (name, source) in [
        ("JSON in GBNF", JSON.into()),
        ("a schema of 10 fields", schema(10).to_string()),
        ("a schema of 100 fields", schema(100).to_string()),
        ("100 choices", choices(100)),
        ("1,000 choices", choices(1000)),
        ("nested prose", NESTED_PROSE.into()),
        ("an ambiguous grammar", AMBIGUOUS.into()),
        ("one with three classes", AMBIGUOUS_CLASSES.into()),
    ] {
        let compile = || match serde_json::from_str(&source) {
            Ok(schema) => Grammar::json_schema(&schema),
            Err(_) => Grammar::gbnf(&source),
        };
        let mut ours = || {
            let compiling = millis(|| start(compile()?))?;
            chat.history_mut().clear();
            let mut reply = chat.send_with(QUESTION, &usual.clone().grammar(compile()?))?;
            let whole = millis(|| reply.try_for_each(|piece| piece.map(drop)))?;
            let usage = reply.complete()?.usage;
            let inside = chat.session().context().timings();
            let inside = 1e3 * (inside.prompt_time + inside.decoding_time).as_secs_f64();
            chat.context_mut().reset_timings();
            let outside = whole + 1e3 * usage.prompt_time.as_secs_f64() - inside;
            Ok(vec![compiling, outside / usage.generated_tokens as f64])
        };
        // llama.cpp takes too long on these.
        let peer =
            setup.peer.as_ref().filter(|_| ![AMBIGUOUS, AMBIGUOUS_CLASSES].contains(&&*source));
        compare_times(
            &[&format!("compile {name}, ms"), "  choose a token"],
            3,
            &mut ours,
            peer,
            &[&"reply", &path.display(), &threads, &prompt, &TOKENS, &source],
        )?;
    }
    Ok(())
}

//! What sampling, chat and constrained output cost.
//!
//! `cargo bench --bench generation -- --peer` also alternates with llama-cpp-2.

#[allow(dead_code)]
#[path = "../tests/generation/reference.rs"]
mod reference;

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use llama::backend::Backend;
use llama::{
    Chat, ChatTemplate, Context, ContextOptions, GenerateOptions, Grammar, Message, Model,
    ModelOptions, SamplerChain,
};
use llama_workspace::bench::{CHAT, Peer, Result, Rounds, seconds};
use reference::{Chain, Step};
use schemars::JsonSchema;
use serde::Deserialize;

const ROUNDS: usize = 9;

fn main() -> Result<()> {
    let path = llama::hub::fetch(CHAT, &ModelOptions::default())?;
    let (peer, model) = (Peer::if_requested()?, Model::load(&path)?);
    println!("{}\n{} at {}", llama_workspace::BUILD, model.description(), llama::cpu_level()?);
    sampling(&model)?;
    chat_overhead(&model)?;
    late_turns(&model)?;
    json_object(&model, &path, peer.as_ref())
}

fn context(model: &Model) -> llama::Result<Context> {
    Context::new(model, ContextOptions::default())
}

/// The default chain on real logits. A larger vocabulary is filled with those of other positions.
fn sampling(model: &Model) -> Result<()> {
    const REPEATS: usize = 200;
    let (mut context, mut all) = (context(model)?, Vec::new());
    for token in model.vocab().encode("Once upon a time, in a land far away, there")? {
        context.extend(&[token])?;
        all.extend(context.next_logits().ok_or("no logits")?);
    }
    for size in [49_152, 151_936] {
        let mut ours = SamplerChain::new(&GenerateOptions::default())?;
        let steps = [
            Step::TopK(40),
            Step::TopP(0.95),
            Step::MinP(0.05),
            Step::Temperature(0.8),
            Step::Draw,
        ];
        let mut theirs = Chain::new(&steps, size);
        let time = |sample: &mut dyn FnMut(&[f32]) -> Result<()>| {
            let mut inputs = all.chunks_exact(size).cycle().take(REPEATS);
            Ok(vec![seconds(|| inputs.try_for_each(sample))? * 1e6 / REPEATS as f64])
        };
        let mut our_side = || time(&mut |logits| Ok(_ = black_box(ours.sample(logits, &[])?)));
        let mut their_side = || time(&mut |logits| Ok(_ = black_box(theirs.apply(logits))));
        let rounds = Rounds::alternate(ROUNDS, &mut [&mut our_side, &mut their_side])?;
        let [ours, theirs] = [0, 1].map(|side| rounds.median(side, 0));
        let ratio = rounds.ratio(1, 0, 0);
        println!(
            "sampling {size} logits: {ours:.1} µs; llama.cpp {theirs:.1} µs; {ratio:.1} times as fast"
        );
    }
    Ok(())
}

/// Runs a turn, and returns its seconds inside the engine and outside it.
fn turn(chat: &mut Chat, text: &str, tokens: usize) -> Result<(f64, f64)> {
    let options = GenerateOptions::default().seed(1).max_tokens(tokens).ignore_ends(usize::MAX);
    chat.context_mut().reset_timings();
    let whole = seconds(|| chat.send_with(text, &options)?.try_for_each(|piece| piece.map(drop)))?;
    let timings = chat.session().context().timings();
    let inside = (timings.prompt_time + timings.decoding_time).as_secs_f64();
    Ok((inside, whole - inside))
}

/// A reply through `Chat`, against decoding the same tokens and doing nothing else.
fn chat_overhead(model: &Model) -> Result<()> {
    const QUESTION: &str = "Tell me a long story about a fox.";
    const TOKENS: usize = 64;
    let mut chat = Chat::new(model)?;
    turn(&mut chat, QUESTION, TOKENS)?;
    let tokens = chat.session().context().held().to_vec();
    let (prompt, reply) = tokens.split_at(tokens.len() + 1 - TOKENS);
    let mut bare_context = context(model)?;

    let mut through_chat = || {
        chat.history_mut().clear();
        chat.context_mut().truncate(0)?;
        let (inside, outside) = turn(&mut chat, QUESTION, TOKENS)?;
        Ok(vec![inside + outside, outside / inside])
    };
    let mut bare = || {
        bare_context.truncate(0)?;
        let mut batches = [prompt].into_iter().chain(reply.chunks(1));
        Ok(vec![seconds(|| batches.try_for_each(|batch| bare_context.extend(batch)))?])
    };
    let rounds = Rounds::alternate(ROUNDS, &mut [&mut through_chat, &mut bare])?;
    let (ratio, share) = (rounds.ratio(0, 1, 0), 100.0 * rounds.median(0, 1));
    println!("a chat reply: {ratio:.3} times bare decoding; outside the engine, {share:.2}% more");
    Ok(())
}

/// The time outside the engine, in a window that holds the whole conversation.
fn late_turns(model: &Model) -> Result<()> {
    let at_turn = |number: usize| -> Result<_> {
        let mut chat =
            Chat::with_context(Context::new(model, ContextOptions::default().capacity(8192))?)?;
        for earlier in 1..number {
            chat.push(Message::user(format!("Is {earlier} odd?")));
            chat.push(Message::assistant(if earlier % 2 == 1 { "Yes." } else { "No." }));
        }
        Ok(move || {
            let (_, outside) = turn(&mut chat, "Why?", 1)?;
            chat.history_mut().truncate(2 * (number - 1));
            Ok(vec![outside * 1e6])
        })
    };
    let rounds = Rounds::alternate(3 * ROUNDS, &mut [&mut at_turn(20)?, &mut at_turn(200)?])?;
    let ([early, late], ratio) = ([0, 1].map(|side| rounds.median(side, 0)), rounds.ratio(1, 0, 0));
    println!(
        "outside the engine: turn 20 {early:.0} µs; turn 200 {late:.0} µs; {ratio:.1} times as long"
    );
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[allow(dead_code)]
struct Person {
    name: String,
    age: u8,
    city: String,
    occupation: String,
    is_married: bool,
}

/// From the message to the whole object, on a new context and with the grammar still to compile.
fn json_object(model: &Model, path: &Path, peer: Option<&Peer>) -> Result<()> {
    const MESSAGE: &str = "Ada is a married engineer of 36 in London. Describe her in JSON.";
    let greedy = GenerateOptions::default().greedy();
    let mut ours = || {
        let mut chat = Chat::new(model)?;
        let start = Instant::now();
        let options = greedy.clone().grammar(Grammar::of::<Person>()?);
        let reply = chat.send_with(MESSAGE, &options)?.complete()?;
        serde_json::from_str::<Person>(&reply.text)?;
        let whole = start.elapsed();
        let times = [whole, whole - reply.usage.prompt_time].map(|time| time.as_secs_f64() * 1e3);
        Ok(vec![times[0], times[1], reply.usage.generated_tokens as f64])
    };
    println!(
        "the first JSON object, which indexes the vocabulary: {:.0} ms",
        ours().map(|f: Vec<f64>| f[0])?
    );

    let context = context(model)?;
    let prompt = ChatTemplate::of(&context)?.render(&[Message::user(MESSAGE)], &[])?;
    let schema = schemars::schema_for!(Person).to_value();
    let arguments: [&dyn ToString; 5] =
        [&"json", &path.display(), &context.threads(), &prompt, &schema];
    let rounds = Rounds::against(ROUNDS, &mut ours, peer, &arguments)?;
    for (part, name) in ["ms with the prompt", "ms after the prompt", "tokens"].iter().enumerate() {
        print!("a JSON object of five fields: {:.0} {name}", rounds.median(0, part));
        if peer.is_some() {
            print!(
                "; llama-cpp-2 {:.0}; ratio {:.2}",
                rounds.median(1, part),
                rounds.ratio(1, 0, part)
            );
        }
        println!();
    }
    Ok(())
}

//! Many requests at once, and lookahead.
//!
//! `cargo bench --bench serving -- [--peer] [batch] [prefix] [lookup] [soak]`. `MODEL` names a GGUF
//! file.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Instant;

use llama::{
    Batch, Chat, Context, ContextOptions, Engine, EngineOptions, GenerateOptions, Lookahead,
    Message, Model, Response, SamplerChain, SeqId, Token,
};
use llama_workspace::bench::{
    CHAT, Peer, Result, Rounds, Side, median, memory_of_process, seconds,
};

const REQUESTS: u32 = 16;
const PROMPT: u32 = 128;
const REPLY: usize = 64;

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    let path = std::env::var_os("MODEL").map_or_else(fetch, |path| Ok(path.into()))?;
    let (peer, model) = (Peer::if_requested()?, Model::load(&path)?);
    println!("{}\n{} at {}", llama_workspace::BUILD, model.description(), llama::cpu_level()?);
    if wanted("batch") {
        batch(&model, &path, peer.as_ref())?;
    }
    if wanted("prefix") {
        prefix(&model)?;
    }
    if wanted("lookup") {
        lookup(&model)?;
    }
    if wanted("soak") {
        soak(&model)?;
    }
    Ok(())
}

fn fetch() -> Result<PathBuf> {
    Ok(llama::hub::fetch(CHAT, &Default::default())?)
}

fn exactly(tokens: usize) -> GenerateOptions {
    GenerateOptions::default().greedy().max_tokens(tokens).ignore_ends(usize::MAX)
}

/// No two share a first token. The peer makes the same ones.
fn prompt(request: u32) -> Vec<Token> {
    (0..PROMPT).map(|at| Token(1000 + request * 131 + at * 7 % 900)).collect()
}

fn batch(model: &Model, path: &Path, peer: Option<&Peer>) -> Result<()> {
    let options = ContextOptions::default().sequences(REQUESTS as usize).capacity(4096);
    let mut context = Context::new(model, options)?;
    let threads = context.threads();
    let (generated, mut waits) = (f64::from(REQUESTS) * REPLY as f64, Vec::new());
    let mut engine = || {
        let engine = Engine::new(model, EngineOptions::default())?;
        engine.submit("Hi", &exactly(1))?.text()?;
        Ok(vec![generated / seconds(|| through_engine(&engine, &mut waits))?])
    };
    let mut raw = || Ok(vec![generated / seconds(|| by_hand(&mut context))?]);
    let arguments: [&dyn ToString; 6] =
        [&"batch", &path.display(), &threads, &REQUESTS, &PROMPT, &REPLY];
    let mut theirs = peer.map(|peer| || peer.run(&arguments));
    let mut sides: Vec<Side<'_>> = vec![&mut engine, &mut raw];
    sides.extend(theirs.as_mut().map(|side| side as Side<'_>));
    let figures = Rounds::alternate(3, &mut sides)?;

    println!(
        "{REQUESTS} requests of {PROMPT} in, {REPLY} out, {threads} threads; tokens out a second"
    );
    println!("  Engine{:>24.1}", figures.median(0, 0));
    for (side, name) in
        [(1, "Context by hand"), (2, "llama-cpp-2 by hand")].into_iter().take(sides.len() - 1)
    {
        let (rate, ratio) = (figures.median(side, 0), figures.ratio(0, side, 0));
        println!("  {name:<22}{rate:>8.1}   Engine's ratio {ratio:.2}");
    }
    waits.sort_by(f64::total_cmp);
    let (middle, late) = (waits[waits.len() / 2], waits[waits.len() * 99 / 100]);
    println!("  first token: median {middle:.2} s, 99th percentile {late:.2} s");
    Ok(())
}

/// Adds the seconds to each request's first piece to `waits`.
fn through_engine(engine: &Engine, waits: &mut Vec<f64>) -> Result<()> {
    let start = Instant::now();
    let submit = |request| engine.submit_tokens(&prompt(request), &exactly(REPLY));
    let mut responses: Vec<_> = (0..REQUESTS).map(submit).collect::<llama::Result<_>>()?;
    // They start in this order, so none is kept waiting by the one before.
    for response in &mut responses {
        response.next().transpose()?;
        waits.push(start.elapsed().as_secs_f64());
    }
    for response in responses {
        assert_eq!(response.complete()?.usage.generated_tokens, REPLY);
    }
    Ok(())
}

fn by_hand(context: &mut Context) -> Result<()> {
    let (mut batch, mut sampler) = (Batch::new(), SamplerChain::new(&exactly(REPLY))?);
    context.kv_cache().keep(SeqId(0))?;
    context.kv_cache().remove(SeqId(0), ..)?;
    (0..REQUESTS).for_each(|request| _ = batch.push(SeqId(request), &prompt(request)));
    for _ in 0..REPLY {
        context.decode(&batch)?;
        batch.clear();
        for sequence in (0..REQUESTS).map(SeqId) {
            batch.push(sequence, &[sampler.sample(context.logits(sequence)?, &[])?]);
        }
    }
    Ok(())
}

fn prefix(model: &Model) -> Result<()> {
    let mut system = String::new();
    for rule in 1.. {
        system += &format!("Rule {rule}: be kind to customer number {}. ", rule * 37);
        if model.vocab().encode(&system)?.len() >= 1000 {
            break;
        }
    }
    let engine = Engine::new(model, EngineOptions::default())?;
    let wait = |question: &&str| {
        let messages = [Message::system(&*system), Message::user(*question)];
        seconds(|| engine.chat(&messages, &exactly(1))?.text())
    };
    let waits = QUESTIONS.iter().map(wait).collect::<llama::Result<Vec<_>>>()?;
    let (first, later) = (waits[0] * 1e3, median(waits[1..].iter().copied()) * 1e3);
    println!("first token after a 1,000-token system prompt");
    println!("  first {first:.0} ms, later {later:.0} ms, ratio {:.1}", first / later);
    Ok(())
}

const QUESTIONS: [&str; 6] = [
    "Why is the sky blue?",
    "Write a short story about a lighthouse.",
    "How do I make pancakes?",
    "What should I see in Rome?",
    "Explain how vaccines work.",
    "Give me advice for a job interview.",
];

const PASSAGE: &str = "The ferry leaves the north pier at seven each morning, and reaches the \
    island a little before nine. Passengers with bicycles should board first, through the lower \
    gate. In winter the crossing is often rough, so the cafe on the upper deck may be closed. \
    Tickets cost twelve crowns for adults and five for children, and can be bought at the kiosk or \
    from the crew. The last boat home departs at dusk; anyone who misses it can sleep at the old \
    customs house, where the warden keeps a few beds and a pot of soup ready for stranded walkers.";

fn lookup(model: &Model) -> Result<()> {
    let copy = format!("Repeat this text exactly:\n\n{PASSAGE}");
    for (name, questions) in [("a copy", &[&*copy][..]), ("open chat", &QUESTIONS)] {
        let mut chats = [Chat::new(model)?, Chat::new(model)?];
        chats[1].set_lookahead(Lookahead::lookup())?;
        let (mut totals, mut guessed, mut kept) = ([(0.0, 0.0); 2], 0, 0);
        for (seed, question) in questions.iter().cycle().take(QUESTIONS.len()).enumerate() {
            let options = GenerateOptions::default().seed(seed as u64).max_tokens(128);
            let options = if questions.len() == 1 { options.greedy() } else { options };
            let mut replies = Vec::new();
            for chat in &mut chats {
                chat.history_mut().clear();
                replies.push(chat.send_with(*question, &options)?);
            }
            // To see a small cost, the two take turns piece by piece and so meet the same noise.
            // In a copy, one would be idle for most turns, and its threads would fall asleep.
            while questions.len() > 1 && replies.iter_mut().filter_map(Iterator::next).count() > 0 {
            }
            for (reply, (tokens, time)) in replies.into_iter().zip(&mut totals) {
                let usage = reply.complete()?.usage;
                *tokens += usage.generated_tokens as f64;
                *time += usage.generation_time.as_secs_f64();
                (guessed, kept) = (guessed + usage.guessed_tokens, kept + usage.kept_guesses);
            }
        }
        let [plain, ahead] = totals.map(|(tokens, time)| tokens / time);
        println!("lookup on {name}: {kept} of {guessed} guesses kept, in {} tokens", totals[1].0);
        println!(
            "  {plain:.1} tokens a second without, {ahead:.1} with, ratio {:.3}",
            ahead / plain
        );
    }
    Ok(())
}

fn soak(model: &Model) -> Result<()> {
    let engine = Engine::new(model, EngineOptions::default())?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut open: VecDeque<(Response, usize)> = VecDeque::new();
    let (mut whole, mut cancelled) = (0, 0);
    for count in 1..=5000 {
        let mut tokens = prompt(random.u32(..4))[..8].to_vec();
        tokens.push(Token(random.u32(1000..9000)));
        let length = random.usize(1..=4);
        open.push_back((engine.submit_tokens(&tokens, &exactly(length))?, length));
        if random.u8(..4) == 0 {
            open.remove(random.usize(..open.len()));
            cancelled += 1;
        }
        let staying = if count == 5000 { 0 } else { 32 };
        for (response, length) in open.drain(..open.len().saturating_sub(staying)) {
            assert_eq!(response.complete()?.usage.generated_tokens, length);
            whole += 1;
        }
        if count % 1000 == 0 {
            let memory = memory_of_process("VmRSS").unwrap_or(f64::NAN);
            println!("soak: {count} sent, {whole} whole, {cancelled} cancelled, {memory:.1} MB");
        }
    }
    assert_eq!((whole + cancelled, engine.pending()), (5000, 0));
    Ok(())
}

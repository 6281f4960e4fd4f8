//! `Engine` on a scripted backend.

use std::sync::{Arc, Barrier};

use textgen::{
    Completion, Engine, EngineOptions, Error, Event, Finish, GenerateOptions, Grammar, Lookahead,
    Message, Response, Sampler, Session, Token,
};

use crate::batched::{BREAKS, PANICS, Script};
use crate::engine::{Memory, Scripted};
use crate::{assert_fails, greedy};

/// Options that never choose a token which breaks the backend.
fn harmless(options: GenerateOptions) -> GenerateOptions {
    options.logit_bias(BREAKS, f32::NEG_INFINITY).logit_bias(PANICS, f32::NEG_INFINITY)
}

fn exactly(tokens: usize) -> GenerateOptions {
    harmless(greedy()).max_tokens(tokens).ignore_ends(usize::MAX)
}

fn start(script: Scripted, options: EngineOptions) -> (Engine, Script) {
    let model = Script::new(script);
    (Engine::new(&model, options).unwrap(), model)
}

/// What a session gives for one request.
fn alone(script: &Scripted, prompt: &[Token], options: &GenerateOptions) -> Completion {
    let mut session = Session::new(script.clone()).unwrap();
    session.set_scroll(None).unwrap();
    session.append_tokens(prompt).unwrap();
    session.generate(options).unwrap().complete().unwrap()
}

/// Calls a function of the test's before each token, with the number of tokens so far.
#[derive(Clone)]
struct Hook(Arc<dyn Fn(usize) + Send + Sync>, usize);

impl Sampler for Hook {
    fn adjust(&mut self, _: &mut [f32], _: &[Token]) {
        self.0(self.1);
        self.1 += 1;
    }
}

fn hook(call: impl Fn(usize) + Send + Sync + 'static) -> Hook {
    Hook(Arc::new(call), 0)
}

/// Submits requests while the engine is held up by another, so that it gets them all at once.
fn at_once<T>(
    engine: &Engine,
    first: GenerateOptions,
    submit: impl FnOnce() -> T,
) -> (Response, T) {
    let gate = Arc::new(Barrier::new(2));
    let inner = gate.clone();
    let pause = hook(move |count| (0..2).filter(|_| count == 0).for_each(|_| _ = inner.wait()));
    let first = engine.submit("", &first.sampler(pause)).unwrap();
    gate.wait();
    let submitted = submit();
    gate.wait();
    (first, submitted)
}

enum Fate {
    Gives(Completion),
    Fails(&'static str),
    IsCancelled,
}

fn random_request(
    random: &mut fastrand::Rng,
    script: &Scripted,
    engine: &Engine,
) -> (Response, Fate) {
    let family = random.u32(..3);
    let mut prompt: Vec<_> = (0..random.u32(1..25)).map(|at| Token(97 + family + at % 5)).collect();
    prompt.extend((0..random.usize(..6)).map(|_| Token(random.u32(97..100))));
    let options = harmless(GenerateOptions::default()).seed(random.u64(..));
    let options = options.max_tokens(random.usize(..30));
    let options = match random.u8(..4) {
        0 => options.stop("a").repetition_penalty(1.3),
        1 => options.grammar(Grammar::regex("hello [ab]{9,20} the end").unwrap()),
        _ => options,
    };
    let (options, fate) = match random.u8(..10) {
        0 => {
            prompt.push(BREAKS);
            (exactly(5), Fate::Fails("it broke"))
        }
        1 => {
            let panics = hook(|count| {
                if count == 2 {
                    std::panic::resume_unwind(Box::new("oh"))
                }
            });
            (exactly(5).sampler(panics), Fate::Fails("a sampler panicked: oh"))
        }
        2 | 3 => (options, Fate::IsCancelled),
        _ => (options.clone(), Fate::Gives(alone(script, &prompt, &options))),
    };
    (engine.submit_tokens(&prompt, &options).unwrap(), fate)
}

#[test]
fn every_request_ends_once_and_gets_its_own_text() {
    for seed in 0..32 {
        let mut random = fastrand::Rng::with_seed(seed);
        let capacity = random.usize(40..120);
        let (memory, lookahead) = match seed % 4 {
            0 => (Memory::Recurrent, None),
            1 => (Memory::Fixed, Some(Lookahead::lookup())),
            2 => (Memory::Fixed, Some(Lookahead::draft(&Script::new(Scripted::noise())))),
            _ => (Memory::Fixed, None),
        };
        let script = Scripted::noise().holding(Some(capacity), memory);
        let options = EngineOptions::default().slots(random.usize(1..6)).capacity(capacity);
        let options = options.chunk(random.usize(1..40)).lookahead(lookahead);
        let (engine, _) = start(script.clone(), options);
        let mut some = || (0..8).map(|_| random_request(&mut random, &script, &engine)).collect();
        let (_, early): (_, Vec<_>) = at_once(&engine, exactly(1), &mut some);
        let mut requests: Vec<_> = early.into_iter().chain(some()).collect();
        random.shuffle(&mut requests);
        for (mut response, fate) in requests {
            let expected = match fate {
                Fate::Gives(expected) => expected,
                Fate::IsCancelled => {
                    response.by_ref().take(random.usize(..3)).for_each(drop);
                    continue;
                }
                Fate::Fails(cause) => {
                    assert_fails(response.find(Result::is_err).unwrap(), cause);
                    assert!(response.next().is_none());
                    continue;
                }
            };
            let head: String = response.by_ref().take(random.usize(..9)).flatten().collect();
            let rest = response.complete().unwrap();
            assert_eq!(
                (head + &rest.text, rest.finish),
                (expected.text, expected.finish),
                "{seed}"
            );
            assert_eq!(rest.usage.generated_tokens, expected.usage.generated_tokens);
        }
        assert_eq!(engine.pending(), 0);
    }
}

#[test]
fn a_full_cache_evicts_and_resumes_and_only_a_request_that_outgrows_it_stops() {
    let (engine, model) = start(Scripted::noise(), EngineOptions::default().capacity(100));
    let prompts = [[Token(97)], [Token(98)], [Token(99)]];
    let submit = || prompts.map(|prompt| engine.submit_tokens(&prompt, &exactly(80)).unwrap());
    for (response, prompt) in at_once(&engine, exactly(1), submit).1.into_iter().zip(prompts) {
        assert_eq!(response.text().unwrap(), alone(&model.script, &prompt, &exactly(80)).text);
    }
    assert!(model.evaluated() > 3 * 80 + 30, "nothing was evaluated twice");
    assert!(model.batches().iter().any(|batch| batch.len() == 3));

    let endless = engine.submit("a", &exactly(usize::MAX)).unwrap().complete().unwrap();
    assert_eq!((endless.finish, endless.usage.generated_tokens), (Finish::WindowFull, 99));
    assert_fails(engine.submit("x".repeat(100), &greedy()), "101 tokens do not fit");
}

#[test]
fn a_long_prompt_is_cut_so_that_a_running_reply_keeps_flowing() {
    let (engine, model) = start(Scripted::noise(), EngineOptions::default().chunk(9));
    let submit = || engine.submit("x".repeat(50), &exactly(1)).unwrap();
    let (running, long) = at_once(&engine, exactly(8), submit);
    _ = (running.text().unwrap(), long.text().unwrap());
    assert_eq!(model.batches()[1..7], [&[1, 10][..], &[1, 10], &[1, 10], &[1, 10], &[1, 10], &[1]]);
}

#[test]
fn a_common_prefix_is_evaluated_once_and_takes_room_once() {
    let (engine, model) =
        start(Scripted::noise(), EngineOptions::default().capacity(400).chunk(50));
    let submit = |last| engine.submit(format!("{}{last}", "x".repeat(200)), &exactly(10)).unwrap();
    let (_, responses) = at_once(&engine, exactly(1), || ['p', 'q', 'r', 's'].map(submit));
    let reused = responses.map(|response| response.complete().unwrap().usage.reused_tokens);
    assert_eq!(reused, [1, 201, 201, 201]);
    assert_eq!(model.evaluated(), 201 + 4 * 10);
    assert!(model.batches().contains(&vec![1; 4]));
}

#[test]
fn a_conversation_reuses_its_earlier_turns_and_separates_reasoning() {
    for memory in [Memory::Fixed, Memory::Recurrent] {
        let script = Scripted::replying(&["Hello", "<think>Hm</think>Bye"]).holding(None, memory);
        let (engine, _) = start(script, EngineOptions::default());
        let mut messages = vec![Message::user("Hi")];
        let first = engine.chat(&messages, &greedy()).unwrap().complete().unwrap();
        assert_eq!(first.text, "Hello");
        engine.submit("Something else", &exactly(3)).unwrap().text().unwrap();

        messages.extend([Message::assistant(first.text), Message::user("Go")]);
        let mut second = engine.chat(&messages, &greedy()).unwrap();
        assert!(matches!(second.next_event(), Some(Ok(Event::Reasoning(_)))));
        assert_eq!(second.by_ref().flatten().collect::<String>(), "Bye");
        assert_eq!(second.finish(), Some(&Finish::End));
        assert_eq!(second.usage().unwrap().reused_tokens, first.usage.prompt_tokens + 5);
        assert_fails(engine.chat(&[], &greedy()), "no message");
    }
}

#[test]
fn the_queue_is_bounded_and_dropping_a_response_frees_its_place_and_slot() {
    let (engine, model) = start(Scripted::noise(), EngineOptions::default().slots(1).queue(1));
    let (endless, waiting) = at_once(&engine, exactly(usize::MAX), || {
        let cancelled = engine.submit("cancelled", &exactly(1)).unwrap();
        assert!(matches!(engine.submit("c", &greedy()), Err(Error::QueueFull { limit: 2 })));
        drop(cancelled);
        engine.submit("w", &exactly(3)).unwrap()
    });
    drop(endless);
    assert_eq!(waiting.complete().unwrap().usage.generated_tokens, 3);
    assert!(model.evaluated() < 8000 && model.batches().iter().all(|batch| batch == &[1]));
}

#[test]
fn threads_share_it_and_a_reader_that_never_reads_holds_up_no_one() {
    let (engine, model) = start(Scripted::noise(), EngineOptions::default().slots(1));
    let unread = engine.submit("slow", &exactly(200)).unwrap();
    let threads = (97..101).map(|first| {
        let engine = engine.clone();
        std::thread::spawn(move || engine.submit_tokens(&[Token(first)], &exactly(9))?.text())
    });
    for (thread, first) in threads.collect::<Vec<_>>().into_iter().zip(97..) {
        let expected = alone(&model.script, &[Token(first)], &exactly(9));
        assert_eq!(thread.join().unwrap().unwrap(), expected.text);
    }
    assert_eq!(unread.complete().unwrap().usage.generated_tokens, 200);
}

#[test]
fn responses_outlive_the_handles_and_the_last_drop_frees_the_backend() {
    let (engine, model) = start(Scripted::noise(), EngineOptions::default());
    let [short, endless] = [20, usize::MAX].map(|n| engine.submit("a", &exactly(n)).unwrap());
    drop(engine);
    assert_eq!(short.complete().unwrap().finish, Finish::TokenLimit);
    assert_eq!(Arc::strong_count(&model.log), 2);
    drop(endless);
    assert_eq!(Arc::strong_count(&model.log), 1);
}

#[test]
fn a_backend_that_panics_ends_every_request_with_an_error() {
    let (engine, _) = start(Scripted::noise(), EngineOptions::default());
    let submit = || engine.submit_tokens(&[PANICS], &greedy()).unwrap();
    let (running, fatal) = at_once(&engine, exactly(9), submit);
    assert_fails(running.text(), "stopped");
    assert_fails(fatal.text(), "stopped");
    assert_fails(engine.submit("a", &greedy()).and_then(Response::text), "stopped");
}

#[test]
fn bad_requests_and_options_are_refused_and_keep_no_place() {
    let mut script = Scripted::noise();
    script.metadata.clear();
    let (engine, model) = start(script, EngineOptions::default());
    assert_fails(engine.submit_tokens(&[Token(9999)], &greedy()), "9999");
    assert_fails(engine.submit("a", &greedy().stop("")), "stop string");
    assert_fails(engine.chat(&[Message::user("Hi")], &greedy()), "has none");
    assert_eq!(engine.pending(), 0);
    assert_fails(Engine::new(&model, EngineOptions::default().chunk(0)), "chunk");
}

//! Lookahead changes the number of batches, and nothing else.

use textgen::{
    Chat, Engine, EngineOptions, GenerateOptions, Grammar, Lookahead, Mirostat, Session, Token,
};

use crate::batched::{Script, Slotted};
use crate::engine::{Memory, Scripted};
use crate::{assert_fails, greedy};

const TEXT: &str =
    "Quick brown foxes jump over lazy dogs, while seven wizards pack my box with jugs.";

fn session(model: &Script, window: usize, lookahead: Option<Lookahead>) -> Session<Slotted> {
    let mut session = Session::new(model.start(1, window)).unwrap();
    session.set_lookahead(lookahead).unwrap();
    session
}

fn sampling() -> GenerateOptions {
    GenerateOptions::default().ignore_ends(usize::MAX)
}

#[test]
fn each_seed_gives_the_same_text_with_any_guesses() {
    let mut model = Script::new(Scripted::noise());
    // Mostly x and y, so that the text repeats, and guesses are often right and often wrong.
    model.biases.extend([(Token(120), 7.0), (Token(121), 5.0)]);
    for lookahead in [Lookahead::lookup(), Lookahead::draft(&model).tokens(3)] {
        let (mut guessed, mut kept) = (0, 0);
        for seed in 0..12 {
            let options = sampling().seed(seed).max_tokens(70);
            let options = match seed % 4 {
                0 => options.stop("xyyxy").log_probabilities(2),
                1 => options.grammar(Grammar::regex("([xy]{7}, )+").unwrap()),
                2 => options.mirostat(Mirostat::V2 { tau: 1.0, eta: 0.1 }).presence_penalty(0.5),
                _ => options,
            };
            // The smaller window scrolls.
            let window = if seed % 3 == 0 { 40 } else { 400 };
            let [plain, ahead] = [None, Some(lookahead.clone())].map(|lookahead| {
                let mut session = session(&model, window, lookahead);
                session.append("xxyxx").unwrap();
                let first = session.generate(&options).unwrap().complete().unwrap();
                session.generate(&sampling().max_tokens(9)).unwrap().text().unwrap();
                (first, session.tokens().to_vec())
            });
            assert_eq!((&plain.0.text, &plain.0.finish), (&ahead.0.text, &ahead.0.finish));
            assert_eq!(plain.0.log_probabilities, ahead.0.log_probabilities);
            assert_eq!(plain.1, ahead.1);
            guessed += ahead.0.usage.guessed_tokens;
            kept += ahead.0.usage.kept_guesses;
        }
        assert!(kept > 50 && guessed > kept + 50, "{kept} of {guessed}");
    }
}

#[test]
fn a_reply_that_copies_its_prompt_takes_few_batches_in_a_chat_and_an_engine() {
    for draft in [false, true] {
        let script = Scripted::replying(&[TEXT]);
        let lookahead = match draft {
            true => Lookahead::draft(&Script::new(script.clone())),
            false => Lookahead::lookup(),
        };
        let model = Script::new(script.clone());
        let mut chat = Chat::with_context(model.start(1, 400)).unwrap();
        chat.set_lookahead(lookahead.clone()).unwrap();
        assert_eq!(chat.send_with(TEXT, &greedy()).unwrap().text().unwrap(), TEXT);
        assert!(model.batches().len() < TEXT.len() / 4, "{:?}", model.batches());

        let model = Script::new(script);
        let engine = Engine::new(&model, EngineOptions::default().lookahead(lookahead)).unwrap();
        assert_eq!(engine.chat(&chat.history()[..1], &greedy()).unwrap().text().unwrap(), TEXT);
        assert!(model.batches().len() < TEXT.len() / 4, "{:?}", model.batches());
    }
}

#[test]
fn guessing_backs_off_while_it_misses() {
    // Each line starts as all others do, and then differs from the last.
    let lines: String =
        ('A'..='Z').chain('c'..='z').map(|letter| format!("line{letter}")).collect();
    let model = Script::new(Scripted::writing(&lines));
    for lookahead in [Lookahead::lookup(), Lookahead::draft(&Script::new(Scripted::writing("?")))] {
        let mut session = session(&model, 400, Some(lookahead.tokens(2)));
        let completion = session.generate(&greedy()).unwrap().complete().unwrap();
        assert_eq!(completion.text, lines);
        let guessed = completion.usage.guessed_tokens;
        assert!(guessed > 0 && guessed < lines.len() / 5, "{guessed}");
    }
}

#[test]
fn a_dropped_generation_resumes_with_what_it_had_guessed() {
    let model = Script::new(Scripted::writing(&TEXT.repeat(2)));
    let mut session = session(&model, 400, Some(Lookahead::lookup()));
    session.append(TEXT).unwrap();
    let head: String = session.generate(&greedy()).unwrap().take(12).flatten().collect();
    assert!(session.text().len() > TEXT.len() + head.len());
    assert_eq!(head + &session.resume(&greedy()).unwrap().text().unwrap(), TEXT);
}

#[test]
fn a_model_that_cannot_roll_back_is_refused() {
    let recurrent = Script::new(Scripted::noise().holding(None, Memory::Recurrent));
    assert_fails(session(&recurrent, 9, None).set_lookahead(Lookahead::lookup()), "roll back");
    let options = EngineOptions::default().lookahead(Lookahead::lookup());
    assert_fails(Engine::new(&recurrent, options), "roll back");
    let mut unbatched = Session::new(Scripted::noise()).unwrap();
    assert_fails(unbatched.set_lookahead(Lookahead::lookup()), "roll back");

    let mut session = session(&Script::new(Scripted::noise()), 9, None);
    assert_fails(session.set_lookahead(Lookahead::draft(&recurrent)), "the draft one");
    assert_fails(session.set_lookahead(Lookahead::lookup().tokens(0)), "1 to 64");
}

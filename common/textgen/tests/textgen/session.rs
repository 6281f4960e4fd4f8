use std::ops::ControlFlow;
use std::sync::mpsc;

use textgen::{
    Backend, Error, Finish, GenerateOptions, Prompt, Result, Scroll, Session, Token, TokenKind,
    Vocabulary,
};

use crate::engine::{BOS, END, Memory, PIECES, Scripted, spell};
use crate::{assert_fails, greedy};

fn writing(text: &str) -> Session<Scripted> {
    Session::new(Scripted::writing(text)).unwrap()
}

fn noise(window: usize, memory: Memory) -> Session<Scripted> {
    Session::new(Scripted::noise().holding(Some(window), memory)).unwrap()
}

fn endless(seed: u64) -> GenerateOptions {
    GenerateOptions::default().seed(seed).ignore_ends(usize::MAX)
}

#[test]
fn only_the_first_text_gets_bos_and_strings_stay_text() {
    let mut session = writing("");
    session.append("a<|im_end|>").unwrap();
    session.append(Prompt::default().markup("<|im_end|>").text("<s>")).unwrap();
    let special = session.tokens().iter().filter(|&&t| PIECES.kind(t) != TokenKind::Text);
    assert!(special.eq(&[BOS, END]));
    assert_eq!(session.text(), "a<|im_end|><s>");
    assert_eq!(session.context().held(), session.tokens());
    assert_fails(session.append_tokens(&[Token(1), Token(9999)]), "token 9999");
    assert_eq!(session.text(), "a<|im_end|><s>");
}

#[test]
fn pieces_are_whole_characters_even_across_calls() {
    let pieces = writing("你好 🦀").generate(&greedy()).unwrap().collect::<Result<Vec<_>>>();
    assert_eq!(pieces.unwrap(), ["你", "好 ", "🦀"]);

    let mut session = writing("🦀🦀");
    let mut next = || session.generate(&greedy().max_tokens(3)).unwrap().text().unwrap();
    assert_eq!([next(), next(), next()], ["", "🦀", "🦀"]);
}

#[test]
fn it_says_why_it_ended() {
    let ends = |text, options: GenerateOptions| {
        let done = writing(text).generate(&options).unwrap().complete().unwrap();
        (done.text, done.finish, done.usage.generated_tokens)
    };
    assert_eq!(ends("xyz", greedy()), ("xyz".into(), Finish::End, 3));
    assert_eq!(ends("xyz", greedy().max_tokens(0)), ("".into(), Finish::TokenLimit, 0));
    assert_eq!(
        ends("xyz", greedy().max_tokens(2).stop("yz")),
        ("xy".into(), Finish::TokenLimit, 2)
    );
    assert_eq!(ends("x?\ny", greedy().stop("\n")), ("x?".into(), Finish::Stop("\n".into()), 2));
    let twice = "x<|im_end|>y<|im_end|>z";
    assert_eq!(ends(twice, greedy().ignore_ends(1)), ("xy".into(), Finish::End, 3));
    assert_fails(writing("").generate(&greedy().stop("")), "must not be empty");
}

#[test]
fn streamed_text_is_the_whole_text_up_to_the_first_stop() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |lengths| -> String {
        let parts = ["a", "b", "c", "?", "\n", "好", " ", "🦀"];
        (0..random.usize(lengths)).map(|_| parts[random.usize(..parts.len())]).collect()
    };
    for _ in 0..300 {
        let (script, stops) = (text(0..25), [text(1..4), text(2..4)]);
        let options = greedy().stop(&stops[0]).stop(&stops[1]);
        let found = stops.iter().filter_map(|s| script.find(s).map(|at| (at + s.len(), at)));
        let expected = &script[..found.min().map_or(script.len(), |(_, at)| at)];

        let streamed: Result<String> = writing(&script).generate(&options).unwrap().collect();
        assert_eq!(streamed.unwrap(), expected, "{script:?} {stops:?}");
        assert_eq!(writing(&script).generate(&options).unwrap().text().unwrap(), expected);

        let (mut session, mut resumed) = (writing(&script), String::new());
        loop {
            let mut stream = session.resume(&options).unwrap();
            resumed.extend(stream.next().map(Result::unwrap));
            if stream.finish().is_some() {
                resumed += &stream.text().unwrap();
                break;
            }
        }
        assert_eq!(resumed, expected, "{script:?} {stops:?}");
    }
}

#[test]
fn text_is_held_back_only_while_it_may_be_a_stop() {
    let pieces =
        writing("wxyxyw").generate(&greedy().stop("xyz")).unwrap().collect::<Result<Vec<_>>>();
    assert_eq!(pieces.unwrap(), ["w", "xy", "xyw"]);
}

#[test]
fn log_probabilities_are_the_models_own() {
    let mut session = noise(64, Memory::Fixed);
    session.append("x").unwrap();
    let logits = session.context().next_logits().unwrap().to_vec();
    let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
    let options = endless(1).temperature(3.0).log_probabilities(3).max_tokens(5);
    let all = session.generate(&options).unwrap().complete().unwrap().log_probabilities;
    assert!(all.iter().map(|entry| &entry.token).eq(&session.tokens()[2..]));
    assert!((all[0].value - (logits[all[0].token.index()].exp() / total).ln()).abs() < 1e-4);
    let best = logits.iter().copied().fold(0.0, f32::max);
    assert!((all[0].alternatives[0].1 - (best - total.ln())).abs() < 1e-4);
    assert!(all.iter().all(|entry| entry.alternatives.len() == 3));
}

#[test]
fn a_cancelled_append_keeps_whole_characters_in_agreement() {
    let mut session = noise(4096, Memory::Fixed);
    session.on_progress(|p| {
        if p.done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let Err(Error::Cancelled { decoded }) = session.append("🦀".repeat(200)) else { panic!() };
    assert_eq!((decoded, session.text()), (257, "🦀".repeat(64)));
    assert_eq!(session.context().held(), session.tokens());
    session.append("!").unwrap();
    assert_eq!(session.text(), "🦀".repeat(64) + "!");
}

#[test]
fn a_session_outlives_a_failure_of_its_engine() {
    for (memory, kept) in [(Memory::Fixed, "x🦀"), (Memory::Recurrent, "x")] {
        let mut session = noise(64, memory);
        session.append("x").unwrap();
        session.context_mut().breaks_after = 8;
        assert_fails(session.append("🦀🦀"), "it broke");
        assert_eq!(session.text(), kept);
        let results: Vec<_> = session.generate(&endless(1)).unwrap().collect();
        assert!(results.last().unwrap().is_err());
        session.context_mut().breaks_after = usize::MAX;
        session.append("y").unwrap();
        assert_eq!(session.context().held(), session.tokens());
    }
}

#[test]
fn a_full_window_keeps_the_pinned_prefix_and_the_newest_tokens() {
    let mut texts = Vec::new();
    for memory in [Memory::Shifting, Memory::Fixed, Memory::Recurrent] {
        let mut session = noise(24, memory);
        let (sender, reports) = mpsc::channel();
        session.append("pin").unwrap();
        session.set_scroll(Scroll { pinned: 4, keep: 0.25 }).unwrap();
        session.append("0123456789".replace('2', "x").repeat(2) + "!").unwrap();
        assert_eq!(spell(session.context().held()), "<s>pin56789!");
        assert_eq!(session.scrolled(), 4..19);

        session.on_progress(move |progress| {
            sender.send(progress).unwrap();
            ControlFlow::Continue(())
        });
        session.generate(&endless(2).max_tokens(100)).unwrap().text().unwrap();
        assert_eq!(session.tokens().len(), 125);
        assert!(spell(session.context().held()).starts_with("<s>pin"));
        let evaluated_again = reports.try_iter().count() > 0;
        assert_eq!(evaluated_again, memory != Memory::Shifting);
        texts.push(session.text());
    }
    assert!(texts.iter().all(|text| *text == texts[0]));
}

#[test]
fn without_scrolling_a_full_window_ends_the_text() {
    let mut session = noise(8, Memory::Shifting);
    assert_fails(session.set_scroll(Scroll { pinned: 8, keep: 0.5 }), "at most 7");
    assert_fails(session.set_scroll(Scroll { pinned: 0, keep: f32::NAN }), "not NaN");
    session.set_scroll(None).unwrap();
    assert_fails(session.append("xxxxxxxx"), "9 tokens do not fit");
    assert_eq!(
        session.generate(&endless(1)).unwrap().complete().unwrap().finish,
        Finish::WindowFull
    );
}

#[test]
fn a_new_prompt_reuses_the_common_prefix() {
    for (memory, costs) in [(Memory::Fixed, [5, 2, 0, 1]), (Memory::Recurrent, [5, 5, 0, 3])] {
        let mut session = noise(64, memory);
        for (prompt, cost) in ["wxyz", "wx!!", "wx!!", "wx"].into_iter().zip(costs) {
            let before = session.context().evaluated();
            session.set_prompt(prompt).unwrap();
            assert_eq!(session.context().evaluated() - before, cost, "{prompt}");
            let mut fresh = noise(64, memory);
            fresh.append(prompt).unwrap();
            assert_eq!(session.context().next_logits(), fresh.context().next_logits());
        }
    }
}

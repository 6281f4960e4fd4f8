//! What holds for an installed librwkv too. The oldest run only v4.

use std::thread;

use rwkv::{Error, GenerateOptions, Model, Quantization, Session, State, Token};

use crate::reference;
use crate::support::*;
use crate::weights::{Recipe, Version, Weights};

fn weights() -> Weights {
    Recipe { layers: 12, ..Recipe::new(Version::V4, 16) }.build()
}

#[test]
fn every_way_of_evaluating_matches_the_reference() {
    let (weights, text) = (weights(), tokens(1, 70));
    let expected = reference::evaluate(&weights, &text);
    for (way, outcome) in Outcome::every_way(&load(&weights.bytes()).unwrap(), &text) {
        outcome.assert_matches(&expected, way);
    }
}

#[test]
fn contexts_on_two_threads_match_one_after_the_other() {
    let model = load(&weights().bytes()).unwrap();
    let run = |seed| Outcome::of(&mut context_of(&model), &tokens(seed, 300), &[1, 1, 5]);
    let together = thread::scope(|scope| {
        [1, 2].map(|seed| scope.spawn(move || run(seed))).map(|thread| thread.join().unwrap())
    });
    assert!(together == [1, 2].map(run));
}

#[test]
fn failures_are_errors() {
    let bytes = weights().bytes();
    assert!(matches!(load(&bytes[..20]), Err(Error::InvalidModel { .. })));
    let model = load(&bytes).unwrap();
    let result = context_of(&model).advance(&[Token(256)], &mut State::new(&model));
    assert!(matches!(result, Err(Error::InvalidToken { .. })));
}

#[test]
fn a_quantised_model_generates() {
    let (input, output) = (file_of(&weights().bytes()), file_of(b""));
    rwkv::quantize(&input, &output, Quantization::Q8_0).unwrap();
    let mut session = Session::new(context_of(&Model::load(&output).unwrap())).unwrap();
    session.append("Once").unwrap();
    let options = GenerateOptions::default().greedy().max_tokens(8).ignore_ends(8);
    assert_eq!(session.generate(&options).unwrap().complete().unwrap().usage.generated_tokens, 8);
}

//! Our distributions against llama.cpp's, on random logits and histories.

use llama::backend::TextModel;
use llama::{GenerateOptions, Mirostat, SamplerChain, Token};
use tiny_models::{Kind, Tiny};

use crate::reference::{Chain, Step};
use crate::{context, load_both};

fn unfiltered() -> GenerateOptions {
    GenerateOptions::default().temperature(1.0).top_k(0).top_p(1.0).min_p(0.0)
}

#[test]
fn distributions_match_llama_cpp() {
    use Step::*;
    let (model, vocabulary) = load_both(&Tiny::new(Kind::Rope));
    let (size, model) = (model.vocab_size(), TextModel::of(&context(&model, 256)).unwrap());
    let dry = llama::Dry { window: 50, ..Default::default() };
    let long_breaker =
        llama::Dry { allowed_length: 1, breakers: vec!["bc".into()], ..Default::default() };
    let penalties =
        unfiltered().repetition_penalty(1.3).frequency_penalty(0.2).presence_penalty(0.5);
    let (tau, eta) = (3.0, 0.1);
    let cases: [(&str, GenerateOptions, &[Step<'_>]); 14] = [
        (
            "default",
            GenerateOptions::default(),
            &[TopK(40), TopP(0.95), MinP(0.05), Temperature(0.8)],
        ),
        ("greedy", unfiltered().greedy(), &[Temperature(0.0)]),
        ("temperature", unfiltered().temperature(1.7), &[Temperature(1.7)]),
        ("top-k", unfiltered().top_k(7), &[TopK(7)]),
        ("top-p", unfiltered().top_p(0.8), &[TopP(0.8)]),
        ("min-p", unfiltered().min_p(0.02), &[MinP(0.02)]),
        ("typical", unfiltered().typical(0.6), &[Typical(0.6)]),
        ("XTC", unfiltered().xtc(1.0, 0.05), &[Xtc(0.05)]),
        ("bias", unfiltered().logit_bias(Token(9), 6.0), &[Bias(Token(9), 6.0)]),
        ("penalties", penalties.penalty_window(9), &[Penalties(9, 1.3, 0.2, 0.5)]),
        ("DRY", unfiltered().dry(dry.clone()), &[Dry(&vocabulary, &dry)]),
        (
            "DRY, long breaker",
            unfiltered().dry(long_breaker.clone()),
            &[Dry(&vocabulary, &long_breaker)],
        ),
        (
            "Mirostat 1",
            unfiltered().mirostat(llama::Mirostat::V1 { tau, eta }),
            &[Mirostat(1, tau, eta)],
        ),
        (
            "Mirostat 2",
            unfiltered().mirostat(llama::Mirostat::V2 { tau, eta }),
            &[Mirostat(2, tau, eta)],
        ),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (name, options, steps) in cases {
        for round in 0..60 {
            let spread = 1.0 + 2.0 * random.f32();
            let logits: Vec<f32> = (0..size).map(|_| -spread * random.f32().ln() - 2.0).collect();
            let letter = |_| Token(random.choice(*b"aaaaaaabbbbbbcc:").unwrap().into());
            let history: Vec<Token> = (0..round * 2).map(letter).collect();

            let mut theirs = Chain::new(&[steps, &[Draw]].concat(), size);
            // SAFETY: the chain has no grammar.
            history.iter().for_each(|&token| unsafe { theirs.accept(token) });
            let mut difference = vec![0.0; size];
            theirs.apply(&logits).iter().for_each(|c| difference[c.id as usize] = c.p);
            let expected = difference.clone();
            let mut ours = SamplerChain::for_model(&options, &model).unwrap();
            for (token, probability) in ours.distribution(&logits, &history).unwrap() {
                difference[token.index()] -= probability;
            }
            let close = |(d, p): (&f32, &f32)| d.abs() <= 1e-3 * p + 1e-12;
            assert!(difference.iter().zip(&expected).all(close), "{name}, round {round}");
        }
    }
}

/// Draws differ between the two, so this compares what Mirostat's state settles to.
#[test]
fn mirostat_settles_where_llama_cpp_does() {
    let logits: Vec<f32> = (1..=300).map(|rank| -1.1 * (rank as f32).ln()).collect();
    let (tau, eta) = (3.0, 0.05);
    for (version, mirostat) in [(1, Mirostat::V1 { tau, eta }), (2, Mirostat::V2 { tau, eta })] {
        let mut theirs = Chain::new(&[Step::Mirostat(version, tau, eta)], logits.len());
        let mut ours = SamplerChain::new(&unfiltered().mirostat(mirostat).seed(1)).unwrap();
        let (mut their_count, mut our_count) = (0.0, 0.0);
        for _ in 0..1000 {
            their_count += theirs.apply(&logits).len() as f32;
            our_count += ours.distribution(&logits, &[]).unwrap().len() as f32;
            ours.sample(&logits, &[]).unwrap();
        }
        assert!((our_count / their_count - 1.0).abs() < 0.15, "{our_count} and {their_count}");
    }
}

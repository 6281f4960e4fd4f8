//! What needs no reference. The root package compares the distributions with llama.cpp's.

use textgen::{Dry, GenerateOptions, Mirostat, Sampler, SamplerChain, Session, TextModel, Token};

use crate::engine::{Scripted, token};
use crate::{assert_fails, greedy};

fn unfiltered() -> GenerateOptions {
    GenerateOptions::default().temperature(1.0).top_k(0).top_p(1.0).min_p(0.0).seed(1)
}

fn chain(options: GenerateOptions) -> SamplerChain {
    SamplerChain::new(&options).unwrap()
}

#[test]
fn draws_follow_the_distribution() {
    let wanted = [0.5, 0.0, 0.3, 0.15, 0.05];
    let (mut chain, mut counts) = (chain(unfiltered()), [0.0; 5]);
    for _ in 0..20_000 {
        counts[chain.sample(&wanted.map(f32::ln), &[]).unwrap().index()] += 1.0 / 20_000.0;
    }
    assert!(counts.iter().zip(wanted).all(|(got, p)| (got - p).abs() <= 0.1 * p), "{counts:?}");
}

#[test]
fn top_k_agrees_with_sorting() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let logits: Vec<f32> = (0..random.usize(1..900)).map(|_| random.u8(..50).into()).collect();
        let k = random.usize(1..100);
        let mut sorted: Vec<_> = (0..logits.len() as u32).map(Token).collect();
        sorted.sort_by(|a, b| logits[b.index()].total_cmp(&logits[a.index()]));
        let kept = chain(unfiltered().top_k(k)).distribution(&logits, &[]).unwrap();
        assert!(kept.iter().map(|(token, _)| token).eq(sorted.iter().take(k)));
    }
}

#[test]
fn tail_free_cuts_where_the_curvature_is_spent() {
    // The second differences are 0.2, 0.05, 0.03 and 0.01: 69%, 86%, 97% and 100% so far.
    let logits = [0.52f32, 0.22, 0.12, 0.07, 0.05, 0.02].map(f32::ln);
    let kept = |z| chain(unfiltered().tail_free(z)).distribution(&logits, &[]).unwrap().len();
    assert_eq!([0.0, 0.8, 0.9, 0.99, 1.0].map(kept), [1, 1, 2, 3, 6]);
}

#[test]
fn mirostat_holds_the_surprise_near_its_target() {
    let logits: Vec<f32> = (1..=1000).map(|rank| -1.2 * (rank as f32).ln()).collect();
    for tau in [2.0, 4.0] {
        for mirostat in [Mirostat::V1 { tau, eta: 0.1 }, Mirostat::V2 { tau, eta: 0.1 }] {
            let (mut chain, mut surprise) = (chain(unfiltered().mirostat(mirostat)), 0.0);
            for _ in 0..300 {
                let distribution = chain.distribution(&logits, &[]).unwrap();
                surprise -= distribution[chain.sample(&logits, &[]).unwrap().index()].1.log2();
            }
            assert!((surprise / 300.0 - tau).abs() < 0.2, "{mirostat:?}: {surprise}");
        }
    }
}

#[test]
fn unusable_logits_are_an_error() {
    let v2 = Mirostat::V2 { tau: 5.0, eta: 0.1 };
    for options in [greedy(), GenerateOptions::default(), unfiltered(), unfiltered().mirostat(v2)] {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut logits = vec![0.0; 1000];
            logits[777] = bad;
            assert_fails(chain(options.clone()).sample(&logits, &[]), "token 777");
        }
        assert_fails(chain(options.clone()).sample(&[], &[]), "ruled out");
        let banned = options.logit_bias(Token(0), f32::NEG_INFINITY);
        assert_fails(chain(banned).sample(&[1.0, f32::NEG_INFINITY], &[]), "ruled out");
    }
}

#[test]
fn settings_out_of_range_are_named() {
    let base = GenerateOptions::default;
    for (options, name) in [
        (base().temperature(f32::NAN), "temperature"),
        (base().temperature(-1.0), "temperature"),
        (base().top_p(1.5), "top_p"),
        (base().repetition_penalty(0.0), "repetition_penalty"),
        (base().logit_bias(Token(0), f32::INFINITY), "logit bias"),
        (base().dry(Dry { base: 0.5, breakers: vec![], ..Dry::default() }), "DRY base"),
        (base().dry(Dry::default()), "need a vocabulary"),
    ] {
        assert_fails(SamplerChain::new(&options), name);
    }
    assert_fails(chain(base().logit_bias(Token(5), 1.0)).sample(&[0.0], &[]), "token 5");
    let extreme = unfiltered().temperature(1e-44).penalty_window(usize::MAX).presence_penalty(1.0);
    assert_eq!(chain(extreme).sample(&[1.0, 3.0, 2.5], &[Token(1)]).unwrap(), Token(2));
}

#[test]
fn defaults_come_from_the_model_unless_set() {
    let mut engine = Scripted::noise();
    engine.metadata.extend([
        ("general.sampling.top_k", "2"),
        ("general.sampling.temp", "1.000000"),
        ("general.sampling.top_p", "nonsense"),
        ("general.sampling.penalty_repeat", "4.0"),
    ]);
    let model = TextModel::of(&engine).unwrap();
    let of = |options| {
        let mut chain = SamplerChain::for_model(&options, &model).unwrap();
        chain.distribution(&[2.0, 1.0, 1.0, 0.9], &[Token(0)]).unwrap()
    };
    assert_eq!(of(GenerateOptions::default()), [(Token(1), 0.5), (Token(2), 0.5)]);
    assert_eq!(of(GenerateOptions::default().top_k(3)).len(), 3);
    assert_eq!(of(greedy()), [(Token(0), 1.0)]);
}

#[test]
fn a_users_sampler_keeps_state_within_a_generation() {
    #[derive(Clone)]
    struct Count(Token);
    impl Sampler for Count {
        fn adjust(&mut self, logits: &mut [f32], _: &[Token]) {
            logits[self.0.index()] = 100.0;
        }
        fn accept(&mut self, token: Token) {
            self.0 = Token(token.0 + 1);
        }
    }
    let options = GenerateOptions::default().sampler(Count(token("3"))).max_tokens(3);
    let mut session = Session::new(Scripted::noise()).unwrap();
    assert_eq!(session.generate(&options).unwrap().text().unwrap(), "345");
    assert_eq!(session.resume(&options).unwrap().text().unwrap(), "678");
    assert_eq!(session.generate(&options).unwrap().text().unwrap(), "345");
}

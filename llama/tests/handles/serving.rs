//! `Engine` and lookahead on real contexts.

use llama::{
    Context, Engine, EngineOptions, Finish, GenerateOptions, LogProbability, Lookahead, Model,
    Session, Token,
};
use tiny_models::{Kind, Tiny, Tokenizer};

use crate::support::*;

fn sampling(seed: u64, tokens: usize) -> GenerateOptions {
    let options = GenerateOptions::default().seed(seed).log_probabilities(0);
    options.max_tokens(tokens).ignore_ends(usize::MAX)
}

/// Checks that each token came from the logits that a plain context gives at that point.
#[track_caller]
fn assert_follows(model: &Model, prompt: &[Token], chosen: &[LogProbability]) {
    let mut context = context(model);
    let mut logits = feed(&mut context, A, prompt);
    for step in chosen {
        let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
        assert_close(&[step.value], &[logits[step.token.index()] - total.ln()]);
        logits = feed(&mut context, A, &[step.token]);
    }
}

#[test]
fn every_architecture_serves_requests_that_share_prefixes_and_a_small_cache() {
    for kind in DECODERS {
        let model = model(kind);
        let lookahead = (!model.is_recurrent()).then(|| Lookahead::draft(&model));
        for lookahead in [None, lookahead] {
            let options = EngineOptions::default().slots(3).capacity(90).chunk(16).threads(1);
            let engine = Engine::new(&model, options.lookahead(lookahead)).unwrap();
            let prompts = (0..5).map(|seed| [tokens(seed % 2, 20), tokens(9 + seed, 4)].concat());
            let submit = |prompt: Vec<_>| (engine.submit_tokens(&prompt, &sampling(1, 30)), prompt);
            let mut reused = 0;
            for (response, prompt) in prompts.map(submit).collect::<Vec<_>>() {
                let completion = response.unwrap().complete().unwrap();
                assert_eq!(completion.log_probabilities.len(), 30, "{kind:?}");
                assert_follows(&model, &prompt, &completion.log_probabilities);
                reused += completion.usage.reused_tokens;
            }
            assert!(
                reused >= 20 || model.is_recurrent() || kind == Kind::SlidingWindow,
                "{kind:?}"
            );
        }
    }
}

#[test]
fn a_request_stops_at_the_length_that_the_model_was_trained_on() {
    let model = load(&Tiny { trained_length: 32, ..Tiny::new(Kind::Rope) }.build());
    let engine = Engine::new(&model, EngineOptions::default().threads(1)).unwrap();
    let completion = engine.submit("Hi", &sampling(0, 99)).unwrap().complete().unwrap();
    assert_eq!(completion.finish, Finish::WindowFull);
    assert_refused(engine.submit_tokens(&tokens(0, 33), &sampling(0, 1)), "window of 32");
    assert_refused(Engine::new(&model, EngineOptions::default().slots(0)), "1 to 256");
}

#[test]
fn a_session_rolls_back_wrong_guesses() {
    for kind in DECODERS {
        let model = model(kind);
        let mut session = Session::new(context(&model)).unwrap();
        if model.is_recurrent() {
            assert_refused(session.set_lookahead(Lookahead::lookup()), "roll back");
            continue;
        }
        for lookahead in [Lookahead::lookup(), Lookahead::draft(&model)] {
            session.set_lookahead(lookahead).unwrap();
            session.append_tokens(&tokens(3, 8)).unwrap();
            let prompt = session.tokens().to_vec();
            let options = sampling(2, 80).logit_bias(Token(5), 9.0).logit_bias(Token(6), 8.0);
            let completion = session.generate(&options).unwrap().complete().unwrap();
            assert_follows(&model, &prompt, &completion.log_probabilities);
            assert!(completion.usage.guessed_tokens > 0, "{kind:?}");
        }
    }
}

#[test]
fn a_draft_that_is_the_model_itself_is_mostly_right_and_another_vocabulary_is_refused() {
    let model = model(Kind::Rope);
    let mut session = Session::new(Context::new(&model, options()).unwrap()).unwrap();
    session.set_lookahead(Lookahead::draft(&model)).unwrap();
    session.append("Hello").unwrap();
    let usage = session.generate(&sampling(0, 50).greedy()).unwrap().complete().unwrap().usage;
    assert!(usage.kept_guesses >= 30, "{usage:?}");

    let other = load(&Tiny { tokenizer: Tokenizer::WordPiece, ..Tiny::new(Kind::Rope) }.build());
    assert_refused(session.set_lookahead(Lookahead::draft(&other)), "another vocabulary");
}

#[test]
fn an_engine_keeps_the_settings_of_its_context() {
    let (model, prompt) = (model(Kind::Rope), tokens(1, 12));
    let settings = options().rope_base(7.0).sequences(2).capacity(64);
    let engine = Engine::with_context(
        Context::new(&model, settings.clone()).unwrap(),
        EngineOptions::default(),
    );
    let (engine, first_token) = (engine.unwrap(), sampling(1, 1));
    let responses = [(); 3].map(|()| engine.submit_tokens(&prompt, &first_token).unwrap());
    let logits = feed(&mut Context::new(&model, settings).unwrap(), A, &prompt);
    assert_differs(&logits, &fresh(&model, &prompt));
    let total: f32 = logits.iter().map(|logit| logit.exp()).sum();
    for response in responses {
        let step = response.complete().unwrap().log_probabilities.remove(0);
        assert_close(&[step.value], &[logits[step.token.index()] - total.ln()]);
    }
    assert!(engine.submit_tokens(&tokens(1, 65), &first_token).is_err());
}

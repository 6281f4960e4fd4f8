use rwkv::{Context, ContextOptions, Error, Memory, Model, SavedState, State, Token, Tokenizer};

use crate::reference;
use crate::support::*;
use crate::weights::{Recipe, Version};

#[test]
fn every_version_matches_the_reference_in_every_way() {
    let text = tokens(1, 31);
    for recipe in every_recipe() {
        let weights = recipe.build();
        let expected = reference::evaluate(&weights, &text);
        for (way, outcome) in Outcome::every_way(&load(&weights.bytes()).unwrap(), &text) {
            outcome.assert_matches(&expected, &format!("{recipe:?} {way}"));
        }
    }
}

#[test]
fn more_threads_than_heads_change_nothing() {
    let text = tokens(2, 5);
    for recipe in every_recipe() {
        let model = model_of(recipe);
        let (one, what) = (&mut context_of(&model), format!("{recipe:?}"));
        let many = &mut Context::new(&model, ContextOptions::default().threads(5)).unwrap();
        let expected = Outcome::of(one, &text, &[4]);
        Outcome::of(many, &text, &[4]).assert_matches(&expected, &what);
        Outcome::batched(many, &text).assert_matches(&expected, &what);
    }
}

#[test]
fn five_thousand_tokens_go_in_one_call() {
    let text = tokens(3, 5000);
    for version in [Version::V4, Version::V7] {
        let context = &mut context_of(&model_of(Recipe::new(version, 8)));
        let whole = Outcome::of(context, &text, &[usize::MAX]);
        whole.assert_matches(&Outcome::of(context, &text, &[97]), "5,000 tokens");
    }
}

#[test]
fn a_batch_of_any_size_matches_its_states_one_by_one() {
    let model = model_of(Recipe::new(Version::V7, 64));
    let (context, first, second) = (&mut context_of(&model), tokens(4, 65), tokens(5, 65));
    let mut states = vec![State::new(&model); 65];
    context.advance_batch(&first, &mut states).unwrap();
    let logits = context.eval_batch(&second, &mut states).unwrap().to_owned();
    for (index, state) in states.iter().enumerate() {
        let outcome =
            Outcome { logits: logits.row(index).to_vec(), state: state.as_slice().into() };
        outcome.assert_matches(&Outcome::of(context, &[first[index], second[index]], &[1]), "row");
    }
}

#[test]
fn a_vocabulary_of_any_size_has_its_own_logits() {
    let weights = Recipe { vocab: 277, ..Recipe::new(Version::V4, 8) }.build().halved();
    let text = [Token(276), Token(3)];
    let expected = reference::evaluate(&weights, &text);
    for (way, outcome) in Outcome::every_way(&load(&weights.bytes()).unwrap(), &text) {
        assert_within(&outcome.logits, &expected.logits, 0.01, way);
    }
}

#[test]
fn evaluating_into_a_new_state_keeps_the_old() {
    let model = small_model();
    let (mut context, start) = (context_of(&model), State::new(&model));
    let (next, logits) = context.eval_from(&tokens(6, 3), &start).unwrap();
    let outcome = Outcome { logits: logits.to_vec(), state: next.as_slice().to_vec() };
    assert_eq!(outcome, Outcome::of(&mut context, &tokens(6, 3), &[3]));
    assert_eq!(start, State::new(&model));
}

#[test]
fn mistakes_are_errors_that_leave_states_unchanged() {
    let model = small_model();
    let twin = model_of(Recipe { seed: 2, ..Recipe::new(Version::V7, 8) });
    let (mut context, mut states) = (context_of(&model), [State::new(&model), State::new(&twin)]);
    let [own, foreign] = &mut states;
    assert!(matches!(context.eval(&[Token(1)], foreign), Err(Error::StateMismatch(_))));
    assert_fails(context.eval(&[], own), "no tokens");
    let late_mistake = [tokens(1, 600), vec![Token(256)]].concat();
    assert_fails(context.eval(&late_mistake, own), "token 256 is not in the vocabulary");
    assert_fails(context.eval_batch(&[Token(1); 2], [&mut *own]), "not 2 for 1");
    assert_fails(context.eval_batch(&[], []), "no tokens");
    assert_fails(context.eval_batch(&[Token(1); 2], &mut states), "another model");
    assert_eq!(states, [State::new(&model), State::new(&twin)]);
    for threads in [0, 513, usize::MAX] {
        assert_fails(Context::new(&model, ContextOptions::default().threads(threads)), "threads");
    }
    assert_fails(State::from_vec(&model, vec![0.0; 3]), "3 floats");
}

#[test]
fn a_state_outlives_its_model_and_fits_the_same_file_loaded_again() {
    let mut state = State::new(&small_model());
    let mut context = context_of(&small_model());
    let logits = context.eval(&tokens(7, 4), &mut state).unwrap().to_vec();
    assert_eq!(logits, Outcome::of(&mut context, &tokens(7, 4), &[4]).logits);
}

#[test]
fn a_saved_state_comes_back_exactly_and_only_to_its_model() {
    let (model, mut bytes) = (small_model(), Vec::new());
    let mut state = State::new(&model);
    context_of(&model).advance(&tokens(8, 9), &mut state).unwrap();
    state.to_saved().write_to(&mut bytes).unwrap();
    let saved = SavedState::read_from(&bytes[..]).unwrap();
    assert_eq!(State::from_saved(&small_model(), &saved).unwrap(), state);
    let twin = model_of(Recipe { seed: 2, ..Recipe::new(Version::V7, 8) });
    assert_fails(State::from_saved(&twin, &saved), "another model");
}

#[test]
fn views_cover_the_state_in_order() {
    // With heads of 3, a v5 state is as long as a v4 one.
    let odd = Recipe { width: 6, ..Recipe::new(Version::V5_2, 3) };
    for recipe in every_recipe().chain([odd]) {
        let model = model_of(recipe);
        let counting = (0..model.state_len()).map(|index| index as f32).collect();
        let (state, mut seen) = (State::from_vec(&model, counting).unwrap(), Vec::<f32>::new());
        assert_eq!(state.layers().len(), recipe.layers);
        for layer in state.layers() {
            seen.extend(layer.feed_forward_input.iter().chain(layer.attention_input));
            match layer.memory {
                Memory::Average { numerator, denominator, exponent } => {
                    assert_eq!(recipe.version, Version::V4);
                    seen.extend([numerator, denominator, exponent].into_iter().flatten());
                }
                Memory::Heads(heads) => {
                    let size = recipe.head_size;
                    assert_eq!(heads.dim(), (recipe.width / size, size, size));
                    seen.extend(heads);
                }
            }
        }
        assert_eq!(seen, state.as_slice());
    }
}

/// Compiles only while the handles have these traits.
const _: () = {
    const fn shared<T: Clone + Send + Sync + 'static>() {}
    const fn movable<T: Send + 'static>() {}
    shared::<(Model, State, Tokenizer)>();
    movable::<(Context, rwkv::Session, rwkv::Chat)>();
};

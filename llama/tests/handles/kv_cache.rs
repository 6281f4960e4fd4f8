use llama::backend::Backend;
use llama::{Batch, Context, Error, Outputs, SeqId, Token};
use tiny_models::{Kind, Tiny};

use crate::support::*;

const PROBE: [Token; 1] = [Token(7)];

#[test]
fn rewinding_forgets_the_end() {
    for kind in
        [Kind::Rope, Kind::MultiRope, Kind::LearnedPositions, Kind::Alibi, Kind::SlidingWindow]
    {
        let (model, prompt) = (model(kind), tokens(1, 60));
        let mut context = context(&model);
        context.decode(Batch::new().push_with(A, &prompt, Outputs::All)).unwrap();
        context.kv_cache().remove(A, 20..).unwrap();
        assert_eq!(context.tokens(A).unwrap(), &prompt[..20]);
        assert_close(context.logits(A).unwrap(), &fresh(&model, &prompt[..20]));
        assert_continues(&mut context, A);
    }
}

#[test]
fn removing_and_shifting_closes_a_gap() {
    for kind in [Kind::Rope, Kind::SlidingWindow] {
        let (model, prompt) = (one_layer(kind), tokens(1, 40));
        let mut context = context(&model);
        feed(&mut context, A, &prompt);
        let mut cache = context.kv_cache();
        cache.remove(A, 3..=36).unwrap();
        assert_eq!(cache.positions(A).unwrap(), [0, 1, 2, 37, 38, 39]);
        cache.shift(A, 37.., -34).unwrap();
        assert_eq!(cache.next_position(A).unwrap(), 6);
        assert_continues(&mut context, A);
    }
}

#[test]
fn dividing_rotates_keys_as_shifting_does() {
    let (model, prompt) = (one_layer(Kind::Rope), tokens(1, 10));
    let mut context = context(&model);
    feed(&mut context, A, &prompt);
    for position in (1..10).rev() {
        context.kv_cache().shift(A, position..position + 1, 3 * position as i32).unwrap();
    }
    context.kv_cache().divide(A, .., 4).unwrap();
    assert_continues(&mut context, A);

    context.kv_cache().divide(A, ..8, 2).unwrap();
    assert_eq!(context.kv_cache().positions(A).unwrap(), [0, 0, 1, 1, 2, 2, 3, 3, 8, 9, 10]);
    assert!(feed(&mut context, A, &PROBE).iter().all(|logit| logit.is_finite()));
}

#[test]
fn bad_edits_are_refused_and_change_nothing() {
    let mut context = context(&model(Kind::Rope));
    let logits = feed(&mut context, A, &tokens(1, 10));
    let (mut cache, absent, (low, high)) = (context.kv_cache(), SeqId(3), (2, 5));
    assert_refused(cache.remove(absent, ..), "no sequence 3");
    assert_refused(cache.copy(absent, A, ..), "no sequence 3");
    assert_refused(cache.copy(A, absent, ..), "no sequence 3");
    assert_refused(cache.keep(absent), "no sequence 3");
    assert_refused(cache.shift(absent, .., 1), "no sequence 3");
    assert_refused(cache.positions(SeqId(u32::MAX)), "no sequence");
    assert_refused(cache.remove(A, high..low), "backwards");
    assert_refused(cache.divide(A, .., 0), "divided by 0");
    assert_refused(cache.divide(A, 8.., 2), "would move");
    for (positions, delta) in
        [(0..10, -1), (0..10, i32::MAX), (5..10, -1), (0..5, 1), (0..10, i32::MIN)]
    {
        assert_refused(cache.shift(A, positions, delta), "would move");
    }
    assert_eq!(context.logits(A).unwrap(), logits);
    assert_continues(&mut context, A);
}

#[test]
fn models_whose_keys_do_not_rotate_refuse_to_shift() {
    let mut without_rope = Tiny { layers: 4, ..Tiny::new(Kind::Rope) }.build();
    let renamed = without_rope
        .metadata
        .into_iter()
        .map(|(key, value)| (key.replace("llama.", "smollm3."), value));
    without_rope.metadata = renamed.collect();
    without_rope.set("general.architecture", "smollm3");

    let kinds =
        [Kind::MultiRope, Kind::LearnedPositions, Kind::Alibi, Kind::Recurrent, Kind::Hybrid];
    for model in kinds.map(model).into_iter().chain([load(&without_rope)]) {
        let mut context = context(&model);
        feed(&mut context, A, &tokens(1, 10));
        assert!(!context.kv_cache().can_shift());
        assert!(matches!(context.kv_cache().shift(A, .., 1), Err(Error::Unsupported(_))));
        assert!(matches!(context.kv_cache().divide(A, .., 2), Err(Error::Unsupported(_))));
        assert!(!context.cut(2..4).unwrap());
        assert_continues(&mut context, A);
    }
}

#[test]
fn a_copy_replaces_its_destination_and_then_goes_its_own_way() {
    for kind in DECODERS {
        let mut context = context(&model(kind));
        feed(&mut context, B, &tokens(2, 30));
        let logits = feed(&mut context, A, &tokens(1, 20));
        context.kv_cache().copy(A, B, 0..20).unwrap();
        assert_eq!(context.logits(B).unwrap(), logits);
        assert_eq!(context.kv_cache().used_cells(), (kind != Kind::Recurrent).then_some(20));
        let state = context.save_sequence(B).unwrap();
        feed(&mut context, A, &tokens(3, 5));
        context.restore_sequence(C, &state).unwrap();
        [B, A, C].into_iter().for_each(|seq| assert_continues(&mut context, seq));

        context.kv_cache().keep(B).unwrap();
        assert_eq!(context.kv_cache().token_count(), 21);
        [A, B].into_iter().for_each(|seq| assert_continues(&mut context, seq));
    }
}

#[test]
fn part_of_a_sequence_can_be_copied() {
    let (mut context, prompt) = (context(&model(Kind::Rope)), tokens(1, 20));
    feed(&mut context, A, &prompt);
    context.kv_cache().copy(A, B, ..12).unwrap();
    context.kv_cache().copy(A, A, 2..5).unwrap();
    assert_eq!(context.tokens(A).unwrap(), &prompt[2..5]);
    assert_eq!(
        format!("{:?}", context.kv_cache()),
        "KvCache { capacity: Some(256), used_cells: Some(12), \
         sequence 0: 3 tokens at [2..5], sequence 1: 12 tokens at [0..12] }"
    );
    assert_continues(&mut context, B);
}

#[test]
fn shifting_a_copy_leaves_the_original() {
    let model = one_layer(Kind::Rope);
    let mut context = Context::new(&model, options().capacity(50)).unwrap();
    feed(&mut context, A, &tokens(1, 30));
    let mut cache = context.kv_cache();
    cache.copy(A, B, 5..).unwrap();
    assert!(matches!(cache.shift(B, .., -5), Err(Error::CacheFull { .. })));
    cache.remove(B, 20..).unwrap();
    cache.shift(B, .., -5).unwrap();
    assert_eq!(cache.used_cells(), Some(45));
    [A, B].into_iter().for_each(|seq| assert_continues(&mut context, seq));
}

#[test]
fn a_shift_survives_a_save_and_a_cancel() {
    let mut context = context(&one_layer(Kind::Rope));
    feed(&mut context, A, &tokens(1, 40));
    assert!(context.cut(5..30).unwrap());
    let state = context.save().unwrap();
    assert!(context.cut(1..8).unwrap());
    context.cancel_handle().cancel();
    assert!(context.extend(&PROBE).is_err());
    assert_continues(&mut context, A);
    context.restore(&state).unwrap();
    assert_continues(&mut context, A);
}

#[test]
fn recurrent_models_edit_only_whole_sequences() {
    for kind in [Kind::Recurrent, Kind::Hybrid] {
        let mut context = context(&model(kind));
        feed(&mut context, A, &tokens(1, 20));
        let mut cache = context.kv_cache();
        for result in [cache.remove(A, 5..10), cache.remove(A, 19..), cache.copy(A, B, ..5)] {
            assert_refused(result, "whole sequences");
        }
        assert_continues(&mut context, A);
        context.truncate(5).unwrap();
        assert!(context.held().is_empty());
        assert_continues(&mut context, A);
    }
}

#[test]
fn a_sliding_window_does_not_rewind_to_dropped_tokens() {
    let mut context = context(&model(Kind::SlidingWindow));
    feed(&mut context, A, &tokens(1, 40));
    // One sequence's state holds only the window.
    let state = context.save_sequence(A).unwrap();
    context.restore(&state).unwrap();
    assert_refused(context.kv_cache().remove(A, 35..), "sliding window");
    assert_refused(context.kv_cache().copy(A, B, ..20), "sliding window");
    context.kv_cache().remove(A, 39..).unwrap();
    assert_continues(&mut context, A);
}

#[test]
fn clearing_gets_rid_of_nan() {
    let mut file = Tiny::new(Kind::Rope).build();
    file.tensors.insert("output.weight".into(), file.tensors["token_embd.weight"].clone());
    file.tensors.get_mut("token_embd.weight").unwrap().values[64 * 260] = f32::NAN;
    let mut context = Context::new(&load(&file), options().flash_attention(false)).unwrap();
    for whole in [true, false] {
        assert!(feed(&mut context, A, &[Token(260); 9])[0].is_nan());
        let mut cache = context.kv_cache();
        if whole { cache.clear() } else { cache.remove(A, ..) }.unwrap();
        assert_continues(&mut context, A);
    }
}

#[test]
fn shifting_under_yarn_does_not_scale_keys_again() {
    let tiny = Tiny { layers: 1, ..Tiny::new(Kind::Rope) };
    let mut yarn = tiny.build();
    yarn.set("llama.rope.scaling.type", "yarn").set("llama.rope.scaling.factor", 32.0f32);
    for file in [yarn, tiny.build().set("llama.rope.scaling.attn_factor", 1.3f32).clone()] {
        let mut context = context(&load(&file));
        feed(&mut context, B, &tokens(2, 20));
        feed(&mut context, A, &tokens(1, 40));
        assert!(context.cut(5..30).unwrap());
        [A, B].into_iter().for_each(|seq| assert_continues(&mut context, seq));
    }
}

#[test]
fn a_sliding_window_refuses_shifts_that_would_be_wrong() {
    let model = one_layer(Kind::SlidingWindow);
    let mut context = context(&model);
    feed(&mut context, A, &tokens(1, 30));
    let mut cache = context.kv_cache();
    cache.copy(A, B, ..).unwrap();
    cache.remove(A, 4..28).unwrap();
    assert_refused(cache.shift(A, 28.., -24), "sliding window");
    assert!(!Context::new(&model, options().rope_base(50.0)).unwrap().kv_cache().can_shift());
}

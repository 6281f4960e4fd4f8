use llama::backend::Backend;
use llama::backend::Contents;
use llama::{Batch, CacheType, Context, Error, Outputs, Restored, RopeScaling, State};
use tiny_models::{Kind, Tiny};

use crate::support::*;

fn through_bytes(state: &State) -> State {
    let mut bytes = Vec::new();
    state.write_to(&mut bytes).unwrap();
    assert_eq!(state.size(), bytes.len() as u64);
    State::read_from(&bytes[..]).unwrap()
}

fn altered(state: &State, alter: impl FnOnce(&mut Contents)) -> State {
    let mut contents = state.contents().clone();
    alter(&mut contents);
    State::from_contents(contents)
}

fn from_another_version(state: &State) -> State {
    altered(state, |contents| {
        contents.engine_version = "0.1".into();
        contents.engine_bytes.fill(0xff);
    })
}

/// Three sequences, of which two share their start.
fn branching(context: &mut Context) {
    let mut batch = Batch::new();
    batch.push_shared(&[A, C], &tokens(1, 12), Outputs::None).push(A, &tokens(2, 3));
    context.decode(batch.push(C, &tokens(3, 2)).push(B, &tokens(4, 4))).unwrap();
}

#[test]
fn long_short_and_unused_states_restore_in_any_order() {
    for kind in DECODERS {
        let mut context = context(&model(kind));
        let mut saved = Vec::new();
        for length in [0, 3, 200] {
            context.kv_cache().clear().unwrap();
            context.decode(Batch::new().push(B, &tokens(length as u64, length))).unwrap();
            let logits = context.logits(B).ok().map(<[f32]>::to_vec);
            for state in [context.save().unwrap(), context.save_sequence(B).unwrap()] {
                saved.push((through_bytes(&state), length, logits.clone()));
            }
        }
        for index in [4, 1, 2, 5, 0, 3, 4, 3, 1] {
            let (state, length, logits) = &saved[index];
            assert_eq!(context.restore(state).unwrap(), Restored::Loaded);
            assert_eq!(context.tokens(B).unwrap(), tokens(*length as u64, *length));
            assert_eq!(context.logits(B).ok(), logits.as_deref());
            assert_continues(&mut context, B);
        }
    }
}

#[test]
fn a_whole_context_keeps_its_sharing_when_loaded_or_rebuilt() {
    for kind in DECODERS {
        let model = model(kind);
        let mut original = context(&model);
        branching(&mut original);
        let state = original.save().unwrap();
        for (state, how) in
            [(from_another_version(&state), Restored::Rebuilt), (state, Restored::Loaded)]
        {
            let mut context = Context::new(&model, options().sequences(5).capacity(600)).unwrap();
            feed(&mut context, llama::SeqId(4), &tokens(9, 9));
            assert_eq!(context.restore(&state).unwrap(), how);
            assert_eq!(context.kv_cache().token_count(), 33);
            if !model.is_recurrent() {
                assert_eq!(context.kv_cache().used_cells(), Some(21));
            }
            for seq in [A, B, C] {
                assert_eq!(context.logits(seq).unwrap(), original.logits(seq).unwrap());
                assert_continues(&mut context, seq);
            }
        }
    }
}

#[test]
fn the_other_attention_layout_is_rebuilt() {
    let model = model(Kind::Rope);
    let mut context = context(&model);
    branching(&mut context);
    let mut other = Context::new(&model, options().flash_attention(false)).unwrap();
    assert_eq!(other.restore(&context.save().unwrap()).unwrap(), Restored::Rebuilt);
    assert_continues(&mut other, C);
}

#[test]
fn an_edited_state_is_rebuilt_only_on_request() {
    let mut context = context(&model(Kind::Rope));
    feed(&mut context, A, &tokens(1, 20));
    context.kv_cache().remove(A, 5..10).unwrap();
    let edited = from_another_version(&context.save_sequence(A).unwrap());
    context.kv_cache().remove(A, 5..).unwrap();
    let rewound = from_another_version(&context.save_sequence(A).unwrap());

    assert!(matches!(context.restore(&edited), Err(Error::InexactRebuild)));
    assert_eq!(context.held().len(), 5);
    assert_eq!(context.rebuild(&edited).unwrap(), Restored::Approximated);
    assert_eq!(context.kv_cache().next_position(A).unwrap(), 15);
    assert_continues(&mut context, A);
    assert_eq!(context.restore(&rewound).unwrap(), Restored::Rebuilt);
}

#[test]
fn a_state_that_does_not_belong_is_refused_and_changes_nothing() {
    let model = model(Kind::Rope);
    let saved_by = |model, options| {
        let mut context = Context::new(model, options).unwrap();
        feed(&mut context, A, &tokens(2, 60));
        context.save().unwrap()
    };
    let mut tuned = Tiny::new(Kind::Rope).build();
    tuned.tensors.get_mut("blk.1.ffn_up.weight").unwrap().values[777] += 0.01;
    let (tuned, own) = (load(&tuned), saved_by(&model, options()));
    let mut context = Context::new(&model, options().capacity(70).sequences(2)).unwrap();
    let logits = feed(&mut context, A, &tokens(1, 20));

    let mut large = crate::support::context(&model);
    feed(&mut large, C, &tokens(2, 60));
    for (state, cause) in [
        (saved_by(&tuned, options()), "different model"),
        (saved_by(&model, options().rope_base(500.0)), "RoPE"),
        (saved_by(&model, options().rope_scaling(RopeScaling::Linear { factor: 2.0 })), "RoPE"),
        (saved_by(&model, options().cache_types(CacheType::F32, CacheType::F16)), "cache types"),
        (large.save().unwrap(), "no sequence 2"),
        (altered(&own, |c| c.engine = "rwkv".into()), "saved by rwkv"),
        (altered(&own, |c| c.sequences[0].tokens[0].0 = 9999), "do not agree"),
        (altered(&own, |c| c.sequences[0].positions.reverse()), "do not agree"),
        (altered(&own, |c| c.sequences[0].logits.truncate(3)), "do not agree"),
        (altered(&own, |c| c.sections.clear()), "do not agree"),
    ] {
        assert_refused(context.restore(&state), cause);
    }
    assert_refused(context.restore_sequence(B, &own), "whole context");
    assert_refused(
        context.restore_sequence(B, &large.save_sequence(C).unwrap()),
        "room for 60 tokens",
    );
    assert_refused(context.restore_sequence(C, &large.save_sequence(C).unwrap()), "no sequence 2");
    assert_refused(context.save_sequence(C), "no sequence 2");
    assert_eq!(context.logits(A).unwrap(), logits);
    assert_continues(&mut context, A);
}

#[test]
fn engine_bytes_that_were_cut_short_leave_an_empty_usable_context() {
    for kind in [Kind::Rope, Kind::SlidingWindow, Kind::Recurrent, Kind::Hybrid] {
        let mut context = context(&model(kind));
        branching(&mut context);
        for state in [context.save().unwrap(), context.save_sequence(A).unwrap()] {
            let length = state.contents().engine_bytes.len();
            for kept in [0, 5, 30, length / 2, length - 1] {
                let short = altered(&state, |contents| contents.engine_bytes.truncate(kept));
                assert!(matches!(context.restore(&short), Err(Error::InvalidState(_))));
                assert!(context.held().is_empty());
                assert_continues(&mut context, A);
            }
        }
    }
}

#[test]
fn files_are_replaced_whole_and_checked() {
    let mut context = context(&model(Kind::Rope));
    branching(&mut context);
    let (folder, state) = (tempfile::tempdir().unwrap(), context.save().unwrap());
    let path = folder.path().join("état 1.state");
    std::fs::write(&path, "older").unwrap();
    assert_refused(State::load(&path), "cannot read the saved state");
    state.save(&path).unwrap();
    assert_eq!(State::load(&path).unwrap(), state);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_refused(state.save(folder.path().join("absent/x")), "absent");

    let mut bytes = std::fs::read(&path).unwrap();
    let near_end = bytes.len() - 100;
    bytes[near_end] ^= 1;
    assert_refused(State::read_from(&bytes[..]), "damaged");
}

/// Written by the first release with `branching`. It must open in every later one.
#[test]
fn format_1_opens() {
    let state = State::read_from(&include_bytes!("../fixtures/format-1.state")[..]).unwrap();
    let model = one_layer(Kind::Rope);
    let (mut restored, mut original) = (context(&model), context(&model));
    restored.restore(&state).unwrap();
    branching(&mut original);
    assert_eq!(restored.kv_cache().used_cells(), Some(21));
    for seq in [A, B, C] {
        assert_eq!(restored.tokens(seq).unwrap(), original.tokens(seq).unwrap());
        assert_close(restored.logits(seq).unwrap(), original.logits(seq).unwrap());
        assert_continues(&mut restored, seq);
    }
}

#[test]
fn long_rope_is_rebuilt_across_its_threshold() {
    let mut file = Tiny::new(Kind::Rope).build();
    file.set("llama.rope.scaling.type", "longrope")
        .set("llama.rope.scaling.original_context_length", 512u32);
    file.random("rope_factors_short.weight", &[16], 1, 1.0, 0.0).random(
        "rope_factors_long.weight",
        &[16],
        1,
        4.0,
        0.0,
    );
    let model = load(&file);
    let (mut short, mut long) =
        (context(&model), Context::new(&model, options().capacity(1024)).unwrap());
    feed(&mut short, A, &tokens(1, 30));
    assert_eq!(long.restore(&short.save().unwrap()).unwrap(), Restored::Rebuilt);
    assert_close(
        &feed(&mut long, A, &tokens(2, 1)),
        &feed(&mut long, B, &[tokens(1, 30), tokens(2, 1)].concat()),
    );
}

#[test]
fn an_overwritten_model_file_does_not_pass_for_the_loaded_one() {
    with_file(&Tiny::new(Kind::Rope).build(), |path| {
        std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let mut context = context(&llama::Model::load(path).unwrap());
        Tiny { seed: 2, ..Tiny::new(Kind::Rope) }.build().write(path);
        assert_refused(context.save(), "overwritten");
    });
}

#[test]
#[cfg(unix)]
fn saving_through_a_link_changes_its_target() {
    let (folder, state) =
        (tempfile::tempdir().unwrap(), context(&model(Kind::Rope)).save().unwrap());
    let [target, link] = ["target", "link"].map(|name| folder.path().join(name));
    std::fs::write(&target, "older").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    state.save(&link).unwrap();
    assert!(link.is_symlink() && State::load(&target).unwrap() == state);
    assert_refused(state.save(folder.path()), "not a regular file");
}

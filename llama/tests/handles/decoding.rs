use std::thread;

use llama::{Batch, CacheType, Context, ContextOptions, Error, Outputs, RopeScaling, SeqId, Token};
use tiny_models::{Kind, Tiny};

use crate::support::*;

#[test]
fn any_split_of_a_prompt_gives_the_same_logits() {
    for kind in DECODERS {
        let (model, prompt) = (model(kind), tokens(1, 70));
        let mut context = context(&model);
        context.decode(Batch::new().push_with(A, &prompt, Outputs::All)).unwrap();
        for (position, token) in prompt.iter().enumerate() {
            let single = feed(&mut context, B, &[*token]);
            assert_close(context.logits_at(A, position as u32).unwrap(), &single);
        }
        assert_differs(context.logits(A).unwrap(), &fresh(&model, &prompt[69..]));
    }
}

#[test]
fn three_thousand_tokens_go_in_at_once() {
    let (model, prompt) = (model(Kind::Rope), tokens(2, 3000));
    let mut context = Context::new(&model, ContextOptions::default().threads(1)).unwrap();
    let at_once = options().capacity(3000).micro_batch_size(3000);
    let expected = feed(&mut Context::new(&model, at_once).unwrap(), A, &prompt);
    assert_close(&feed(&mut context, A, &prompt), &expected);
    assert_eq!(context.timings().prompt_tokens, 3000);
    feed(&mut context, A, &[Token(1)]);
    assert_eq!(context.timings().decoded_tokens, 1);
    assert!(!context.timings().decoding_time.is_zero());
}

#[test]
fn sequences_of_one_batch_stay_apart() {
    for kind in DECODERS {
        for options in [options(), options().batch_size(100), options().micro_batch_size(1)] {
            let model = model(kind);
            let mut context = Context::new(&model, options).unwrap();
            let (a, b) = (tokens(1, 45), tokens(2, 9));
            context.decode(Batch::new().push(C, &a[..5]).push(A, &b).push(C, &a[5..])).unwrap();
            assert_close(context.logits(C).unwrap(), &fresh(&model, &a));
            assert_close(context.logits_at(C, 4).unwrap(), &fresh(&model, &a[..5]));
            assert_close(context.logits(A).unwrap(), &fresh(&model, &b));
        }
    }
}

#[test]
fn shared_tokens_are_stored_once() {
    for kind in DECODERS {
        let (model, common) = (model(kind), tokens(1, 40));
        let mut context = context(&model);
        let mut batch = Batch::new();
        batch.push_shared(&[A, B, C], &common[..30], Outputs::None);
        batch.push_shared(&[C, A, B], &common[30..], Outputs::Last).push(B, &[Token(1)]);
        context.decode(&batch).unwrap();
        assert_eq!(context.kv_cache().token_count(), 121);
        assert_eq!(context.kv_cache().used_cells(), (kind != Kind::Recurrent).then_some(41));
        assert_close(context.logits(A).unwrap(), &fresh(&model, &common));
        let shared =
            |sequences| Batch::new().push_shared(sequences, &common, Outputs::Last).clone();
        assert_refused(context.decode(&shared(&[A, B])), "pasts differ");
        assert_refused(context.decode(&shared(&[A, A])), "named twice");
        assert_refused(context.decode(&shared(&[])), "need a sequence");
        [A, B, C].into_iter().for_each(|seq| assert_continues(&mut context, seq));
    }
}

#[test]
fn a_bad_batch_changes_nothing() {
    let mut context = context(&model(Kind::LearnedPositions));
    let logits = feed(&mut context, A, &tokens(1, 5));
    let good = Batch::new().push(A, &tokens(2, 40)).clone();
    for bad in [Token(269), Token(u32::MAX)] {
        let result = context.decode(good.clone().push(B, &[bad]));
        assert!(matches!(result, Err(Error::InvalidToken { token, size: 269 }) if token == bad));
    }
    assert_refused(context.decode(good.clone().push(SeqId(3), &[Token(1)])), "no sequence 3");
    assert_refused(context.decode(good.clone().push(B, &tokens(3, 513))), "512 positions");
    context.decode(&Batch::new()).unwrap();
    assert_eq!(context.logits(A).unwrap(), logits);
    assert_continues(&mut context, A);
}

#[test]
fn a_full_cache_says_how_many_tokens_went_in() {
    for kind in [Kind::Rope, Kind::SlidingWindow, Kind::Hybrid] {
        let mut context = Context::new(&model(kind), options().capacity(50)).unwrap();
        let result = context.decode(Batch::new().push(A, &tokens(1, 10)).push(B, &tokens(2, 60)));
        assert!(matches!(result, Err(Error::CacheFull { decoded: 50 })), "{result:?}");
        assert_eq!(context.tokens(B).unwrap(), &tokens(2, 60)[..40]);
        assert!(context.logits(B).is_err());
        context.kv_cache().remove(A, ..).unwrap();
        assert_continues(&mut context, B);
    }
}

#[test]
fn a_recurrent_model_has_no_capacity() {
    let model = model(Kind::Recurrent);
    let mut context = Context::new(&model, options().capacity(4)).unwrap();
    assert_eq!(context.capacity(), None);
    assert_close(&feed(&mut context, A, &tokens(1, 600)), &fresh(&model, &tokens(1, 600)));
}

#[test]
fn cancelling_from_another_thread_leaves_a_usable_prefix() {
    for kind in [Kind::Rope, Kind::SlidingWindow, Kind::Recurrent, Kind::Hybrid] {
        let (model, prompt) = (model(kind), tokens(1, 60_000));
        let mut context = Context::new(&model, options().capacity(60_000).batch_size(96)).unwrap();
        let handle = context.cancel_handle();
        let canceller = thread::spawn(move || {
            thread::sleep(std::time::Duration::from_millis(5));
            handle.cancel();
        });
        let result = context.decode(Batch::new().push_shared(&[A, B], &prompt, Outputs::Last));
        canceller.join().unwrap();
        let Err(Error::Cancelled { decoded }) = result else { panic!("{result:?}") };
        for seq in [A, B] {
            assert_eq!(context.tokens(seq).unwrap(), &prompt[..decoded]);
            assert_continues(&mut context, seq);
        }
    }
}

#[test]
fn an_early_cancel_stops_just_the_next_decode() {
    let mut context = context(&model(Kind::Rope));
    context.cancel_handle().cancel();
    let result = context.decode(Batch::new().push(A, &[Token(1)]));
    assert!(matches!(result, Err(Error::Cancelled { decoded: 0 })));
    assert_continues(&mut context, A);
    context.cancel_handle().cancel();
    context.cancel_handle().reset();
    assert_continues(&mut context, A);
}

#[test]
fn logits_exist_only_where_they_are_right() {
    let mut context = context(&model(Kind::Rope));
    assert_refused(context.logits(A), "is empty");
    assert_refused(context.logits(SeqId(9)), "no sequence 9");
    let logits = feed(&mut context, A, &tokens(1, 5));
    assert_refused(context.logits_at(A, 3), "no output at position 3");
    feed(&mut context, B, &tokens(2, 5));
    assert_eq!(context.logits(A).unwrap(), logits);

    context.kv_cache().copy(A, C, ..).unwrap();
    context.logits_mut(C).unwrap()[0] = 99.0;
    assert_eq!((context.logits(C).unwrap()[0], context.logits(A).unwrap()[0]), (99.0, logits[0]));

    context.kv_cache().remove(A, 1..2).unwrap();
    context.decode(Batch::new().push_with(B, &[Token(1)], Outputs::None)).unwrap();
    assert!(matches!((context.logits(A), context.logits(B)), (Err(Error::NoOutput(_)), Err(_))));
}

#[test]
fn contexts_of_one_model_run_on_their_own_threads() {
    struct Owner {
        model: llama::Model,
        context: Context,
    }
    let model = model(Kind::Rope);
    let workers = [1, 2].map(|seed| {
        let mut owner = Owner { context: context(&model), model: model.clone() };
        thread::spawn(move || {
            drop(owner.model);
            feed(&mut owner.context, A, &tokens(seed, 200))
        })
    });
    let expected = [1, 2].map(|seed| feed(&mut context(&model), A, &tokens(seed, 200)));
    drop(model);
    assert_eq!(workers.map(|worker| worker.join().unwrap()), expected);
}

#[test]
fn thread_counts_can_change() {
    let mut context = Context::new(&model(Kind::Rope), options().prompt_threads(2)).unwrap();
    assert_eq!((context.threads(), context.prompt_threads()), (1, 2));
    for threads in [3, 1, 5] {
        feed(&mut context, A, &tokens(1, 5));
        context.set_threads(threads).unwrap();
        context.set_threads(threads + 1).unwrap();
        assert_continues(&mut context, A);
    }
    context.set_prompt_threads(2).unwrap();
    assert_refused(context.set_threads(0), "threads must be 1 to 512");
    assert_refused(context.set_prompt_threads(100_000), "threads must be 1 to 512");
    assert_eq!((context.threads(), context.prompt_threads()), (6, 2));
}

#[test]
fn bad_options_are_named() {
    let model = model(Kind::Rope);
    let yarn = |factor, original_length| RopeScaling::Yarn { factor, original_length };
    for (options, cause) in [
        (options().capacity(0), "capacity must be"),
        (options().capacity(usize::MAX), "capacity must be"),
        (options().sequences(0), "sequences must be"),
        (options().sequences(257), "sequences must be"),
        (options().batch_size(0), "batch size must be"),
        (options().micro_batch_size(0), "micro-batch size must be"),
        (options().threads(100_000), "threads must be"),
        (options().rope_base(f32::NAN), "RoPE base"),
        (options().rope_base(-1.0), "RoPE base"),
        (options().rope_scaling(RopeScaling::Linear { factor: 0.0 }), "RoPE factor"),
        (options().rope_scaling(yarn(2.0, 0)), "YaRN"),
        (options().cache_types(CacheType::F16, CacheType::Q8_0).flash_attention(false), "flash"),
        (options().attention_heads([(2, 0)]), "no layer 2"),
        (options().attention_heads([(1, 2)]), "no head 2"),
    ] {
        assert_refused(Context::new(&model, options), cause);
    }
    let narrow = load(&Tiny { heads: 4, ..Tiny::new(Kind::Rope) }.build());
    let quantised = options().cache_types(CacheType::Q4_0, CacheType::F16).flash_attention(false);
    assert_refused(Context::new(&narrow, quantised), "multiple of 32");
    assert_refused(Context::new(&crate::support::model(Kind::Encoder), options()), "Embedder");
}

#[test]
fn sizes_below_the_number_of_sequences_work() {
    for kind in DECODERS {
        let options = options().sequences(256).capacity(2).batch_size(1).micro_batch_size(1);
        let mut context = Context::new(&model(kind), options).unwrap();
        assert_continues(&mut context, SeqId(255));
    }
}

#[test]
fn the_default_capacity_is_modest() {
    for (trained_length, capacity) in [(131_072, 4096), (300, 300)] {
        let model = load(&Tiny { trained_length, ..Tiny::new(Kind::Rope) }.build());
        assert_eq!(
            Context::new(&model, ContextOptions::default()).unwrap().capacity(),
            Some(capacity)
        );
    }
}

#[test]
fn cache_types_stay_near_the_default() {
    use CacheType::*;
    let (model, prompt) = (model(Kind::Rope), tokens(1, 40));
    let expected = fresh(&model, &prompt);
    for (kind, tolerance) in
        [(F32, 0.02), (BF16, 0.05), (Q8_0, 0.1), (Q5_1, 0.5), (Q5_0, 0.5), (Q4_1, 1.0), (Q4_0, 1.0)]
    {
        let keys_only = options().cache_types(kind, F16).flash_attention(false);
        for options in [options().cache_types(kind, kind), keys_only] {
            let mut context = Context::new(&model, options).unwrap();
            feed(&mut context, A, &tokens(2, 3));
            assert_eq!(context.kv_cache().shift(A, .., 5).is_ok(), kind == F32);
            let distance = distance(&feed(&mut context, B, &prompt), &expected);
            assert!(distance < tolerance, "{kind:?} is off by {distance}");
        }
    }
}

#[test]
fn rope_settings_affect_only_their_own_context() {
    let (model, prompt) = (model(Kind::Rope), tokens(1, 60));
    let plain = fresh(&model, &prompt);
    for options in [
        options().rope_base(50.0),
        options().rope_scaling(RopeScaling::Linear { factor: 4.0 }),
        options().rope_scaling(RopeScaling::Yarn { factor: 4.0, original_length: 64 }),
    ] {
        assert_differs(&feed(&mut Context::new(&model, options).unwrap(), A, &prompt), &plain);
    }
    assert_eq!((model.trained_length(), fresh(&model, &prompt)), (8192, plain));
}

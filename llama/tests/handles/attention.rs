use llama::backend::Backend;
use llama::ndarray::{Array2, s};
use llama::{Batch, CacheType, Context, Model, Outputs, Token};
use tiny_models::Kind;

use crate::support::*;

const HEADS: [(usize, usize); 2] = [(1, 1), (1, 0)];

/// The engine's own softmax, from one pass over a sequence whose cells are its positions.
fn reference(model: &Model, heads: &[(usize, usize)], prompt: &[Token]) -> Array2<f32> {
    let options = options().flash_attention(false).micro_batch_size(256);
    let mut context = Context::new(model, options.attention_heads(heads.to_vec())).unwrap();
    feed(&mut context, A, prompt);
    context.attention(A).unwrap().to_owned()
}

#[track_caller]
fn assert_same(actual: llama::ndarray::ArrayView2<'_, f32>, expected: &Array2<f32>) {
    assert_eq!(actual.dim(), expected.dim());
    assert!(distance(actual, expected) < 0.003, "{actual}\n{expected}");
    assert!(actual.rows().into_iter().all(|row| (row.sum() - 1.0).abs() < 1e-4));
}

#[test]
fn columns_are_positions_across_micro_batches_and_sequences() {
    for kind in DECODERS.into_iter().filter(|&kind| kind != Kind::Recurrent) {
        let heads =
            if kind == Kind::Hybrid { HEADS.to_vec() } else { [&HEADS[..], &[(0, 1)]].concat() };
        for flash in [true, false] {
            let (model, a, b) = (model(kind), tokens(1, 50), tokens(2, 30));
            let options =
                options().flash_attention(flash).batch_size(200).attention_heads(heads.clone());
            let mut context = Context::new(&model, options).unwrap();
            // Leaves holes, which later tokens fill out of order.
            context
                .decode(Batch::new().push(C, &b[..9]).push(B, &b[..10]).push(A, &a[..7]))
                .unwrap();
            context.kv_cache().remove(C, ..).unwrap();
            let mut batch = Batch::new();
            batch.push(B, &b[10..20]).push_with(A, &a[7..], Outputs::All).push(B, &b[20..]);
            context.decode(&batch).unwrap();
            assert_same(context.attention(B).unwrap(), &reference(&model, &heads, &b));
            for position in [7, 28, 29, 49] {
                let expected = reference(&model, &heads, &a[..=position]);
                assert_same(context.attention_at(A, position as u32).unwrap(), &expected);
            }
        }
    }
}

#[test]
fn columns_follow_edits_and_restores() {
    let (model, heads) = (one_layer(Kind::Rope), [(0, 0), (0, 1)]);
    let mut context = Context::new(&model, options().attention_heads(heads)).unwrap();
    feed(&mut context, A, &tokens(1, 30));
    context.kv_cache().remove(A, 4..20).unwrap();
    feed(&mut context, A, &tokens(2, 3));
    let weights = context.attention(A).unwrap();
    assert_eq!((weights.dim(), weights.slice(s![.., 4..20]).sum()), ((2, 33), 0.0));

    context.kv_cache().shift(A, 20.., -16).unwrap();
    assert!(context.attention(A).is_err());
    let state = context.save_sequence(A).unwrap();
    context.restore_sequence(B, &state).unwrap();
    for seq in [A, B] {
        feed(&mut context, seq, &tokens(3, 2));
        let expected = reference(&model, &heads, context.tokens(seq).unwrap());
        assert_same(context.attention(seq).unwrap(), &expected);
    }

    context.kv_cache().divide(A, .., 2).unwrap();
    feed(&mut context, A, &[Token(1)]);
    let weights = context.attention(A).unwrap();
    assert!(weights.dim() == (2, 11) && (weights.sum() - 2.0).abs() < 1e-4);
}

#[test]
fn heads_can_be_chosen_later_and_leave_logits_alone() {
    let (model, prompt) = (model(Kind::Rope), tokens(1, 12));
    let (mut watched, mut plain) = (context(&model), context(&model));
    for (index, token) in prompt.iter().enumerate() {
        let on = index % 4 >= 2;
        watched.set_attention_heads(HEADS.into_iter().filter(|_| on)).unwrap();
        assert_eq!(watched.attention(A).is_ok(), index % 4 == 3);
        assert_eq!(feed(&mut watched, A, &[*token]), feed(&mut plain, A, &[*token]));
        if on {
            assert_same(watched.attention(A).unwrap(), &reference(&model, &HEADS, watched.held()));
        } else {
            assert_refused(watched.attention(A), "choose heads");
        }
    }
}

#[test]
fn a_quantised_cache_gives_weights_too() {
    let model =
        load(&tiny_models::Tiny { width: 128, ..tiny_models::Tiny::new(Kind::Rope) }.build());
    let options = options().cache_types(CacheType::Q8_0, CacheType::Q8_0).attention_heads(HEADS);
    let mut context = Context::new(&model, options).unwrap();
    feed(&mut context, A, &tokens(1, 20));
    assert!(
        distance(context.attention(A).unwrap(), &reference(&model, &HEADS, &tokens(1, 20))) < 0.02
    );
}

#[test]
fn layers_without_attention_have_no_heads() {
    for kind in [Kind::Recurrent, Kind::Hybrid] {
        assert_refused(context(&model(kind)).set_attention_heads([(0, 0)]), "0 attention heads");
    }
}

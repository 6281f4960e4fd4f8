use llama::{Batch, Context, ContextOptions, Model, Result, SeqId, Token};
use tiny_models::{Gguf, Kind, Tiny};

pub const A: SeqId = SeqId(0);
pub const B: SeqId = SeqId(1);
pub const C: SeqId = SeqId(2);

pub const DECODERS: [Kind; 7] = [
    Kind::Rope,
    Kind::MultiRope,
    Kind::LearnedPositions,
    Kind::Alibi,
    Kind::SlidingWindow,
    Kind::Recurrent,
    Kind::Hybrid,
];

/// Flash attention sums in 16 bits, so the order of cells moves logits this much.
pub const TOLERANCE: f32 = 0.02;

/// Writes the file, hands over its path, and deletes it.
pub fn with_file<T>(file: &Gguf, read: impl FnOnce(&std::path::Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    file.write(&path);
    read(&path)
}

pub fn load(file: &Gguf) -> Model {
    with_file(file, |path| Model::load(path).unwrap())
}

pub fn model(kind: Kind) -> Model {
    load(&Tiny::new(kind).build())
}

/// With one layer, a cached token does not depend on the others, so an edited cache must give
/// the same logits as a fresh one with those tokens at those positions.
pub fn one_layer(kind: Kind) -> Model {
    load(&Tiny { layers: 1, ..Tiny::new(kind) }.build())
}

pub fn options() -> ContextOptions {
    ContextOptions::default().capacity(256).sequences(3).micro_batch_size(32).threads(1)
}

pub fn context(model: &Model) -> Context {
    Context::new(model, options()).unwrap()
}

/// Arbitrary tokens. A fixture holds some, so they come from no library's generator.
pub fn tokens(seed: u64, count: usize) -> Vec<Token> {
    let step = |x: &u64| Some(x.wrapping_mul(6364136223846793005).wrapping_add(1));
    std::iter::successors(Some(seed), step)
        .skip(2)
        .take(count)
        .map(|x| Token((x >> 56) as u32))
        .collect()
}

#[track_caller]
pub fn feed(context: &mut Context, seq: SeqId, tokens: &[Token]) -> Vec<f32> {
    context.decode(Batch::new().push(seq, tokens)).unwrap();
    context.logits(seq).unwrap().to_vec()
}

/// The logits of a new context after these tokens.
#[track_caller]
pub fn fresh(model: &Model, tokens: &[Token]) -> Vec<f32> {
    feed(&mut Context::new(model, options().capacity(tokens.len())).unwrap(), A, tokens)
}

pub fn distance<'a>(
    a: impl IntoIterator<Item = &'a f32>,
    b: impl IntoIterator<Item = &'a f32>,
) -> f32 {
    let (a, b): (Vec<_>, Vec<_>) = (a.into_iter().collect(), b.into_iter().collect());
    assert!(a.len() == b.len() && !a.is_empty(), "lengths {} and {}", a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (*a - b).abs()).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32]) {
    let distance = distance(actual, expected);
    assert!(distance < TOLERANCE, "logits differ by {distance}");
}

#[track_caller]
pub fn assert_differs(actual: &[f32], other: &[f32]) {
    let distance = distance(actual, other);
    assert!(distance > 3.0 * TOLERANCE, "logits differ by only {distance}");
}

/// Checks that one more token gives what a new context gives for all that the sequence holds.
#[track_caller]
pub fn assert_continues(context: &mut Context, seq: SeqId) {
    let logits = feed(context, seq, &[Token(7)]);
    assert_close(&logits, &fresh(context.model(), context.tokens(seq).unwrap()));
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause), "`{message}` does not name `{cause}`");
}

use std::io::Write;

use rwkv::{Context, ContextOptions, Error, Model, Result, State, Token};
use tempfile::NamedTempFile;

use crate::weights::{Recipe, Version};

/// Each version, with each head size that takes its own path.
pub fn every_recipe() -> impl Iterator<Item = Recipe> {
    let headed = [Version::V5_1, Version::V5_2, Version::V6, Version::V7];
    let headed = headed.into_iter().flat_map(|version| [8, 64].map(|n| Recipe::new(version, n)));
    headed.chain([Recipe::new(Version::V4, 32)])
}

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn load(bytes: &[u8]) -> Result<Model> {
    Model::load(file_of(bytes))
}

pub fn model_of(recipe: Recipe) -> Model {
    load(&recipe.build().bytes()).unwrap()
}

pub fn small_model() -> Model {
    model_of(Recipe::new(Version::V7, 8))
}

pub fn context_of(model: &Model) -> Context {
    Context::new(model, ContextOptions::default().threads(1)).unwrap()
}

pub fn tokens(seed: u64, count: usize) -> Vec<Token> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| Token(random.u32(..256))).collect()
}

/// The logits and state after some tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub logits: Vec<f32>,
    pub state: Vec<f32>,
}

impl Outcome {
    /// Evaluates from the start, taking the lengths of the calls from `chunks` in a cycle.
    pub fn of(context: &mut Context, mut tokens: &[Token], chunks: &[usize]) -> Self {
        let mut state = State::new(context.model());
        for &length in chunks.iter().cycle() {
            if length >= tokens.len() {
                break;
            }
            context.advance(tokens.split_off(..length).unwrap(), &mut state).unwrap();
        }
        let logits = context.eval(tokens, &mut state).unwrap().to_vec();
        Self { logits, state: state.as_slice().to_vec() }
    }

    /// Evaluates in a batch, between two states that take other tokens.
    pub fn batched(context: &mut Context, text: &[Token]) -> Self {
        let (mut states, mut logits) = (vec![State::new(context.model()); 3], Vec::new());
        for (&token, other) in text.iter().zip(tokens(9, text.len())) {
            let rows = context.eval_batch(&[other, token, Token(1)], &mut states).unwrap();
            logits = rows.row(1).to_vec();
        }
        Self { logits, state: states[1].as_slice().to_vec() }
    }

    /// Token by token, as a sequence, in uneven chunks and batched.
    pub fn every_way(model: &Model, tokens: &[Token]) -> [(&'static str, Self); 4] {
        let context = &mut context_of(model);
        [
            ("token by token", Self::of(context, tokens, &[1])),
            ("as a sequence", Self::of(context, tokens, &[usize::MAX])),
            ("in chunks", Self::of(context, tokens, &[7, 1, 2, 19])),
            ("batched", Self::batched(context, tokens)),
        ]
    }

    #[track_caller]
    pub fn assert_matches(&self, expected: &Self, what: &str) {
        self.assert_near(expected, 1e-4, what);
    }

    #[track_caller]
    pub fn assert_near(&self, expected: &Self, tolerance: f32, what: &str) {
        assert_within(&self.logits, &expected.logits, tolerance, what);
        let relative = |values: &[f32]| -> Vec<f32> {
            values.iter().zip(&expected.state).map(|(x, e)| x / (1.0 + e.abs())).collect()
        };
        assert_eq!(self.state.len(), expected.state.len(), "{what}");
        assert_within(&relative(&self.state), &relative(&expected.state), tolerance, what);
    }
}

#[track_caller]
pub fn assert_within(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let worst = actual.iter().zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp);
    assert!(worst.unwrap() <= tolerance, "{what}: off by {worst:?}, over {tolerance}");
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &str) -> Error {
    let Err(error) = result else { panic!("it should have failed with `{words}`") };
    assert!(error.to_string().contains(words), "`{error}` lacks `{words}`");
    error
}

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ndarray::{ArrayView1, ArrayView3};
use textgen::state::{Contents, Sequence};

use crate::model::Identity;
use crate::{Error, Model, Result, SavedState};

const ENGINE: &str = "rwkv.cpp";
/// Little-endian floats in rwkv.cpp's layout, which both providers share.
const LAYOUT_VERSION: &str = "1";
const MODEL_KEY: &str = "model";

/// All that a model remembers of the tokens so far. Its size is fixed.
///
/// It is a plain value that holds neither model nor context: clone it to branch.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # use rwkv::{Context, ContextOptions, Model, State};
/// # let model = Model::load("model.bin")?;
/// # let mut context = Context::new(&model, ContextOptions::default())?;
/// let tokenizer = model.tokenizer()?;
/// let mut prompt = State::new(&model);
/// context.advance(&tokenizer.encode("The sky is")?, &mut prompt)?;
/// for ending in [" blue", " grey"] {
///     let logits = context.eval(&tokenizer.encode(ending)?, &mut prompt.clone())?;
/// }
/// # Ok::<(), rwkv::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct State {
    values: Vec<f32>,
    owner: Arc<Identity>,
}

/// One layer of a [`State`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerState<'a> {
    /// The feed-forward network's normalised input for the last token.
    pub feed_forward_input: ArrayView1<'a, f32>,
    /// The attention's normalised input for the last token.
    pub attention_input: ArrayView1<'a, f32>,
    /// What the attention has gathered.
    pub memory: Memory<'a>,
}

/// What a layer's attention has gathered from the tokens so far.
#[derive(Clone, Debug)]
pub enum Memory<'a> {
    /// v4: a weighted average of values for each channel.
    Average {
        /// The weighted sum of values, divided by `exp(exponent)`.
        numerator: ArrayView1<'a, f32>,
        /// The sum of weights, divided by `exp(exponent)`.
        denominator: ArrayView1<'a, f32>,
        /// The logarithm of the largest weight.
        exponent: ArrayView1<'a, f32>,
    },
    /// From v5: heads × keys × values. In v7, heads × values × keys.
    Heads(ArrayView3<'a, f32>),
}

impl State {
    /// The state before any token.
    #[doc(alias = "rwkv_init_state")]
    pub fn new(model: &Model) -> Self {
        Self { values: model.raw().initial_state(), owner: model.identity().clone() }
    }

    /// A state from floats in rwkv.cpp's layout, such as one that another program made.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] unless there are [`Model::state_len`] of them.
    pub fn from_vec(model: &Model, values: Vec<f32>) -> Result<Self> {
        if values.len() != model.state_len() {
            let (has, needs) = (values.len(), model.state_len());
            return Err(Error::StateMismatch(format!("it has {has} floats, not {needs}")));
        }
        Ok(Self { values, owner: model.identity().clone() })
    }

    /// The floats, in rwkv.cpp's layout: layer after layer, each in the order of [`LayerState`].
    pub fn as_slice(&self) -> &[f32] {
        &self.values
    }

    /// The floats, to edit or blend.
    pub fn as_mut_slice(&mut self) -> &mut [f32] {
        &mut self.values
    }

    /// Views of each layer, in order.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = LayerState<'_>> {
        let sizes = self.owner.sizes;
        let width = sizes.width;
        self.values.chunks_exact(sizes.state / sizes.layers).map(move |layer| {
            let vector = |index: usize| ArrayView1::from(&layer[index * width..][..width]);
            let memory = match self.owner.head_size {
                None => Memory::Average {
                    numerator: vector(2),
                    denominator: vector(3),
                    exponent: vector(4),
                },
                Some(size) => Memory::Heads(
                    ArrayView3::from_shape((width / size, size, size), &layer[2 * width..])
                        .expect("the head size was derived from this length"),
                ),
            };
            LayerState { feed_forward_input: vector(0), attention_input: vector(1), memory }
        })
    }

    /// Copies it into the container that can be written to a file.
    ///
    /// ```
    /// # let _files = tiny_models::enter_samples();
    /// # use rwkv::{Model, SavedState, State};
    /// # let model = Model::load("model.bin")?;
    /// # let state = State::new(&model);
    /// state.to_saved().save("prompt.state")?;
    /// let state = State::from_saved(&model, &SavedState::load("prompt.state")?)?;
    /// # Ok::<(), rwkv::Error>(())
    /// ```
    pub fn to_saved(&self) -> SavedState {
        self.to_saved_with(Vec::new())
    }

    /// Takes the state out of a saved state, session or chat.
    ///
    /// # Errors
    /// [`Error::StateMismatch`] when it is another model's; [`Error::InvalidState`] when it is
    /// from a later release.
    pub fn from_saved(model: &Model, saved: &SavedState) -> Result<Self> {
        Self::read(model, saved.contents())?.ok_or_else(|| {
            Error::InvalidState("its floats are in a layout from a later release".into())
        })
    }

    pub(crate) fn to_saved_with(&self, sequences: Vec<Sequence>) -> SavedState {
        SavedState::from_contents(Contents {
            engine: ENGINE.into(),
            engine_version: LAYOUT_VERSION.into(),
            fingerprint: BTreeMap::from([(MODEL_KEY.into(), self.owner.fingerprint.clone())]),
            sequences,
            engine_bytes: self.values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            ..Contents::default()
        })
    }

    /// `None` when it is this model's, but in an unknown layout.
    pub(crate) fn read(model: &Model, contents: &Contents) -> Result<Option<Self>> {
        contents.check_origin(ENGINE, &BTreeMap::new())?;
        if contents.fingerprint.get(MODEL_KEY) != Some(&model.identity().fingerprint) {
            return Err(another_model());
        }
        if contents.engine_version != LAYOUT_VERSION {
            return Ok(None);
        }
        let (floats, _) = contents.engine_bytes.as_chunks();
        Self::from_vec(model, floats.iter().copied().map(f32::from_le_bytes).collect()).map(Some)
    }

    /// The floats, if `model` may advance them.
    pub(crate) fn values_for(&mut self, model: &Model) -> Result<&mut [f32]> {
        if self.owner == *model.identity() { Ok(&mut self.values) } else { Err(another_model()) }
    }
}

fn another_model() -> Error {
    Error::StateMismatch("it belongs to another model".into())
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").field("floats", &self.values.len()).finish_non_exhaustive()
    }
}

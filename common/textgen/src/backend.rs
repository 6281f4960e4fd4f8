use std::ops::Range;
use std::sync::Arc;

use crate::{BatchBackend, Result, State, Token, Vocabulary};

/// A loaded model that can start a [`Backend`].
pub trait LanguageModel {
    /// What evaluates this model.
    type Backend: Backend;

    /// Starts an empty backend with the default settings.
    ///
    /// # Errors
    /// When the model cannot generate text, or memory runs out.
    fn start(&self) -> Result<Self::Backend>;
}

/// One sequence of tokens under evaluation: all that text generation needs from an engine.
pub trait Backend {
    /// The model's tokenizer.
    ///
    /// # Errors
    /// When the model has none.
    fn vocabulary(&self) -> Result<Arc<dyn Vocabulary>>;

    /// A value from the model's metadata, by its GGUF key, such as `tokenizer.chat_template`.
    fn metadata(&self, key: &str) -> Option<&str>;

    /// The most tokens that it can hold, or `None` for a recurrent model, which has no limit.
    fn window(&self) -> Option<usize>;

    /// The tokens that it holds, in order.
    fn held(&self) -> &[Token];

    /// Evaluates more tokens.
    ///
    /// # Errors
    /// When it stops early. [`held`](Self::held) then says what remains, which on a recurrent
    /// model may be nothing.
    fn extend(&mut self, tokens: &[Token]) -> Result<()>;

    /// The logits after the last token held. `None` after an edit, until the next
    /// [`extend`](Self::extend).
    fn next_logits(&self) -> Option<&[f32]>;

    /// Keeps at most the first `length` tokens. A model that cannot rewind keeps none.
    ///
    /// # Errors
    /// When the engine fails.
    fn truncate(&mut self, length: usize) -> Result<()>;

    /// Removes the tokens at these indices and moves the later ones up, without evaluating them
    /// again. Returns `false`, with nothing changed, where that is not right for the model.
    ///
    /// # Errors
    /// When the engine fails.
    fn cut(&mut self, indices: Range<usize>) -> Result<bool>;

    /// Copies out the sequence and its last logits.
    ///
    /// # Errors
    /// When the engine fails.
    fn save_state(&mut self) -> Result<State>;

    /// Replaces the sequence with a saved one, rebuilding it from its tokens if need be.
    ///
    /// # Errors
    /// When the state is another model's or does not fit. The sequence is then unchanged.
    fn restore_state(&mut self, state: &State) -> Result<crate::state::Restored>;

    /// Itself, if it is a [`BatchBackend`]. Lookahead needs one.
    fn batched(&mut self) -> Option<&mut dyn BatchBackend> {
        None
    }
}

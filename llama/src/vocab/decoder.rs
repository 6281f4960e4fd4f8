use textgen::Utf8Decoder;

use super::Vocab;
use crate::{Result, Token};

/// Turns tokens into text one at a time, holding back a character until all its bytes have come.
///
/// The pieces join to what [`Vocab::decode`] gives.
///
/// ```
/// # let _files = tiny_models::enter_samples();
/// # let model = llama::Model::load("model.gguf")?;
/// let (mut decoder, mut text) = (model.vocab().decoder(), String::new());
/// for token in model.vocab().encode("世界")? {
///     text += decoder.push(token)?;
/// }
/// assert_eq!(text + &decoder.finish(), "世界");
/// # Ok::<(), llama::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Decoder {
    vocab: Vocab,
    utf8: Utf8Decoder,
    text: String,
    /// Whether the next text starts with a space that the tokenizer added.
    opens: bool,
}

impl Decoder {
    pub(super) fn new(vocab: Vocab) -> Self {
        Self { vocab, utf8: Utf8Decoder::default(), text: String::new(), opens: true }
    }

    /// For tokens that continue a text: a leading space is then part of it.
    #[must_use]
    pub fn continuing(mut self) -> Self {
        self.opens = false;
        self
    }

    /// The characters that this token completes, which may be none.
    ///
    /// # Errors
    /// As [`Vocab::bytes`].
    pub fn push(&mut self, token: Token) -> Result<&str> {
        self.vocab.check(token)?;
        let bytes = self.vocab.tokenizer()?.next_piece(token, &mut self.opens);
        self.text.clear();
        self.utf8.push(bytes, &mut self.text);
        Ok(&self.text)
    }

    /// Ends the text: U+FFFD if it stopped inside a character, and otherwise nothing.
    pub fn finish(mut self) -> String {
        let mut rest = String::new();
        self.utf8.finish(&mut rest);
        rest
    }
}

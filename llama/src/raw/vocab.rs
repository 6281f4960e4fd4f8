use std::sync::Arc;

use llama_sys as sys;

use super::{Model, catch};
use crate::vocab::{Attributes, Family};
use crate::{Error, Result, SpecialTokens, Token};

/// The engine's tokenizer, which lives inside its model.
pub struct Vocab(Arc<Model>);

impl Vocab {
    pub fn new(model: Arc<Model>) -> Self {
        Self(model)
    }

    fn as_ptr(&self) -> *const sys::llama_vocab {
        // SAFETY: the model is alive.
        unsafe { sys::llama_model_get_vocab(self.0.as_ptr()) }
    }

    pub fn size(&self) -> usize {
        // SAFETY: the vocabulary is alive.
        unsafe { sys::llama_vocab_n_tokens(self.as_ptr()) }.max(0) as usize
    }

    /// `None` for a model without a tokenizer.
    pub fn family(&self) -> Option<Family> {
        // SAFETY: the vocabulary is alive.
        match unsafe { sys::llama_vocab_type(self.as_ptr()) } {
            sys::LLAMA_VOCAB_TYPE_NONE => None,
            sys::LLAMA_VOCAB_TYPE_SPM => Some(Family::SentencePiece),
            sys::LLAMA_VOCAB_TYPE_BPE => Some(Family::BytePair),
            sys::LLAMA_VOCAB_TYPE_WPM => Some(Family::WordPiece),
            sys::LLAMA_VOCAB_TYPE_UGM => Some(Family::Unigram),
            _ => Some(Family::Other),
        }
    }

    pub fn special_tokens(&self) -> SpecialTokens {
        let vocab = self.as_ptr();
        let valid = |id: i32| u32::try_from(id).ok().map(Token).filter(|t| t.index() < self.size());
        // SAFETY: these return fields of a live vocabulary.
        unsafe {
            SpecialTokens {
                bos: valid(sys::llama_vocab_bos(vocab)),
                eos: valid(sys::llama_vocab_eos(vocab)),
                end_of_turn: valid(sys::llama_vocab_eot(vocab)),
                separator: valid(sys::llama_vocab_sep(vocab)),
                newline: valid(sys::llama_vocab_nl(vocab)),
                padding: valid(sys::llama_vocab_pad(vocab)),
                mask: valid(sys::llama_vocab_mask(vocab)),
                infill_prefix: valid(sys::llama_vocab_fim_pre(vocab)),
                infill_suffix: valid(sys::llama_vocab_fim_suf(vocab)),
                infill_middle: valid(sys::llama_vocab_fim_mid(vocab)),
                wants_bos: sys::llama_vocab_get_add_bos(vocab),
                wants_eos: sys::llama_vocab_get_add_eos(vocab),
                wants_separator: sys::llama_vocab_get_add_sep(vocab),
            }
        }
    }

    fn id(&self, token: Token) -> Option<i32> {
        (self.family().is_some() && token.index() < self.size()).then_some(token.0 as i32)
    }

    pub fn attributes(&self, token: Token) -> Attributes {
        let Some(id) = self.id(token) else { return Attributes::default() };
        // SAFETY: there is a tokenizer, and the id is in range.
        let (bits, ends) = unsafe {
            (
                sys::llama_vocab_get_attr(self.as_ptr(), id),
                sys::llama_vocab_is_eog(self.as_ptr(), id),
            )
        };
        Attributes {
            control: bits & (sys::LLAMA_TOKEN_ATTR_CONTROL | sys::LLAMA_TOKEN_ATTR_UNKNOWN) != 0,
            added: bits & sys::LLAMA_TOKEN_ATTR_USER_DEFINED != 0,
            strips_left: bits & sys::LLAMA_TOKEN_ATTR_LSTRIP != 0,
            strips_right: bits & sys::LLAMA_TOKEN_ATTR_RSTRIP != 0,
            ends,
        }
    }

    /// Appends a token's bytes; a marker gives its spelling.
    pub fn append_piece(&self, token: Token, bytes: &mut Vec<u8>) -> Result<()> {
        let Some(id) = self.id(token) else { return Ok(()) };
        fill(bytes, 32, |start, room| {
            // SAFETY: the id is in range, and `fill` passes its buffer's true size.
            catch(|out| unsafe {
                sys::try_llama_token_to_piece(out, self.as_ptr(), id, start.cast(), room, 0, true)
            })
        })
    }

    /// Appends the tokens of `text`, without BOS or control tokens.
    ///
    /// Some splitters recurse, and take up to 512 bytes of stack for each byte of a word.
    pub fn tokenize(&self, text: &str, tokens: &mut Vec<Token>) -> Result<()> {
        if self.family().is_none() {
            return Err(Error::Unsupported("the model has no tokenizer".into()));
        }
        let length = i32::try_from(text.len()).ok().filter(|&length| length < i32::MAX / 4);
        let length = length.ok_or_else(|| Error::InvalidArgument("the text is too long".into()))?;
        let (vocab, text) = (self.as_ptr(), text.as_ptr().cast());
        fill(tokens, length + 4, |start, room| {
            // SAFETY: both lengths are true, and `Token` has the layout of the engine's ids.
            catch(|out| unsafe {
                sys::try_llama_tokenize(out, vocab, text, length, start.cast(), room, false, false)
            })
        })
    }
}

/// Lets `write` append to `items`. It returns how many it wrote, or minus the room that it needs.
fn fill<T: Copy + Default>(
    items: &mut Vec<T>,
    mut room: i32,
    write: impl Fn(*mut T, i32) -> Result<i32>,
) -> Result<()> {
    let start = items.len();
    loop {
        items.resize(start + room as usize, T::default());
        let written = write(items[start..].as_mut_ptr(), room);
        items.truncate(start + *written.as_ref().unwrap_or(&0).max(&0) as usize);
        match written? {
            0.. => return Ok(()),
            needed => room = needed.saturating_neg(),
        }
    }
}

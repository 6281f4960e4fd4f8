use crate::{Backend, Result, Token};

/// The size of a [`BatchBackend`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLayout {
    /// How many sequences it holds.
    pub slots: usize,
    /// How many tokens it holds, in all slots together.
    pub capacity: usize,
    /// How many threads evaluate them. `None` leaves that to the engine.
    pub threads: Option<usize>,
}

/// Tokens that continue one slot of a [`BatchBackend`].
#[derive(Clone, Copy, Debug)]
pub struct Continuation<'a> {
    /// The slot.
    pub slot: usize,
    /// At least one token.
    pub tokens: &'a [Token],
    /// How many of the last tokens get logits.
    pub outputs: usize,
}

/// A loaded model that can start a [`BatchBackend`].
pub trait BatchModel: Send + Sync {
    /// Starts an empty backend of this size.
    ///
    /// # Errors
    /// When the size is out of range, the model cannot generate text, or memory runs out.
    fn start_batched(&self, layout: BatchLayout) -> Result<Box<dyn BatchBackend + Send>>;
}

/// Several sequences that are evaluated together: what an [`Engine`](crate::Engine) and
/// [`Lookahead`](crate::Lookahead) need. Slot 0 is the [`Backend`]'s sequence.
pub trait BatchBackend: Backend {
    /// Its size.
    fn layout(&self) -> BatchLayout;

    /// The most tokens that one slot should hold. At most the capacity.
    fn longest(&self) -> usize;

    /// How many more tokens fit. One that several slots share counts once.
    fn room(&self) -> usize;

    /// Whether it can keep part of a sequence, which a recurrent model cannot.
    fn rewinds(&self) -> bool;

    /// The tokens that a slot holds.
    fn slot(&self, slot: usize) -> &[Token];

    /// Evaluates continuations of different slots.
    ///
    /// # Errors
    /// When it stops early. [`slot`](Self::slot) then says what remains.
    fn evaluate(&mut self, batch: &[Continuation<'_>]) -> Result<()>;

    /// The logits after a slot's token at `index`, if its last continuation asked for them.
    fn logits_after(&self, slot: usize, index: usize) -> Option<&[f32]>;

    /// Makes `to` hold the first `length` tokens of `from`, or nothing where the model cannot.
    /// That takes no room. The two may be the same slot.
    ///
    /// # Errors
    /// When the engine fails.
    fn share(&mut self, from: usize, to: usize, length: usize) -> Result<()>;
}

/// How many tokens at the start of two sequences are the same.
pub(crate) fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Makes `to` hold what `from` has of `sequence`, short of its last token, which must be
/// evaluated to give logits. Returns how many tokens that is.
pub(crate) fn reuse(
    backend: &mut dyn BatchBackend,
    from: usize,
    to: usize,
    sequence: &[Token],
) -> Result<usize> {
    let length = common_prefix(backend.slot(from), &sequence[..sequence.len().saturating_sub(1)]);
    if from != to || length < backend.slot(to).len() {
        backend.share(from, to, length)?;
    }
    Ok(backend.slot(to).len())
}

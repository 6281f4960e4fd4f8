//! Tokenizing a prompt without going over the turns that the last one had.

use std::ops::Range;

use crate::{Markers, Placement, Prompt, Result, TextModel, Token};

/// A conversation that is ready to be answered.
pub(super) struct Rendered {
    pub prompt: Prompt,
    pub tokens: Vec<Token>,
}

impl Rendered {
    pub fn new(prompt: Prompt, earlier: Option<&Self>, model: &TextModel) -> Result<Self> {
        let tokens = match earlier.and_then(|earlier| earlier.carry_over(&prompt, model)) {
            Some(tokens) => tokens,
            None => prompt.tokenize(model.vocabulary())?,
        };
        Ok(Self { prompt, tokens })
    }

    /// The tokens of `next`, if it shares a start with this prompt up to a control token.
    /// Tokenizers split text there, so neither side of one depends on the other.
    fn carry_over(&self, next: &Prompt, model: &TextModel) -> Option<Vec<Token>> {
        let (old, vocabulary) = (&self.prompt, model.vocabulary());
        let control = *self.tokens.iter().rfind(|&&token| model.is_control(token))?;
        let spelling = str::from_utf8(vocabulary.piece(control)).ok()?;
        let shared = old.text.bytes().zip(next.text.bytes()).take_while(|(a, b)| a == b).count();
        let shared = (0..=shared).rfind(|&end| old.text.is_char_boundary(end))?;
        let seam = old.text[..shared].rfind(spelling)?;

        let (old_before, old_after) = split_spans(old, seam)?;
        let (next_before, next_after) = split_spans(next, seam)?;
        let tokenize_rest = |prompt: &Prompt, spans: &[Range<usize>]| {
            let markers = Markers::ParseOutside(spans);
            let tokens = vocabulary.tokenize(&prompt.text[seam..], markers, Placement::Opens).ok();
            tokens.filter(|tokens| tokens.first() == Some(&control))
        };
        let kept = self.tokens.strip_suffix(&tokenize_rest(old, &old_after)?[..])?;
        (old_before == next_before).then_some([kept, &tokenize_rest(next, &next_after)?].concat())
    }
}

type Spans = [Range<usize>];

/// Users' spans before `seam`, and those after it counted from there. `None` if they are not
/// known, or one crosses it.
fn split_spans(prompt: &Prompt, seam: usize) -> Option<(&Spans, Vec<Range<usize>>)> {
    let spans = prompt.untraced.is_empty().then_some(&prompt.user_spans)?;
    let (before, after) = spans.split_at(spans.partition_point(|span| span.end <= seam));
    let after = after.iter().map(|span| Some(span.start.checked_sub(seam)?..span.end - seam));
    Some((before, after.collect::<Option<_>>()?))
}

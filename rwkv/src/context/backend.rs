//! Lets `textgen` generate on a state that the context holds.

use std::ops::Range;
use std::sync::Arc;

use textgen::state::Sequence;

use super::{Context, ContextOptions};
use crate::backend::{Backend, LanguageModel};
use crate::{Error, Model, Restored, Result, SavedState, State, Token, Vocabulary, raw};

/// At least one token, and the state and logits after them.
pub(super) struct Text {
    tokens: Vec<Token>,
    state: State,
    logits: Vec<f32>,
}

impl Text {
    fn new(model: &Model) -> Self {
        Self { tokens: Vec::new(), state: State::new(model), logits: vec![0.0; model.vocab_size()] }
    }

    fn extended(mut self, tokens: &[Token], context: &mut raw::Context) -> Result<Self> {
        context.eval(tokens, self.state.as_mut_slice(), Some(&mut self.logits))?;
        self.tokens.extend(tokens);
        Ok(self)
    }
}

impl LanguageModel for Model {
    type Backend = Context;

    fn start(&self) -> Result<Context> {
        Context::new(self, ContextOptions::default())
    }
}

impl Backend for Context {
    fn vocabulary(&self) -> Result<Arc<dyn Vocabulary>> {
        Ok(Arc::new(self.model.tokenizer()?.clone()))
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        let tokenizer = self.model.tokenizer().ok()?;
        (key == "tokenizer.chat_template").then(|| tokenizer.chat_format())
    }

    fn window(&self) -> Option<usize> {
        None
    }

    fn held(&self) -> &[Token] {
        self.text.as_ref().map_or(&[], |text| &text.tokens)
    }

    fn extend(&mut self, tokens: &[Token]) -> Result<()> {
        Token::check_all(tokens, self.model.vocab_size())?;
        if !tokens.is_empty() {
            // A failure leaves nothing, since the state may have taken only some of the tokens.
            let text = self.text.take().unwrap_or_else(|| Text::new(&self.model));
            self.text = Some(text.extended(tokens, &mut self.raw)?);
        }
        Ok(())
    }

    fn next_logits(&self) -> Option<&[f32]> {
        self.text.as_ref().map(|text| &text.logits[..])
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.text.take_if(|text| length < text.tokens.len());
        Ok(())
    }

    fn cut(&mut self, _: Range<usize>) -> Result<bool> {
        Ok(false)
    }

    fn save_state(&mut self) -> Result<SavedState> {
        let Some(Text { tokens, state, logits }) = &self.text else {
            return Ok(State::new(&self.model).to_saved_with(vec![Sequence::default()]));
        };
        Ok(state.to_saved_with(vec![Sequence {
            tokens: tokens.clone(),
            positions: (0..).take(tokens.len()).collect(),
            logits: logits.clone(),
            ..Sequence::default()
        }]))
    }

    fn restore_state(&mut self, saved: &SavedState) -> Result<Restored> {
        let state = State::read(&self.model, saved.contents())?;
        let [Sequence { tokens, logits, .. }] = &saved.contents().sequences[..] else {
            let reason = "it holds no tokens; read it with `State::from_saved`";
            return Err(Error::StateMismatch(reason.into()));
        };
        let size = self.model.vocab_size();
        if Token::check_all(tokens, size).is_err() || !(tokens.is_empty() || logits.len() == size) {
            return Err(Error::InvalidState("its parts do not agree".into()));
        }
        let how = if state.is_some() { Restored::Loaded } else { Restored::Rebuilt };
        self.text = match state {
            _ if tokens.is_empty() => None,
            Some(state) => Some(Text { tokens: tokens.clone(), state, logits: logits.clone() }),
            None => Some(Text::new(&self.model).extended(tokens, &mut self.raw)?),
        };
        Ok(how)
    }
}

//! A grammar at work on one sequence.

use llguidance::Matcher;

use super::{Grammar, engine_failed, reply};
use crate::generator::ReplyShape;
use crate::{Result, TextModel, Token};

pub(crate) struct Constraint {
    matcher: Matcher,
    ends: Vec<Token>,
    /// The engine's own end token, which the model does not have.
    virtual_end: Token,
    allowed: Vec<u32>,
}

impl Constraint {
    /// `None` if there is neither a grammar nor a tool to call.
    pub fn new(
        model: &TextModel,
        grammar: Option<&Grammar>,
        shape: &ReplyShape,
    ) -> Result<Option<Self>> {
        let Some(lark) = reply::lark(model, grammar, shape)? else { return Ok(None) };
        let index = model.grammar_index()?;
        index.lend(&model.vocabulary);
        Ok(Some(Self {
            matcher: index.matcher(lark, 1)?,
            ends: index.ends.iter().copied().chain(shape.end).collect(),
            virtual_end: Token(model.vocabulary.size() as u32),
            allowed: Vec::new(),
        }))
    }

    /// A bit for each token that may come next, or `None` if the output is complete.
    pub fn allowed(&mut self) -> Result<Option<&[u32]>> {
        let mut mask = self.matcher.compute_mask_or_eos().map_err(engine_failed)?;
        let may_end = self.matcher.is_accepting().map_err(engine_failed)?;
        mask.disallow_token(self.virtual_end.0);
        if may_end && mask.is_zero() {
            return Ok(None);
        }
        self.ends.iter().for_each(|end| mask.set(end.index(), may_end));
        mask.as_slice().clone_into(&mut self.allowed);
        Ok(Some(&self.allowed))
    }

    /// The tokens that must come next.
    pub fn forced(&mut self) -> Vec<Token> {
        self.matcher.compute_ff_tokens().into_iter().map(Token).collect()
    }

    /// Moves past a token, and says whether the output is then complete.
    pub fn accept(&mut self, token: Token) -> Result<bool> {
        self.matcher.consume_token(token.0).map_err(engine_failed)?;
        Ok(self.matcher.is_stopped())
    }
}

//! Translating llama.cpp's GBNF to Lark, so that it matches the same texts.

mod lexemes;
mod parse;

use super::limits::{MAX_LENGTH, too_long};
use super::{Rules, failed};
use crate::{Result, TextModel, Token};

type NodeId = usize;

/// The engine takes time that is quadratic in the length of a chain of rules.
const MAX_DEPTH: usize = 2_500;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Class {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
    Token(TokenMatch),
    /// A reference, by the rule's number.
    Rule(usize),
    Sequence(Vec<NodeId>),
    Choice(Vec<NodeId>),
    Repeat(NodeId, usize, Option<usize>),
}

/// One token, or any but one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct TokenMatch {
    name: TokenName,
    negated: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum TokenName {
    Id(u32),
    Spelling(String),
}

impl TokenMatch {
    pub fn to_lark(&self, model: &TextModel) -> Result<String> {
        let token = match &self.name {
            TokenName::Id(id) if (*id as usize) < model.vocabulary.size() => Token(*id),
            TokenName::Id(id) => return Err(failed(format!("this model has no token {id}"))),
            TokenName::Spelling(text) => match model.markup_tokens(text)[..] {
                [token] => token,
                _ => return Err(failed(format!("`{text}` is not one token of this model"))),
            },
        };
        Ok(format!("<[{}{token}]>", if self.negated { "^" } else { "" }))
    }
}

struct Tree {
    nodes: Vec<Node>,
    /// The body of each rule.
    bodies: Vec<NodeId>,
    root: NodeId,
}

impl Tree {
    fn children(&self, id: NodeId) -> &[NodeId] {
        match &self.nodes[id] {
            Node::Class { .. } | Node::Token(_) => &[],
            Node::Rule(number) => std::slice::from_ref(&self.bodies[*number]),
            Node::Sequence(items) | Node::Choice(items) => items,
            Node::Repeat(item, ..) => std::slice::from_ref(item),
        }
    }

    /// Lists the nodes that `id` leads to, children first, and notes the shortest text of each.
    /// A way back into a cycle counts as no text.
    fn walk(
        &self,
        id: NodeId,
        depth: usize,
        shortest: &mut [Option<usize>],
        order: &mut Vec<NodeId>,
    ) -> Result<usize> {
        if let Some(length) = shortest[id] {
            return Ok(length);
        }
        if depth > MAX_DEPTH {
            return Err(failed(format!("rules and groups lead more than {MAX_DEPTH} deep")));
        }
        shortest[id] = Some(0);
        let lengths =
            self.children(id).iter().map(|&child| self.walk(child, depth + 1, shortest, order));
        let lengths = lengths.collect::<Result<Vec<_>>>()?.into_iter();
        let length = match self.nodes[id] {
            Node::Class { .. } | Node::Token(_) => 1,
            Node::Choice(_) => lengths.fold(usize::MAX, usize::min),
            Node::Repeat(_, least, _) => lengths.sum::<usize>().saturating_mul(least),
            Node::Sequence(_) | Node::Rule(_) => lengths.fold(0, usize::saturating_add),
        };
        shortest[id] = Some(length);
        order.push(id);
        if length > MAX_LENGTH { Err(too_long()) } else { Ok(length) }
    }
}

pub(super) fn translate(source: &str) -> Result<Rules> {
    let tree = parse::parse(source)?;
    let (mut shortest, mut order) = (vec![None; tree.nodes.len()], Vec::new());
    tree.walk(tree.root, 0, &mut shortest, &mut order)?;
    let is_lexeme = lexemes::choose(&tree, &order);
    // Lark's terminals have upper-case names, and its rules lower-case.
    let name = |id: &NodeId| format!("{}{id}", if is_lexeme[*id] { "N" } else { "n" });
    let names = |ids: &[NodeId], between| ids.iter().map(name).collect::<Vec<_>>().join(between);
    let mut rules = Rules { lark: format!("answer: {}\n", name(&tree.root)), tokens: Vec::new() };
    for id in &order {
        let body = match &tree.nodes[*id] {
            Node::Token(token) => {
                rules.tokens.push((name(id), token.clone()));
                continue;
            }
            Node::Class { ranges, negated } => {
                let range = |&(low, high): &(char, char)| {
                    format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(low), u32::from(high))
                };
                let ranges: String = ranges.iter().map(range).collect();
                format!("/[{}{ranges}]/", if *negated { "^" } else { "" })
            }
            Node::Sequence(items) if items.is_empty() => r#""""#.into(),
            Node::Repeat(_, _, Some(0)) => r#""""#.into(),
            Node::Sequence(_) | Node::Rule(_) => names(tree.children(*id), " "),
            Node::Choice(items) => names(items, " | "),
            Node::Repeat(item, least, most) => {
                format!(
                    "{}{{{least},{}}}",
                    name(item),
                    most.map(|n| n.to_string()).unwrap_or_default()
                )
            }
        };
        rules.lark.extend([&name(id), ": ", &body, "\n"]);
    }
    Ok(rules)
}

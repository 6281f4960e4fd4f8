//! Choosing which parts of a grammar the engine's lexer may match whole.
//!
//! The lexer is many times faster than the parser, but it is greedy and never backs up, while GBNF
//! has no lexer at all. So the largest regular parts become lexemes only if it can be shown that
//! greed loses no text. Otherwise each character is a lexeme, which is always right.

use super::{Node, NodeId, Tree};

/// A bit for each ASCII character. Bit 0 also stands for all the others.
type Chars = u128;

/// Past this many rounds of analysis, characters are used.
const MAX_ROUNDS: usize = 50;

/// Cautious facts about the texts that a node matches: each set may be too large.
#[derive(Clone, Copy, Default, PartialEq)]
struct Facts {
    may_be_empty: bool,
    first: Chars,
    /// The characters that can extend a complete match.
    extends: Chars,
    anywhere: Chars,
}

impl Facts {
    const EMPTY: Self = Self { may_be_empty: true, first: 0, extends: 0, anywhere: 0 };

    fn class(ranges: &[(char, char)], negated: bool) -> Self {
        let has = |c: char| ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != negated;
        let ascii = (0..128).filter(|&c| has(char::from(c))).fold(0, |set, c| set | 1 << c);
        let others = negated || ranges.iter().any(|(_, high)| !high.is_ascii());
        let first = ascii | Chars::from(others);
        Self { may_be_empty: false, first, extends: 0, anywhere: first }
    }

    fn then(self, next: Self) -> Self {
        let anywhere = self.anywhere | next.anywhere;
        Self {
            may_be_empty: self.may_be_empty && next.may_be_empty,
            first: self.first | if self.may_be_empty { next.first } else { 0 },
            extends: match self.extends & next.first {
                0 => next.extends | if next.may_be_empty { self.extends } else { 0 },
                _ => anywhere,
            },
            anywhere,
        }
    }

    fn or(self, other: Self) -> Self {
        let (first, anywhere) = (self.first | other.first, self.anywhere | other.anywhere);
        let may_be_empty = self.may_be_empty || other.may_be_empty;
        let extends = match self.first & other.first {
            0 => self.extends | other.extends | if may_be_empty { first } else { 0 },
            _ => anywhere,
        };
        Self { may_be_empty, first, extends, anywhere }
    }

    fn repeated(self, least: usize, most: Option<usize>) -> Self {
        let extends = match self.extends & self.first {
            0 => self.extends | if most == Some(least) && least > 0 { 0 } else { self.first },
            _ => self.anywhere,
        };
        Self { may_be_empty: self.may_be_empty || least == 0, extends, ..self }
    }
}

/// The nodes to match as lexemes.
pub(super) fn choose(tree: &Tree, order: &[NodeId]) -> Vec<bool> {
    // A node comes after its children unless it is part of a cycle.
    let mut regular = vec![false; tree.nodes.len()];
    for &id in order {
        let is_token = matches!(tree.nodes[id], Node::Token(_));
        regular[id] = !is_token && tree.children(id).iter().all(|&child| regular[child]);
    }
    if regular[tree.root] || greed_is_harmless(tree, order, &regular) == Some(true) {
        return regular;
    }
    tree.nodes.iter().map(|node| matches!(node, Node::Class { .. })).collect()
}

fn greed_is_harmless(tree: &Tree, order: &[NodeId], regular: &[bool]) -> Option<bool> {
    let facts = settle(vec![Facts::default(); regular.len()], |facts| {
        order.iter().for_each(|&id| facts[id] = facts_of(tree, id, facts));
    })?;
    let parsed = || order.iter().rev().copied().filter(|&id| !regular[id]);
    let follow = settle(vec![0; regular.len()], |follow| {
        parsed().for_each(|id| pass_on_follow(tree, id, &facts, follow));
    })?;
    let mut lexemes: Vec<NodeId> = parsed().flat_map(|id| tree.children(id)).copied().collect();
    lexemes.retain(|&id| regular[id]);
    lexemes.sort_unstable();
    lexemes.dedup();
    // No lexeme may swallow what follows it, or outrun another that starts alike.
    let (single, long): (Vec<_>, Vec<_>) =
        lexemes.into_iter().partition(|&id| matches!(tree.nodes[id], Node::Class { .. }));
    let mut taken = single.iter().fold(0, |taken, &id| taken | facts[id].first);
    Some(long.into_iter().all(|id| {
        let clashes = (facts[id].extends & follow[id]) | (facts[id].first & taken);
        taken |= facts[id].first;
        clashes == 0
    }))
}

/// Repeats `round` until it changes nothing.
fn settle<T: Clone + PartialEq>(mut values: Vec<T>, round: impl Fn(&mut [T])) -> Option<Vec<T>> {
    let changes = |_| {
        let before = values.clone();
        round(&mut values);
        values != before
    };
    (!(0..MAX_ROUNDS).all(changes)).then_some(values)
}

fn facts_of(tree: &Tree, id: NodeId, facts: &[Facts]) -> Facts {
    let children = tree.children(id).iter().map(|&child| facts[child]);
    match &tree.nodes[id] {
        Node::Class { ranges, negated } => Facts::class(ranges, *negated),
        Node::Token(_) => Facts::class(&[], true),
        Node::Choice(_) => children.fold(Facts::default(), Facts::or),
        Node::Sequence(_) | Node::Rule(_) => children.fold(Facts::EMPTY, Facts::then),
        Node::Repeat(child, least, most) => facts[*child].repeated(*least, *most),
    }
}

/// Adds to each child of a node the characters that may follow it there.
fn pass_on_follow(tree: &Tree, id: NodeId, facts: &[Facts], follow: &mut [Chars]) {
    let mut next = follow[id];
    for &child in tree.children(id).iter().rev() {
        let Facts { first, may_be_empty, .. } = facts[child];
        follow[child] |= next;
        match tree.nodes[id] {
            Node::Sequence(_) => next = first | if may_be_empty { next } else { 0 },
            Node::Repeat(_, _, most) if most != Some(1) => follow[child] |= first,
            _ => {}
        }
    }
}

//! Reading GBNF.

use std::collections::HashMap;

use super::{Node, NodeId, TokenMatch, TokenName, Tree};
use crate::grammar::failed;
use crate::{Error, Result};

const MAX_NESTING: usize = 200;
const MAX_REPEAT: usize = 100_000;
/// With this many, the longest chain fits the stack of the compiler.
const MAX_NODES: usize = 50_000;

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    nodes: Vec<Node>,
    /// Equal expressions share one node.
    ids: HashMap<Node, NodeId>,
    rule_numbers: HashMap<&'a str, usize>,
    /// For each rule: the source from its first mention on, and its body.
    rules: Vec<(&'a str, Option<NodeId>)>,
}

fn name_at(text: &str) -> &str {
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    &text[..text.len() - text.trim_start_matches(is_name).len()]
}

/// Skips whitespace and comments.
fn after_space(mut text: &str) -> &str {
    text = text.trim_start();
    while text.starts_with('#') {
        text = text.trim_start_matches(|c| c != '\n' && c != '\r').trim_start();
    }
    text
}

pub(super) fn parse(source: &str) -> Result<Tree> {
    let source = source.trim_start_matches('\u{feff}');
    let mut parser = Parser {
        source,
        rest: after_space(source),
        nodes: Vec::new(),
        ids: HashMap::new(),
        rule_numbers: HashMap::new(),
        rules: Vec::new(),
    };
    while !parser.rest.is_empty() {
        parser.rule()?;
    }
    let defined = |&(mention, body): &(&str, Option<NodeId>)| {
        body.ok_or_else(|| {
            parser.error_at(mention, &format!("`{}` is not defined", name_at(mention)))
        })
    };
    let bodies: Vec<NodeId> = parser.rules.iter().map(defined).collect::<Result<_>>()?;
    let root = parser.rule_numbers.get("root").ok_or_else(|| failed("there is no `root` rule"))?;
    Ok(Tree { root: bodies[*root], nodes: parser.nodes, bodies })
}

impl<'a> Parser<'a> {
    fn error_at(&self, rest: &str, reason: &str) -> Error {
        let before = &self.source[..self.source.len() - rest.len()];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        failed(format!("line {line}, column {column}: {reason}"))
    }

    fn error(&self, reason: &str) -> Error {
        self.error_at(self.rest, reason)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// Skips space, and then takes `text` if it is next.
    fn eat_symbol(&mut self, text: &str) -> bool {
        self.rest = after_space(self.rest);
        self.eat(text)
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat_symbol(text) { Ok(()) } else { Err(self.error(&format!("expected `{text}`"))) }
    }

    fn add(&mut self, node: Node) -> NodeId {
        *self.ids.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        })
    }

    fn group(&mut self, items: Vec<NodeId>, make: fn(Vec<NodeId>) -> Node) -> NodeId {
        if let [only] = items[..] { only } else { self.add(make(items)) }
    }

    fn rule_name(&mut self) -> Result<usize> {
        let name = name_at(self.rest);
        if name.is_empty() {
            return Err(self.error("expected a rule's name, a string, a class or a group"));
        }
        let number = *self.rule_numbers.entry(name).or_insert_with(|| {
            self.rules.push((self.rest, None));
            self.rules.len() - 1
        });

        self.rest = &self.rest[name.len()..];
        Ok(number)
    }

    fn rule(&mut self) -> Result<()> {
        let number = self.rule_name()?;
        self.expect("::=")?;
        // As in llama.cpp, a later definition replaces an earlier one.
        self.rules[number].1 = Some(self.alternatives(0)?);
        Ok(())
    }

    fn alternatives(&mut self, depth: usize) -> Result<NodeId> {
        if depth > MAX_NESTING {
            return Err(self.error(&format!("groups are nested more than {MAX_NESTING} deep")));
        }
        let mut choices = vec![self.sequence(depth)?];
        while self.eat_symbol("|") {
            choices.push(self.sequence(depth)?);
        }
        Ok(self.group(choices, Node::Choice))
    }

    /// A rule runs up to the next `name ::=`, so it may break lines anywhere.
    fn sequence(&mut self, depth: usize) -> Result<NodeId> {
        let mut items = Vec::new();
        loop {
            self.rest = after_space(self.rest);
            let name = name_at(self.rest);
            if self.nodes.len() > MAX_NODES {
                return Err(
                    self.error(&format!("the grammar has more than {MAX_NODES} distinct parts"))
                );
            }
            let starts_rule =
                !name.is_empty() && after_space(&self.rest[name.len()..]).starts_with("::=");
            if starts_rule || self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                return Ok(self.group(items, Node::Sequence));
            }
            let mut item = self.atom(depth)?;
            for stacked in 0.. {
                let Some((least, most)) = self.repetition()? else { break };
                if stacked == MAX_NESTING {
                    return Err(self.error("too many repetitions in a row"));
                }
                item = self.add(Node::Repeat(item, least, most));
            }
            items.push(item);
        }
    }

    fn atom(&mut self, depth: usize) -> Result<NodeId> {
        let start = self.rest;
        let node = if self.eat("\"") {
            let mut chars = Vec::new();
            while !self.eat("\"") {
                let c = self.character(start)?;
                chars.push(self.add(Node::Class { ranges: vec![(c, c)], negated: false }));
            }
            return Ok(self.group(chars, Node::Sequence));
        } else if self.eat("(") {
            let inner = self.alternatives(depth + 1)?;
            return self.expect(")").map(|()| inner);
        } else if self.eat("[") {
            self.class(start)?
        } else if self.eat(".") {
            Node::Class { ranges: vec![('\0', char::MAX)], negated: false }
        } else if self.rest.starts_with(['<', '!']) {
            self.token()?
        } else {
            Node::Rule(self.rule_name()?)
        };
        Ok(self.add(node))
    }

    fn class(&mut self, start: &str) -> Result<Node> {
        let (negated, mut ranges) = (self.eat("^"), Vec::new());
        while !self.eat("]") {
            let (here, low) = (self.rest, self.character(start)?);
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let high = if is_range { self.character(start)? } else { low };
            if high < low {
                return Err(self.error_at(here, "this range runs backwards"));
            }
            ranges.push((low, high));
        }
        if ranges.is_empty() {
            return Err(self.error_at(start, "this class is empty"));
        }
        Ok(Node::Class { ranges, negated })
    }

    /// One character of the string or class that opens at `start`.
    fn character(&mut self, start: &str) -> Result<char> {
        let mut chars = self.rest.chars();
        let c = match chars.next().ok_or_else(|| self.error_at(start, "this is never closed"))? {
            // A line break in a file with CRLF line ends.
            '\r' if chars.as_str().starts_with('\n') => chars.next(),
            '\\' => match chars.next() {
                Some('t') => Some('\t'),
                Some('r') => Some('\r'),
                Some('n') => Some('\n'),
                Some(kind @ ('x' | 'u' | 'U')) => {
                    let length = match kind {
                        'x' => 2,
                        'u' => 4,
                        _ => 8,
                    };
                    let mut digits = (0..length).map(|_| chars.next()?.to_digit(16));
                    digits
                        .try_fold(0, |code, digit| Some(code << 4 | digit?))
                        .and_then(char::from_u32)
                }
                other => other.filter(|c| "\\\"[]-".contains(*c)),
            },
            c => Some(c),
        };
        let c = c.ok_or_else(|| self.error("this escape is not valid"))?;
        self.rest = chars.as_str();
        Ok(c)
    }

    fn token(&mut self) -> Result<Node> {
        let negated = self.eat("!");
        let end = self.rest.find('>').filter(|_| self.rest.starts_with('<'));
        let spelling = &self.rest[..=end.ok_or_else(|| self.error("expected a token in `<>`"))?];
        let id = spelling.strip_prefix("<[").and_then(|id| id.strip_suffix("]>")?.parse().ok());
        self.rest = &self.rest[spelling.len()..];
        let name = id.map_or_else(|| TokenName::Spelling(spelling.into()), TokenName::Id);
        Ok(Node::Token(TokenMatch { name, negated }))
    }

    fn repetition(&mut self) -> Result<Option<(usize, Option<usize>)>> {
        for (symbol, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat_symbol(symbol) {
                return Ok(Some(bounds));
            }
        }
        let start = self.rest;
        if !self.eat("{") {
            return Ok(None);
        }
        let least = self.count()?.ok_or_else(|| self.error("expected a number"))?;
        let most = if self.eat_symbol(",") { self.count()? } else { Some(least) };
        self.expect("}")?;
        if most.is_some_and(|most| most < least) {
            return Err(self.error_at(start, "this repetition's maximum is under its minimum"));
        }
        Ok(Some((least, most)))
    }

    fn count(&mut self) -> Result<Option<usize>> {
        self.rest = after_space(self.rest);
        let after = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = match &self.rest[..self.rest.len() - after.len()] {
            "" => return Ok(None),
            digits => digits.parse().ok().filter(|&count| count <= MAX_REPEAT),
        };
        let count =
            count.ok_or_else(|| self.error(&format!("the limit is {MAX_REPEAT} repetitions")))?;
        self.rest = after;
        Ok(Some(count))
    }
}

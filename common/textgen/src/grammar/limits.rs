//! Refusing grammars that force endless or enormous text.
//!
//! The engine works out all the text that is forced before it gives any, and has no limit there.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use llguidance::earley::{CGrammar, CSymIdx};
use regex_syntax::hir::Hir;

use super::failed;
use crate::{Error, Result};

/// The most bytes that the shortest text of any part of a grammar may have.
pub(super) const MAX_LENGTH: usize = 1_000_000;

pub(super) fn too_long() -> Error {
    failed(format!("a part of it matches no text of up to {MAX_LENGTH} bytes"))
}

/// The most bytes that any part of a regular expression needs.
pub(super) fn longest_need(pattern: &Hir) -> usize {
    let own = pattern.properties().minimum_len().unwrap_or(0);
    pattern.kind().subs().iter().map(longest_need).fold(own, usize::max)
}

/// Checks that every rule has a text that ends, and is short enough if each terminal takes
/// `terminal_length` bytes. This is Knuth's generalisation of Dijkstra's algorithm.
pub(super) fn check_rules(grammar: &CGrammar, terminal_length: usize) -> Result<()> {
    let mut symbols = vec![grammar.start()];
    // For each symbol, the productions that use it.
    let mut uses: HashMap<usize, Vec<usize>> = [(grammar.start().as_index(), Vec::new())].into();
    // For each production: its symbol, how many of its parts are unmeasured, and the others' length.
    let mut productions = Vec::new();
    let mut queue = BinaryHeap::new();
    while let Some(symbol) = symbols.pop() {
        let data = grammar.sym_data(symbol);
        if data.is_nullable || data.is_terminal {
            queue.push(Reverse((
                if data.is_nullable { 0 } else { terminal_length },
                symbol.as_index(),
            )));
        }
        for &rule in &data.rules {
            let parts: &[CSymIdx] = grammar.rule_rhs(rule).0;
            for &part in parts {
                let users = uses.entry(part.as_index()).or_insert_with(|| {
                    symbols.push(part);
                    Vec::new()
                });
                users.push(productions.len());
            }
            productions.push((symbol.as_index(), parts.len(), 0usize));
        }
    }
    while let Some(Reverse((length, symbol))) = queue.pop() {
        let Some(users) = uses.remove(&symbol) else { continue };
        if length > MAX_LENGTH {
            return Err(too_long());
        }
        for user in users {
            let (owner, unmeasured, sum) = &mut productions[user];
            (*unmeasured, *sum) = (*unmeasured - 1, sum.saturating_add(length));
            if *unmeasured == 0 {
                queue.push(Reverse((*sum, *owner)));
            }
        }
    }
    match uses.is_empty() {
        true => Ok(()),
        false => Err(failed("a part of it always contains itself, and so never ends")),
    }
}

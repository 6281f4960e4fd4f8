//! Applies the best-ranked merge to a word until none is left, in O(n log n).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use textgen::Token;

/// Past either end of the chain.
const NOWHERE: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct Merge {
    /// The lowest goes first, and of equal ones the leftmost.
    pub rank: u32,
    pub token: Token,
}

/// Some bytes of the word.
pub struct Link {
    pub start: usize,
    pub end: usize,
    pub token: Option<Token>,
    previous: usize,
    next: usize,
    with_next: Option<Merge>,
}

#[derive(Default)]
pub struct Chain {
    links: Vec<Link>,
    queue: BinaryHeap<Reverse<(u32, usize)>>,
}

impl Chain {
    /// Starts a word from the length and token of each of its units.
    pub fn reset(&mut self, units: impl Iterator<Item = (usize, Option<Token>)>) {
        let mut end = 0;
        self.links.clear();
        self.links.extend(units.enumerate().map(|(at, (length, token))| {
            end += length;
            let previous = at.checked_sub(1).unwrap_or(NOWHERE);
            Link { start: end - length, end, token, previous, next: at + 1, with_next: None }
        }));
    }

    pub fn merge(&mut self, merge_of: impl Fn(&Link, &Link) -> Option<Merge>) {
        (0..self.links.len()).for_each(|at| self.offer(at, &merge_of));
        while let Some(Reverse((rank, at))) = self.queue.pop() {
            // Entries stay in the queue when their neighbours change.
            let Link { with_next: Some(merge), previous, next, .. } = self.links[at] else {
                continue;
            };
            if merge.rank != rank {
                continue;
            }
            self.links[next].with_next = None;
            let Link { end, next: after, .. } = self.links[next];
            let link = &mut self.links[at];
            (link.end, link.next, link.token) = (end, after, Some(merge.token));
            if let Some(after) = self.links.get_mut(after) {
                after.previous = at;
            }
            self.offer(previous, &merge_of);
            self.offer(at, &merge_of);
        }
    }

    fn offer(&mut self, at: usize, merge_of: impl Fn(&Link, &Link) -> Option<Merge>) {
        let Some(link) = self.links.get(at) else { return };
        let merge = self.links.get(link.next).and_then(|next| merge_of(link, next));
        self.links[at].with_next = merge;
        if let Some(merge) = merge {
            self.queue.push(Reverse((merge.rank, at)));
        }
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.links.first(), |link| self.links.get(link.next))
    }
}

//! Guessing from an earlier occurrence of the last few tokens.

use super::Wanted;
use crate::Token;

/// With no doubt at all.
const SHORTEST_MATCH: usize = 2;
const LONGEST_MATCH: usize = 64;

pub fn guess(wanted: &Wanted<'_>) -> Vec<Token> {
    let sequence = wanted.sequence;
    let (length, end) = longest_match(sequence);
    // A match of n tokens is a guess that would have been right n times, at no cost. So the
    // longer it is, the more is worth staking on it.
    let surplus = length.checked_sub(SHORTEST_MATCH + wanted.record.doubt);
    let count = surplus.map_or(0, |surplus| 2 + 3 * surplus);
    // What follows the match runs into the end of the sequence, and then repeats.
    sequence[end..].iter().copied().cycle().take(count.min(wanted.most)).collect()
}

/// The length and the end of the latest, longest earlier occurrence of the sequence's end.
fn longest_match(sequence: &[Token]) -> (usize, usize) {
    let mut best = (0, 0);
    for end in (1..sequence.len()).rev() {
        let pairs = sequence[..end].iter().rev().zip(sequence.iter().rev());
        let length = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
        if length > best.0 {
            best = (length, end);
            if length == LONGEST_MATCH {
                break;
            }
        }
    }
    best
}

//! The World vocabulary. Each line has an id, a Python literal and its length in bytes.

use super::{END, END_SPELLING, Finder, Rule, Table, check_bytes, define};
use crate::Token;

pub const BUILT_IN: &str = include_str!(env!("WORLD_VOCABULARY"));
pub const TOKENS: usize = 65530;

pub fn parse(text: &str) -> Result<Table, String> {
    let mut pieces = vec![END_SPELLING.into()];
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let (id, piece) = entry(line.trim()).ok_or_else(|| {
            format!("line {} is not an id, a Python literal and its length in bytes", index + 1)
        })?;
        define(&mut pieces, id, piece)?;
    }
    check_bytes(&pieces, (1..pieces.len() as u32).map(Token))?;
    table(pieces)
}

/// Encodes by the longest match among the pieces after the first, which ends a text.
pub fn table(pieces: Vec<Vec<u8>>) -> Result<Table, String> {
    let used = (1..pieces.len() as u32).map(Token).filter(|id| !pieces[id.index()].is_empty());
    Ok(Table {
        controls: Finder::new(vec![END], &pieces)?,
        rule: Rule::LongestMatch(Finder::new(used.collect(), &pieces)?),
        pieces,
    })
}

fn entry(line: &str) -> Option<(usize, Vec<u8>)> {
    let (id, rest) = line.split_once(' ')?;
    let (literal, length) = rest.rsplit_once(' ')?;
    let (id, piece) = (id.parse().ok()?, unquote(literal)?);
    (id != END.index() && length.parse() == Ok(piece.len())).then_some((id, piece))
}

fn unquote(literal: &str) -> Option<Vec<u8>> {
    let quoted = literal.strip_prefix('b').unwrap_or(literal);
    let is_bytes = quoted.len() < literal.len();
    let quote = quoted.chars().next().filter(|c| matches!(c, '\'' | '"'))?;
    let mut chars = quoted[1..].strip_suffix(quote)?.chars();
    let mut piece = Vec::new();
    while let Some(c) = chars.next() {
        let c = if c == '\\' { unescape(&mut chars)? } else { c };
        match is_bytes {
            true => piece.push(u8::try_from(c).ok()?),
            false => piece.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    Some(piece)
}

/// Reads what follows a backslash.
fn unescape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    let digits = match chars.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        c @ ('\\' | '\'' | '"') => return Some(c),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        _ => return None,
    };
    char::from_u32(
        (0..digits).try_fold(0, |code, _| Some(code * 16 + chars.next()?.to_digit(16)?))?,
    )
}

//! Cuts a text into passages of a limited number of tokens.

use crate::Result;

/// More than most text has. It bounds the work, since WordPiece makes one token of any long word.
const BYTES_PER_TOKEN: usize = 8;

/// What a passage may end with, the best first. Any white space comes last.
const ENDINGS: [&[&str]; 3] =
    [&["\n\n"], &[". ", "? ", "! ", ".\n", "?\n", "!\n", "。", "？", "！", "।", "؟"], &["\n"]];

/// `count` gives the tokens of a passage.
pub fn split(
    text: &str,
    most: usize,
    count: impl Fn(&str) -> Result<usize>,
) -> Result<Vec<String>> {
    let text = tidy(text);
    let (mut rest, mut passages) = (text.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let mut room = most * BYTES_PER_TOKEN;
        let passage = loop {
            let passage = start_of(rest, room.max(first.len_utf8())).trim_end();
            let tokens = count(passage)?;
            if tokens <= most || passage.len() == first.len_utf8() {
                break passage;
            }
            room = (passage.len() as u64 * most as u64 / tokens as u64) as usize;
        };
        passages.push(passage.to_owned());
        rest = rest[passage.len()..].trim_start();
    }
    Ok(passages)
}

/// Removes what depends on the editor that saved the text.
fn tidy(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    lines.flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// At most `room` bytes, up to the best ending that leaves a quarter of them.
fn start_of(text: &str, room: usize) -> &str {
    if text.len() <= room {
        return text;
    }
    let end = (0..=room).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    let window = &text[..end];
    let last_of = |endings: &[&str]| {
        endings.iter().filter_map(|ending| Some(window.rfind(ending)? + ending.len())).max()
    };
    let last_space = std::iter::once_with(|| window.rfind(char::is_whitespace));
    let mut ends = ENDINGS.into_iter().map(last_of).chain(last_space).flatten();
    &text[..ends.find(|&at| at > end / 4).unwrap_or(end)]
}

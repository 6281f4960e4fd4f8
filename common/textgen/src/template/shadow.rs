//! Tracing users' text through a template.
//!
//! A template is rendered twice. The first rendering gives the text. In the second, each character
//! of users' text is moved to a *shadow* of itself in Unicode's unassigned planes 4 to 7, where it
//! survives slicing and concatenation, and every operation that looks at characters first moves
//! them back. Where the two renderings differ is users' text.

use std::borrow::Cow;
use std::ops::Range;

const OFFSET: u32 = 0x4_0000;

/// These spell no marker. They keep no shadow, so trimming and escaping need no help.
fn is_neutral(c: char) -> bool {
    c.is_whitespace() || c.is_control() || matches!(c, '"' | '\'' | '\\')
}

/// These have no shadow either, and always count as users' text.
fn is_high(c: char) -> bool {
    c as u32 >= OFFSET
}

fn hide_char(c: char) -> char {
    char::from_u32(c as u32 + OFFSET).filter(|_| !is_neutral(c) && !is_high(c)).unwrap_or(c)
}

fn is_shadow(c: char) -> bool {
    (OFFSET..2 * OFFSET).contains(&(c as u32))
}

pub(super) fn hide(text: &str) -> String {
    text.chars().map(hide_char).collect()
}

/// Which of the two renderings an operation serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    Text,
    Shadow,
}

impl Pass {
    pub fn reveal_char(self, c: char) -> char {
        match self == Self::Shadow && is_shadow(c) {
            true => char::from_u32(c as u32 - OFFSET).unwrap_or(c),
            false => c,
        }
    }

    pub fn reveal(self, text: &str) -> Cow<'_, str> {
        match self == Self::Shadow && text.chars().any(is_shadow) {
            true => text.chars().map(|c| self.reveal_char(c)).collect(),
            false => text.into(),
        }
    }

    /// Runs `cut` on the revealed text, and returns the same parts of the text as it was.
    pub fn parts(self, text: &str, cut: impl Fn(&str) -> Vec<&str>) -> Vec<&str> {
        let Cow::Owned(plain) = self.reveal(text) else { return cut(text) };
        let mut offsets = vec![text.len(); plain.len() + 1];
        for ((plain, _), (shadow, _)) in plain.char_indices().zip(text.char_indices()) {
            offsets[plain] = shadow;
        }
        let locate = |part: &str| {
            let start = part.as_ptr().addr().wrapping_sub(plain.as_ptr().addr());
            Some(&text[*offsets.get(start)?..*offsets.get(start + part.len())?])
        };
        cut(&plain).into_iter().map(|part| locate(part).unwrap_or_default()).collect()
    }

    /// Hides the characters of `changed` that were hidden in `original`, after a change of case.
    pub fn hide_like(self, original: &str, changed: &str) -> String {
        if self == Self::Text || !original.chars().any(is_shadow) {
            return changed.into();
        }
        if original.chars().count() != changed.chars().count() {
            return hide(changed);
        }
        let pairs = original.chars().zip(changed.chars());
        pairs.map(|(old, new)| if is_shadow(old) { hide_char(new) } else { new }).collect()
    }
}

/// The byte ranges of users' text, or `None` if the two renderings took different paths.
pub(super) fn user_spans(text: &str, shadow: &str) -> Option<Vec<Range<usize>>> {
    let mut spans: Vec<Range<usize>> = Vec::new();
    let (mut shadows, mut open) = (shadow.chars(), false);
    for (start, c) in text.char_indices() {
        let twin = shadows.next()?;
        if is_high(twin) && twin == hide_char(c) {
            let end = start + c.len_utf8();
            match spans.last_mut().filter(|_| open) {
                Some(span) => span.end = end,
                None => spans.push(start..end),
            }
            open = true;
        } else if twin == c {
            open &= is_neutral(c);
        } else {
            return None;
        }
    }
    shadows.next().is_none().then_some(spans)
}

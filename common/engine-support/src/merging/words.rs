//! The rules by which byte-pair tokenizers split text into words. Each is published as a regular
//! expression.

use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// A rule for splitting text, named for the best-known model that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordRule {
    /// Runs of letters, digits or symbols, each with the space before it.
    Gpt2,
    /// As `Gpt2`, with each digit alone.
    SmolLm,
    /// Letters take any one symbol before them, and digits come in threes.
    Llama3,
    /// As `Llama3`, with each digit alone.
    Qwen2,
    /// As `Qwen2`, and combining marks are letters.
    Qwen35,
    /// As `Llama3`, but a capital starts a word, and marks and a contraction stay with their word.
    Gpt4o,
    /// As `Gpt4o`, with each digit alone and no rule for contractions.
    Tekken,
    /// Lines, and runs of line breaks.
    Gemma4,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Letter,
    Digit,
    Space,
    Symbol,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Capital,
    Small,
    Either,
}

impl WordRule {
    /// The words of `text`, which join to it again.
    pub fn split(self, mut text: &str) -> impl Iterator<Item = &str> {
        std::iter::from_fn(move || {
            let first = text.chars().next()?;
            let end = match self {
                Self::Gpt2 | Self::SmolLm => self.gpt2_word(text, first),
                Self::Gemma4 => run(text, 0, |c| (c == '\n') == (first == '\n')),
                _ => self.llama3_word(text, first),
            };
            let word;
            (word, text) = text.split_at(end);
            Some(word)
        })
    }

    fn gpt2_word(self, text: &str, first: char) -> usize {
        if let length @ 1.. = contraction(text, <[u8]>::eq) {
            return length;
        }
        let start = usize::from(first == ' ');
        let lone_digits = self == Self::SmolLm;
        match self.class_at(text, start) {
            Some(Class::Digit) if lone_digits => first.len_utf8(),
            Some(Class::Space) | None => {
                let end = run(text, 0, char::is_whitespace);
                let digit_follows = lone_digits && self.class_at(text, end) == Some(Class::Digit);
                if digit_follows { end } else { all_but_last_space(text, end) }
            }
            Some(class) => run(text, start, |c| self.class(c) == class),
        }
    }

    fn llama3_word(self, text: &str, first: char) -> usize {
        let cased = matches!(self, Self::Gpt4o | Self::Tekken);
        if !cased && let length @ 1.. = contraction(text, <[u8]>::eq_ignore_ascii_case) {
            return length;
        }
        let class = self.class(first);
        if class == Class::Digit {
            let most = if matches!(self, Self::Llama3 | Self::Gpt4o) { 3 } else { 1 };
            let digits = text.chars().take(most).take_while(|&c| self.class(c) == Class::Digit);
            return digits.map(char::len_utf8).sum();
        }
        let is_break = |c| c == '\r' || c == '\n';
        let is_letter = |c| if cased { case(c).is_some() } else { self.class(c) == Class::Letter };
        let start = if is_letter(first) { 0 } else { first.len_utf8() };
        if !is_break(first) && text[start..].starts_with(is_letter) {
            if cased {
                return self.cased_word(text, start);
            }
            return run(text, start, is_letter);
        }
        let start = usize::from(first == ' ');
        if self.class_at(text, start) == Some(Class::Symbol) {
            let end = run(text, start, |c| self.class(c) == Class::Symbol);
            return run(text, end, |c| is_break(c) || (cased && c == '/'));
        }
        let end = run(text, 0, char::is_whitespace);
        text[..end].rfind(is_break).map_or_else(|| all_but_last_space(text, end), |last| last + 1)
    }

    /// Capitals and then small letters. A mark, or a letter without case, counts as either.
    fn cased_word(self, text: &str, start: usize) -> usize {
        let capitals = run(text, start, |c| matches!(case(c), Some(Case::Capital | Case::Either)));
        let mut end = run(text, capitals, |c| matches!(case(c), Some(Case::Small | Case::Either)));
        if end == capitals {
            // The word ends in a small letter if it can.
            let kept = text[start..end].trim_end_matches(|c| case(c) == Some(Case::Capital));
            if !kept.is_empty() {
                end = start + kept.len();
            }
        }
        match self {
            Self::Gpt4o => end + contraction(&text[end..], <[u8]>::eq_ignore_ascii_case),
            _ => end,
        }
    }

    fn class_at(self, text: &str, at: usize) -> Option<Class> {
        text[at..].chars().next().map(|c| self.class(c))
    }

    #[inline]
    fn class(self, c: char) -> Class {
        match c {
            'a'..='z' | 'A'..='Z' => Class::Letter,
            '0'..='9' => Class::Digit,
            _ if c.is_whitespace() => Class::Space,
            '\0'..='\x7f' => Class::Symbol,
            _ => match c.general_category_group() {
                GeneralCategoryGroup::Letter => Class::Letter,
                GeneralCategoryGroup::Mark if self == Self::Qwen35 => Class::Letter,
                GeneralCategoryGroup::Number => Class::Digit,
                _ => Class::Symbol,
            },
        }
    }
}

/// `None` for what is neither a letter nor a mark.
#[inline]
fn case(c: char) -> Option<Case> {
    use GeneralCategory::*;
    match c {
        'a'..='z' => Some(Case::Small),
        'A'..='Z' => Some(Case::Capital),
        '\0'..='\x7f' => None,
        _ => match c.general_category() {
            LowercaseLetter => Some(Case::Small),
            UppercaseLetter | TitlecaseLetter => Some(Case::Capital),
            ModifierLetter | OtherLetter | NonspacingMark | SpacingMark | EnclosingMark => {
                Some(Case::Either)
            }
            _ => None,
        },
    }
}

/// Where the characters from `start` stop satisfying `continues`.
fn run(text: &str, start: usize, continues: impl Fn(char) -> bool) -> usize {
    text[start..].find(|c| !continues(c)).map_or(text.len(), |length| start + length)
}

/// The length of an English contraction at the start of `text`, or 0.
fn contraction(text: &str, same: fn(&[u8], &[u8]) -> bool) -> usize {
    let [b'\'', rest @ ..] = text.as_bytes() else { return 0 };
    let starts =
        |ending: &&str| rest.get(..ending.len()).is_some_and(|s| same(s, ending.as_bytes()));
    ["s", "t", "m", "d", "re", "ve", "ll"].into_iter().find(starts).map_or(0, |e| 1 + e.len())
}

/// White space up to `end` leaves its last character to the word that follows.
fn all_but_last_space(text: &str, end: usize) -> usize {
    match text[..end].char_indices().next_back() {
        Some((last @ 1.., _)) if end < text.len() => last,
        _ => end,
    }
}

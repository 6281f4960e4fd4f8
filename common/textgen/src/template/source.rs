//! Edits to a template's source, before it is compiled.

use super::shadow::Pass;

/// The filter that the shadow pass applies to both sides of a comparison.
pub(super) const REVEAL: &str = "__reveal";

/// Normalises line ends as Jinja2 does, and replaces transformers' `generation` blocks, which only
/// mark text for training. For the shadow pass it also sends the operands of `==`, `!=` and `in`
/// through [`REVEAL`], since operators cannot be overridden. For the same reason it escapes
/// the other terms of a sum that has a `|safe` one, as Jinja2's `+` does.
pub(super) fn prepare(source: &str, pass: Pass) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (mut rest, mut output, mut raw) = (source.as_str(), String::new(), false);
    while let Some(start) = rest.find('{') {
        output.push_str(&rest[..start]);
        rest = &rest[start..];
        let keyword = rest.strip_prefix("{%").map(|tag| {
            let tag = tag.trim_start_matches(['-', '+']).trim_start();
            &tag[..word_length(tag)]
        });
        let length = match (keyword, rest.as_bytes().get(1)) {
            _ if raw && keyword != Some("endraw") => 1,
            (None, Some(b'#')) => rest.find("#}").map_or(rest.len(), |end| end + 2),
            (Some(_), _) | (None, Some(b'{')) => {
                raw = keyword == Some("raw");
                output.push_str(&rest[..2]);
                rest = rewrite_tag(&rest[2..], keyword, pass, &mut output);
                0
            }
            _ => 1,
        };
        output.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    output + rest
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// The string literal, word or operator at the start of `text`.
fn lexeme(text: &str) -> &str {
    let mut chars = text.char_indices();
    let length = match chars.next() {
        None => 0,
        Some((_, quote @ ('"' | '\''))) => loop {
            match chars.next() {
                None => break text.len(),
                Some((_, '\\')) => drop(chars.next()),
                Some((index, c)) if c == quote => break index + 1,
                Some(_) => {}
            }
        },
        Some(_) if text.starts_with("==") || text.starts_with("!=") => 2,
        Some((_, c)) => word_length(text).max(c.len_utf8()),
    };
    &text[..length]
}

/// What is being read within one pair of brackets.
#[derive(Default)]
struct Level {
    /// Whether it is the right operand of a comparison.
    is_compared: bool,
    /// Where in the output each term of a sum has ended.
    term_ends: Vec<usize>,
    has_safe_term: bool,
}

impl Level {
    fn end_operand(&mut self, is_compared: bool, pass: Pass, output: &mut String) {
        let ended = std::mem::replace(self, Self { is_compared, ..Self::default() });
        if ended.has_safe_term && !ended.term_ends.is_empty() {
            output.push_str("|e ");
            ended.term_ends.iter().rev().for_each(|&end| output.insert_str(end, "|e "));
        }
        if pass == Pass::Shadow && (is_compared || ended.is_compared) {
            output.extend(["|", REVEAL, " "]);
        }
    }
}

/// Copies the inside of a tag to `output`, and returns the text from its closing delimiter on.
fn rewrite_tag<'a>(
    mut rest: &'a str,
    keyword: Option<&str>,
    pass: Pass,
    output: &mut String,
) -> &'a str {
    let closer = if keyword.is_some() { "%}" } else { "}}" };
    let mut awaits_loop_in = keyword == Some("for");
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let (mut previous, mut before_previous) = ("", "");
    loop {
        let trimmed = rest.trim_start();
        let (space, token) = (&rest[..rest.len() - trimmed.len()], lexeme(trimmed));
        let after = &trimmed[token.len()..];
        let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
        let ends = token.is_empty() || (outer.is_empty() && unsigned.starts_with(closer));
        let is_name =
            matches!(previous, "." | "is") || (before_previous, previous) == ("is", "not");
        let compares = match token {
            "==" | "!=" => true,
            "not" => !is_name && lexeme(after.trim_start()) == "in",
            "in" => !is_name && previous != "not" && !std::mem::take(&mut awaits_loop_in),
            _ => false,
        };
        let ends_operand = ends
            || matches!(token, "," | ":" | ")" | "]" | "}" | "<" | ">")
            || (!is_name && matches!(token, "and" | "or" | "if" | "else" | "recursive"));
        if compares || ends_operand {
            level.end_operand(compares, pass, output);
        }
        if ends {
            return rest;
        }

        match token {
            "(" | "[" | "{" => outer.push(std::mem::take(&mut level)),
            ")" | "]" | "}" => level = outer.pop().unwrap_or_default(),
            // After `{{`, a plus sign controls whitespace.
            "+" if !previous.is_empty() => level.term_ends.push(output.len()),
            "safe" => level.has_safe_term |= previous == "|",
            _ => {}
        }
        output.push_str(space);
        output.push_str(match (token, keyword) {
            ("generation", Some("generation")) => "with",
            ("endgeneration", Some("endgeneration")) => "endwith",
            _ => token,
        });
        (before_previous, previous, rest) = (previous, token, after);
    }
}

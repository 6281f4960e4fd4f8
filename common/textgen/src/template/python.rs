//! An environment that behaves as transformers' Jinja2 does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, ValueKind, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::shadow::Pass;
use super::{filters, source};

pub(super) const NAME: &str = "template";

pub(super) fn invalid(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.into())
}

pub(super) fn environment(jinja: &str, pass: Pass) -> Result<Environment<'static>, Error> {
    let mut env = Environment::new();
    env.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_debug(false);

    env.set_unknown_method_callback(move |state, value, name, args| {
        method(pass, state, value, name, args)
    });
    env.add_function("raise_exception", |reason: String| Err::<Value, _>(invalid(reason)));
    filters::add(&mut env, pass);
    for name in ["trim", "replace", "upper", "lower", "title", "capitalize"] {
        env.add_filter(name, move |state: &mut State, value: &Value, args: Rest<Value>| {
            let text = |value: &Value| Value::from(value.to_string());
            let args = args.iter().enumerate();
            let args: Vec<_> = args.map(|(i, a)| if i < 2 { text(a) } else { a.clone() }).collect();
            method(pass, state, &text(value), if name == "trim" { "strip" } else { name }, &args)
        });
    }
    env.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    env.add_test("sequence", |value: &Value| {
        use ValueKind::{Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Seq | Map) || value.len().is_some()
    });
    if pass == Pass::Shadow {
        env.add_filter(source::REVEAL, |value: &Value| reveal(value, 0));
        for (name, equal) in [("eq", true), ("equalto", true), ("==", true), ("ne", false)] {
            env.add_test(name, move |a: &Value, b: &Value| (reveal(a, 0) == reveal(b, 0)) == equal);
        }
    }
    env.add_template_owned(NAME, source::prepare(jinja, pass))?;
    Ok(env)
}

/// The value as the text pass has it, as deep as comparisons usually look.
fn reveal(value: &Value, depth: usize) -> Value {
    let inner = |value: &Value| reveal(value, depth + 1);
    match (value.kind(), value.as_object()) {
        (ValueKind::String, _) => Pass::Shadow.reveal(value.as_str().unwrap_or_default()).into(),
        _ if depth == 2 || value.is_kwargs() || value.is_tuple() => value.clone(),
        (ValueKind::Seq, Some(list)) => {
            list.try_iter().into_iter().flatten().map(|item| inner(&item)).collect()
        }
        (ValueKind::Map, Some(map)) => {
            let pairs = map.try_iter_pairs().into_iter().flatten();
            Value::from_pairs(pairs.map(|(key, value)| (inner(&key), inner(&value))))
        }
        _ => value.clone(),
    }
}

fn method(
    pass: Pass,
    state: &mut State,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let Some(text) = value.as_str().filter(|_| !matches!(name, "join" | "format")) else {
        return unknown_method_callback(state, value, name, args);
    };
    let plain_args: Vec<Value> = match pass {
        Pass::Text => args.to_vec(),
        Pass::Shadow => args.iter().map(|arg| reveal(arg, 0)).collect(),
    };
    let list = |parts: Vec<&str>| parts.into_iter().map(Value::from).collect::<Value>();
    let limit = |count: Option<i64>| count.and_then(|count| usize::try_from(count).ok());
    Ok(match name {
        "strip" | "lstrip" | "rstrip" => {
            let (set,): (Option<&str>,) = from_args(&plain_args)?;
            let strips = |c: char| set.map_or(is_space(c), |set| set.contains(c));
            let parts = pass.parts(text, |text| {
                let text = if name == "rstrip" { text } else { text.trim_start_matches(strips) };
                vec![if name == "lstrip" { text } else { text.trim_end_matches(strips) }]
            });
            parts[0].into()
        }
        "removeprefix" | "removesuffix" => {
            let (affix,): (&str,) = from_args(&plain_args)?;
            let parts = pass.parts(text, |text| match name {
                "removeprefix" => vec![text.strip_prefix(affix).unwrap_or(text)],
                _ => vec![text.strip_suffix(affix).unwrap_or(text)],
            });
            parts[0].into()
        }
        "split" | "rsplit" => {
            let (separator, count, named): (Option<&str>, Option<i64>, Kwargs) =
                from_args(&plain_args)?;
            let separator = separator.or(named.get("sep")?);
            let count = limit(count.or(named.get("maxsplit")?));
            let most = count.map_or(usize::MAX, |count| count.saturating_add(1));
            match separator {
                Some("") => return Err(invalid("empty separator")),
                Some(separator) if name == "split" => {
                    list(pass.parts(text, |text| text.splitn(most, separator).collect()))
                }
                Some(separator) => {
                    let mut parts =
                        pass.parts(text, |text| text.rsplitn(most, separator).collect());
                    parts.reverse();
                    list(parts)
                }
                None => list(words(text, most, name == "rsplit")),
            }
        }
        "partition" | "rpartition" => {
            let (separator,): (&str,) = from_args(&plain_args)?;
            list(pass.parts(text, |text| {
                let found =
                    if name == "partition" { text.find(separator) } else { text.rfind(separator) };
                let (start, end) = match found {
                    Some(start) => (start, start + separator.len()),
                    None if name == "partition" => (text.len(), text.len()),
                    None => (0, 0),
                };
                vec![&text[..start], &text[start..end], &text[end..]]
            }))
        }
        "replace" => {
            let (old, _, count): (&str, &str, Option<i64>) = from_args(&plain_args)?;
            let most = limit(count).map_or(usize::MAX, |count| count.saturating_add(1));
            let parts = pass.parts(text, |text| text.splitn(most, old).collect());
            let new = args[1].as_str().unwrap_or_default();
            state.consume_fuel((parts.len().saturating_mul(new.len()) / 64) as u64)?;
            parts.join(new).into()
        }
        "splitlines" => unknown_method_callback(state, value, name, args)?,
        _ => {
            let plain = Value::from(pass.reveal(text));
            let name = match name {
                "index" => "find",
                "rindex" => "rfind",
                other => other,
            };
            let result = unknown_method_callback(state, &plain, name, &plain_args)?;
            result.as_str().map_or(result.clone(), |changed| pass.hide_like(text, changed).into())
        }
    })
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// Python's `split()` or `rsplit()` with no separator, into at most `most` parts.
fn words(mut text: &str, most: usize, from_end: bool) -> Vec<&str> {
    let mut parts = Vec::new();
    loop {
        text = if from_end {
            text.trim_end_matches(is_space)
        } else {
            text.trim_start_matches(is_space)
        };
        let split = match from_end {
            true => text.rsplit_once(is_space).map(|(rest, word)| (word, rest)),
            false => text.split_once(is_space),
        };
        let Some((word, rest)) = split.filter(|_| parts.len() + 1 < most) else { break };
        parts.push(word);
        text = rest;
    }
    parts.extend(Some(text).filter(|text| !text.is_empty()));
    if from_end {
        parts.reverse();
    }
    parts
}

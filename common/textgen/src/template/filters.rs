//! Filters that differ between MiniJinja and Jinja2, or that must see through the shadow pass.

use minijinja::value::Kwargs;
use minijinja::{Environment, Error, Value};

use super::json::{self, MAX_INDENT};
use super::shadow::{Pass, hide};

pub(super) fn add(env: &mut Environment<'_>, pass: Pass) {
    env.add_filter("tojson", move |value: &Value, ascii: Option<Value>, options: Kwargs| {
        json::tojson(pass, value, ascii, &options)
    });
    for name in ["length", "count"] {
        env.add_filter(name, |value: &Value| match value.is_undefined() {
            true => Ok(0),
            false => minijinja::filters::length(value),
        });
    }
    for name in ["escape", "e"] {
        env.add_filter(name, move |value: &Value| escape(pass, value));
    }
    env.add_filter("indent", indent);
    env.add_filter("dictsort", move |map: &Value, options: Kwargs| dictsort(pass, map, &options));
}

fn escape(pass: Pass, value: &Value) -> Value {
    if value.is_safe() {
        return value.clone();
    }
    let entity = |c: char| {
        let plain = pass.reveal_char(c);
        let entity = match plain {
            '&' => "&amp;",
            '<' => "&lt;",
            '>' => "&gt;",
            '"' => "&#34;",
            '\'' => "&#39;",
            _ => return c.to_string(),
        };
        if plain == c { entity.into() } else { hide(entity) }
    };
    Value::from_safe_string(value.to_string().chars().map(entity).collect())
}

fn indent(
    text: String,
    width: Option<Value>,
    first: Option<bool>,
    blank: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let width = width.or(options.get("width")?).unwrap_or(Value::from(4));
    let margin = width.as_usize().map_or(width.to_string(), |n| " ".repeat(n.min(MAX_INDENT)));
    let first = first.or(options.get("first")?).unwrap_or(false);
    let blank = blank.or(options.get("blank")?).unwrap_or(false);
    let text = text + "\n";
    let lines = text.lines().enumerate().map(|(index, line)| {
        let is_indented = if index == 0 { first } else { blank || !line.is_empty() };
        [if is_indented { &margin } else { "" }, line].concat()
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

fn dictsort(pass: Pass, map: &Value, options: &Kwargs) -> Result<Value, Error> {
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let keeps_case = flag("case_sensitive")?;
    let by = usize::from(options.get::<Option<&str>>("by")? == Some("value"));
    let mut pairs: Vec<Value> = minijinja::filters::items(map)?.try_iter()?.collect();
    pairs.sort_by_cached_key(|pair| {
        let key = pair.get_item_by_index(by).unwrap_or_default();
        match key.as_str().map(|text| pass.reveal(text)) {
            Some(text) if keeps_case => Value::from(&*text),
            Some(text) => Value::from(text.to_lowercase()),
            None => key.clone(),
        }
    });
    if flag("reverse")? {
        pairs.reverse();
    }
    Ok(pairs.into())
}

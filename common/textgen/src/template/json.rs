//! `tojson` as transformers defines it: Python's `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::python::invalid;
use super::shadow::{Pass, hide};

const MAX_DEPTH: usize = 200;
pub(super) const MAX_INDENT: usize = 64;

struct Writer {
    pass: Pass,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    output: String,
}

pub(super) fn tojson(
    pass: Pass,
    value: &Value,
    ensure_ascii: Option<Value>,
    options: &Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let indent = option("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(MAX_INDENT)),
        None => indent.to_string(),
    });
    let (comma, colon) = match option("separators")? {
        Some(pair) => {
            (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())
        }
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let ensure_ascii = ensure_ascii.or(option("ensure_ascii")?).is_some_and(|flag| flag.is_true());
    let sort_keys = option("sort_keys")?.is_some_and(|flag| flag.is_true());
    options.assert_all_used()?;
    let output = String::new();
    let mut writer = Writer { pass, ensure_ascii, sort_keys, indent, comma, colon, output };
    writer.value(value, 0)?;
    Ok(writer.output)
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            _ if depth > MAX_DEPTH => return Err(invalid("a value is nested too deeply for JSON")),
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => self.collection(value, ['[', ']'], depth)?,
            ValueKind::Map => self.collection(value, ['{', '}'], depth)?,
            _ => self.output.push_str(&scalar(value)?),
        }
        Ok(())
    }

    fn collection(
        &mut self,
        value: &Value,
        brackets: [char; 2],
        depth: usize,
    ) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort_by_cached_key(|key| self.pass.reveal(&key.to_string()).into_owned());
        }
        self.output.push(brackets[0]);
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.output.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(&item.as_str().map_or_else(|| scalar(item), |key| Ok(key.into()))?);
                self.output.push_str(&self.colon);
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.output.push(brackets[1]);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.output.extend(["\n", &indent.repeat(depth)]);
        }
    }

    fn string(&mut self, text: &str) {
        let quoted = serde_json::Value::from(text).to_string();
        for c in quoted.chars() {
            let plain = self.pass.reveal_char(c);
            if !self.ensure_ascii || plain < '\x7f' {
                self.output.push(c);
                continue;
            }
            for unit in plain.encode_utf16(&mut [0; 2]) {
                let escape = format!("\\u{unit:04x}");
                self.output.push_str(&if plain == c { escape } else { hide(&escape) });
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    Ok(match value.kind() {
        ValueKind::None => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number if value.is_integer() => value.to_string(),
        ValueKind::Number => {
            // Rust and Python turn to exponents at the same sizes, but Python signs and pads them.
            let text = format!("{:?}", f64::try_from(value.clone())?);
            match text.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
                Some((digits, Ok(power))) => format!("{digits}e{power:+03}"),
                _ => text,
            }
        }
        kind => return Err(invalid(format!("{kind} cannot be written as JSON"))),
    })
}

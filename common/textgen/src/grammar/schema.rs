//! Preparing a JSON Schema for generation.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::limits::longest_need;
use crate::{Error, Result};

const MAX_DEPTH: usize = 100;
/// With this many, the longest chain of references fits the stack of the compiler.
const MAX_OBJECTS: usize = 10_000;

/// The schema of a type, in the plain form that chat templates print for the model.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// The schema as a Lark expression, and the most bytes that one of its strings must have.
/// If `lenient`, keywords that cannot be enforced are ignored.
pub(super) fn to_lark(mut schema: Value, lenient: bool) -> Result<(String, usize)> {
    if count_objects(&schema, 0)? > MAX_OBJECTS {
        return Err(Error::Grammar(format!("the schema has more than {MAX_OBJECTS} objects")));
    }
    if let Value::Bool(anything) = schema {
        schema = if anything { json!({}) } else { json!({ "enum": [] }) };
    }
    let (mut intersects, mut longest) = (false, 1);
    visit(&mut schema, &mut |fields| {
        longest = longest.max(longest_string(fields));
        bound_integer(fields);
        forbid_negative_zero(fields);
        let combines = ["$ref", "anyOf", "oneOf"].iter().any(|key| fields.contains_key(*key));
        let has_shape = fields.contains_key("properties") || fields.contains_key("required");
        intersects |= fields.contains_key("allOf") || (combines && has_shape);
    });
    // Where schemas intersect, each may need properties that only the other names.
    if !intersects {
        visit(&mut schema, &mut close_object);
    }
    let Some(fields) = schema.as_object_mut() else {
        return Err(Error::Grammar("a JSON Schema must be an object or a boolean".into()));
    };
    // With fixed spacing, all the text between two values is forced, and so is decoded at once.
    fields.entry("x-guidance").or_insert(json!({
        "whitespace_flexible": false,
        "item_separator": ", ",
        "key_separator": ": ",
        "coerce_one_of": lenient,
        "lenient": lenient,
    }));
    Ok((format!("%json {schema}"), longest))
}

fn count_objects(value: &Value, depth: usize) -> Result<usize> {
    let count = |child| count_objects(child, depth + 1);
    match value {
        _ if depth > MAX_DEPTH => {
            Err(Error::Grammar(format!("the schema is nested more than {MAX_DEPTH} deep")))
        }
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(fields) => fields.values().map(count).chain([Ok(1)]).sum(),
        _ => Ok(0),
    }
}

/// Calls `action` on a schema and on each schema within it.
fn visit(schema: &mut Value, action: &mut impl FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| visit(schema, action)),
        Value::Object(fields) => {
            action(fields);
            for (key, value) in fields {
                match (key.as_str(), value) {
                    (
                        "properties" | "patternProperties" | "$defs" | "definitions",
                        Value::Object(named),
                    ) => {
                        named.values_mut().for_each(|schema| visit(schema, action));
                    }
                    (
                        "items"
                        | "prefixItems"
                        | "additionalProperties"
                        | "anyOf"
                        | "oneOf"
                        | "allOf",
                        value,
                    ) => visit(value, action),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// The most bytes that one of this schema's own keywords can demand of a string.
fn longest_string(fields: &Map<String, Value>) -> usize {
    let field = |name: &str| fields.get(name).unwrap_or(&Value::Null);
    let keys = |name| field(name).as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let items = |name| field(name).as_array().into_iter().flatten();
    let patterns = keys("patternProperties").chain(field("pattern").as_str());
    let patterns = patterns.filter_map(|pattern| regex_syntax::parse(pattern).ok());
    let literals = items("enum").chain(items("required")).chain([field("const")]);
    (patterns.map(|pattern| longest_need(&pattern)))
        .chain(literals.filter_map(Value::as_str).chain(keys("properties")).map(str::len))
        .fold(field("minLength").as_f64().unwrap_or(0.0) as usize, usize::max)
}

/// `-0` is a valid integer in JSON Schema, but Rust reads it as a float.
fn forbid_negative_zero(fields: &mut Map<String, Value>) {
    if fields.get("format").and_then(Value::as_str).is_some_and(|name| name.starts_with("int")) {
        fields.entry("anyOf").or_insert(json!([{ "maximum": -1 }, { "minimum": 0 }]));
    }
}

/// Stops the model from inventing properties, unless the schema asks for more.
fn close_object(fields: &mut Map<String, Value>) {
    let Some(Value::Object(properties)) = fields.get("properties") else { return };
    let mut required = fields.get("required").and_then(Value::as_array).into_iter().flatten();
    if required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)))
        && !fields.contains_key("minProperties")
    {
        fields.entry("additionalProperties").or_insert(false.into());
    }
}

/// Keeps an integer within its Rust type, which `schemars` gives only as a format.
fn bound_integer(fields: &mut Map<String, Value>) {
    // The grammar engine reads bounds as floats, which hold this one exactly.
    const WIDE: i64 = 9_000_000_000_000_000_000;
    let (least, most) = match fields.get("format").and_then(Value::as_str) {
        Some("int32") => (i32::MIN.into(), i32::MAX.into()),
        Some("uint32") => (0, u32::MAX.into()),
        Some("int" | "int64" | "int128") => (-WIDE, WIDE),
        Some("uint" | "uint64" | "uint128") => (0, WIDE),
        _ => return,
    };
    fields.entry("minimum").or_insert(least.into());
    fields.entry("maximum").or_insert(most.into());
}

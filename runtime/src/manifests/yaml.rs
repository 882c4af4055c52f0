//! Manifests as text.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{DoubleQuoted, LitStr, SerializerOptions};

/// A manifest of ours. A field that is null does not apply, and is left out.
pub(crate) fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(|field| *field = without_nulls(field.take()));
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| *item = without_nulls(item.take()));
        }
        _ => {}
    }
    value
}

pub(crate) fn to_yaml(objects: &[Value]) -> String {
    Vec::from_iter(objects.iter().map(document)).join("---\n")
}

pub(super) fn document(value: &Value) -> String {
    let mut options = SerializerOptions::default();
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(&Yaml(value), options)
        .expect("any JSON can be written as YAML")
}

struct Yaml<'a>(&'a Value);

impl Serialize for Yaml<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if is_plain_lines(text) => LitStr(text).serialize(serializer),
            Value::String(text) => Text(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Yaml)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, value)| (Text(name), Yaml(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

/// Go's YAML reader refuses a block whose text begins with a tab, and has other line breaks than YAML 1.2.
fn is_plain_lines(text: &str) -> bool {
    text.contains('\n')
        && text.starts_with(|c: char| c.is_ascii_graphic())
        && text.chars().all(|c| c.is_ascii_graphic() || matches!(c, ' ' | '\n'))
}

struct Text<'a>(&'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.chars().all(|c| c.is_ascii_graphic() || c == ' ') {
            true => self.0.serialize(serializer),
            false => DoubleQuoted(self.0).serialize(serializer),
        }
    }
}

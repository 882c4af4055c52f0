//! Manifests as text.

use serde_json::Value;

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
    let document =
        |object| serde_saphyr::to_string(object).expect("any JSON can be written as YAML");
    Vec::from_iter(objects.iter().map(document)).join("---\n")
}

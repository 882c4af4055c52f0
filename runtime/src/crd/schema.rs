//! What the API server does to a custom resource by its schema. A field is named as in `spec.ports[].name`.

use std::collections::BTreeSet;

use serde_json::Value;

/// Every object has these, whatever its schema says.
const OF_EVERY_OBJECT: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The schema of an object's field, if the schema has that field.
pub(super) fn of_field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    let of_entries = schema.get("additionalProperties").filter(|entries| **entries != false);
    schema["properties"].get(name).or(of_entries)
}

fn below(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

/// Removes what the schema lacks, and returns those fields.
pub(crate) fn prune(object: &mut Value, schema: &Value) -> BTreeSet<String> {
    let mut pruned = BTreeSet::new();
    prune_at("", object, schema, false, &mut pruned);
    pruned
}

fn prune_at(
    path: &str,
    value: &mut Value,
    schema: &Value,
    keeps: bool,
    pruned: &mut BTreeSet<String>,
) {
    // A list hands this on to its entries.
    let keeps =
        keeps || !schema.is_object() || schema["x-kubernetes-preserve-unknown-fields"] == true;
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    match value {
        Value::Object(fields) => fields.retain(|name, value| match of_field(schema, name) {
            _ if is_resource && OF_EVERY_OBJECT.contains(&&**name) => true,
            Some(field) => {
                prune_at(&below(path, name), value, field, false, pruned);
                !value.is_null() || field["nullable"] == true || !field.is_object()
            }
            None => {
                pruned.extend((!keeps && !value.is_null()).then(|| below(path, name)));
                keeps
            }
        }),
        Value::Array(items) => {
            let path = format!("{path}[]");
            items
                .iter_mut()
                .for_each(|item| prune_at(&path, item, &schema["items"], keeps, pruned));
        }
        _ => {}
    }
}

/// Adds the schema's defaults, and returns those fields.
pub(crate) fn fill_defaults(object: &mut Value, schema: &Value) -> BTreeSet<String> {
    let mut filled = BTreeSet::new();
    fill_at("", object, schema, &mut filled);
    filled
}

fn fill_at(path: &str, value: &mut Value, schema: &Value, filled: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if !field["default"].is_null() && !fields.contains_key(name) {
                    fields.insert(name.clone(), field["default"].clone());
                    filled.insert(below(path, name));
                }
            }
            for (name, value) in fields {
                if let Some(field) = of_field(schema, name) {
                    fill_at(&below(path, name), value, field, filled);
                }
            }
        }
        Value::Array(items) => {
            let path = format!("{path}[]");
            items.iter_mut().for_each(|item| fill_at(&path, item, &schema["items"], filled));
        }
        _ => {}
    }
}

/// The lists of type `set` or `map` that have an entry or a key twice.
pub(crate) fn lists_with_repeats(object: &Value, schema: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let mut rest = vec![(String::new(), object, schema)];
    while let Some((path, value, schema)) = rest.pop() {
        for (name, value) in value.as_object().into_iter().flatten() {
            rest.extend(of_field(schema, name).map(|field| (below(&path, name), value, field)));
        }
        let Value::Array(items) = value else { continue };
        rest.extend(items.iter().map(|item| (format!("{path}[]"), item, &schema["items"])));
        let id = |item: &Value| match schema["x-kubernetes-list-type"].as_str() {
            Some("set") => Some(item.to_string()),
            Some("map") => Some(key_of(item, schema).to_string()),
            _ => None,
        };
        let mut seen = BTreeSet::new();
        found.extend(items.iter().filter_map(id).any(|id| !seen.insert(id)).then_some(path));
    }
    found
}

/// The fields that identify an entry in a list of type `map`.
pub(super) fn key_of(item: &Value, list: &Value) -> Value {
    let names = list["x-kubernetes-list-map-keys"].as_array().into_iter().flatten();
    names.filter_map(Value::as_str).map(|name| (name, item[name].clone())).collect()
}

/// A field of `original` that `copy` lacks or has changed.
pub(super) fn first_lost(original: &Value, copy: &Value, schema: &Value) -> Option<String> {
    let mut fields = original.as_object().into_iter().flatten();
    // The server lets a conversion change no other metadata.
    let of_metadata = ["labels", "annotations"].into_iter().find_map(|name| {
        let [original, copy] = [original, copy].map(|object| &object["metadata"][name]);
        lost_at(&below("metadata", name), original, copy, &Value::Null)
    });
    of_metadata.or_else(|| {
        fields.find_map(|(name, value)| {
            let schema = of_field(schema, name).unwrap_or(&Value::Null);
            (!OF_EVERY_OBJECT.contains(&&**name))
                .then(|| lost_at(name, value, &copy[name], schema))?
        })
    })
}

fn lost_at(path: &str, original: &Value, copy: &Value, schema: &Value) -> Option<String> {
    match (original, copy) {
        (Value::Null, _) => None,
        (Value::Array(items), Value::Null) if items.is_empty() => None,
        // An empty struct may choose a variant or turn something on. An empty map says nothing.
        (Value::Object(fields), Value::Null) if fields.is_empty() => {
            (!schema["additionalProperties"].is_object()).then(|| path.into())
        }
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().find_map(|(name, value)| {
                let schema = of_field(schema, name).unwrap_or(&Value::Null);
                lost_at(&below(path, name), value, &copy[name], schema)
            })
        }
        (Value::Array(items), Value::Array(copies)) if items.len() == copies.len() => {
            let (mut items, mut copies) = (Vec::from_iter(items), Vec::from_iter(copies));
            if schema["x-kubernetes-list-type"] == "set" {
                items.sort_by_cached_key(ToString::to_string);
                copies.sort_by_cached_key(ToString::to_string);
            }
            let path = format!("{path}[]");
            let mut pairs = items.into_iter().zip(copies);
            pairs.find_map(|(item, copy)| lost_at(&path, item, copy, &schema["items"]))
        }
        // The server writes 1.0 as 1.
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            (one.as_f64() != other.as_f64()).then(|| path.into())
        }
        _ => (original != copy).then(|| path.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_may_add_and_respell_but_not_drop_change_or_reorder() {
        let set = json!({"x-kubernetes-list-type": "set"});
        let fields = json!({"set": set, "map": {"additionalProperties": {}}});
        let schema = json!({"properties": {"spec": {"properties": fields}}});
        for (original, copy, lost) in [
            (json!({"a": 1, "none": null, "list": [], "map": {}}), json!({"a": 1.0, "b": 2}), None),
            (json!({"set": [1, 2]}), json!({"set": [2, 1]}), None),
            (json!({"list": [1, 2]}), json!({"list": [2, 1]}), Some("spec.list[]")),
            (json!({"list": [1, 2]}), json!({"list": [1]}), Some("spec.list")),
            (json!({"a": 0}), json!({}), Some("spec.a")),
            (json!({"tls": {}}), json!({}), Some("spec.tls")),
            (json!({"a": 1_u64 << 60}), json!({"a": (1_u64 << 60) + 1}), Some("spec.a")),
        ] {
            let found = first_lost(&json!({"spec": original}), &json!({"spec": copy}), &schema);
            assert_eq!(found.as_deref(), lost);
        }
    }
}

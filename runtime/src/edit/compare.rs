//! Comparisons of stored JSON and its views.

use serde_json::Value;

/// The number of values in it. Long text counts for more, as it takes longer to copy.
pub(super) fn size(json: &Value) -> usize {
    1 + match json {
        Value::Object(fields) => fields.values().map(size).sum(),
        Value::Array(entries) => entries.iter().map(size).sum(),
        Value::String(text) => text.len() / 256,
        _ => 0,
    }
}

/// Whether they differ only in the order of lists, and in fields that are `null` in one and absent in the other.
pub(super) fn is_equivalent(one: &Value, other: &Value) -> bool {
    one == other || normalised(one) == normalised(other)
}

pub(super) fn normalised(json: &Value) -> Value {
    match json {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            let mut fields = serde_json::Map::from_iter(
                set.map(|(name, value)| (name.clone(), normalised(value))),
            );
            fields.sort_keys();
            fields.into()
        }
        Value::Array(entries) => {
            let mut entries = Vec::from_iter(entries.iter().map(normalised));
            entries.sort_by_cached_key(Value::to_string);
            entries.into()
        }
        scalar => scalar.clone(),
    }
}

/// Whether `whole` has each value of `part` in the same place.
pub(super) fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        // Protobuf has no empty list.
        (Value::Array(entries), Value::Null) => entries.is_empty(),
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| is_within(value, &whole[name]))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len()
                && part.iter().zip(whole).all(|(part, whole)| is_within(part, whole))
        }
        _ => part == whole,
    }
}

/// Whether no field has one scalar in `stored` and another in `view`.
pub(super) fn agrees(stored: &Value, view: &Value) -> bool {
    match (stored, view) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| agrees(value, &view[name]))
        }
        (Value::Null | Value::Array(_), _) | (_, Value::Null) => true,
        _ => stored == view,
    }
}

/// Whether `stored` has a value that `view` lacks, apart from those that do not count.
pub(super) fn hides(stored: &Value, view: &Value, does_not_count: fn(&Value) -> bool) -> bool {
    match (stored, view) {
        (_, Value::Null) => !does_not_count(stored),
        (Value::Object(fields), _) => {
            fields.iter().any(|(name, value)| hides(value, &view[name], does_not_count))
        }
        (Value::Array(entries), _) => {
            entries.iter().enumerate().any(|(at, entry)| hides(entry, &view[at], does_not_count))
        }
        _ => false,
    }
}

pub(super) fn is_empty(json: &Value) -> bool {
    json.is_null()
        || json.as_object().is_some_and(|all| all.is_empty())
        || json.as_array().is_some_and(Vec::is_empty)
}

/// Whether it is a value that types often leave out when they write.
#[cfg(any(test, feature = "webhooks"))]
pub(super) fn is_zero(json: &Value) -> bool {
    is_empty(json) || *json == false || *json == 0 || *json == ""
}

/// Adds to `json` the fields of `all` that it lacks.
#[cfg(any(test, feature = "webhooks"))]
pub(super) fn fill_in(json: &mut Value, all: &Value) {
    match (json, all) {
        (Value::Object(fields), Value::Object(all)) => {
            for (name, value) in all.iter().filter(|(_, value)| !value.is_null()) {
                fill_in(fields.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(entries), Value::Array(all)) => {
            entries.iter_mut().zip(all).for_each(|(entry, all)| fill_in(entry, all));
        }
        (absent @ Value::Null, _) => *absent = all.clone(),
        _ => {}
    }
}

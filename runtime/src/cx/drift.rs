//! Tells whether what was applied still holds.

use serde_json::{Value, json};

/// The fields that a field manager owns within one value.
///
/// A server leaves out some values that are `false`, `0` or empty. Only ownership tells one of those from
/// one that another writer removed.
#[derive(Clone, Copy)]
pub(super) enum Owned<'a> {
    All,
    /// In the form of `managedFields[].fieldsV1`.
    Fields(&'a Value),
}

impl<'a> Owned<'a> {
    pub const NOTHING: Self = Self::Fields(&Value::Null);

    pub fn by(manager: &str, object: &'a Value) -> Self {
        let mut entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
        let applied = entries.find(|entry| {
            entry["manager"] == manager
                && entry["operation"] == "Apply"
                && entry["subresource"].is_null()
        });
        applied.map_or(Self::NOTHING, |entry| Self::Fields(&entry["fieldsV1"]))
    }

    /// The first part whose name passes `test`. A part without parts of its own is owned whole.
    fn part(self, test: impl Fn(&str) -> bool) -> Self {
        let Self::Fields(parts) = self else { return self };
        match parts.as_object().into_iter().flatten().find(|(name, _)| test(name)) {
            Some((_, part)) if *part == json!({}) => Self::All,
            Some((_, part)) => Self::Fields(part),
            None => Self::NOTHING,
        }
    }

    fn field(self, key: &str) -> Self {
        self.part(|name| name.strip_prefix("f:") == Some(key))
    }

    fn entry(self, entry: &Value) -> Self {
        self.part(|name| {
            let keys = name.strip_prefix("k:").and_then(|keys| serde_json::from_str(keys).ok());
            keys.is_some_and(|keys| holds(&keys, entry, Self::All))
        })
    }
}

/// Whether all of `wanted` is in `current`. Servers add defaults, and entries to lists of objects.
pub(super) fn holds(wanted: &Value, current: &Value, owned: Owned) -> bool {
    match (wanted, current) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => {
            fields.iter().all(|(key, value)| holds(value, &current[key], owned.field(key)))
        }
        (Value::Array(entries), Value::Array(present)) if entries.iter().any(Value::is_object) => {
            let mut present = present.iter();
            entries.iter().all(|entry| present.any(|other| holds(entry, other, owned.entry(other))))
        }
        (Value::Array(entries), Value::Null) => entries.is_empty(),
        (_, Value::Null) => {
            matches!(owned, Owned::All) && [json!(""), json!(false), json!(0)].contains(wanted)
        }
        _ => wanted == current,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_injected_entries_are_no_change() {
        let wanted = json!({"on": false, "containers": [{"name": "app", "args": ["a"]}]});
        let with = |args| json!({"x": 1, "containers": [{"name": "sidecar"}, {"name": "app", "args": args}]});
        assert!(holds(&wanted, &with(json!(["a"])), Owned::All));
        assert!(!holds(&wanted, &with(json!(["a", "b"])), Owned::All));
        assert!(!holds(&wanted, &json!({"containers": [{"name": "sidecar"}]}), Owned::All));
    }
}

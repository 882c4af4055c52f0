//! A status is written as a JSON merge patch of what changed, so that other writers' fields stay.

use serde_json::{Value, json};

use super::types::{Status, Version};

/// The patch that gives `version` this status unless it has changed since it was read. `None` if it has it already.
pub fn status_patch(version: &Version, status: &Status) -> serde_json::Result<Option<Value>> {
    let (before, after) = (serde_json::to_value(&version.status)?, serde_json::to_value(status)?);
    let metadata = json!({"resourceVersion": version.metadata.resource_version});
    Ok((before != after)
        .then(|| json!({"metadata": metadata, "status": difference(&before, &after)})))
}

/// The JSON merge patch that turns `before` into `after`.
fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else { return after.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key, Value::Null));
    let changed = new.iter().filter(|(key, value)| before[key] != **value);
    let changed = changed.map(|(key, value)| (key, difference(&before[key], value)));
    removed.chain(changed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_names_only_what_changed_or_went() {
        let before = json!({"same": {"a": 1}, "map": {"kept": 1, "gone": 2}, "list": [1, 2]});
        let after = json!({"same": {"a": 1}, "map": {"kept": 1}, "list": [1], "new": {}});
        let expected = json!({"map": {"gone": null}, "list": [1], "new": {}});
        assert_eq!(difference(&before, &after), expected);
    }
}

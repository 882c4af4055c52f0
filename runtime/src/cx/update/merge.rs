//! Applies an edit of a typed object to the stored JSON, which may have fields that the type does not model.

use serde_json::Value;

use super::restore::EntryMatcher;

/// Applies the difference between `before` and `after` to `stored`. Fields that are in neither are kept.
pub(crate) fn apply_edit(stored: Value, before: &Value, after: Value) -> Value {
    if *before == after {
        return stored;
    }
    match (stored, after) {
        (Value::Object(mut stored), Value::Object(after)) => {
            stored.retain(|key, _| after.contains_key(key) || before.get(key).is_none());
            for (key, wanted) in after {
                let seen = before.get(&key);
                let merged = match stored.remove(&key) {
                    Some(kept) => apply_edit(kept, seen.unwrap_or(&Value::Null), wanted),
                    None if seen == Some(&wanted) => continue,
                    None => wanted,
                };
                stored.insert(key, merged);
            }
            Value::Object(stored)
        }
        (Value::Array(stored), Value::Array(after)) => match before.as_array() {
            Some(before) if before.len() == stored.len() => {
                apply_edit_to_list(stored, before, after)
            }
            _ => Value::Array(after),
        },
        (_, after) => after,
    }
}

fn apply_edit_to_list(mut stored: Vec<Value>, before: &[Value], after: Vec<Value>) -> Value {
    let origins = EntryMatcher::of(before).claim_all(&after);
    let merge = |(wanted, origin): (Value, Option<usize>)| match origin {
        Some(at) => apply_edit(stored[at].take(), &before[at], wanted),
        None => wanted,
    };
    after.into_iter().zip(origins).map(merge).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unmodelled_fields_survive_at_every_depth() {
        let stored = json!({"x": 1, "s": {"y": 2, "gone": 3, "list": [
            {"type": "A", "v": 1, "z": 4}, {"type": "B", "z": 5}, {"type": "C", "z": 6}]}});
        let before = json!({"s": {"gone": 3, "list": [{"type": "A", "v": 1}, {"type": "B"}, {"type": "C"}]}});
        let after = json!({"s": {"new": null, "list": [{"type": "B"}, {"type": "A", "v": 2}, {"type": "D"}]}});
        let expected = json!({"x": 1, "s": {"y": 2, "new": null, "list": [
            {"type": "B", "z": 5}, {"type": "A", "v": 2, "z": 4}, {"type": "D"}]}});
        assert_eq!(apply_edit(stored, &before, after), expected);
    }

    #[test]
    fn a_section_that_the_view_left_out_as_empty_is_merged_into() {
        let merged = apply_edit(json!({"s": {"x": 1}}), &json!({}), json!({"s": {"y": 2}}));
        assert_eq!(merged, json!({"s": {"x": 1, "y": 2}}));
    }

    #[test]
    fn with_a_complete_view_the_result_is_the_edit() {
        let before = json!({"a": [{"name": "n", "k": 1}, 2], "b": {"c": 1}, "d": "text"});
        let after = json!({"a": [2, {"name": "n", "j": 1}], "b": [1], "d": {"e": null}});
        assert_eq!(apply_edit(before.clone(), &before, after.clone()), after);
    }
}

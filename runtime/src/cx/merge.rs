//! Carries an edit made on a partial view of an object over to the whole object.

use serde_json::Value;

/// Fields that tell which list entry is which when its content has changed.
const IDENTITIES: [&str; 2] = ["name", "type"];

/// `stored`, changed as `before` was changed into `after`. What neither view has is kept.
pub(super) fn carry_over(stored: Value, before: &Value, after: Value) -> Value {
    if *before == after {
        return stored;
    }
    match (stored, after) {
        (Value::Object(mut stored), Value::Object(after)) => {
            stored.retain(|key, _| after.contains_key(key) || before.get(key).is_none());
            for (key, wanted) in after {
                let seen = before.get(&key);
                let merged = match stored.remove(&key) {
                    Some(kept) => carry_over(kept, seen.unwrap_or(&Value::Null), wanted),
                    None if seen == Some(&wanted) => continue,
                    None => wanted,
                };
                stored.insert(key, merged);
            }
            Value::Object(stored)
        }
        (Value::Array(stored), Value::Array(after)) => match before.as_array() {
            Some(before) if before.len() == stored.len() => carry_entries(stored, before, after),
            _ => Value::Array(after),
        },
        (_, after) => after,
    }
}

fn carry_entries(stored: Vec<Value>, before: &[Value], after: Vec<Value>) -> Value {
    let mut unclaimed: Vec<(Value, &Value)> = stored.into_iter().zip(before).collect();
    let mut claim = |test: &dyn Fn(&Value) -> bool| {
        unclaimed.iter().position(|(_, seen)| test(seen)).map(|at| unclaimed.remove(at))
    };
    // Untouched entries claim theirs first, so that an edited twin cannot take one from them.
    let untouched = Vec::from_iter(after.iter().map(|wanted| claim(&|seen| seen == wanted)));
    let merge = |(wanted, origin): (Value, Option<_>)| {
        let field = IDENTITIES.into_iter().find(|field| wanted[field].is_string());
        match origin.or_else(|| claim(&|seen| field.is_some_and(|f| seen[f] == wanted[f]))) {
            Some((kept, seen)) => carry_over(kept, seen, wanted),
            None => wanted,
        }
    };
    after.into_iter().zip(untouched).map(merge).collect()
}

/// The JSON merge patch that turns `before` into `after`.
pub(super) fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else { return after.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key, Value::Null));
    let changed = new.iter().filter(|(key, value)| before[key] != **value);
    let changed = changed.map(|(key, value)| (key, difference(&before[key], value)));
    removed.chain(changed).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_names_only_what_changed_or_went() {
        let before = json!({"same": {"a": 1}, "map": {"kept": 1, "gone": 2}, "list": [1, 2]});
        let after = json!({"same": {"a": 1}, "map": {"kept": 1}, "list": [1], "new": {}});
        let expected = json!({"map": {"gone": null}, "list": [1], "new": {}});
        assert_eq!(difference(&before, &after), expected);
    }

    #[test]
    fn unmodelled_fields_survive_at_every_depth() {
        let stored = json!({"x": 1, "s": {"y": 2, "gone": 3, "list": [
            {"type": "A", "v": 1, "z": 4}, {"type": "B", "z": 5}, {"type": "C", "z": 6}]}});
        let before = json!({"s": {"gone": 3, "list": [{"type": "A", "v": 1}, {"type": "B"}, {"type": "C"}]}});
        let after = json!({"s": {"new": null, "list": [{"type": "B"}, {"type": "A", "v": 2}, {"type": "D"}]}});
        let expected = json!({"x": 1, "s": {"y": 2, "new": null, "list": [
            {"type": "B", "z": 5}, {"type": "A", "v": 2, "z": 4}, {"type": "D"}]}});
        assert_eq!(carry_over(stored, &before, after), expected);
    }

    #[test]
    fn a_section_that_the_view_left_out_as_empty_is_merged_into() {
        let merged = carry_over(json!({"s": {"x": 1}}), &json!({}), json!({"s": {"y": 2}}));
        assert_eq!(merged, json!({"s": {"x": 1, "y": 2}}));
    }

    #[test]
    fn with_a_complete_view_the_result_is_the_edit() {
        let before = json!({"a": [{"name": "n", "k": 1}, 2], "b": {"c": 1}, "d": "text"});
        let after = json!({"a": [2, {"name": "n", "j": 1}], "b": [1], "d": {"e": null}});
        assert_eq!(carry_over(before.clone(), &before, after.clone()), after);
    }
}

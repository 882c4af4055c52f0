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

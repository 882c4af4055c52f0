//! Puts back into an edited object what an informer's transform had taken out of it.

use std::collections::{HashMap, VecDeque};

use serde_json::{Map, Value};

/// The fields that identify a list entry even when its other fields have changed.
const IDENTITIES: [&str; 2] = ["name", "type"];

/// The edit changes a list whose entries a transform has altered so much that they match no stored entry.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a transform has rewritten the entries of {0:?}; edit an object from `cx.get` instead")]
pub(super) struct Unmatched(String);

/// Applies the difference between `before` and `after` to `whole`, the untransformed object, and keeps the rest of it.
pub(super) fn restore(whole: &Value, before: &Value, after: Value) -> Result<Value, Unmatched> {
    merge("", whole, before, after)
}

fn merge(field: &str, whole: &Value, before: &Value, after: Value) -> Result<Value, Unmatched> {
    if *before == after {
        return Ok(whole.clone());
    }
    if whole == before {
        return Ok(after);
    }
    // The edit may remove only what it could see, so `null` is merged as an empty map or list.
    Ok(match (whole, after) {
        (Value::Object(whole), Value::Object(after)) => merge_fields(whole, before, after)?.into(),
        (Value::Object(whole), Value::Null) => {
            Some(merge_fields(whole, before, Map::new())?).filter(|rest| !rest.is_empty()).into()
        }
        (Value::Array(whole), Value::Array(after)) => {
            merge_entries(field, whole, before, after)?.into()
        }
        (Value::Array(whole), Value::Null) => {
            Some(merge_entries(field, whole, before, Vec::new())?).filter(|r| !r.is_empty()).into()
        }
        (_, after) => after,
    })
}

fn merge_fields(
    whole: &Map<String, Value>,
    before: &Value,
    mut after: Map<String, Value>,
) -> Result<Map<String, Value>, Unmatched> {
    let mut merged = Map::new();
    for (name, value) in whole {
        let edited = after.remove(name);
        let removed = edited.is_none() && before.get(name).is_some();
        let value = merge(name, value, &before[name], edited.unwrap_or_default())?;
        if !(removed && value.is_null()) {
            merged.insert(name.clone(), value);
        }
    }
    // Leave out the fields that the transform added, unless the edit changed them.
    merged.extend(after.into_iter().filter(|(name, value)| before.get(name) != Some(value)));
    Ok(merged)
}

fn merge_entries(
    field: &str,
    whole: &[Value],
    before: &Value,
    after: Vec<Value>,
) -> Result<Vec<Value>, Unmatched> {
    let before = before.as_array().map_or(&[][..], Vec::as_slice);
    let mut unseen = EntryMatcher::of(whole);
    let mut origins = unseen.claim_all(before);
    // If the transform kept the list's length, assume that it rewrote the unmatched entries in place.
    for (at, origin) in origins.iter_mut().enumerate().filter(|(_, origin)| origin.is_none()) {
        let rewritten = whole.len() == before.len() && unseen.claim_at(at);
        *origin = Some(rewritten.then_some(at).ok_or_else(|| Unmatched(field.into()))?);
    }
    let seen_as = EntryMatcher::of(before).claim_all(&after);

    let mut merged = Vec::new();
    for (entry, seen_as) in after.into_iter().zip(seen_as) {
        let (origin, seen) = match seen_as {
            Some(at) => (origins[at], &before[at]),
            // The edit may add an entry that the transform had removed.
            None => (unseen.claim_by_identity(&entry), &Value::Null),
        };
        let entry = match origin {
            Some(at) => merge(field, &whole[at], seen, entry)?,
            None => entry,
        };
        merged.push((origin, entry));
    }
    // Put each entry that the transform removed back before the first one that followed it, and before any new ones.
    let mut hidden = unseen.unclaimed().peekable();
    let mut entries = Vec::new();
    for (origin, entry) in merged {
        while let Some(at) = hidden.next_if(|at| origin.is_none_or(|origin| *at < origin)) {
            entries.push(whole[at].clone());
        }
        entries.push(entry);
    }
    entries.extend(hidden.map(|at| whole[at].clone()));
    Ok(entries)
}

/// Finds the positions of entries in a list. Each position is matched at most once.
pub(super) struct EntryMatcher {
    by_content: HashMap<String, VecDeque<usize>>,
    by_identity: HashMap<String, VecDeque<usize>>,
    claimed: Vec<bool>,
}

fn identity(entry: &Value) -> String {
    let named =
        IDENTITIES.iter().find_map(|field| Some(format!("{field}={}", entry[field].as_str()?)));
    named.unwrap_or_else(|| entry.to_string())
}

impl EntryMatcher {
    pub fn of(entries: &[Value]) -> Self {
        let by = |name: fn(&Value) -> String| {
            let mut places = HashMap::<_, VecDeque<_>>::new();
            for (at, entry) in entries.iter().enumerate() {
                places.entry(name(entry)).or_default().push_back(at);
            }
            places
        };
        let claimed = vec![false; entries.len()];
        Self { by_content: by(Value::to_string), by_identity: by(identity), claimed }
    }

    /// Matches equal entries first, so that an edited entry with the same name cannot take their position.
    pub fn claim_all(&mut self, entries: &[Value]) -> Vec<Option<usize>> {
        let equal =
            |entry: &Value| claim(self.by_content.get_mut(&entry.to_string())?, &mut self.claimed);
        let equal = Vec::from_iter(entries.iter().map(equal));
        let pairs = equal.into_iter().zip(entries);
        pairs.map(|(at, entry)| at.or_else(|| self.claim_by_identity(entry))).collect()
    }

    fn claim_by_identity(&mut self, entry: &Value) -> Option<usize> {
        claim(self.by_identity.get_mut(&identity(entry))?, &mut self.claimed)
    }

    fn claim_at(&mut self, at: usize) -> bool {
        !std::mem::replace(&mut self.claimed[at], true)
    }

    fn unclaimed(&self) -> impl Iterator<Item = usize> {
        (0..self.claimed.len()).filter(|at| !self.claimed[*at])
    }
}

fn claim(places: &mut VecDeque<usize>, claimed: &mut [bool]) -> Option<usize> {
    std::iter::from_fn(|| places.pop_front()).find(|at| !std::mem::replace(&mut claimed[*at], true))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hidden_entries_keep_their_places_whatever_the_edit_does() {
        let (whole, before) = (json!({"l": ["a", "b", "c"]}), json!({"l": ["b"]}));
        for (after, expected) in [
            (json!({"l": ["b", "d"]}), json!(["a", "b", "c", "d"])),
            (json!({"l": ["b", "c"]}), json!(["a", "b", "c"])),
            (json!({"l": []}), json!(["a", "c"])),
            (json!({}), json!(["a", "c"])),
        ] {
            assert_eq!(restore(&whole, &before, after), Ok(json!({"l": expected})));
        }
    }

    #[test]
    fn a_sorted_or_trimmed_entry_is_still_itself() {
        let whole = json!([{"name": "b", "x": 1, "y": 1}, {"name": "a", "x": 2, "y": 2}]);
        let before = json!([{"name": "a", "x": 2}, {"name": "b", "x": 1}]);
        let restored = restore(&whole, &before, json!([{"name": "a", "x": 3}]));
        assert_eq!(restored, Ok(json!([{"name": "a", "x": 3, "y": 2}])));
    }

    #[test]
    fn what_a_transform_added_or_rewrote_is_not_written() {
        let (whole, before) = (json!({"a": "long", "b": 1}), json!({"a": "l", "b": 1, "c": 1}));
        let restored = restore(&whole, &before, json!({"a": "l", "c": 1, "d": 1}));
        assert_eq!(restored, Ok(json!({"a": "long", "d": 1})));
    }

    #[test]
    fn an_edit_of_entries_that_cannot_be_recognised_is_refused() {
        let (whole, before) = (json!({"l": ["a", "b"]}), json!({"l": ["A"]}));
        assert_eq!(restore(&whole, &before, json!({"l": []})), Err(Unmatched("l".into())));
    }
}

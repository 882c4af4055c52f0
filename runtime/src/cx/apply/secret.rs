//! Handles a Secret's `stringData`, which the server merges into `data` without recording who owns the result.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use watchkeep_client::Kind;

use super::field_set::{Entry, FieldSet};

pub(super) fn is_secret(kind: &Kind) -> bool {
    kind.resource.group.is_empty() && kind.resource.plural == "secrets"
}

/// Moves `stringData` into `data`, so that removing a key from the manifest removes it from the Secret.
pub(super) fn fold_string_data(kind: &Kind, manifest: &mut Value) {
    let is_well_formed = (manifest["data"].is_null() || manifest["data"].is_object())
        && manifest["stringData"].as_object().is_some_and(|all| all.values().all(Value::is_string));
    // Malformed data is sent as it is, so that the server's error names the problem.
    if is_secret(kind)
        && is_well_formed
        && let Some(Value::Object(texts)) =
            manifest.as_object_mut().and_then(|m| m.remove("stringData"))
    {
        for (key, text) in texts {
            manifest["data"][key] = json!(text.as_str().map(|text| BASE64_STANDARD.encode(text)));
        }
    }
}

pub(super) fn was_applied_as_string_data(kind: &Kind, owned: &FieldSet) -> bool {
    is_secret(kind) && owned.field("stringData").is_some()
}

/// A patch that removes the keys that `manager` applied as `stringData`, unless `wanted` or another manager has them.
pub(super) fn removal(
    manager: &str,
    wanted: &Value,
    stored: &Value,
    entries: &[Entry],
) -> Option<Value> {
    let (ours, others): (Vec<_>, _) = entries.iter().partition(|entry| entry.is_apply_by(manager));
    let is_claimed = |key: &str| {
        let sections = |entry: &&Entry| {
            let owns = |section| entry.fields.field(section).and_then(|s| s.field(key)).is_some();
            owns("data") || owns("stringData")
        };
        !wanted["data"][key].is_null() || others.iter().any(sections)
    };
    let keys = ours.first()?.fields.field("stringData")?.field_names();
    let keys = keys.filter(|key| !stored["data"][key].is_null() && !is_claimed(key));
    let data = Map::from_iter(keys.map(|key| (key.to_owned(), Value::Null)));
    let version = &stored["metadata"]["resourceVersion"];
    (!data.is_empty()).then(|| json!({"metadata": {"resourceVersion": version}, "data": data}))
}

//! Handles a Secret's `stringData`, which the server merges into `data` without recording who owns the result.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use watchkeep_client::Kind;

use super::{Wanted, field_set::Entry, ownership::Stored};

fn is_secret(kind: &Kind) -> bool {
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

/// A patch that removes the keys that `manager` applied as `stringData`, unless `wanted` or another manager has them.
/// Nobody owns them in `data`, so no apply would.
pub(super) fn removal(manager: &str, wanted: &Wanted, stored: &Stored) -> Option<Value> {
    if !is_secret(&wanted.kind) || wanted.initial.as_ref().is_some_and(|initial| initial.is_all) {
        return None;
    }
    let wanted =
        wanted.initial.as_ref().map_or(&wanted.marked.manifest, |initial| &initial.manifest);
    let Stored { object: stored, entries } = stored;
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
    (!data.is_empty()).then(|| json!({"data": data}))
}

//! Compares a stored child with what the server makes of a fresh create. It shares no code with the library.

use serde_json::Value;
use watchkeep_testkit::{Check, ensure, ensure_eq};

/// What tells the entries of a merged list apart, in the kinds that are tested.
fn key(entry: &Value) -> Option<Vec<&Value>> {
    let keys = [&["port", "name"][..], &["containerPort"], &["mountPath"], &["name"]];
    let fields = keys.into_iter().find(|fields| !entry[fields[0]].is_null())?;
    Some(fields.iter().map(|field| &entry[field]).collect())
}

fn twin<'a>(entry: &Value, list: &'a Value) -> &'a Value {
    list.as_array()
        .into_iter()
        .flatten()
        .find(|other| key(other) == key(entry))
        .unwrap_or(&Value::Null)
}

fn within(name: impl std::fmt::Display, outcome: Check) -> Check {
    outcome.map_err(|error| format!("/{name}{error}").into())
}

/// Each field of `manifest` has in `stored` the value that it has in `fresh`.
pub fn has_our_fields(manifest: &Value, fresh: &Value, stored: &Value) -> Check {
    match manifest {
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| {
            within(name, has_our_fields(value, &fresh[name], &stored[name]))
        }),
        Value::Array(entries) if entries.iter().all(|entry| key(entry).is_some()) => {
            entries.iter().try_for_each(|entry| {
                within(entry, has_our_fields(entry, twin(entry, fresh), twin(entry, stored)))
            })
        }
        _ => {
            ensure_eq!(stored, fresh);
            Ok(())
        }
    }
}

/// Each field that `earlier` had and `manifest` lacks is absent from `stored`, or has its default.
pub fn lacks_dropped_fields(
    earlier: &Value,
    manifest: &Value,
    fresh: &Value,
    stored: &Value,
) -> Check {
    match earlier {
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| {
            within(name, lacks_dropped_fields(value, &manifest[name], &fresh[name], &stored[name]))
        }),
        Value::Array(entries) if entries.iter().all(|entry| key(entry).is_some()) => {
            entries.iter().try_for_each(|entry| {
                within(
                    entry,
                    lacks_dropped_fields(
                        entry,
                        twin(entry, manifest),
                        twin(entry, fresh),
                        twin(entry, stored),
                    ),
                )
            })
        }
        _ => {
            ensure!(!manifest.is_null() || stored == fresh, " is still {stored}");
            Ok(())
        }
    }
}

/// The harmless additions of others, each with the names of the fields that lead to it.
pub fn additions(value: &Value, path: &str) -> Vec<String> {
    let mut found = match value {
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| {
                !["managedFields", "status"].contains(&name.as_str())
                    && !name.contains("last-applied")
            });
            own.flat_map(|(name, value)| additions(value, &format!("{path}/{name}"))).collect()
        }
        Value::Array(entries) => entries.iter().flat_map(|entry| additions(entry, path)).collect(),
        scalar => Vec::from_iter(
            Some(format!("{path}={scalar}"))
                .filter(|text| text.contains("theirs") || text.contains("restartedAt")),
        ),
    };
    found.sort();
    found
}

//! How an object differs from the manifest that was applied to it.

use std::{collections::HashMap, fmt::Display};

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use watchkeep_client::Kind;

use super::field_set::{FieldSet, key_names, key_of, pair};

/// The server records no owner for these.
const UNOWNED_FIELDS: [&str; 2] = ["apiVersion", "kind"];
const UNOWNED_METADATA: [&str; 8] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "selfLink",
    "managedFields",
];

/// A summary of the differences between a manifest and an object.
pub(super) struct Drift {
    pub severity: Severity,
    /// A hash of the differences.
    pub fingerprint: [u8; 32],
    /// The paths of the most severe differences.
    pub fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Severity {
    /// We own every field, and each has the wanted value.
    None,
    /// We own every field, so the differences must come from the server's normalisation or from admission.
    Normalised,
    /// Another writer may have made the differences.
    Suspect,
}

struct Comparison {
    severity: Severity,
    differences: Sha256,
    fields: Vec<String>,
    /// A Secret's mark does not cover its values, so a different value may mean that the manifest has changed.
    values_are_unmarked: bool,
    /// In a custom resource, a map whose fields other managers have all taken over looks like an atomic map of ours.
    leaves_are_ambiguous: bool,
}

impl Drift {
    pub fn between(kind: &Kind, wanted: &Value, current: &Value, owned: &FieldSet) -> Self {
        let mut comparison = Comparison {
            severity: Severity::None,
            differences: Sha256::new(),
            fields: Vec::new(),
            values_are_unmarked: kind.is_confidential(),
            leaves_are_ambiguous: kind.is_custom(),
        };
        for (name, wanted) in fields_of(wanted, &UNOWNED_FIELDS) {
            let (current, owned) = (&current[name], owned.field(name));
            match &**name {
                "metadata" => fields_of(wanted, &UNOWNED_METADATA).for_each(|(name, wanted)| {
                    let owned = owned.and_then(|metadata| metadata.field(name));
                    comparison.value(name, wanted, &current[name], owned);
                }),
                // A kind with a status subresource ignores the status of an apply.
                "status" if owned.is_none() && is_within(wanted, current) => {}
                _ => comparison.value(name, wanted, current, owned),
            }
        }
        Self {
            severity: comparison.severity,
            fingerprint: comparison.differences.finalize().into(),
            fields: comparison.fields,
        }
    }
}

fn fields_of<'a>(
    object: &'a Value,
    except: &'a [&str],
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    object.as_object().into_iter().flatten().filter(|(name, _)| !except.contains(&name.as_str()))
}

impl Comparison {
    fn note(&mut self, severity: Severity, path: &dyn Display, found: &Value) {
        let path = path.to_string();
        if severity > self.severity {
            (self.severity, self.fields) = (severity, Vec::new());
        }
        self.differences.update(format!("{severity:?} {path:?} {found}\n"));
        self.fields.extend((severity == self.severity).then_some(path));
    }

    /// Ownership does not show who removed a map or a list entry: the server never stored its zero values, so they stay ours.
    fn note_absent(&mut self, path: &dyn Display) {
        self.note(Severity::Suspect, path, &"absent".into());
    }

    fn value(
        &mut self,
        path: &dyn Display,
        wanted: &Value,
        current: &Value,
        owned: Option<&FieldSet>,
    ) {
        let Some(owned) = owned else {
            // A built-in kind stores no empty list, so nobody owns one.
            let is_unstored = wanted.as_array().is_some_and(Vec::is_empty) && current.is_null();
            if !is_unstored || self.leaves_are_ambiguous {
                self.note(Severity::Suspect, path, &Value::Null);
            }
            return;
        };
        match wanted {
            Value::Object(_) if !owned.is_leaf() && current.is_null() => self.note_absent(path),
            Value::Object(fields) if !owned.is_leaf() => {
                for (name, wanted) in fields {
                    self.value(
                        &format_args!("{path}.{name}"),
                        wanted,
                        &current[name],
                        owned.field(name),
                    );
                }
            }
            Value::Array(entries) if !owned.is_leaf() => {
                let current = current.as_array().map_or(&[][..], Vec::as_slice);
                self.entries(path, entries, current, owned);
            }
            _ => self.leaf(path, wanted, current),
        }
    }

    fn leaf(&mut self, path: &dyn Display, wanted: &Value, current: &Value) {
        let parts = wanted.as_object().map(Map::len).or(wanted.as_array().map(Vec::len));
        // Others may add to an empty map or list that merges. Adding to an atomic one would have ended our ownership.
        if wanted == current || parts == Some(0) {
            return;
        }
        let is_doubtful =
            self.values_are_unmarked || (self.leaves_are_ambiguous && parts > Some(0));
        let is_suspect = is_doubtful && !is_within(wanted, current);
        self.note(if is_suspect { Severity::Suspect } else { Severity::Normalised }, path, current);
    }

    /// Compares a list whose entries are owned individually.
    fn entries(
        &mut self,
        path: &dyn Display,
        wanted: &[Value],
        current: &[Value],
        owned: &FieldSet,
    ) {
        let items = Vec::from_iter(owned.items());
        let names = key_names(items.iter().map(|(key, _)| key));
        let mut places = HashMap::<_, Vec<_>>::new();
        for (at, entry) in current.iter().enumerate() {
            places.entry(key_of(entry, &names)).or_default().push(at);
        }
        let mut previous = None;
        for (number, (entry, item)) in wanted.iter().zip(pair(wanted, &items, &names)).enumerate() {
            let path = format_args!("{path}[{number}]");
            let Some((key, owned)) = item else {
                self.value(&path, entry, &Value::Null, None);
                continue;
            };
            // Fall back to the manifest's key, in case the type does not model a key field that the server defaults.
            let found = places.get(&key_of(key, &names)).or(places.get(&key_of(entry, &names)));
            match found.map_or(&[][..], Vec::as_slice) {
                [] => self.note_absent(&path),
                // Reordering or repeating entries does not change their owner, but an apply would undo it.
                &[at] if previous < Some(at) => {
                    previous = Some(at);
                    self.value(&path, entry, &current[at], Some(owned));
                }
                _ => self.note(Severity::Suspect, &path, &Value::Null),
            }
        }
    }
}

/// Whether `current` is `wanted` with nothing but additions, such as defaults.
fn is_within(wanted: &Value, current: &Value) -> bool {
    match (wanted, current) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| is_within(value, &current[name]))
        }
        (Value::Array(entries), Value::Array(present)) => {
            let mut present = present.iter();
            entries.iter().all(|entry| present.any(|other| is_within(entry, other)))
        }
        // The server writes `1.0` as `1`.
        (Value::Number(wanted), Value::Number(current)) if wanted.is_f64() => {
            wanted.as_f64() == current.as_f64()
        }
        _ => wanted == current,
    }
}

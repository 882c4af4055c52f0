//! The parts of `managedFields` that an apply needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Entry {
    pub manager: String,
    operation: String,
    pub subresource: String,
    pub api_version: String,
    time: Option<String>,
    fields_type: String,
    #[serde(rename = "fieldsV1")]
    pub fields: FieldSet,
}

impl Entry {
    /// An entry that owns nothing yet.
    pub fn apply_by(manager: &str, api_version: &str) -> Self {
        Self {
            manager: manager.into(),
            operation: "Apply".into(),
            api_version: api_version.into(),
            fields_type: "FieldsV1".into(),
            ..Self::default()
        }
    }

    /// The entries of an object. A server without field management has none.
    pub fn all_of(object: &watchkeep_client::Received) -> Vec<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            managed_fields: Vec<Entry>,
        }
        object.whole().map_or(Vec::new(), |o: Object| o.metadata.managed_fields)
    }

    pub fn is_apply_by(&self, manager: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource.is_empty()
    }
}

/// A `fieldsV1` tree: the owned children of a value, named `f:FIELD`, `k:KEYS` or `v:VALUE`, and `.` for itself.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct FieldSet(BTreeMap<String, FieldSet>);

impl FieldSet {
    pub fn applied_by(manager: &str, entries: Vec<Entry>) -> Self {
        let ours = entries.into_iter().find(|entry| entry.is_apply_by(manager));
        ours.map(|entry| entry.fields).unwrap_or_default()
    }

    /// The field at `path`, and all within `value`, which it holds.
    pub fn covering(path: &[&str], value: &Value) -> Self {
        let field = |name: &str, within| (format!("f:{name}"), within);
        Self(match (path, value) {
            ([name, rest @ ..], _) => [field(name, Self::covering(rest, value))].into(),
            ([], Value::Object(fields)) => {
                let fields =
                    fields.iter().map(|(name, value)| field(name, Self::covering(&[], value)));
                fields.chain([(".".into(), Self::default())]).collect()
            }
            ([], _) => BTreeMap::new(),
        })
    }

    pub fn add(&mut self, other: Self) {
        for (name, theirs) in other.0 {
            let Some(ours) = self.0.get_mut(&name) else {
                self.0.insert(name, theirs);
                continue;
            };
            // An empty set stands for the value itself, which is `.` once there are children.
            if ours.0.is_empty() != theirs.0.is_empty() {
                ours.0.insert(".".into(), Self::default());
            }
            ours.add(theirs);
        }
    }

    pub fn is_leaf(&self) -> bool {
        self.0.keys().all(|name| name == ".")
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        self.0.get(&format!("f:{name}"))
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| name.strip_prefix("f:"))
    }

    /// The owned entries of a list, each with its key fields or, in a set, its value.
    pub fn items(&self) -> impl Iterator<Item = (Value, &Self)> {
        self.0.iter().filter_map(|(name, parts)| {
            let key = name.strip_prefix("k:").or(name.strip_prefix("v:"))?;
            Some((serde_json::from_str(key).ok()?, parts))
        })
    }
}

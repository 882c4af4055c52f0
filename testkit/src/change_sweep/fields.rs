//! An object as a flat map of its scalar fields, each with what `managedFields` says of it.

use std::collections::BTreeMap;

use json_patch::jsonptr::PointerBuf;
use serde_json::{Map, Value};

pub(super) type Fields = BTreeMap<PointerBuf, Field>;

#[derive(Clone)]
pub(super) struct Field {
    pub value: Value,
    /// Some writer has set it. Otherwise it is the server's default.
    pub is_managed: bool,
    /// A server-side apply has set it, so its writer wants this very value.
    pub is_applied: bool,
    /// It identifies an entry of a list.
    pub is_key: bool,
}

/// The part of one manager's `fieldsV1` that is about a value. An empty one owns the whole value.
#[derive(Clone, Copy)]
struct Claim<'a> {
    set: &'a Map<String, Value>,
    is_applied: bool,
}

impl<'a> Claim<'a> {
    fn below(self, name: &str) -> Option<Self> {
        match self.set.is_empty() {
            true => Some(self),
            false => Some(Self { set: self.set.get(name)?.as_object()?, ..self }),
        }
    }

    /// The claim on an entry of a list, and the names of the fields that identify it. `""` is the entry itself.
    fn on_entry(self, entry: &Value) -> Option<(Self, Vec<String>)> {
        if self.set.is_empty() {
            return Some((self, Vec::new()));
        }
        self.set.keys().find_map(|name| {
            let (sort, json) = name.split_once(':')?;
            let keys = match (sort, serde_json::from_str(json).ok()?) {
                ("v", value) if value == *entry => vec![String::new()],
                ("k", Value::Object(key)) if key.iter().all(|(name, it)| entry[name] == *it) => {
                    key.keys().cloned().collect()
                }
                _ => return None,
            };
            Some((self.below(name)?, keys))
        })
    }
}

/// `managed_fields` is the list from the metadata. An empty object or list counts as absent.
pub(super) fn flatten(object: &Value, managed_fields: &Value) -> Fields {
    let claims = managed_fields.as_array().into_iter().flatten().filter_map(|entry| {
        let set = entry["fieldsV1"].as_object().filter(|set| !set.is_empty())?;
        Some(Claim { set, is_applied: entry["operation"] == "Apply" })
    });
    let mut fields = Fields::new();
    visit(object, PointerBuf::new(), &Vec::from_iter(claims), &[], &mut fields);
    fields
}

fn visit(value: &Value, at: PointerBuf, claims: &[Claim], keys: &[String], fields: &mut Fields) {
    match value {
        Value::Null => {}
        Value::Object(members) => {
            for (name, member) in members {
                let below = claims.iter().filter_map(|claim| claim.below(&format!("f:{name}")));
                let keys = Vec::from_iter(keys.contains(name).then(String::new));
                visit(member, at.with_trailing_token(name), &Vec::from_iter(below), &keys, fields);
            }
        }
        Value::Array(entries) => {
            for (index, entry) in entries.iter().enumerate() {
                let (below, keys): (Vec<_>, Vec<_>) =
                    claims.iter().filter_map(|claim| claim.on_entry(entry)).unzip();
                visit(entry, at.with_trailing_token(index), &below, &keys.concat(), fields);
            }
        }
        _ => {
            let field = Field {
                value: value.clone(),
                is_managed: !claims.is_empty(),
                is_applied: claims.iter().any(|claim| claim.is_applied),
                is_key: !keys.is_empty(),
            };
            fields.insert(at, field);
        }
    }
}

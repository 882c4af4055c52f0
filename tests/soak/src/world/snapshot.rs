//! What the clusters hold, and the oracles' tools for reading it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::api::{Clusters, Kind, Side, Target};

#[derive(Default)]
pub struct Snapshot(BTreeMap<Target, Value>);

impl Snapshot {
    pub async fn take(clusters: &Clusters, universe: &BTreeSet<Target>) -> Result<Self> {
        let mut objects = BTreeMap::new();
        for (side, kind) in BTreeSet::from_iter(universe.iter().map(|one| (one.side, one.kind))) {
            for object in clusters.on(side).list(&kind.path("")).await? {
                let metadata = &object["metadata"];
                let target =
                    kind.at(text(&metadata["namespace"]), text(&metadata["name"])).on(side);
                if universe.contains(&target) {
                    objects.insert(target, object);
                }
            }
        }
        Ok(Self(objects))
    }

    pub fn get(&self, target: &Target) -> Option<&Value> {
        self.0.get(target)
    }

    /// The local ones first.
    pub fn targets(&self) -> impl DoubleEndedIterator<Item = &Target> {
        self.0.keys()
    }

    pub fn all(&self, side: Side, kind: Kind) -> impl Iterator<Item = (&Target, &Value)> {
        self.0.iter().filter(move |(target, _)| (target.side, target.kind) == (side, kind))
    }
}

/// Empty if absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty if absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The first entry of a list whose `field` is `wanted`; null if there is none.
pub fn entry<'a>(list: &'a Value, field: &str, wanted: &str) -> &'a Value {
    items(list).iter().find(|entry| entry[field] == wanted).unwrap_or(&Value::Null)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    entry(&object["status"]["conditions"], "type", kind)
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"]).contains(&finalizer.into())
}

/// Each field of `wanted` must be the same in `found`. Null stands for absent.
pub fn expect(target: &Target, what: &str, found: &Value, wanted: &Value) -> Result<()> {
    for (field, wanted) in wanted.as_object().into_iter().flatten() {
        let found = &found[field];
        ensure!(found == wanted, "{target}: {what}.{field} is {found}, but should be {wanted}");
    }
    Ok(())
}

pub fn expect_condition(target: &Target, object: &Value, wanted: &Value) -> Result<()> {
    let kind = text(&wanted["type"]);
    let found = condition(object, kind);
    expect(target, kind, found, wanted)?;
    ensure!(found["lastTransitionTime"].is_string(), "{target}: {kind} has no lastTransitionTime");
    Ok(())
}

//! Rewrites `managedFields`, which decides what the next apply removes: the fields that are ours alone, and that it lacks.

use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb, Key, Kind, Received};

use super::field_set::{Entry, FieldSet, Path};
use crate::cx::{Cx, send::version_read};

/// An object as the server has it, and who owns its fields.
pub(super) struct Stored {
    pub object: Value,
    pub entries: Vec<Entry>,
}

impl Stored {
    pub fn of(reply: &Received) -> Result<Self, ApiError> {
        Ok(Self { object: reply.whole()?, entries: Entry::all_of(reply) })
    }

    pub fn ours(&self, manager: &str) -> FieldSet {
        FieldSet::applied_by(manager, self.entries.clone())
    }

    fn give(&mut self, manager: &str, api_version: &str, fields: FieldSet) {
        match self.entries.iter_mut().find(|entry| entry.is_apply_by(manager)) {
            Some(ours) => ours.fields.add(fields),
            None => self.entries.push(Entry::apply_by(manager, api_version, fields)),
        }
    }

    /// Moves all fields of `earlier_managers` to `manager`.
    pub fn take_over(&mut self, manager: &str, earlier_managers: &[String]) {
        let is_theirs = |entry: &mut Entry| {
            entry.subresource.is_empty()
                && earlier_managers.contains(&entry.manager)
                && !entry.is_apply_by(manager)
        };
        for entry in Vec::from_iter(self.entries.extract_if(.., is_theirs)) {
            self.give(manager, &entry.api_version, entry.fields);
        }
    }

    /// Makes what `manifest` no longer has ours alone, unless another manager applies it.
    ///
    /// Whoever has once written the same value with an update shares the field, as a restore from a backup does with all.
    pub fn unshare_dropped(&mut self, manager: &str, manifest: &Value) {
        let ours = self.ours(manager);
        for (path, dropped) in ours.beyond(manifest) {
            let updates = self.entries.iter_mut().filter(|entry| entry.is_update());
            updates.for_each(|entry| entry.fields.remove(&path, Some(dropped)));
        }
    }

    /// Makes these parts ours alone.
    pub fn claim(&mut self, manager: &str, api_version: &str, paths: &[Path]) {
        for path in paths {
            self.entries.iter_mut().for_each(|entry| entry.fields.remove(path, None));
            self.give(manager, api_version, FieldSet::at(path));
        }
    }
}

impl<D: Clone> Cx<D> {
    /// Sends a merge patch to the object if it is at `version`, and returns the version that it then has.
    pub(in crate::cx) async fn patch_at(
        &self,
        kind: &Kind,
        key: &Key,
        version: &str,
        mut patch: Value,
    ) -> Result<String, ApiError> {
        patch["metadata"]["resourceVersion"] = version.into();
        let patched = self.write(Call::new(kind, key, CallVerb::MergePatch(&patch))).await?;
        Ok(version_read(&patched.metadata()?)?.into())
    }
}

pub(super) fn patch_of(entries: &[Entry]) -> Value {
    let owning = Vec::from_iter(entries.iter().filter(|entry| !entry.fields.is_leaf()));
    json!({"metadata": {"managedFields": owning}})
}

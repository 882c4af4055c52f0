//! Makes fields ours by rewriting `managedFields`, so that our next apply removes those that it does not have.

use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, Key, Kind, Received, Verb};

use super::field_set::{Entry, FieldSet};
use crate::cx::{Cx, write::version_read};

impl<D: Clone> Cx<D> {
    /// Moves all fields of `earlier_managers` to us, if the object is at `version`. Returns its version afterwards.
    pub(super) async fn take_over(
        &self,
        kind: &Kind,
        key: &Key,
        version: &str,
        earlier_managers: &[String],
    ) -> Result<String, ApiError> {
        let stored = self.last_reply_or_fetch(kind, key).await?;
        if version_read(&stored.metadata()?)? != version {
            return Err(ApiError::conflict(format!(
                "{kind} {key:?} has been modified since it was read"
            )));
        }
        let (theirs, others): (Vec<_>, _) = Entry::all_of(&stored).into_iter().partition(|entry| {
            entry.subresource.is_empty()
                && earlier_managers.contains(&entry.manager)
                && !entry.is_apply_by(&self.field_manager)
        });
        let Some(api_version) = theirs.first().map(|entry| entry.api_version.clone()) else {
            return Ok(version.into());
        };
        let fields = theirs.into_iter().map(|entry| entry.fields).collect();
        self.claim(kind, key, &stored, others, &api_version, fields).await
    }

    /// Claims the defaulted fields for which the server has refused `manifest`. Returns the new version if there were any.
    ///
    /// Nobody owns a default, so no apply removes it. Yet a Deployment's `rollingUpdate` must go when the strategy changes.
    pub(super) async fn claim_forbidden(
        &self,
        kind: &Kind,
        key: &Key,
        manifest: &Value,
        version: Option<&str>,
        refusal: &ApiError,
    ) -> Result<Option<String>, ApiError> {
        let forbidden =
            refusal.causes().iter().filter(|cause| cause.type_ == "FieldValueForbidden");
        let mut paths =
            Vec::from_iter(forbidden.map(|cause| Vec::from_iter(cause.field.split('.'))));
        paths.retain(|path| at(manifest, path).is_null());
        if paths.is_empty() || self.stores_nothing() {
            return Ok(None);
        }
        let stored = match self.fetch(kind, key).await {
            Err(error) if error.is_not_found() => return Ok(None),
            stored => stored?,
        };
        let (object, entries): (Value, _) = (stored.whole()?, Entry::all_of(&stored));
        if version.is_some_and(|version| object["metadata"]["resourceVersion"] != version) {
            return Err(ApiError::conflict(format!(
                "{kind} {key:?} has been modified since it was read"
            )));
        }
        let is_owned = |path: &[&str]| {
            let owns = |entry: &Entry| {
                path.iter().try_fold(&entry.fields, |set, name| set.field(name)).is_some()
            };
            entries.iter().any(owns)
        };
        paths.retain(|path| !at(&object, path).is_null() && !is_owned(path));
        if paths.is_empty() {
            return Ok(None);
        }
        let fields = paths.iter().map(|path| FieldSet::covering(path, at(&object, path))).collect();
        self.claim(kind, key, &stored, entries, &kind.resource.api_version, fields).await.map(Some)
    }

    /// Stores `entries`, with `fields` added to ours. `api_version` is that of their paths.
    async fn claim(
        &self,
        kind: &Kind,
        key: &Key,
        stored: &Received,
        mut entries: Vec<Entry>,
        api_version: &str,
        fields: Vec<FieldSet>,
    ) -> Result<String, ApiError> {
        let at = entries.iter().position(|entry| entry.is_apply_by(&self.field_manager));
        let mut ours = match at {
            Some(at) => entries.remove(at),
            None => Entry::apply_by(&self.field_manager, api_version),
        };
        fields.into_iter().for_each(|fields| ours.fields.add(fields));
        entries.push(ours);
        let version = stored.metadata()?.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "managedFields": entries}});
        let patched = self.store(Call::new(kind, key, Verb::MergePatch(&patch))).await?;
        Ok(version_read(&patched.metadata()?)?.into())
    }
}

fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, name| &value[name])
}

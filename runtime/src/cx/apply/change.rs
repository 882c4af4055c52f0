//! Applies a manifest to an object that exists, so that all of the change arrives and nothing else is harmed.

use serde_json::{Value, json};
use watchkeep_client::{ApiError, Call, CallVerb};

use super::{
    Current, Wanted, built_in,
    conflicts::{Accepted, Refused},
    field_set::FieldSet,
    ownership::{Stored, patch_of},
    secret, unions,
};
use crate::cx::{Cx, Writable, json::to_json, send::version_read};

impl<D: Clone> Cx<D> {
    /// A child's change is a conflict if it is no longer at the version of `current`. So is any that needed a read.
    pub(super) async fn change<K: Writable>(
        &self,
        wanted: &Wanted,
        current: &Current<K>,
    ) -> Result<Current<K>, ApiError> {
        let Wanted { kind, key, marked, earlier_managers, .. } = wanted;
        let (mut manifest, mut version) =
            (marked.manifest.clone(), version_read(current.object.meta())?.to_owned());
        let has_rivals = unions::is_unvalidated(kind)
            && !unions::rivals(&manifest, &to_json(&current.object)?).is_empty();
        let may_remove = has_rivals
            || !earlier_managers.is_empty()
            || !current.owned.beyond(&manifest).is_empty();
        if may_remove {
            version = self.prepare_removals(wanted, &mut manifest, version).await?;
        }
        let precondition = (may_remove || wanted.is_child).then_some(&*version);
        // Without the UID, an apply to an object that has gone would create one, whatever version it names.
        if precondition.is_some() {
            manifest["metadata"]["uid"] = json!(current.object.meta().uid);
        }
        let refusal = match self.send_apply(wanted, manifest.clone(), precondition).await {
            Err(refusal) if refusal.is_invalid() => refusal,
            Err(failure) if failure.code() == Some(500) => {
                let stored =
                    self.fetch_at(kind, key, &version).await.and_then(|reply| reply.whole());
                let patch = stored.ok().and_then(|stored| built_in::without_nameless(kind, stored));
                let version = self.patch_at(kind, key, &version, patch.ok_or(failure)?).await?;
                return self.send_apply(wanted, manifest, Some(&version)).await;
            }
            outcome => return outcome,
        };

        let mut stored = Stored::of(&self.fetch_at(kind, key, &version).await?)?;
        let refused =
            Refused { cx: self, wanted, manifest: &manifest, stored: &stored, refusal: &refusal };
        let Some(Accepted { removed, patch }) = refused.resolve().await? else {
            return Err(refusal);
        };
        if self.stores_nothing() {
            return self.read(self.write(Call::new(kind, key, CallVerb::JsonPatch(&patch))).await?);
        }
        // With the claim, one apply both removes them and sets our fields, so the object is never in between.
        stored.claim(&self.field_manager, &kind.resource.api_version, &removed);
        let version = self.patch_at(kind, key, &version, patch_of(&stored.entries)).await?;
        let applied = self.send_apply(wanted, manifest, Some(&version)).await?;
        let fields = Vec::from_iter(removed.iter().map(|path| FieldSet::show(path))).join(", ");
        tracing::info!(
            resource = kind.to_string(),
            object = key.to_string(),
            fields,
            "removed fields that conflicted with the manifest"
        );
        Ok(applied)
    }

    /// Sees to it that the apply removes what was ours and is no longer wanted, and only that. Returns the new version.
    async fn prepare_removals(
        &self,
        wanted: &Wanted,
        manifest: &mut Value,
        mut version: String,
    ) -> Result<String, ApiError> {
        let (Wanted { kind, key, .. }, manager) = (wanted, &*self.field_manager);
        let mut stored = Stored::of(&self.fetch_at(kind, key, &version).await?)?;
        let entries_before = stored.entries.clone();
        stored.take_over(manager, &wanted.earlier_managers);
        let ours = stored.ours(manager);

        if let Some(initial) = &wanted.initial {
            keep(manifest, &initial.manifest, &stored.object, &ours);
            for (name, value) in
                stored.object.as_object().into_iter().flatten().filter(|_| initial.is_all)
            {
                let section = if name == "metadata" { &Value::Null } else { value };
                keep(manifest, &json!({name: section}), &stored.object, &ours);
            }
        }
        let had_replicas = ours.field("spec").and_then(|spec| spec.field("replicas")).is_some();
        if had_replicas
            && let Some(replicas) = self.replicas_left_to_others(wanted, &stored.object).await?
        {
            keep(manifest, &replicas, &stored.object, &ours);
        }
        built_in::clear_service_account(kind, manifest, &ours);

        stored.unshare_dropped(manager, manifest);
        if unions::is_unvalidated(kind) {
            let rivals = unions::rivals(manifest, &stored.object);
            stored.claim(manager, &kind.resource.api_version, &rivals);
        }
        if stored.entries != entries_before {
            version = self.patch_at(kind, key, &version, patch_of(&stored.entries)).await?;
        }
        if let Some(patch) = secret::removal(manager, wanted, &stored) {
            version = self.patch_at(kind, key, &version, patch).await?;
        }
        Ok(version)
    }

    /// The stored `spec.replicas`, if the manifest has none and an autoscaler could set it. Its default would stop Pods.
    pub(in crate::cx) async fn replicas_left_to_others(
        &self,
        wanted: &Wanted,
        stored: &Value,
    ) -> Result<Option<Value>, ApiError> {
        let replicas = &stored["spec"]["replicas"];
        let is_left = !replicas.is_null()
            && wanted.marked.manifest["spec"]["replicas"].is_null()
            && self.cluster.0.client.serves(&wanted.kind, Some("scale")).await?;
        Ok(is_left.then(|| json!({"spec": {"replicas": replicas}})))
    }

    /// Whether `refusal` came because our manifest has changed a field that is immutable, so that only a new object will do.
    pub(in crate::cx) async fn needs_replacing<K: Writable>(
        &self,
        wanted: &Wanted,
        refusal: &ApiError,
        current: &Current<K>,
    ) -> Result<bool, ApiError> {
        let Wanted { kind, key, marked, .. } = wanted;
        // A Secret's mark does not cover its values.
        let may_have_changed = kind.is_confidential() || !marked.is_on(current.object.meta());
        if !refusal.is_invalid() || !may_have_changed {
            return Ok(false);
        }
        let stored = Stored::of(&self.fetch(kind, key).await?)?;
        let is_same_object = stored.object["metadata"]["uid"] == json!(current.object.meta().uid);
        let refused =
            Refused { cx: self, wanted, manifest: &marked.manifest, stored: &stored, refusal };
        Ok(is_same_object && refused.is_for_an_immutable_field().await?)
    }
}

/// Copies into `manifest` the stored values of those `fields` that it lacks and that we own, which an apply would remove.
fn keep(manifest: &mut Value, fields: &Value, stored: &Value, owned: &FieldSet) {
    for (name, field) in
        fields.as_object().into_iter().flatten().filter(|(_, field)| !field.is_null())
    {
        let is_a_map = manifest.is_null() || manifest.is_object();
        let Some(owned) = owned.field(name).filter(|_| is_a_map && !stored[name].is_null()) else {
            continue;
        };
        if field.is_object() && !owned.is_leaf() {
            let mut inner = manifest.get_mut(name).map(Value::take).unwrap_or_default();
            keep(&mut inner, field, &stored[name], owned);
            if !inner.is_null() {
                manifest[name] = inner;
            }
        } else if manifest.get(name).is_none_or(Value::is_null) {
            manifest[name] = stored[name].clone();
        }
    }
}

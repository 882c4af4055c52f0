//! Create, patch and delete.

use kube::core::{
    ObjectMeta,
    params::{DeleteParams, PropagationPolicy},
};
use serde::Serialize;
use watchkeep_client::{ApiError, AsObject, Call, CallVerb, Key, Kind, Object};

use super::{
    Addressable, Cx, Writable,
    json::{manifest, to_json},
    send::STATUS,
};

/// The groups and resources whose dependents the server orphans on a delete, unless it is told otherwise.
const ORPHAN_BY_DEFAULT: [(&str, &str); 2] = [("batch", "jobs"), ("", "replicationcontrollers")];

/// # Other writes: create, patch and delete
impl<D: Clone> Cx<D> {
    /// Creates an object and returns it as stored.
    pub async fn create<K: Writable + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
    ) -> Result<K, ApiError> {
        let object = object.as_object();
        let kind = Kind::of::<K>(&self.dynamic);
        let (key, body) = (Key::of(object), manifest(&kind, object)?);
        self.write(Call::new(&kind, &key, CallVerb::Create(&body))).await?.decode()
    }

    /// Sends a JSON merge patch. Put `metadata.resourceVersion` in it to make it conditional.
    pub async fn patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), CallVerb::MergePatch(&to_json(patch)?), None).await
    }

    /// Sends a JSON patch: a list of operations such as `{"op": "remove", "path": "/spec/ports/0"}`.
    pub async fn json_patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        operations: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), CallVerb::JsonPatch(&to_json(operations)?), None).await
    }

    /// Sends a strategic merge patch, which merges lists such as `containers` by name. Custom resources refuse it.
    pub async fn strategic_patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), CallVerb::StrategicPatch(&to_json(patch)?), None).await
    }

    /// As [`patch`](Self::patch), on the status subresource. The patch includes the key `status`.
    pub async fn patch_status<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), CallVerb::MergePatch(&to_json(patch)?), STATUS).await
    }

    /// Deletes an object, and in the background its dependents. One that is already gone is no error.
    ///
    /// An `orphan` or `foregroundDeletion` finalizer on the object overrides that for the dependents. A Job or a
    /// ReplicationController is first read to check for those finalizers, if the `get` right allows. If `object` has a
    /// UID and another object now has its name, the delete fails with a conflict.
    pub async fn delete<K: Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
    ) -> Result<(), ApiError> {
        self.delete_with(object, DeleteParams::default()).await
    }

    /// As [`delete`](Self::delete), with options such as `DeleteParams::foreground().grace_period(0)`.
    pub async fn delete_with<K: Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        options: DeleteParams,
    ) -> Result<(), ApiError> {
        let (kind, meta) = (Kind::of::<K>(&self.dynamic), object.as_object().meta());
        let cx = Cx { dry_run: self.dry_run || options.dry_run, ..self.with_dynamic(()) };
        cx.remove(&kind, meta, options).await
    }

    pub(super) async fn remove(
        &self,
        kind: &Kind,
        meta: &ObjectMeta,
        mut options: DeleteParams,
    ) -> Result<(), ApiError> {
        let key = kind.key(&meta.into());
        if options.propagation_policy.is_none() {
            options.propagation_policy = self.propagation_policy(kind, &key, meta).await?;
        }
        let uid = &mut options.preconditions.get_or_insert_default().uid;
        *uid = uid.take().or(meta.uid.clone());
        unless_gone(self.write(Call::new(kind, &key, CallVerb::Delete(&options))).await)
    }

    /// A policy in the request would override the object's finalizers, so one is sent only to prevent orphaning.
    async fn propagation_policy(
        &self,
        kind: &Kind,
        key: &Key,
        known: &ObjectMeta,
    ) -> Result<Option<PropagationPolicy>, ApiError> {
        if !ORPHAN_BY_DEFAULT.contains(&(&kind.resource.group, &kind.resource.plural)) {
            return Ok(None);
        }
        let finalizers = match self.fetch(kind, key).await {
            Ok(stored) => stored.metadata()?.finalizers,
            Err(error) if error.is_not_found() || error.code() == Some(403) => {
                known.finalizers.clone()
            }
            Err(error) => return Err(error),
        };
        let decides = |finalizer: &String| matches!(&**finalizer, "orphan" | "foregroundDeletion");
        Ok((!finalizers.iter().flatten().any(decides)).then_some(PropagationPolicy::Background))
    }

    async fn send_patch<K: Object<DynamicType = D>>(
        &self,
        object: &K,
        patch: CallVerb<'_>,
        subresource: Option<&'static str>,
    ) -> Result<K, ApiError> {
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        self.write(Call::new(&kind, &key, patch).on(subresource)).await?.decode()
    }
}

/// A delete of an object that is already gone has succeeded.
pub(super) fn unless_gone<T>(outcome: Result<T, ApiError>) -> Result<(), ApiError> {
    outcome.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

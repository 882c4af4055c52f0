//! Create, patch and delete, and the code that all writes share.

use futures::{FutureExt, future::join_all};
use kube::core::{
    ObjectMeta,
    params::{DeleteParams, PropagationPolicy},
};
use serde::Serialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, AsObject, Call, Key, Kind, Object, Received, Verb};
use watchkeep_informer::{Lag, Write};

use super::{Addressable, Cx, Writable};

pub(super) const STATUS: Option<&str> = Some("status");

/// The groups and resources whose dependents the server orphans on a delete, unless it is told otherwise.
const ORPHAN_BY_DEFAULT: [(&str, &str); 2] = [("batch", "jobs"), ("", "replicationcontrollers")];

pub(super) fn to_json(value: &impl Serialize) -> Result<Value, ApiError> {
    serde_json::to_value(value)
        .map_err(|_| ApiError::not_sent("the object cannot be written as JSON"))
}

/// An object as JSON, with its `apiVersion` and `kind`, which a type need not carry.
pub(super) fn manifest(kind: &Kind, object: &impl Serialize) -> Result<Value, ApiError> {
    let Value::Object(mut fields) = to_json(object)? else {
        return Err(ApiError::not_sent("the object is not a JSON object"));
    };
    fields.insert("apiVersion".into(), json!(kind.resource.api_version));
    fields.insert("kind".into(), json!(kind.resource.kind));
    Ok(fields.into())
}

/// The resource version to send as a write's precondition.
pub(super) fn version_read(meta: &ObjectMeta) -> Result<&str, ApiError> {
    let unread = || ApiError::not_sent("this write needs an object that was read from the server");
    meta.resource_version.as_deref().ok_or_else(unread)
}

impl<D: Clone> Cx<D> {
    /// Creates an object and returns it as stored.
    pub async fn create<K: Writable + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
    ) -> Result<K, ApiError> {
        let object = object.as_object();
        let kind = Kind::of::<K>(&self.dynamic);
        let (key, body) = (Key::of(object), manifest(&kind, object)?);
        // A retry with `generateName` would create a second object. Note it before sending, as this may be cancelled.
        let attempt = fastrand::u64(..);
        if key.name().is_empty() && !self.stores_nothing() {
            let lagging = self.cluster.informers().lagging(&kind, &Write::Unknown(object.meta()));
            self.pending().ambiguous_creates.insert(attempt, lagging);
        }
        let created = self.store(Call::new(&kind, &key, Verb::Create(&body))).await;
        if !created.as_ref().is_err_and(ApiError::is_ambiguous) {
            self.pending().ambiguous_creates.remove(&attempt);
        }
        created?.decode()
    }

    /// Sends a JSON merge patch. Put `metadata.resourceVersion` in it to make it conditional.
    pub async fn patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), Verb::MergePatch(&to_json(patch)?), None).await
    }

    /// Sends a JSON patch: a list of operations such as `{"op": "remove", "path": "/spec/ports/0"}`.
    pub async fn json_patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        operations: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), Verb::JsonPatch(&to_json(operations)?), None).await
    }

    /// Sends a strategic merge patch, which merges lists such as `containers` by name. Custom resources refuse it.
    pub async fn strategic_patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), Verb::StrategicPatch(&to_json(patch)?), None).await
    }

    /// As [`patch`](Self::patch), on the status subresource. The patch includes the key `status`.
    pub async fn patch_status<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.send_patch(object.as_object(), Verb::MergePatch(&to_json(patch)?), STATUS).await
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
        let (key, mut meta) = (kind.key(&meta.into()), meta.clone());
        meta.namespace = key.namespace().map(Into::into);
        if options.propagation_policy.is_none() {
            options.propagation_policy = self.propagation_policy(kind, &key, &meta).await?;
        }
        let uid = &mut options.preconditions.get_or_insert_default().uid;
        *uid = uid.take().or(meta.uid.clone());
        match self.call(Call::new(kind, &key, Verb::Delete(&options))).await {
            Ok(reply) if meta.uid.is_none() => meta.uid = reply.deleted_uid()?,
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        self.note_deleted(kind, &meta);
        Ok(())
    }

    pub(super) fn note_deleted(&self, kind: &Kind, meta: &ObjectMeta) {
        if !self.stores_nothing() {
            self.await_in_caches(kind, &Write::Deleted(meta));
            let mut pending = self.pending();
            pending.written.extend(meta.uid.clone());
            pending.unseen.insert(self.id(kind, &meta.into()), None);
        }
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
        patch: Verb<'_>,
        subresource: Option<&'static str>,
    ) -> Result<K, ApiError> {
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        self.store(Call::new(&kind, &key, patch).on(subresource)).await?.decode()
    }

    /// Sends a write that returns the object, and records it so that the next sync waits for the caches to see it.
    pub(super) async fn store(&self, call: Call<'_>) -> Result<Received, ApiError> {
        let (kind, reply) = (call.kind, self.call(call).await?);
        if self.stores_nothing() {
            return Ok(reply);
        }
        let meta = reply.metadata()?;
        self.await_in_caches(kind, &Write::Stored(&meta, &reply));
        // The reply to any other subresource is not the object.
        let is_the_object = matches!(call.subresource, None | STATUS);
        if is_the_object {
            self.expect_in_caches(
                kind,
                &meta,
                &reply,
                matches!(call.verb, Verb::Create(_) | Verb::Apply(..)),
            );
        }
        let mut pending = self.pending();
        let (key, version) = (Key::from(&meta), meta.resource_version.as_deref());
        // Removing the last finalizer deletes the object, and the reply has no new version.
        let version = version.filter(|_| meta.deletion_timestamp.is_none());
        pending.wrote(self.id(kind, &key), version.and_then(|version| version.parse().ok()));
        if is_the_object {
            pending.keep_reply(self.id(kind, &key), kind, reply.clone());
        }
        if let Some(uid) = meta.deletion_timestamp.as_ref().and(meta.uid.clone()) {
            pending.terminating.insert(uid, meta.clone());
        }
        pending.written.extend(meta.resource_version);
        Ok(reply)
    }

    /// An object that comes and goes while a watch is broken causes no event. So if a cache lacks one that the sync
    /// knows to exist, the key is synced again should that cache catch up without it.
    pub(super) fn expect_in_caches(
        &self,
        kind: &Kind,
        meta: &ObjectMeta,
        reply: &Received,
        may_be_new: bool,
    ) {
        let (id, informers) = (self.id(kind, &meta.into()), self.cluster.informers().clone());
        let lagging = informers.lagging(kind, &Write::Stored(meta, reply));
        if meta.deletion_timestamp.is_some() || (lagging.is_empty() && !may_be_new) {
            return;
        }
        let (kind, meta, reply) = (kind.clone(), meta.clone(), reply.clone());
        let is_lacking = move || {
            informers.lacks(&kind, &(&meta).into(), |query| reply.is_selected_by(query, &meta))
        };
        if is_lacking() {
            let is_missed = async move {
                join_all(lagging.iter().map(Lag::ended)).await;
                is_lacking()
            };
            self.pending().unseen.insert(id, Some(is_missed.boxed()));
        }
    }

    fn await_in_caches(&self, kind: &Kind, write: &Write) {
        let lagging = self.cluster.informers().lagging(kind, write);
        self.pending().lagging.extend(lagging);
    }
}

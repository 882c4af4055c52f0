//! Editing an object that was read, without losing what its type or its informer left out.

use std::fmt::Display;

use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use watchkeep_client::{
    ApiError, AsObject, Call, CallVerb, Encoded, Key, Kind, Received, layers::changed_fields,
};

use super::{
    Addressable, Cx, Writable,
    apply::ATTEMPTS,
    json::{manifest, to_json},
    send::{STATUS, version_read},
};
use crate::edit::{carry_over, is_same, view};

/// # Updates
impl<D: Clone> Cx<D> {
    /// Applies `edit` to a copy of `object` and, if that changes anything, writes it with a PUT.
    ///
    /// It fails with a conflict if the object has changed since it was read. It needs `get` and `update`.
    ///
    /// Only what `edit` changes is written, so pass the object as you read it: one that was edited beforehand is
    /// refused. All else stays as it is stored, such as fields that `K` does not model, defaults that it fills in, the
    /// order of a list that it reads as a set, and what an informer's transform removed. If it is not clear which list
    /// entry such a value belongs to, the edit is refused.
    ///
    /// To keep those values, it makes the edit in the stored JSON. It sends only the PUT if that JSON is at hand:
    ///
    /// - This context has just read or written the object.
    /// - An informer has this version as JSON, as it has custom resources. The first object from its lists, and the
    ///   first from its watches, are checked against a GET, since an aggregated API may abridge objects there.
    ///
    /// Otherwise it sends a GET first. An informer keeps no JSON of a [confidential](crate::kinds::set_confidential)
    /// kind, or if it has a transform.
    pub async fn update<K: Writable + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        edit: impl FnOnce(&mut K),
    ) -> Result<K, ApiError> {
        self.replace(object.as_object(), edit, None).await
    }

    /// As [`update`](Self::update), on the status subresource.
    pub async fn update_status<K: Writable + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        edit: impl FnOnce(&mut K),
    ) -> Result<K, ApiError> {
        self.replace(object.as_object(), edit, STATUS).await
    }

    async fn replace<K: Writable<DynamicType = D>>(
        &self,
        object: &K,
        edit: impl FnOnce(&mut K),
        subresource: Option<&'static str>,
    ) -> Result<K, ApiError> {
        let mut edited = object.clone();
        edit(&mut edited);
        let (before, after) = (to_json(object)?, to_json(&edited)?);
        let kind = Kind::of::<K>(&self.dynamic);
        let key = kind.key(&Key::of(object));
        let version = version_read(object.meta())?;
        // A dry run's writes return objects that were never stored.
        let is_as_read = self.stores_nothing() || self.is_as_cached(&kind, &key, object, &before);
        if before == after && is_as_read {
            return Ok(edited);
        }
        let stored = match self.stored_at::<K>(&kind, &key, version).await {
            Err(error) if error.is_not_found() && before == after => return Ok(edited),
            stored => stored?,
        };
        let refusal =
            |why: &dyn Display| ApiError::not_sent(format!("cannot update {kind} {key:?}: {why}"));
        if !is_as_read && !reads_as(&stored.object, &before) {
            return Err(refusal(
                &"it was edited before the call; pass it as it was read, and edit it in the closure",
            ));
        }
        if before == after {
            return Ok(edited);
        }
        let body = carry_over(view::<K>, &stored.json, &before, &after)
            .map_err(|unclear| refusal(&unclear))?;
        match self.put(&kind, &key, subresource, &stored.json, &body).await {
            // A PUT of an object that is gone can be a conflict over its UID. A read tells which it is.
            Err(conflict) if conflict.is_conflict() && stored.is_from_informer => {
                let gone = self.fetch(&kind, &key).await.err().filter(ApiError::is_not_found);
                Err(gone.unwrap_or(conflict))
            }
            reply => reply?.decode(),
        }
    }

    async fn put(
        &self,
        kind: &Kind,
        key: &Key,
        subresource: Option<&str>,
        stored: &Value,
        body: &Value,
    ) -> Result<Received, ApiError> {
        let outcome =
            self.write(Call::new(kind, key, CallVerb::Replace(body)).on(subresource)).await;
        self.note_fields(kind, key, changed_fields(stored, body));
        outcome
    }

    pub(crate) fn has_written(&self, kind: &Kind, object: &ObjectMeta) -> bool {
        self.pending().has_written(&self.id(kind, &object.into()))
    }

    /// The object as it is on the server now, unless it is gone or another has its name.
    pub(crate) async fn stored_json(
        &self,
        kind: &Kind,
        read: &ObjectMeta,
    ) -> Result<Option<Value>, ApiError> {
        match self.fetch(kind, &read.into()).await {
            Err(error) if error.is_not_found() => Ok(None),
            Ok(reply) if reply.metadata()?.uid != read.uid => Ok(None),
            reply => Ok(Some(without_managed_fields(reply?.whole()?))),
        }
    }

    /// Writes the status that `edit` makes of the stored object, whatever has changed since that was `read`.
    ///
    /// Returns the new resource version if nothing had.
    pub(crate) async fn rewrite_status(
        &self,
        kind: &Kind,
        read: &ObjectMeta,
        edit: impl Fn(&Value) -> Result<Value, ApiError>,
    ) -> Result<Option<String>, ApiError> {
        let key = kind.key(&read.into());
        let written = self.pending().version_written(&self.id(kind, &key)).map(|it| it.to_string());
        let version = written.as_deref().unwrap_or(version_read(read)?);
        let mut stored = match self.stored_at::<IgnoredAny>(kind, &key, version).await {
            Err(error) if error.is_conflict() || error.is_not_found() => None,
            stored => Some(stored?.json),
        };
        let mut attempts = 0..ATTEMPTS;
        loop {
            if stored.is_none() {
                stored = self.stored_json(kind, read).await?;
            }
            let Some(stored) = stored.take() else { return Ok(None) };
            let body = edit(&stored)?;
            if body == stored {
                return Ok(None);
            }
            let is_as_read = stored["metadata"]["resourceVersion"] == version_read(read)?;
            match self.put(kind, &key, STATUS, &stored, &body).await {
                Err(error) if error.is_not_found() => return Ok(None),
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                reply => return Ok(reply?.metadata()?.resource_version.filter(|_| is_as_read)),
            }
        }
    }

    /// Whether a cache has just this object, or has moved on. In that case a write is a conflict, and another sync follows.
    fn is_as_cached<K: Writable>(&self, kind: &Kind, key: &Key, object: &K, json: &Value) -> bool {
        let number = |object: &K| object.meta().resource_version.as_ref()?.parse::<u64>().ok();
        let informers = self.cluster.factory().of_kind(kind);
        let of_version = informers.iter().filter(|informer| informer.kind() == kind);
        of_version.filter_map(|informer| Some(informer.get::<K>(key)?.object)).any(|cached| {
            std::ptr::eq(&*cached, object)
                || number(&cached) > number(object)
                || reads_as(&*cached, json)
        })
    }

    /// Returns the stored object, or a conflict if it is known to be no longer at `version`.
    async fn stored_at<K: DeserializeOwned>(
        &self,
        kind: &Kind,
        key: &Key,
        version: &str,
    ) -> Result<Stored<K>, ApiError> {
        let last_reply = self.pending().reply(&self.id(kind, key), kind, version);
        if let Some(stored) = last_reply {
            return Stored::received(&stored);
        }
        let original = self.cluster.factory().cached_json(kind, key, version).await;
        if let Some(stored) =
            self.obey_retry_after(original)?.and_then(|json| Stored::kept(kind, &json))
        {
            return Ok(stored);
        }
        Stored::received(&self.fetch_at(kind, key, version).await?)
    }
}

/// One version of an object, as the server has it.
struct Stored<K> {
    object: K,
    json: Value,
    is_from_informer: bool,
}

impl<K: DeserializeOwned> Stored<K> {
    fn received(reply: &Received) -> Result<Self, ApiError> {
        let json = without_managed_fields(reply.whole()?);
        Ok(Self { object: reply.decode()?, json, is_from_informer: false })
    }

    /// `None` if it cannot be decoded. A read then gives the error.
    fn kept(kind: &Kind, original: &Encoded) -> Option<Self> {
        // The items of a built-in kind's list have no `apiVersion` or `kind`.
        let json = without_managed_fields(manifest(kind, &original.decode::<Value>().ok()?).ok()?);
        Some(Self { object: K::deserialize(&json).ok()?, json, is_from_informer: true })
    }
}

/// The server keeps its `managedFields` if a PUT has none.
fn without_managed_fields(mut object: Value) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    object
}

/// Whether `json` is `object`, apart from what depends on how each was read.
fn reads_as<K: Writable>(object: &K, json: &Value) -> bool {
    let Ok(mut expected) = to_json(object) else { return false };
    // A list's items have no type, and only some reads have `managedFields`.
    for (parent, name) in [("", "apiVersion"), ("", "kind"), ("/metadata", "managedFields")] {
        if let Some(Value::Object(fields)) = expected.pointer_mut(parent) {
            match json.pointer(parent).and_then(|fields| fields.get(name)) {
                Some(value) => fields.insert(name.into(), value.clone()),
                None => fields.remove(name),
            };
        }
    }
    is_same(view::<K>, &expected, json)
}

//! Editing an object that was read, without losing what its type or its informer left out.

mod merge;
mod restore;

use serde_json::Value;
use watchkeep_client::{ApiError, AsObject, Call, Encoded, Key, Kind, Received, Verb};

pub(crate) use self::merge::apply_edit;
use self::restore::restore;
use super::{
    Addressable, Cx, Writable,
    write::{STATUS, manifest, to_json, version_read},
};

impl<D: Clone> Cx<D> {
    /// Applies `edit` to a copy of `object` and, if that changes anything, writes it with a PUT.
    ///
    /// It fails with a conflict if the object has changed since it was read. It keeps whatever an informer's transform
    /// removed, and the fields that `K` does not model, even inside list entries (matched by content, `name` or
    /// `type`). It needs `get` and `update`.
    ///
    /// To keep those fields, it makes the edit in the stored JSON. It sends only the PUT if that JSON is at hand:
    ///
    /// - This context has just read or written the object.
    /// - An informer has lately received this version as JSON, as it does for custom resources. It keeps 1 MiB of
    ///   such changes, from the first update of one of its objects on.
    /// - Many cached objects are updated in quick succession, as after a start. Their informer then reads them with
    ///   one more list, and keeps up to 4 MiB of it.
    ///
    /// Otherwise it sends a GET first. Informers keep no JSON of kinds with "secret" in their name.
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
        if before == after {
            return Ok(edited);
        }
        let kind = Kind::of::<K>(&self.dynamic);
        let key = kind.key(&Key::of(object));
        let version = version_read(object.meta())?;
        let stored = self.stored_at::<K>(&kind, &key, version).await?;
        // This differs from `before` if a transform has changed the object.
        let whole = to_json(&stored.object)?;
        let after = restore(&whole, &before, after).map_err(|unmatched| {
            ApiError::not_sent(format!("cannot update {kind} {key:?}: {unmatched}"))
        })?;
        let body = apply_edit(stored.json, &whole, after);
        match self.store(Call::new(&kind, &key, Verb::Replace(&body)).on(subresource)).await {
            // A PUT of an object that is gone can be a conflict over its UID. A read tells which it is.
            Err(conflict) if conflict.is_conflict() && stored.is_from_informer => {
                let gone = self.fetch(&kind, &key).await.err().filter(ApiError::is_not_found);
                Err(gone.unwrap_or(conflict))
            }
            reply => reply?.decode(),
        }
    }

    /// Returns the stored object, or a conflict if it is known to be no longer at `version`.
    async fn stored_at<K: Writable>(
        &self,
        kind: &Kind,
        key: &Key,
        version: &str,
    ) -> Result<Stored<K>, ApiError> {
        let is_current = |stored: &Received| {
            stored.metadata().map(|meta| meta.resource_version.as_deref() == Some(version))
        };
        let last_reply = self.pending().reply(&self.id(kind, key), kind, version);
        if let Some(stored) = last_reply {
            return Stored::received(&stored);
        }
        let original = self.cluster.informers().take_original(kind, key, version).await;
        if let Some(stored) =
            self.obey_retry_after(original)?.and_then(|json| Stored::kept(kind, &json))
        {
            return Ok(stored);
        }
        let stored = self.fetch(kind, key).await?;
        match is_current(&stored)? {
            true => Stored::received(&stored),
            false => Err(ApiError::conflict(format!(
                "{kind} {key:?} has been modified since it was read"
            ))),
        }
    }
}

/// One version of an object, as the server has it.
struct Stored<K> {
    object: K,
    json: Value,
    is_from_informer: bool,
}

impl<K: Writable> Stored<K> {
    fn received(reply: &Received) -> Result<Self, ApiError> {
        Ok(Self { object: reply.decode()?, json: reply.whole()?, is_from_informer: false })
    }

    /// `None` if it cannot be decoded. A read then gives the error.
    fn kept(kind: &Kind, original: &Encoded) -> Option<Self> {
        // The items of a built-in kind's list have no `apiVersion` or `kind`.
        let mut json = manifest(kind, &original.decode::<Value>().ok()?).ok()?;
        // The server keeps its `managedFields` if a PUT has none.
        json["metadata"].as_object_mut()?.remove("managedFields");
        Some(Self { object: original.decode().ok()?, json, is_from_informer: true })
    }
}

use std::sync::Arc;

use http::Method;
use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};
use watchkeep_informer::{
    ApiError, AsObject, Key, Object,
    internal::{Kind, Outcome, Write, decode, metadata},
};

use super::{Addressable, Cx, Writable, merge::carry_over};
use crate::client::Call;

pub(super) const STATUS: Option<&str> = Some("status");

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

pub(super) fn parse(json: &[u8]) -> Result<Value, ApiError> {
    let object = serde_json::from_slice(json).ok().filter(Value::is_object);
    object.ok_or_else(|| ApiError::bad_reply("the body is not a readable JSON object"))
}

/// The version that a write is conditional on.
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
        // With a generated name, a second try would not collide. Counted first, as this may be cancelled.
        let generated = usize::from(key.name().is_empty());
        self.ledger.lock().creates_in_doubt += generated;
        let created = self.store(Call::write(Method::POST, &kind, &key, &body)).await;
        if !created.as_ref().is_err_and(ApiError::is_ambiguous) {
            let in_doubt = &mut self.ledger.lock().creates_in_doubt;
            *in_doubt = in_doubt.saturating_sub(generated);
        }
        decode(&kind, &created?)
    }

    /// Applies `edit` to a copy of `object` and, if that changes anything, writes it with a PUT.
    ///
    /// It fails with a conflict if the object has changed since it was read. Fields that `K` does not
    /// model are kept, also inside list entries, which are matched by content, `name` or `type`. For
    /// that it reads the object first, unless this context has just received it; so it needs `get` as
    /// well as `update`.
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

    /// Sends a JSON merge patch. Put `metadata.resourceVersion` in it to make it conditional.
    pub async fn patch<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.merge(object.as_object(), to_json(patch)?, None).await
    }

    /// As [`patch`](Self::patch), on the status subresource. The patch includes the key `status`.
    pub async fn patch_status<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        patch: &impl Serialize,
    ) -> Result<K, ApiError> {
        self.merge(object.as_object(), to_json(patch)?, STATUS).await
    }

    /// Deletes an object, and in the background its dependents. One that is already gone is no error.
    ///
    /// If `object` has a UID and its name has been taken by another since, it fails with a conflict.
    pub async fn delete<K: Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
    ) -> Result<(), ApiError> {
        let object = object.as_object();
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        let mut meta = object.meta().clone();
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": meta.uid}});
        match self.call(Call::write(Method::DELETE, &kind, &key, &options)).await {
            Ok(reply) if meta.uid.is_none() => {
                let reply = parse(&reply)?;
                let uid = reply["metadata"]["uid"].as_str().or(reply["details"]["uid"].as_str());
                meta.uid = uid.map(Into::into);
            }
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        self.expect(&Write { kind: &kind, meta: &meta, outcome: Outcome::Deleted });
        self.ledger.lock().written.extend(meta.uid);
        Ok(())
    }

    async fn merge<K: Object<DynamicType = D>>(
        &self,
        object: &K,
        patch: Value,
        subresource: Option<&'static str>,
    ) -> Result<K, ApiError> {
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        let call = Call { subresource, ..Call::write(Method::PATCH, &kind, &key, &patch) };
        decode(&kind, &self.store(call).await?)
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
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        let stored = self.stored_as(&kind, &key, object.meta()).await?;
        let body = carry_over(stored, &before, after);
        let call = Call { subresource, ..Call::write(Method::PUT, &kind, &key, &body) };
        decode(&kind, &self.store(call).await?)
    }

    /// The whole object at the version that `meta` names.
    async fn stored_as(
        &self,
        kind: &Kind,
        key: &Key,
        meta: &ObjectMeta,
    ) -> Result<Value, ApiError> {
        let version = version_read(meta)?;
        let is_current = |stored: &Value| stored["metadata"]["resourceVersion"] == version;
        let recalled = self.ledger.lock().recall(&self.cluster, kind, key);
        if let Some(stored) = recalled.and_then(|json| parse(&json).ok()).filter(is_current) {
            return Ok(stored);
        }
        Some(parse(&self.fetch(kind, key).await?)?).filter(is_current).ok_or_else(|| {
            let message = format!("{kind} {key:?} has been modified since it was read");
            ApiError::foreseen(409, "Conflict", message)
        })
    }

    /// Sends a write that answers with the object, and notes what the caches must come to show.
    pub(super) async fn store(&self, call: Call<'_>) -> Result<Arc<[u8]>, ApiError> {
        let kind = call.kind;
        let json: Arc<[u8]> = self.call(call).await?.into();
        let meta = metadata(&json)?;
        self.expect(&Write { kind, meta: &meta, outcome: Outcome::Stored(&json) });
        let mut ledger = self.ledger.lock();
        ledger.remember(&self.cluster, kind, Key::from(&meta), json.clone());
        ledger.written.extend(meta.resource_version);
        Ok(json)
    }

    fn expect(&self, write: &Write) {
        let lagging = self.cluster.informers().lagging(write);
        self.ledger.lock().lagging.extend(lagging);
    }
}

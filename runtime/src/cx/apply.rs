//! Server-side apply.

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use watchkeep_informer::{
    ApiError, AsObject, Key, Object,
    internal::{Kind, decode, metadata},
};

use super::{
    Addressable, Cx, Writable,
    drift::{Owned, holds},
    respelt::Wish,
    write::{STATUS, manifest, parse, to_json},
};
use crate::client::Call;

/// Holds a digest of what was last applied. Comparing fields alone would miss one that is no longer wanted.
const APPLIED: &str = "watchkeep/applied-digest";

impl<D: Clone> Cx<D> {
    /// Makes an object have the fields of `wanted`, by a forced server-side apply, and returns it.
    ///
    /// Nothing is sent if this was applied before and all of it still holds; other writers' fields do not
    /// count. It looks in an informer of `K`, and asks the server if none has the object or if a wanted
    /// `false`, `0` or `""` is absent. It keeps a digest in the annotation `watchkeep/applied-digest`.
    ///
    /// A value that the server stores in other words (`1000m` as `1`, `stringData` as `data`) seems to
    /// differ. That costs one needless apply after each change to the object, and after a restart.
    pub async fn apply_if_changed<K: Writable + Addressable<D>>(
        &self,
        wanted: &impl AsObject<K>,
    ) -> Result<K, ApiError> {
        let wanted = wanted.as_object();
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(wanted));
        let mut wanted = wanted.clone();
        let digest = digest(manifest(&kind, &wanted)?);
        let wish = Wish { field_manager: self.field_manager.clone(), digest: digest.clone() };
        wanted.meta_mut().annotations.get_or_insert_default().insert(APPLIED.into(), digest);
        let body = manifest(&kind, &wanted)?;

        if let Some(current) = self.already_applied(&kind, &key, &body, &wish).await? {
            return Ok(current);
        }
        let applied: K = self.apply(&kind, &key, &body, None).await?;
        if !holds(&body, &manifest(&kind, &applied)?, Owned::All) {
            self.cluster.0.respelt.note(wish, applied.meta());
        }
        Ok(applied)
    }

    /// The object, if applying `body` would leave it as it is.
    async fn already_applied<K: Writable>(
        &self,
        kind: &Kind,
        key: &Key,
        body: &Value,
        wish: &Wish,
    ) -> Result<Option<K>, ApiError> {
        let respelt = &self.cluster.0.respelt;
        if let Some(cached) = self.cluster.informers().cached::<K>(kind, key) {
            let current = manifest(kind, &*cached)?;
            if holds(body, &current, Owned::NOTHING) || respelt.left(wish, cached.meta()) {
                return Ok(Some(K::clone(&cached)));
            }
            if !holds(body, &current, Owned::All) {
                return Ok(None);
            }
        }
        let json = match self.fetch(kind, key).await {
            Err(error) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        let current = parse(&json)?;
        let applied = holds(body, &current, Owned::by(&self.field_manager, &current))
            || respelt.left(wish, &metadata(&json)?);
        applied.then(|| decode(kind, &json)).transpose()
    }

    /// Sets the status by a forced server-side apply, which drops this field manager's other status fields.
    ///
    /// It never conflicts, and the status of a custom resource lands even on another object that has
    /// taken the name. Where that matters, use [`update_status`](Self::update_status).
    pub async fn apply_status<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        status: &impl Serialize,
    ) -> Result<K, ApiError> {
        let object = object.as_object();
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        let metadata = json!({"name": key.name(), "uid": object.meta().uid});
        let body = manifest(&kind, &json!({"metadata": metadata, "status": to_json(status)?}))?;
        self.apply(&kind, &key, &body, STATUS).await
    }

    async fn apply<K: Object>(
        &self,
        kind: &Kind,
        key: &Key,
        body: &Value,
        subresource: Option<&'static str>,
    ) -> Result<K, ApiError> {
        let apply_as = Some(&*self.field_manager);
        let call = Call { subresource, apply_as, ..Call::write(Method::PATCH, kind, key, body) };
        decode(kind, &self.store(call).await?)
    }
}

fn digest(mut manifest: Value) -> String {
    manifest.sort_all_objects();
    crate::hex(&Sha256::digest(manifest.to_string())[..16])
}

//! Server-side apply, and when it can be skipped.
//!
//! An apply would change nothing if the manifest is the one that we applied last, and our entry in
//! `managedFields` still covers it: the server takes a field out of that entry when another writer changes it.

mod accepted;
mod drift;
mod field_set;
mod mark;
mod ownership;
mod secret;

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, AsObject, Call, Key, Kind, Object, Received, Verb};
use watchkeep_informer::{Applied, Cached};

pub(crate) use self::accepted::AcceptedApplies;
pub(super) use self::mark::Marked;
use self::{
    drift::Drift,
    field_set::{Entry, FieldSet},
};
use super::{
    Addressable, Cx, Writable,
    write::{STATUS, manifest, to_json, version_read},
};

/// An object as it is now, and which of its fields we own.
pub(super) struct Current<K> {
    pub object: K,
    /// Left empty if `applied` shows that the object is up to date.
    owned: FieldSet,
    applied: Option<Arc<Applied>>,
    /// `None` if it comes from a cache.
    pub reply: Option<Received>,
}

impl<D: Clone> Cx<D> {
    /// Makes an object have the fields of `wanted`, by a forced server-side apply, and returns it.
    ///
    /// Nothing is sent if applying would change nothing. Other writers' changes to our fields are undone,
    /// and so are their additions to what the server treats as one value, such as a selector or a Role's
    /// rules. What they add to maps and lists that merge, such as labels and containers, stays.
    ///
    /// It looks in an informer of `K` that has no transform, and asks the server if no informer would hold the
    /// object. It keeps a digest of the manifest in an annotation, `watchkeep/applied-*`, one for each field manager.
    /// A Secret's digest leaves out its values, and its `stringData` is sent as `data`.
    pub async fn apply_if_changed<K: Writable + Addressable<D>>(
        &self,
        wanted: &impl AsObject<K>,
    ) -> Result<K, ApiError> {
        let (kind, wanted) = (Kind::of::<K>(&self.dynamic), wanted.as_object());
        let (key, meta) = (kind.key(&Key::of(wanted)), wanted.meta());
        let wanted = self.prepare(&kind, &key, manifest(&kind, wanted)?, &[]);
        let current = match self.current::<K>(&kind, &key, meta, &wanted).await? {
            Some(current) if self.is_up_to_date(&kind, &wanted, &current)? => {
                return Ok(current.object);
            }
            other => other,
        };
        if let Some(current) = current {
            self.drop_old_string_data(&kind, &key, &wanted.manifest, &current.owned).await?;
        }
        Ok(self.send_apply(&kind, &key, &wanted, None).await?.object)
    }

    /// Makes a manifest ready to be compared and sent, and keeps this sync from pruning its object.
    pub(super) fn prepare(
        &self,
        kind: &Kind,
        key: &Key,
        mut manifest: Value,
        earlier_managers: &[String],
    ) -> Marked {
        self.pending().wanted.insert(self.id(kind, key), kind.resource.api_version.clone());
        secret::fold_string_data(kind, &mut manifest);
        Marked::new(kind, &self.field_manager, manifest, earlier_managers)
    }

    /// Whether applying `wanted` would change nothing.
    pub(super) fn is_up_to_date<K: Writable>(
        &self,
        kind: &Kind,
        wanted: &Marked,
        current: &Current<K>,
    ) -> Result<bool, ApiError> {
        if self.is_known_to_be_up_to_date(wanted, current.applied.as_deref()) {
            return Ok(true);
        }
        let (manager, meta) = (&self.field_manager, current.object.meta());
        let drift = self.drift(kind, wanted, current)?;
        let is_so =
            drift.is_some_and(|drift| self.sync.applies.is_expected(manager, meta, wanted, &drift));
        if let Some(applied) = current.applied.as_ref().filter(|_| is_so) {
            applied.up_to_date_for.get_or_init(|| (manager.clone(), wanted.digest.clone()));
        }
        Ok(is_so)
    }

    /// This spares a resync the comparison of fields.
    fn is_known_to_be_up_to_date(&self, wanted: &Marked, applied: Option<&Applied>) -> bool {
        let known = applied.and_then(|applied| applied.up_to_date_for.get());
        known.is_some_and(|(manager, digest)| {
            *manager == self.field_manager && *digest == wanted.digest
        })
    }

    /// With `version`, an object that exists and has another resource version is a conflict.
    pub(super) async fn send_apply<K: Writable>(
        &self,
        kind: &Kind,
        key: &Key,
        wanted: &Marked,
        version: Option<&str>,
    ) -> Result<Current<K>, ApiError> {
        let send = async |version: Option<&str>| {
            let mut manifest = wanted.manifest.clone();
            if let Some(version) = version {
                manifest["metadata"]["resourceVersion"] = version.into();
            }
            self.store(Call::new(kind, key, Verb::Apply(&manifest, &self.field_manager))).await
        };
        let reply = match send(version).await {
            Err(refusal) => {
                match self.claim_forbidden(kind, key, &wanted.manifest, version, &refusal).await? {
                    Some(claimed) => send(version.and(Some(&claimed))).await?,
                    None => return Err(refusal),
                }
            }
            Ok(reply) => reply,
        };
        let applied = self.read::<K>(reply)?;
        if !self.stores_nothing()
            && let Ok(Some(drift)) = self.drift(kind, wanted, &applied)
        {
            self.sync.applies.accept(&self.field_manager, applied.object.meta(), wanted, &drift);
        }
        Ok(applied)
    }

    /// Does what an apply alone would leave undone on an object that exists. Returns its version afterwards.
    pub(super) async fn before_apply<K: Writable>(
        &self,
        kind: &Kind,
        key: &Key,
        wanted: &Marked,
        current: &Current<K>,
        earlier_managers: &[String],
    ) -> Result<String, ApiError> {
        let mut version = version_read(current.object.meta())?.to_owned();
        if !earlier_managers.is_empty() {
            version = self.take_over(kind, key, &version, earlier_managers).await?;
        }
        let dropped =
            self.drop_old_string_data(kind, key, &wanted.manifest, &current.owned).await?;
        Ok(dropped.unwrap_or(version))
    }

    /// If the cache lags, an apply that changes nothing takes the place of a read. A Secret may need more than an apply.
    fn is_known_to_be_new(
        &self,
        kind: &Kind,
        key: &Key,
        meta: &ObjectMeta,
        manifest: &Value,
    ) -> bool {
        !secret::is_secret(kind)
            && !self.pending().has_written(&self.id(kind, key))
            && self
                .cluster
                .informers()
                .lacks(kind, key, |query| query.selects(meta, || manifest.clone()))
    }

    /// The object, from a cache if one will do. `meta` is that of `wanted`.
    pub(super) async fn current<K: Writable>(
        &self,
        kind: &Kind,
        key: &Key,
        meta: &ObjectMeta,
        wanted: &Marked,
    ) -> Result<Option<Current<K>>, ApiError> {
        if self.is_known_to_be_new(kind, key, meta, &wanted.manifest) {
            return Ok(None);
        }
        let cached = self.cluster.informers().cached::<K>(kind, key);
        let is_stale = |object: &K| self.pending().outdates(&self.id(kind, key), object.meta());
        if let Some(Cached { object, applied, .. }) = cached.filter(|c| !is_stale(&c.object)) {
            let is_up_to_date = self.is_known_to_be_up_to_date(wanted, applied.as_deref());
            let entries =
                applied.as_ref().filter(|_| !is_up_to_date).and_then(|a| a.entries.decode().ok());
            let owned = FieldSet::applied_by(&self.field_manager, entries.unwrap_or_default());
            // The cache keeps our `managedFields` entry only if our mark is there. Migrating `stringData` needs it.
            if is_up_to_date || !(owned.is_leaf() && secret::is_secret(kind)) {
                return Ok(Some(Current {
                    object: K::clone(&object),
                    owned,
                    applied,
                    reply: None,
                }));
            }
        }
        self.current_on_server(kind, key).await
    }

    pub(super) async fn current_on_server<K: Writable>(
        &self,
        kind: &Kind,
        key: &Key,
    ) -> Result<Option<Current<K>>, ApiError> {
        match self.fetch(kind, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => self.read(reply?).map(Some),
        }
    }

    fn read<K: Object>(&self, reply: Received) -> Result<Current<K>, ApiError> {
        let owned = FieldSet::applied_by(&self.field_manager, Entry::all_of(&reply));
        Ok(Current { object: reply.decode()?, owned, applied: None, reply: Some(reply) })
    }

    /// The object as this sync has just received it, or else as the server has it.
    async fn last_reply_or_fetch(&self, kind: &Kind, key: &Key) -> Result<Received, ApiError> {
        self.fetch(kind, key).await
    }

    /// Returns `None` if the object's mark shows that `wanted` is not the manifest that was applied last.
    fn drift<K: Writable>(
        &self,
        kind: &Kind,
        wanted: &Marked,
        current: &Current<K>,
    ) -> Result<Option<Drift>, ApiError> {
        if !wanted.is_on(current.object.meta()) {
            return Ok(None);
        }
        let object = manifest(kind, &current.object)?;
        Ok(Some(Drift::between(kind, &wanted.manifest, &object, &current.owned)))
    }

    /// Removes obsolete keys that we once applied as `stringData`. Nobody owns them in `data`, so no apply would.
    ///
    /// Returns the new resource version, if it wrote.
    async fn drop_old_string_data(
        &self,
        kind: &Kind,
        key: &Key,
        wanted: &Value,
        owned: &FieldSet,
    ) -> Result<Option<String>, ApiError> {
        if !secret::was_applied_as_string_data(kind, owned) {
            return Ok(None);
        }
        let reply = self.last_reply_or_fetch(kind, key).await?;
        let (stored, entries) = (reply.whole()?, Entry::all_of(&reply));
        let Some(patch) = secret::removal(&self.field_manager, wanted, &stored, &entries) else {
            return Ok(None);
        };
        let patched = self.store(Call::new(kind, key, Verb::MergePatch(&patch))).await?;
        Ok(patched.metadata()?.resource_version)
    }

    /// Sets the status by a forced server-side apply. It removes the fields that this field manager no longer sends.
    ///
    /// It never conflicts. For a custom resource it even writes to a new object that has replaced `object` under the
    /// same name. Where that matters, use [`update_status`](Self::update_status).
    pub async fn apply_status<K: Object + Addressable<D>>(
        &self,
        object: &impl AsObject<K>,
        status: &impl Serialize,
    ) -> Result<K, ApiError> {
        let object = object.as_object();
        let (kind, key) = (Kind::of::<K>(&self.dynamic), Key::of(object));
        let metadata = json!({"name": key.name(), "uid": object.meta().uid});
        let body = manifest(&kind, &json!({"metadata": metadata, "status": to_json(status)?}))?;
        let apply = Verb::Apply(&body, &self.field_manager);
        self.store(Call::new(&kind, &key, apply).on(STATUS)).await?.decode()
    }
}

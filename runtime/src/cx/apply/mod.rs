//! Server-side apply, and when it can be skipped.
//!
//! An apply would change nothing if the manifest is the one that we applied last, and our entry in
//! `managedFields` still covers it: the server takes a field out of that entry when another writer changes it.

mod accepted;
mod built_in;
mod change;
mod conflicts;
mod drift;
mod field_set;
mod fights;
mod mark;
mod merged;
mod ownership;
mod secret;
mod unions;
mod wanted;

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde_json::Value;
use watchkeep_client::{ApiError, AsObject, Call, CallVerb, Key, Kind, Object, Received};

pub(crate) use self::{accepted::AcceptedApplies, fights::Fight};
use self::{
    drift::Drift,
    field_set::{Entry, FieldSet},
    mark::Marked,
};
pub(super) use self::{
    mark::annotation_name,
    wanted::{Initial, Wanted},
};
use super::{Action, Addressable, Cx, Writable, json::manifest};
use crate::caches::{Applied, OWNER_LABEL, lacks};

/// No object has this resource version, so an apply that names it can only create.
pub(crate) const ONLY_CREATE: &str = "1";

/// How often an object is applied while other writers keep changing it.
pub(super) const ATTEMPTS: usize = 4;

/// An object as it is now, and which of its fields we own.
pub(super) struct Current<K> {
    pub object: K,
    /// Left empty if `applied` shows that the object is up to date.
    owned: FieldSet,
    applied: Option<Arc<Applied>>,
}

impl<K> Current<K> {
    pub fn has_our_fields(&self) -> bool {
        !self.owned.is_leaf()
    }
}

/// Whether one of `managers` wrote the object's owner reference, or the label that stands for one.
pub(super) fn has_named_the_owner(managers: &[&str], object: &Received) -> bool {
    let entries = Entry::all_of(object);
    let ours = entries.iter().filter(|entry| managers.contains(&&*entry.manager));
    ours.filter_map(|entry| entry.fields.field("metadata")).any(|metadata| {
        let label = metadata.field("labels").and_then(|labels| labels.field(OWNER_LABEL));
        metadata.field("ownerReferences").or(label).is_some()
    })
}

/// # Other writes: apply
impl<D: Clone> Cx<D> {
    /// Makes an object have the fields of `wanted`, by a forced server-side apply, and returns it.
    ///
    /// Nothing is sent if applying would change nothing. Other writers' changes to our fields are undone,
    /// and so are their additions to what the server treats as one value, such as a selector or a Role's
    /// rules. What they add to maps and lists that merge, such as labels and containers, stays, unless the
    /// server would refuse our fields beside it.
    ///
    /// If another writer keeps undoing the same fields, a sync repairs them only once in 3 s. In between, this returns
    /// the object as it is, and the key is synced again.
    ///
    /// A field that leaves the manifest leaves the object. The exception is `spec.replicas` of a kind that can be
    /// scaled, which keeps its value for an autoscaler to change.
    ///
    /// It looks in an informer of `K` that has no transform, and asks the server if no informer would hold the
    /// object, or two disagree. It keeps a digest of the manifest in an annotation, `watchkeep/applied-*`, one for each
    /// field manager.
    /// A Secret's digest leaves out its values, and its `stringData` is sent as `data`.
    pub async fn apply_if_changed<K: Writable + Addressable<D>>(
        &self,
        wanted: &impl AsObject<K>,
    ) -> Result<K, ApiError> {
        let (kind, wanted) = (Kind::of::<K>(&self.dynamic), wanted.as_object());
        let (key, meta, manifest) =
            (kind.key(&Key::of(wanted)), wanted.meta(), manifest(&kind, wanted)?);
        let wanted = self.prepare(kind, key, manifest, &[]);
        let (mut current, mut attempts) = (self.current::<K>(&wanted, meta).await?, 1..ATTEMPTS);
        let (action, stored) = loop {
            let written = match current {
                Some(stored) if self.is_up_to_date(&wanted, &stored)? => {
                    Ok((Action::Skipped, stored))
                }
                Some(stored) => {
                    self.change_unless_fought_over(&wanted, &stored).await.map(|changed| {
                        match changed {
                            Some(changed) => (self.effect(&stored, &changed), changed),
                            None => (Action::Skipped, stored),
                        }
                    })
                }
                None => self.create_wanted(&wanted).await.map(|created| (Action::Created, created)),
            };
            match written {
                Err(error) if Wanted::lost_a_race(&error) && attempts.next().is_some() => {}
                written => break written?,
            }
            current = self.current_on_server(&wanted).await?;
        };
        self.note_outcome(&wanted.kind, &wanted.key, action);
        Ok(stored.object)
    }

    /// Makes a manifest ready to be compared and sent, and keeps this sync from pruning its object.
    pub(super) fn prepare(
        &self,
        kind: Kind,
        key: Key,
        manifest: Value,
        earlier_managers: &[String],
    ) -> Wanted {
        self.pending().wanted.insert(self.id(&kind, &key), kind.resource.api_version.clone());
        Wanted::new(kind, key, &self.field_manager, manifest, earlier_managers)
    }

    /// The server may find that an apply changes nothing.
    pub(super) fn effect<K: Object>(&self, before: &Current<K>, after: &Current<K>) -> Action {
        let is_same = before.object.meta().resource_version == after.object.meta().resource_version;
        if is_same && !self.stores_nothing() { Action::Skipped } else { Action::Changed }
    }

    /// Whether applying `wanted` would change nothing.
    pub(super) fn is_up_to_date<K: Writable>(
        &self,
        Wanted { kind, marked: wanted, .. }: &Wanted,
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

    /// Creates the object, and fails if it exists.
    pub(super) async fn create_wanted<K: Writable>(
        &self,
        wanted: &Wanted,
    ) -> Result<Current<K>, ApiError> {
        let (Wanted { kind, key, .. }, applies) = (wanted, &self.sync.applies);
        let mut manifest = wanted
            .initial
            .as_ref()
            .map_or(&wanted.marked.manifest, |initial| &initial.manifest)
            .clone();
        let inherited = applies.left_to_successor(&self.id(kind, key));
        if let Some(inherited) =
            inherited.filter(|_| wanted.marked.manifest["spec"]["replicas"].is_null())
        {
            manifest["spec"]["replicas"] = inherited["spec"]["replicas"].clone();
        }
        let created = match wanted.initial {
            // What a create has written is not the apply's, so no later apply removes it.
            Some(_) => {
                self.read(self.write(Call::new(kind, key, CallVerb::Create(&manifest))).await?)?
            }
            None => self.send_apply(wanted, manifest, Some(ONLY_CREATE)).await?,
        };
        applies.leave_to_successor(self.id(kind, key), None);
        Ok(created)
    }

    /// With `version`, an object that exists and has another resource version is a conflict.
    async fn send_apply<K: Writable>(
        &self,
        wanted: &Wanted,
        mut manifest: Value,
        version: Option<&str>,
    ) -> Result<Current<K>, ApiError> {
        let Wanted { kind, key, marked, .. } = wanted;
        // A version that the author has put in the manifest is their own precondition.
        if let Some(version) =
            version.filter(|_| wanted.is_child || manifest["metadata"]["resourceVersion"].is_null())
        {
            manifest["metadata"]["resourceVersion"] = version.into();
        }
        let applied = self.read::<K>(
            self.write(Call::new(kind, key, CallVerb::Apply(&manifest, &self.field_manager)))
                .await?,
        )?;
        if !self.stores_nothing()
            && let Ok(Some(drift)) = self.drift(kind, marked, &applied)
        {
            self.sync.applies.accept(&self.field_manager, applied.object.meta(), marked, &drift);
        }
        Ok(applied)
    }

    /// If the cache lags, a create that fails takes the place of a read.
    fn is_known_to_be_new(
        &self,
        Wanted { kind, key, marked, .. }: &Wanted,
        meta: &ObjectMeta,
    ) -> bool {
        !self.pending().has_written(&self.id(kind, key))
            && lacks(self.cluster.factory(), kind, key, |query| {
                query.selects(meta, || marked.manifest.clone())
            })
    }

    /// The object, from a cache if one will do. `meta` is that of `wanted`.
    pub(super) async fn current<K: Writable>(
        &self,
        wanted: &Wanted,
        meta: &ObjectMeta,
    ) -> Result<Option<Current<K>>, ApiError> {
        let Wanted { kind, key, marked, .. } = wanted;
        self.check_may_apply(kind, key).await?;
        if self.is_known_to_be_new(wanted, meta) {
            return Ok(None);
        }
        let cached = Applied::cached::<K>(self.cluster.factory(), kind, key);
        let is_stale = |object: &K| self.pending().outdates(&self.id(kind, key), object.meta());
        if let Some((object, applied)) = cached.filter(|(object, _)| !is_stale(object)) {
            let (manager, applies) = (&self.field_manager, &self.sync.applies);
            // This spares the sync that follows an apply the comparison of fields.
            if let Some(applied) = applied.as_ref().filter(|it| it.up_to_date_for.get().is_none())
                && applies.has_accepted(manager, object.meta(), marked)
            {
                applied.up_to_date_for.get_or_init(|| (manager.clone(), marked.digest.clone()));
            }
            let is_up_to_date = self.is_known_to_be_up_to_date(marked, applied.as_deref());
            let entries = applied.as_ref().filter(|_| !is_up_to_date);
            let entries = entries.and_then(|applied| applied.entries.unpack().decode().ok());
            let owned = FieldSet::applied_by(&self.field_manager, entries.unwrap_or_default());
            // The cache keeps our `managedFields` entry only if our mark is there.
            if is_up_to_date || !owned.is_leaf() {
                return Ok(Some(Current { object: K::clone(&object), owned, applied }));
            }
        }
        self.current_on_server(wanted).await
    }

    pub(super) async fn current_on_server<K: Writable>(
        &self,
        Wanted { kind, key, .. }: &Wanted,
    ) -> Result<Option<Current<K>>, ApiError> {
        match self.fetch(kind, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => self.read(reply?).map(Some),
        }
    }

    fn read<K: Object>(&self, reply: Received) -> Result<Current<K>, ApiError> {
        let owned = FieldSet::applied_by(&self.field_manager, Entry::all_of(&reply));
        Ok(Current { object: reply.decode()?, owned, applied: None })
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
}

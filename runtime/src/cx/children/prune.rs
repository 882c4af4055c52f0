//! Deletes the children that are no longer wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use kube::core::{
    ObjectMeta,
    params::{DeleteParams, Preconditions, PropagationPolicy},
};
use watchkeep_client::{ApiError, Key, Kind, Object};
use watchkeep_informer::{CacheError, Informer, Listing, untyped::AnyInformer};

use super::{
    Children,
    owner::{Standing, is_made_by},
};
use crate::{
    CleanUp, Result,
    caches::{OWNER_LABEL, owned_by},
    cx::{Action, apply::has_named_the_owner},
};

/// For an object that no informer may have, and so no event may tell of.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// Deleting needs only the metadata, so this includes the objects that cannot be decoded.
pub(super) fn metadata_of<K: Object>(listed: Listing<K>) -> Vec<ObjectMeta> {
    let mut all = Vec::from_iter(listed.gaps().iter().filter_map(|gap| match gap {
        CacheError::Unreadable(child) => Some(child.metadata().clone()),
        _ => None,
    }));
    all.extend(listed.readable().iter().map(|child| child.meta().clone()));
    all
}

impl Children {
    /// Spares a child from this sync's [`prune`](Self::prune) of `informer`, without applying it.
    pub fn keep<K: Object>(&self, informer: &Informer<K>, key: &Key) {
        let informer = AnyInformer::of(informer);
        let kind = informer.kind();
        self.cx.pending().wanted.insert(self.cx.id(kind, key), kind.resource.api_version.clone());
    }

    /// Deletes the children in `informer` that this controller has made for the owner, and that this sync has not
    /// applied, kept or otherwise written. [`Cx::outcomes`](crate::Cx::outcomes) tells which.
    ///
    /// Those of a manager that it [takes over from](Self::takes_over_from) count too. Those of other controllers, and
    /// objects that only have a copy of a child's labels and annotations, do not.
    ///
    /// It deletes nothing and fails if an apply of a child has failed in this sync, if the cache has not been filled, or
    /// if one of the owner's children in it cannot be decoded. An object that has another UID or owner by now is spared.
    /// A kind that is not served has nothing to prune.
    pub async fn prune<K: Object>(&self, informer: &Informer<K>) -> Result<()> {
        let any = AnyInformer::of(informer);
        let kind = any.kind();
        self.check_may_prune(kind)?;
        if informer.status().is_kind_missing() {
            return Ok(());
        }
        for child in self.cached(informer)?.values() {
            // The sync may end while a task that it has spawned is pruning.
            self.check_may_prune(kind)?;
            if !self.is_spared(kind, child.meta(), false) {
                self.delete_if_ours(kind, child.meta(), false).await?;
            }
        }
        match self.cx.cluster.0.child_label.is_required_by(any.query()) {
            true => self.prune_unlabelled(informer, kind).await,
            false => Ok(()),
        }
    }

    async fn prune_unlabelled<K: Object>(&self, informer: &Informer<K>, kind: &Kind) -> Result<()> {
        let (cluster, name) = (&self.cx.cluster.0, self.owner.full_name());
        let (unlabelled, owner) = (
            self.cx.sync.applies.unlabelled(informer, &self.owner.kind),
            [self.owner_uid()?, &name],
        );
        for key in unlabelled.of(&cluster.client, &cluster.child_label.absent, owner).await? {
            if self.cx.pending().wanted.contains_key(&self.cx.id(kind, &key)) {
                continue;
            }
            let child = match self.cx.as_program().fetch(kind, &key).await {
                Err(error) if error.is_not_found() => None,
                reply => Some(reply?.metadata()?),
            };
            self.check_may_prune(kind)?;
            match child {
                Some(child) if self.is_spared(kind, &child, false) => continue,
                Some(child) => _ = self.delete_if_ours(kind, &child, false).await?,
                None => {}
            }
            if !self.cx.stores_nothing() {
                unlabelled.forget(&key, owner);
            }
        }
        Ok(())
    }

    /// The cached objects that name the owner.
    pub(super) fn cached<K: Object>(
        &self,
        informer: &Informer<K>,
    ) -> Result<BTreeMap<Key, Arc<K>>> {
        let mut children = owned_by(informer, self.owner_uid()?).complete()?;
        children.extend(owned_by(informer, &self.owner.full_name()).complete()?);
        Ok(children.into_iter().map(|child| (Key::of(&child), child)).collect())
    }

    pub(super) fn is_spared(&self, kind: &Kind, child: &ObjectMeta, is_clean_up: bool) -> bool {
        let (id, pending) = (self.cx.id(kind, &child.into()), self.cx.pending());
        pending.wanted.contains_key(&id) || (pending.has_written(&id) && !is_clean_up)
    }

    pub(super) fn check_may_prune(&self, kind: &impl Display) -> Result<()> {
        let pending = self.cx.pending();
        if pending.is_outside_a_sync {
            return Err(format!(
                "not pruning {kind}: only a running sync knows which children it wants"
            )
            .into());
        }
        if pending.unfinished_applies > 0 {
            return Err(format!("not pruning {kind}, as an apply has failed or not ended").into());
        }
        Ok(())
    }

    /// Deletes all the children that this controller [holds by label](Self::held_by_label), as the owner's
    /// [clean-up](crate::Cx::with_clean_up). It is done once none is left, or the kind is no longer served.
    ///
    /// It lists them from the server, wherever `informer` watches, since a cache could miss the newest. It spares a
    /// child that this sync has applied or kept under another API version.
    pub async fn remove_all<K: Object>(&self, informer: &Informer<K>) -> Result<CleanUp> {
        let any = AnyInformer::of(informer);
        let (kind, mut remaining) = (any.kind(), BTreeSet::new());
        let has_moved = |child: &ObjectMeta| {
            let pending = self.cx.pending();
            let version = pending.wanted.get(&self.cx.id(kind, &child.into()));
            version.is_some_and(|version| *version != kind.resource.api_version)
        };
        for child in self.list_labelled(informer, OWNER_LABEL).await? {
            if !has_moved(&child) && self.delete_if_ours(kind, &child, true).await? {
                remaining.insert(child.uid);
            }
        }
        let is_done = remaining.is_empty()
            || !self
                .list_labelled(informer, OWNER_LABEL)
                .await?
                .iter()
                .any(|child| remaining.contains(&child.uid));
        Ok(if is_done { CleanUp::Done } else { CleanUp::After(LOOK_AGAIN) })
    }

    /// The objects on the server whose `label` has the owner's UID. A tenant need not be able to list them.
    pub(super) async fn list_labelled<K: Object>(
        &self,
        informer: &Informer<K>,
        label: &str,
    ) -> Result<Vec<ObjectMeta>> {
        let (cx, any) = (self.cx.as_program(), AnyInformer::of(informer));
        let kind = any.kind();
        // After a restore from a backup, the label still has the UID that the owner had before.
        let restored = metadata_of(owned_by(informer, &self.owner.full_name()));
        let earlier =
            restored.iter().filter_map(|child| Some(&**child.labels.as_ref()?.get(label)?));
        let mut children = Vec::new();
        for uid in BTreeSet::from_iter(earlier.chain([self.owner_uid()?])) {
            for query in any.queries() {
                let is_narrowed = cx.cluster.0.child_label.is_required_by(&query);
                let query = if is_narrowed { query.by_name_alone() } else { query };
                let query = query.labels(format!("{label}={uid}").parse()?);
                match cx.list_kind::<K>(kind, &query).await {
                    Err(error)
                        if error.code() == Some(404)
                            && !cx.cluster.0.client.serves(kind, None).await? =>
                    {
                        return Ok(Vec::new());
                    }
                    listed => children.extend(metadata_of(listed?)),
                }
            }
        }
        Ok(children)
    }

    /// Deletes the object that was `seen`, if it is still our child. Returns whether it is.
    pub(super) async fn delete_if_ours(
        &self,
        kind: &Kind,
        seen: &ObjectMeta,
        is_clean_up: bool,
    ) -> Result<bool, ApiError> {
        let delete = async |child: &ObjectMeta| {
            if child.uid != seen.uid || !self.may_delete(kind, child, is_clean_up).await? {
                return Ok(false);
            }
            if child.deletion_timestamp.is_none() {
                self.delete_unchanged(kind, child, None).await?;
                self.report(kind, &child.into(), Action::Deleted);
                self.cx.note_outcome(kind, &child.into(), Action::Deleted);
            }
            Ok::<_, ApiError>(true)
        };
        let outcome = match delete(seen).await {
            Err(conflict) if conflict.is_conflict() => {
                match self.cx.fetch(kind, &seen.into()).await {
                    Ok(now) => delete(&now.metadata()?).await,
                    Err(error) => Err(error),
                }
            }
            outcome => outcome,
        };
        // Anyone can put an owner's name on an object of their own, which must not block another tenant's prunes.
        let is_foreign = |error: &ApiError| {
            let standing = self.owner.standing(&self.controllers(), kind, seen);
            self.cx.user.is_some()
                && error.code() == Some(403)
                && !matches!(standing, Standing::Ours)
        };
        outcome.or_else(|error| {
            if error.is_not_found() || is_foreign(&error) { Ok(false) } else { Err(error) }
        })
    }

    async fn may_delete(
        &self,
        kind: &Kind,
        child: &ObjectMeta,
        is_clean_up: bool,
    ) -> Result<bool, ApiError> {
        match self.owner.standing(&self.controllers(), kind, child) {
            Standing::Ours => self.has_made(kind, child).await,
            // As for an adoption, only the server knows whether the name is still this owner's.
            Standing::MadeForThisName => Ok(self
                .owner_on_server()
                .await?
                .is_some_and(|owner| is_clean_up || owner.deletion_timestamp.is_none())),
            Standing::Orphan { .. } | Standing::Anothers(_) => Ok(false),
        }
    }

    /// A child that was made by another call or program has no annotation, but `managedFields` shows who named its owner.
    async fn has_made(&self, kind: &Kind, child: &ObjectMeta) -> Result<bool, ApiError> {
        let (cx, managers) = (&self.cx, self.controllers());
        if let Some(is_ours) = is_made_by(&managers, kind, child) {
            return Ok(is_ours);
        }
        let question = (child.uid.clone().unwrap_or_default(), managers.join("\n").into());
        if cx.sync.applies.is_known_as_anothers(&question) {
            return Ok(false);
        }
        let stored = cx
            .fetch_at(kind, &child.into(), child.resource_version.as_deref().unwrap_or_default())
            .await?;
        // A transform may have hidden the annotation.
        let is_ours = is_made_by(&managers, kind, &stored.metadata()?)
            .unwrap_or_else(|| has_named_the_owner(&managers, &stored));
        if !is_ours {
            cx.sync.applies.know_as_anothers(question);
        }
        Ok(is_ours)
    }

    pub(super) async fn delete_unchanged(
        &self,
        kind: &Kind,
        child: &ObjectMeta,
        propagation_policy: Option<PropagationPolicy>,
    ) -> Result<(), ApiError> {
        let (uid, resource_version) = (child.uid.clone(), child.resource_version.clone());
        let options = DeleteParams { propagation_policy, ..DeleteParams::default() };
        self.cx
            .remove(kind, child, options.preconditions(Preconditions { uid, resource_version }))
            .await
    }
}

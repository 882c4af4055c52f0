//! Deletes the children by manifest that are no longer wanted, of all kinds, in reverse order.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::Namespace,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::{DynamicObject, ObjectMeta};
use watchkeep_client::{Kind, Query};
use watchkeep_informer::{
    Informer,
    untyped::{AnyInformer, Factory},
};

use super::{
    Children,
    prune::{LOOK_AGAIN, metadata_of},
};
use crate::{
    CleanUp, Result,
    caches::owned_by,
    cx::inventory::{GroupKind, Stage},
    status::Health,
};

/// What a prune has left of one kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Left {
    Nothing,
    Spared,
    /// Some that it has deleted are held by finalizers.
    Terminating,
}

impl Children {
    /// As [`prune`](Self::prune), for the children that were applied as `DynamicObject`s, of every kind that the owner has had.
    ///
    /// It deletes in the reverse order of [`apply_all`](Self::apply_all), and goes on to the next stage only when those
    /// of the last are gone, in a later sync if need be. A Namespace that still has the owner or a child in it is
    /// [released](Self::release) instead, and so is a CRD that still has objects.
    pub async fn prune_all(&self) -> Result<()> {
        self.prune_kinds(false).await.map(drop)
    }

    /// Deletes all those children, in the same way, as the owner's [clean-up](crate::Cx::with_clean_up).
    ///
    /// It asks the server for them, and is done once none is left. An owner that is deleted with `--cascade=orphan`
    /// leaves those that have an owner reference.
    pub async fn clean_up(&self) -> Result<CleanUp> {
        let orphans = self.finalizer.is_none() && self.owner.has_finalizer("orphan");
        let is_done = orphans || self.prune_kinds(true).await?;
        Ok(if is_done { CleanUp::Done } else { CleanUp::After(LOOK_AGAIN) })
    }

    /// Returns whether all that it has deleted is gone.
    async fn prune_kinds(&self, is_clean_up: bool) -> Result<bool> {
        self.check_may_prune(&"the children")?;
        let recorded = match self.recorded_kinds().filter(|_| !is_clean_up) {
            Some(recorded) => recorded,
            None => self.edit_recorded_kinds(|_| {}).await?,
        };
        let mut stages = BTreeMap::<Stage, Vec<_>>::new();
        for name in &recorded | &self.cached_kinds()? {
            stages.entry(name.stage()).or_default().push(name);
        }
        let mut kinds = BTreeSet::from_iter(stages.values().flatten().cloned());
        let mut is_done = true;
        for stage in stages.values().rev() {
            for name in stage {
                match self.prune_kind(name, is_clean_up).await? {
                    Left::Nothing => _ = kinds.remove(name),
                    Left::Terminating => is_done = false,
                    Left::Spared => {}
                }
            }
            if !is_done {
                break;
            }
        }
        if kinds != recorded && !self.owner.is_terminating {
            let emptied = &recorded - &kinds;
            self.edit_recorded_kinds(|stored| *stored = &(&*stored - &emptied) | &kinds).await?;
        }
        Ok(is_done)
    }

    /// The kinds of which a running watch shows a child. `kubectl replace` removes the owner's record of them.
    fn cached_kinds(&self) -> Result<BTreeSet<GroupKind>> {
        let (informers, labelled) = (self.cx.cluster.informers(), self.labelled()?);
        let watches = self.cx.cluster.factory().all().into_iter();
        let has_child = |watch: &AnyInformer| {
            let same =
                Factory::discovered(informers, watch.kind().clone()).matching(labelled.clone());
            !owned_by(&same.start(), &self.owner.full_name()).readable().is_empty()
        };
        let with_children = watches.filter(|watch| *watch.query() == labelled).filter(has_child);
        Ok(with_children.map(|watch| GroupKind::of(&watch.kind().resource)).collect())
    }

    async fn prune_kind(&self, name: &GroupKind, is_clean_up: bool) -> Result<Left> {
        let applied = self.inventory(|known| known.applied.get(name).cloned());
        // Its watch stays, so a child that the cache has yet to show brings the key back.
        if let Some(informer) = applied.filter(|_| !is_clean_up) {
            let children = self.cached(&informer)?;
            let children = Vec::from_iter(children.values().map(|child| &child.metadata));
            return Ok(self.delete_children(&informer, children, false).await?.max(Left::Spared));
        }
        // A kind that is not served may come back with its objects, so it stays on the record.
        let Some(kind) = self.cx.cluster.0.client.find_kind(&name.group, None, &name.kind).await?
        else {
            return Ok(Left::Spared);
        };
        let informer = self.watch(&kind).await?;
        let children = self.list_labelled(&informer, &self.label()).await?;
        self.delete_children(&informer, children.iter().collect(), is_clean_up).await
    }

    async fn delete_children(
        &self,
        informer: &Informer<DynamicObject>,
        children: Vec<&ObjectMeta>,
        is_clean_up: bool,
    ) -> Result<Left> {
        let any = AnyInformer::of(informer);
        let (kind, mut left, mut deleted) = (any.kind(), Left::Nothing, BTreeSet::new());
        // With references, a child that has lost its own during the clean-up was orphaned on purpose.
        let takes_orphans = is_clean_up && self.finalizer.is_some();
        for child in children {
            self.check_may_prune(kind)?;
            if self.is_spared(kind, child, is_clean_up) {
                left = Left::Spared;
            } else if self.would_destroy_others(kind, child).await? {
                self.hand_over(kind, &child.into(), None).await?;
                self.report_kept(kind, &child.into());
            } else if self.delete_if_ours(kind, child, takes_orphans).await? {
                deleted.insert(&child.uid);
            }
        }
        if !deleted.is_empty() && !self.cx.stores_nothing() {
            for child in self.list_labelled(informer, &self.label()).await? {
                if deleted.contains(&child.uid) {
                    left = Left::Terminating;
                    self.cx.note_health(kind, &child, || Health::Terminating);
                }
            }
        }
        Ok(left)
    }

    /// Whether `child` is a Namespace with the owner or a child of this controller in it, or a CRD that has objects.
    ///
    /// The owner's own unwanted children have gone in earlier stages.
    async fn would_destroy_others(&self, kind: &Kind, child: &ObjectMeta) -> Result<bool> {
        let is_crd = kind.same_objects(&Kind::of::<CustomResourceDefinition>(&()));
        if !(is_crd || kind.same_objects(&Kind::of::<Namespace>(&())))
            || child.deletion_timestamp.is_some()
            || !self.is_ours_to_delete(kind, child)
        {
            return Ok(false);
        }
        let (cx, name) = (self.cx.as_program(), child.name.as_deref().unwrap_or_default());
        if is_crd {
            let served = cx.cluster.0.client.served_kinds().await?;
            // A CRD that serves no version may still have objects stored.
            let Some(mut defined) = served.into_iter().find(|kind| kind.to_string() == name) else {
                return Ok(true);
            };
            defined.metadata_only = true;
            let objects =
                cx.list_kind::<DynamicObject>(&defined, &Query::all().cluster_wide()).await?;
            return Ok(!metadata_of(objects).is_empty());
        }
        // Neither the owner nor a child that this sync has released need have the label.
        let namespace = cx.id(kind, &child.into());
        let has_owner = self.owner.key.namespace() == Some(name) && self.is_cached_in(&cx.cluster);
        if has_owner || cx.pending().wanted.keys().any(|object| object.is_inside(&namespace)) {
            return Ok(true);
        }
        self.search_namespace(name).await
    }
}

//! Deletes the children that are no longer wanted.

use std::time::Duration;

use kube::core::{
    ObjectMeta,
    params::{DeleteParams, Preconditions},
};
use watchkeep_client::{ApiError, Key, Kind, Object};
use watchkeep_informer::{AnyInformer, CacheError, Informer, OWNER_LABEL};

use super::Children;
use crate::{CleanUp, Result};

/// A child's delete event comes sooner, unless the child has left its informer.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

impl Children {
    /// Spares a child from this sync's [`prune`](Self::prune) of `informer`, without applying it.
    pub fn keep<K: Object>(&self, informer: &Informer<K>, key: &Key) {
        let informer = informer.as_any();
        let kind = informer.kind();
        self.cx.pending().wanted.insert(self.cx.id(kind, key), kind.resource.api_version.clone());
    }

    /// Deletes the owner's children in `informer` that this sync has not applied, kept or otherwise written.
    ///
    /// It deletes nothing and fails if an apply of a child has failed in this sync, if the cache has not been filled, or
    /// if one of the owner's children in it cannot be decoded. An object that has another UID or owner by now is spared.
    /// If other controllers make children of this kind for the same owner, give the informer a selector for yours.
    pub async fn prune<K: Object>(&self, informer: &Informer<K>) -> Result<()> {
        let (cx, any) = (&self.cx, informer.as_any());
        let kind = any.kind();
        if cx.pending().is_outside_a_sync {
            return Err(format!(
                "not pruning {kind}: only a running sync knows which children it wants"
            )
            .into());
        }
        if cx.pending().unfinished_applies > 0 {
            return Err(format!("not pruning {kind}, as an apply has failed or not ended").into());
        }
        for child in informer.owned_by(self.owner_uid()?).complete()? {
            let key = Key::of(&child);
            let is_spared = {
                let pending = cx.pending();
                pending.wanted.contains_key(&cx.id(kind, &key))
                    || pending.has_written(&cx.id(kind, &key))
            };
            if !is_spared {
                self.delete_if_ours(kind, child.meta()).await?;
            }
        }
        Ok(())
    }

    /// Deletes all the children that are [held by label](Self::held_by_label), as the owner's
    /// [clean-up](crate::Cx::with_clean_up). It is done once none is left.
    ///
    /// It lists them from the server, wherever `informer` watches, since a cache could miss the newest.
    pub async fn remove_all<K: Object>(&self, informer: &Informer<K>) -> Result<CleanUp> {
        let informer = informer.as_any();
        let children = self.list_labelled::<K>(&informer).await?;
        for child in &children {
            self.delete_if_ours(informer.kind(), child).await?;
        }
        let is_done = children.is_empty() || self.list_labelled::<K>(&informer).await?.is_empty();
        Ok(if is_done { CleanUp::Done } else { CleanUp::After(LOOK_AGAIN) })
    }

    async fn list_labelled<K: Object>(&self, informer: &AnyInformer) -> Result<Vec<ObjectMeta>> {
        let ours = format!("{OWNER_LABEL}={}", self.owner_uid()?);
        let mut children = Vec::new();
        for query in informer.queries() {
            let (informers, query) = (self.cx.cluster.informers(), query.labels(ours.parse()?));
            let listed = informers.list_uncached::<K>(informer.kind(), &query).await;
            let listed = self.cx.obey_retry_after(listed)?;
            // Deleting needs only the metadata, so a child that cannot be decoded holds nothing up.
            children.extend(listed.gaps().iter().filter_map(|gap| match gap {
                CacheError::Unreadable(child) => Some(child.metadata().clone()),
                _ => None,
            }));
            children.extend(listed.readable().iter().map(|child| child.meta().clone()));
        }
        children.retain(|child| self.owner.owns(child));
        Ok(children)
    }

    /// Deletes the object that was `seen`, unless it has left its owner since.
    pub(super) async fn delete_if_ours(
        &self,
        kind: &Kind,
        seen: &ObjectMeta,
    ) -> Result<(), ApiError> {
        let delete = async |child: &ObjectMeta| {
            if !self.owner.owns(child)
                || child.deletion_timestamp.is_some()
                || child.uid != seen.uid
            {
                return Ok(());
            }
            let (uid, resource_version) = (child.uid.clone(), child.resource_version.clone());
            let unchanged =
                DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            self.cx.remove(kind, child, unchanged).await
        };
        match delete(seen).await {
            Err(conflict) if conflict.is_conflict() => {
                match self.cx.fetch(kind, &seen.into()).await {
                    Err(error) if error.is_not_found() => Ok(()),
                    now => delete(&now?.metadata()?).await,
                }
            }
            outcome => outcome,
        }
    }
}

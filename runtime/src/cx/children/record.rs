//! Keeps the kinds of an owner's children in an annotation on the owner, so that a prune finds them after a restart.
//!
//! A kind is added before its first child is written, and removed only once the server has no child of it.

use std::collections::BTreeSet;

use serde_json::json;
use watchkeep_client::ApiError;

use super::{Children, owner::KINDS_ANNOTATION_PREFIX};
use crate::{
    Result,
    cx::{
        apply::{ATTEMPTS, annotation_name},
        inventory::{GroupKind, Inventory},
        send::version_read,
    },
};

impl Children {
    /// Each controller has one for each cluster.
    fn annotation(&self) -> String {
        let cluster = &self.cx.cluster.informers().options().cluster_name;
        annotation_name(KINDS_ANNOTATION_PREFIX, &format!("{}\n{cluster}", self.cx.sync.controller))
    }

    /// Outside a sync it is always empty, as nothing would end what it holds.
    pub(super) fn inventory<T>(&self, visit: impl FnOnce(&mut Inventory) -> T) -> T {
        let (id, mut pending) = ((self.owner.uid.clone(), self.annotation()), self.cx.pending());
        match pending.is_outside_a_sync {
            true => visit(&mut Inventory::default()),
            false => visit(pending.inventories.entry(id).or_default()),
        }
    }

    /// `None` if the owner was read without the annotation, which an informer's transform may have removed.
    pub(super) fn recorded_kinds(&self) -> Option<BTreeSet<GroupKind>> {
        let as_read = || Some(GroupKind::parse_all(self.owner.kinds.get(&self.annotation())?));
        self.inventory(|known| known.recorded.clone()).or_else(as_read)
    }

    pub(super) async fn record_kind(&self, kind: &GroupKind) -> Result<()> {
        if !self.recorded_kinds().is_some_and(|kinds| kinds.contains(kind)) {
            self.edit_recorded_kinds(|kinds| _ = kinds.insert(kind.clone())).await?;
        }
        Ok(())
    }

    /// The kinds of the children that an owner without the annotation had before this process began to watch them.
    ///
    /// It is usually new, but `kubectl replace` removes the annotation too. All owners share one look at every kind.
    async fn unrecorded_kinds(&self) -> Result<BTreeSet<GroupKind>> {
        let found = self.cx.sync.applies.kinds_by_owner(self.annotation());
        let by_owner = found.get_or_try_init(|| self.search_kinds_by_owner()).await?;
        Ok(by_owner.get(&self.owner.uid).cloned().unwrap_or_default())
    }

    /// Reads the kinds from the server, and writes them if `edit` changes them. It fails if the owner is gone.
    pub(super) async fn edit_recorded_kinds(
        &self,
        edit: impl Fn(&mut BTreeSet<GroupKind>),
    ) -> Result<BTreeSet<GroupKind>> {
        let (annotation, mut attempts) = (self.annotation(), 1..2 * ATTEMPTS);
        loop {
            let (cx, owner) = self.find_owner().await?.ok_or_else(|| {
                ApiError::conflict(format!("{} is gone, or is not in this cluster", self.owner))
            })?;
            let stored = owner.annotations.as_ref().and_then(|all| all.get(&annotation));
            let mut kinds = match stored {
                Some(stored) => GroupKind::parse_all(stored),
                None => self.unrecorded_kinds().await?,
            };
            let stored = if stored.is_some() { kinds.clone() } else { BTreeSet::new() };
            edit(&mut kinds);
            if kinds != stored && !cx.stores_nothing() {
                let patch = json!({"metadata": {"annotations": {&annotation: GroupKind::print_all(&kinds)}}});
                match cx
                    .patch_at(&self.owner.kind, &self.owner.key, version_read(&owner)?, patch)
                    .await
                {
                    Err(error) if error.is_conflict() && attempts.next().is_some() => continue,
                    outcome => outcome?,
                };
            }
            self.inventory(|known| known.recorded = Some(kinds.clone()));
            return Ok(kinds);
        }
    }
}

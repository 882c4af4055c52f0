//! Takes a child from its owner without deleting it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use watchkeep_client::{AsObject, Key, Kind};

use super::{Children, owner::child_annotation};
use crate::{
    Error, Result,
    caches::OWNER_ANNOTATION,
    cx::{Writable, apply::ATTEMPTS, inventory::GroupKind, send::version_read},
};

type Map = Option<BTreeMap<String, String>>;

/// The merge patch that makes `after` of `before`.
fn changes(before: &Map, after: &Map) -> Value {
    let removed = before.iter().flatten().map(|(name, _)| (name, None));
    let kept = after.iter().flatten().map(|(name, value)| (name, Some(value)));
    json!(BTreeMap::from_iter(removed.chain(kept)))
}

impl Children {
    /// Leaves a child in the cluster with no owner, so that no prune, clean-up or garbage collector deletes it.
    ///
    /// Only its kind, namespace and name are read from `child`. It does nothing to an object that is missing or is not
    /// this owner's child, so it is safe to repeat. Another owner can then [adopt](Self::adopt_orphans) the object.
    pub async fn release<K: Writable>(&self, child: &impl AsObject<K>) -> Result<()> {
        self.let_go(self.placed(child), None).await
    }

    /// As [`release`](Self::release), but the same write makes it a child of `heir`, from the same sync and cluster.
    ///
    /// That owner's syncs must then apply it, or they prune it.
    pub async fn move_to<K: Writable>(&self, child: &impl AsObject<K>, heir: &Self) -> Result<()> {
        self.let_go(self.placed(child), Some(heir)).await
    }

    async fn let_go<K: Writable>(&self, child: K, heir: Option<&Self>) -> Result<()> {
        self.blocking_prunes(async {
            let kind = self.kind_of(&child).await?;
            let key = kind.key(&Key::of(&child));
            self.cx
                .pending()
                .wanted
                .insert(self.cx.id(&kind, &key), kind.resource.api_version.clone());
            self.hand_over(&kind, &key, heir).await
        })
        .await
    }

    pub(super) async fn hand_over(
        &self,
        kind: &Kind,
        key: &Key,
        heir: Option<&Self>,
    ) -> Result<()> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let before = match self.cx.fetch(kind, key).await {
                Err(error) if error.is_not_found() => return Ok(()),
                reply => reply?.metadata()?,
            };
            if !self.is_ours_to_delete(kind, &before) {
                return Ok(());
            }
            let mut after = before.clone();
            self.owner.unmark(&mut after);
            let is_by_manifest =
                after.labels.as_mut().and_then(|all| all.remove(&self.label())).is_some();
            if let Some(heir) = heir {
                heir.prepare_to_inherit(self, kind, key, is_by_manifest).await?;
                heir.mark(&mut after);
                after.annotations.get_or_insert_default().extend([
                    (OWNER_ANNOTATION.into(), heir.owner.full_name()),
                    child_annotation(&heir.cx.sync.controller, kind, key),
                ]);
                if is_by_manifest {
                    heir.add_label(&mut after);
                }
            }
            let patch = json!({"metadata": {
                "labels": changes(&before.labels, &after.labels),
                "annotations": changes(&before.annotations, &after.annotations),
                "ownerReferences": after.owner_references,
            }});
            match self.cx.patch_at(kind, key, version_read(&before)?, patch).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    async fn prepare_to_inherit(
        &self,
        from: &Self,
        kind: &Kind,
        key: &Key,
        is_by_manifest: bool,
    ) -> Result<()> {
        if !Arc::ptr_eq(&self.cx.cluster.0, &from.cx.cluster.0) {
            return Err(Error::terminal(format!("{kind} {key:?} cannot move to another cluster")));
        }
        self.check_place(kind, key)?;
        self.check_owner(kind, key, true).await?;
        if is_by_manifest {
            self.record_kind(&GroupKind::of(&kind.resource)).await?;
        }
        Ok(())
    }
}

//! Children whose kinds are known only from their manifests: finds each kind, watches it, and applies a set in order.

use std::{any::Any, collections::HashSet, time::Duration};

use futures::FutureExt;
use kube::core::{DynamicObject, ObjectMeta};
use tokio::time::timeout;
use watchkeep_client::{Key, Kind, Query};
use watchkeep_informer::{
    Informer,
    untyped::{AnyInformer, Factory},
};

use super::{Children, owner::child_mark};
use crate::{
    Error, Result,
    cx::{Action, Writable, inventory::GroupKind},
};

/// How long a sync waits for the kinds that it has just defined. It usually takes milliseconds.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The kind of `K`, unless only each object can tell it.
pub(super) fn static_kind<K: Writable>() -> Option<Kind> {
    (&() as &dyn Any).downcast_ref().map(Kind::of::<K>)
}

/// The kind and the version that a manifest names.
fn named_kind(manifest: &impl Writable) -> Result<(GroupKind, &str)> {
    let dynamic = (manifest as &dyn Any).downcast_ref::<DynamicObject>();
    let name = manifest.meta().name.as_deref().unwrap_or_default();
    let types = dynamic.and_then(|manifest| manifest.types.as_ref());
    let Some(types) = types.filter(|types| ![name, &types.kind, &types.api_version].contains(&""))
    else {
        return Err(Error::terminal(format!(
            "the manifest {name:?} is not a DynamicObject with an apiVersion, a kind and a name"
        )));
    };
    let (group, version) = types.api_version.split_once('/').unwrap_or(("", &types.api_version));
    Ok((GroupKind { group: group.into(), kind: types.kind.clone() }, version))
}

impl Children {
    /// [Applies](Self::apply) manifests of any kinds in an order that works, and returns them as stored, in your order.
    ///
    /// CRDs and Namespaces come first, then policies, configuration, workloads, custom resources and webhooks. It waits
    /// until the set's own CRDs are served, but not for any child to be ready. It stops at the first failure. An object
    /// that the set has twice is a terminal error.
    pub async fn apply_all(&self, manifests: &[DynamicObject]) -> Result<Vec<DynamicObject>> {
        self.blocking_prunes(async {
            let mut order = Vec::new();
            for (place, manifest) in manifests.iter().enumerate() {
                order.push((named_kind(manifest)?.0.stage(), place));
            }
            order.sort();
            let (mut stored, mut seen) = (Vec::new(), HashSet::new());
            for (_, place) in order {
                let manifest = self.placed(&manifests[place]);
                let kind = self.kind_of(&manifest).await?;
                let key = kind.key(&Key::of(&manifest));
                let what = format!("{} {key}", kind.resource.kind);
                if !seen.insert(self.cx.id(&kind, &key)) {
                    return Err(Error::terminal(format!("the manifests have {what} twice")));
                }
                let applied = self.apply(&manifest).await;
                stored.push((place, applied.map_err(|error| error.context(what))?));
            }
            stored.sort_by_key(|(place, _)| *place);
            Ok(stored.into_iter().map(|(_, object)| object).collect())
        })
        .await
    }

    /// The kind of a type or, by discovery, of a manifest. If that is not served, the key is synced again once it is.
    pub(super) async fn kind_of<K: Writable>(&self, child: &K) -> Result<Kind> {
        if let Some(kind) = static_kind::<K>() {
            return Ok(kind);
        }
        let ((name, version), client) = (named_kind(child)?, &self.cx.cluster.0.client);
        let find = || client.find_kind(&name.group, Some(version), &name.kind);
        let mut found = find().await;
        if let Ok(Some(kind)) = found {
            return Ok(kind);
        }
        let served = {
            let (client, name, version) = (client.clone(), name.clone(), version.to_owned());
            async move { client.until_served(&name.group, Some(&version), &name.kind).await }
        };
        let mut served = served.boxed();
        if self.has_defined_kinds() && timeout(LONGEST_WAIT, &mut served).await.is_ok() {
            found = find().await;
        } else if let Some(tracker) = self.cx.tracker() {
            tracker.sync_after(served);
        }
        found?.ok_or_else(|| {
            format!(
                "the server has no {name} in {version} that can be watched; is its CRD installed?"
            )
            .into()
        })
    }

    fn has_defined_kinds(&self) -> bool {
        !self.cx.stores_nothing()
            && self.cx.pending().outcomes.iter().any(|outcome| {
                outcome.action != Action::Skipped && outcome.kind == "CustomResourceDefinition"
            })
    }

    /// Sees to it that a child by manifest will be watched and pruned, before it is written.
    pub(super) async fn enrol(&self, kind: &Kind, key: &Key) -> Result<()> {
        let key = kind.key(key);
        self.check_place(kind, &key)?;
        if key.namespace().is_none() && !kind.is_cluster_scoped() {
            return Err(self.cannot_own(kind, &key, "its manifest needs a namespace"));
        }
        // First, so that a tenant cannot have the program watch a kind that is none of theirs.
        self.cx.check_may_apply(kind, &key).await?;
        let informer = self.watch(kind).await?;
        if AnyInformer::of(&informer).watched(key.namespace()).is_none() {
            return Err(self.cannot_own(kind, &key, "--namespace leaves out its namespace"));
        }
        let name = GroupKind::of(&kind.resource);
        self.record_kind(&name).await?;
        self.inventory(|known| known.applied.insert(name, informer));
        Ok(())
    }

    pub(super) fn add_label(&self, child: &mut ObjectMeta) {
        child.labels.get_or_insert_default().insert(self.label(), self.owner.uid.clone());
    }

    /// The label, with their owner's UID, by which this controller watches its children by manifest and no other objects.
    pub(super) fn label(&self) -> String {
        child_mark(&self.cx.sync.controller)
    }

    pub(super) fn labelled(&self) -> Result<Query> {
        Ok(Query::all().labels(self.label().parse()?))
    }

    /// The filled cache of the children of this kind. All owners share it, and it stops when no key's last sync has used it.
    pub(super) async fn watch(&self, kind: &Kind) -> Result<Informer<DynamicObject>> {
        let informer = Factory::discovered(self.cx.cluster.informers(), kind.clone());
        let informer = informer.matching(self.labelled()?).start().optional().informer().clone();
        if let Some(tracker) = self.cx.tracker() {
            tracker.track_children(&informer, &self.owner.full_name());
        }
        match informer.is_served().await? {
            true => Ok(informer),
            false => {
                Err(format!("{kind} are no longer served in {}", kind.resource.version).into())
            }
        }
    }
}

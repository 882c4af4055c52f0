//! Finds the owner: in which cluster it is, and whether it is still there.

use std::sync::Arc;

use kube::core::ObjectMeta;
use watchkeep_client::{ApiError, Key, Kind};

use super::{Children, owner::Owner};
use crate::{Cluster, Cx, Severity, cx::Action};

impl Children {
    /// A UID is never reused, so even a cache that is behind shows which cluster an object belongs to.
    pub(super) fn is_cached_in(&self, cluster: &Cluster) -> bool {
        let Owner { kind, key, uid, .. } = &self.owner;
        let informers = cluster.factory().of_kind(kind);
        let mut caches = informers.iter().filter_map(|informer| informer.watched(key.namespace()));
        caches.any(|cache| cache.holds(key, |cached| cached.uid() == uid))
    }

    /// The clusters that the owner may be in. An owner reference works only within one.
    fn owners_clusters(&self) -> Vec<Cluster> {
        let (here, home) = (&self.cx.cluster, &self.cx.sync.home);
        if self.finalizer.is_none() {
            return vec![here.clone()];
        }
        match here.with_siblings().into_iter().find(|cluster| self.is_cached_in(cluster)) {
            Some(cluster) => vec![cluster],
            None if Arc::ptr_eq(&here.0, &home.0) => vec![home.clone()],
            None => vec![home.clone(), here.clone()],
        }
    }

    /// The owner's metadata as the server has it. `None` if no object has its name and UID.
    pub(super) async fn owner_on_server(&self) -> Result<Option<ObjectMeta>, ApiError> {
        Ok(self.find_owner().await?.map(|(_, owner)| owner))
    }

    /// The same, with a context for its cluster. A tenant need have no rights on the owner.
    pub(super) async fn find_owner(&self) -> Result<Option<(Cx, ObjectMeta)>, ApiError> {
        for cluster in self.owners_clusters() {
            let cx = self.cx.as_program().in_cluster(&cluster);
            let found = match cx.fetch(&self.owner.kind, &self.owner.key).await {
                Err(error) if error.code() == Some(404) => continue,
                reply => reply?.metadata()?,
            };
            if found.uid.as_ref() == Some(&self.owner.uid) {
                return Ok(Some((cx, found)));
            }
        }
        Ok(None)
    }

    /// Logs that a child was deleted or replaced, and records that as an Event about the owner.
    pub(super) fn report(&self, kind: &Kind, key: &Key, action: Action) {
        let child = format!("{} {key}", kind.resource.kind);
        let (reason, message) = match action {
            Action::Replaced => (
                "ReplacingChild",
                format!("Deleted {child} to create it again, as an immutable field has changed"),
            ),
            _ => ("DeletedChild", format!("Deleted {child}, which is no longer wanted")),
        };
        self.announce(reason, message);
    }

    pub(super) fn report_kept(&self, kind: &Kind, key: &Key) {
        let kind = &kind.resource.kind;
        let message =
            format!("Released {kind} {key}, as deleting it would delete other objects too");
        self.announce("ReleasedChild", message);
    }

    fn announce(&self, reason: &str, message: String) {
        if !self.cx.stores_nothing() {
            tracing::info!(owner = self.owner.to_string(), reason, "{message}");
        }
        let cx = self.cx.in_cluster(&self.owners_clusters()[0]);
        cx.record_about(self.owner.object_reference(), Severity::Normal, reason, message);
    }
}

//! Tracks one sync's writes, so that the key's next sync can wait until the caches have seen them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use kube::core::ObjectMeta;
use tokio::time::{Instant, sleep_until, timeout};
use watchkeep_client::{Key, Kind, Received};

use crate::Cluster;

/// The longest that a key waits for the caches to show its writes.
const CACHE_WAIT: Duration = Duration::from_secs(2);

/// Effectively for ever, but short enough to add to an `Instant` without overflow.
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[derive(Default)]
pub(crate) struct PendingWrites {
    /// Each completes when a cache has seen a write.
    pub(super) lagging: Vec<BoxFuture<'static, ()>>,
    not_before: Option<Instant>,
    /// Creates with `generateName` that may have succeeded. With no name to wait for, the key waits `CACHE_WAIT`.
    pub(super) ambiguous_creates: usize,
    /// The resource versions that the writes produced, and the UIDs of the objects that they deleted.
    pub written: Vec<String>,
    /// The objects that were written to, each with its new resource version if that is known.
    touched: HashMap<Key, Vec<(Cluster, Kind, Option<u64>)>>,
    /// The object last received, so that an update of it needs no second read.
    latest: Option<(Cluster, Kind, Key, Received)>,
    /// By UID, the metadata that the writes to terminating objects returned.
    pub(super) terminating: HashMap<String, ObjectMeta>,
    /// When a clean-up wants the next sync.
    pub look_again: Option<Duration>,
    /// The objects that were applied or kept, which a prune spares.
    wanted: HashMap<Key, Vec<(Cluster, Kind)>>,
    /// The applies of children that have failed or not ended.
    pub(super) unfinished_applies: usize,
    /// For each child that a cache has yet to show, a wait for the cache. It tells whether the child never showed.
    pub unseen_children: Vec<BoxFuture<'static, bool>>,
}

impl PendingWrites {
    /// Roughly how many objects and writes it remembers.
    pub(super) fn len(&self) -> usize {
        self.written.len() + self.lagging.len() + self.touched.len() + self.wanted.len()
    }

    /// Whether a write was sent, whatever came of it.
    pub fn has_sent_any(&self) -> bool {
        !self.touched.is_empty()
    }

    pub fn hold_for(&mut self, wait: Duration) {
        self.not_before = self.not_before.max(Some(Instant::now() + wait.min(LONGEST_HOLD)));
    }

    /// How much longer the key's next sync must wait.
    pub fn held_for(&self) -> Duration {
        self.not_before.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(super) fn wrote(
        &mut self,
        cluster: &Cluster,
        kind: &Kind,
        key: &Key,
        version: Option<u64>,
    ) {
        let writes = self.touched.entry(kind.key(key)).or_default();
        writes.retain(|(to, of, _)| !(Arc::ptr_eq(&to.0, &cluster.0) && of.same_objects(kind)));
        writes.push((cluster.clone(), kind.clone(), version));
    }

    pub(super) fn has_written(&self, cluster: &Cluster, kind: &Kind, key: &Key) -> bool {
        let mut writes = self.touched.get(key).into_iter().flatten();
        writes.any(|(to, of, _)| Arc::ptr_eq(&to.0, &cluster.0) && of.same_objects(kind))
    }

    pub(super) fn want(&mut self, cluster: &Cluster, kind: &Kind, key: &Key) {
        if !self.wants(cluster, kind, key) {
            self.wanted.entry(key.clone()).or_default().push((cluster.clone(), kind.clone()));
        }
    }

    pub(super) fn wants(&self, cluster: &Cluster, kind: &Kind, key: &Key) -> bool {
        let mut wanted = self.wanted.get(key).into_iter().flatten();
        wanted.any(|(at, of)| Arc::ptr_eq(&at.0, &cluster.0) && of.same_objects(kind))
    }

    /// Whether a cached object may be older than one of this sync's writes.
    pub(super) fn outdates(&self, cluster: &Cluster, kind: &Kind, cached: &ObjectMeta) -> bool {
        let version = cached.resource_version.as_ref().and_then(|v| v.parse::<u64>().ok());
        self.touched.get(&Key::from(cached)).into_iter().flatten().any(|(to, of, written)| {
            Arc::ptr_eq(&to.0, &cluster.0)
                && of.same_objects(kind)
                && written.zip(version).is_none_or(|(written, cached)| cached < written)
        })
    }

    pub(super) fn set_last_reply(
        &mut self,
        cluster: &Cluster,
        kind: &Kind,
        key: Key,
        reply: Received,
    ) {
        self.latest = Some((cluster.clone(), kind.clone(), key, reply));
    }

    pub(super) fn last_reply(&self, cluster: &Cluster, kind: &Kind, key: &Key) -> Option<Received> {
        let (from, of_kind, of_key, reply) = self.latest.as_ref()?;
        (Arc::ptr_eq(&from.0, &cluster.0) && of_kind == kind && of_key == key)
            .then(|| reply.clone())
    }

    pub fn wait(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        if self.ambiguous_creates > 0 {
            self.hold_for(CACHE_WAIT);
        }
        let (lagging, not_before) = (std::mem::take(&mut self.lagging), self.not_before);
        (!lagging.is_empty() || not_before.is_some()).then_some(async move {
            if timeout(CACHE_WAIT, join_all(lagging)).await.is_err() {
                tracing::debug!("the caches have not seen this sync's writes; going on regardless");
            }
            if let Some(not_before) = not_before {
                sleep_until(not_before).await;
            }
        })
    }
}

//! Tracks one sync's writes, so that the key's next sync can wait until the caches have seen them.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::future::{BoxFuture, join_all};
use kube::core::ObjectMeta;
use tokio::time::{Instant, sleep_until};
use watchkeep_client::{Key, Kind, Received, User};

use super::inventory::Inventory;
use crate::caches::Lag;

use super::{Fight, Outcome};
use crate::{Cluster, status::Unhealthy};

/// A cache that has not shown a write after this time counts as behind. No sync reads it until it has caught up.
const CACHE_WAIT: Duration = Duration::from_secs(2);

/// Effectively for ever, but short enough to add to an `Instant` without overflow.
const LONGEST_HOLD: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

const REPLIES_KEPT: usize = 32;
/// Outside a sync there is no end at which writes would be forgotten, so they are forgotten at this many.
const KEPT_OUTSIDE_A_SYNC: usize = 4096;

/// Names a stored object, in whichever API version.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ObjectId {
    cluster: usize,
    resource: String,
    key: Key,
}

impl ObjectId {
    pub(super) fn new(cluster: &Cluster, kind: &Kind, key: &Key) -> Self {
        Self {
            cluster: Arc::as_ptr(&cluster.0).addr(),
            resource: kind.to_string(),
            key: kind.key(key),
        }
    }

    pub(super) fn is_inside(&self, namespace: &Self) -> bool {
        self.cluster == namespace.cluster && self.key.namespace() == Some(namespace.key.name())
    }
}

/// For each object that a cache has yet to show, a wait that tells whether the cache caught up without ever showing it.
/// `None` stands for an object that the sync has deleted.
pub(crate) type Unseen = HashMap<ObjectId, Option<BoxFuture<'static, bool>>>;

#[derive(Default)]
pub(crate) struct PendingWrites {
    /// True in a leader task, and for a context that has outlived its sync.
    pub(super) is_outside_a_sync: bool,
    pub(super) lagging: Vec<Lag>,
    not_before: Option<Instant>,
    /// Creates with `generateName` that may have succeeded. With no name to wait for, the key waits `CACHE_WAIT`,
    /// and the caches of that kind then catch up.
    pub(super) ambiguous_creates: HashMap<u64, Vec<Lag>>,
    /// The resource versions that the writes produced, and the UIDs of the objects that they deleted.
    pub written: Vec<String>,
    /// The objects that were written to, each with its new resource version if that is known.
    touched: HashMap<ObjectId, Option<u64>>,
    /// The objects last received, newest first, so that a write to one needs no second read.
    replies: VecDeque<(ObjectId, Kind, Received)>,
    /// By UID, the metadata that the writes to terminating objects returned.
    pub(super) terminating: HashMap<String, ObjectMeta>,
    /// When the next sync is wanted by a clean-up, a child that is not ready or a repair that was put off.
    pub look_again: Option<Duration>,
    /// The objects that were applied or kept, which a prune spares, each with the API version that was used.
    pub(super) wanted: HashMap<ObjectId, String>,
    /// By an owner's UID and the name of its annotation.
    pub(super) inventories: HashMap<(String, String), Inventory>,
    /// What the server has said of tenants' rights. A key with no name stands for all in its namespace.
    pub(super) may_patch: HashMap<(Arc<User>, ObjectId), bool>,
    pub(super) outcomes: Vec<Outcome>,
    /// The applies of children that have failed or not ended.
    pub(super) unfinished_applies: usize,
    pub unseen: Unseen,
    /// `None` unless an object's status is to follow its children.
    pub(super) unhealthy: Option<Unhealthy>,
    pub fights: Vec<Fight>,
}

impl PendingWrites {
    pub fn outside_a_sync() -> Self {
        Self { is_outside_a_sync: true, ..Self::default() }
    }

    pub(super) fn keep_within_bounds(&mut self) {
        let Self { written, lagging, ambiguous_creates, touched, wanted, outcomes, unseen, .. } =
            self;
        let size = written.len()
            + ambiguous_creates.len()
            + lagging.len()
            + touched.len()
            + wanted.len()
            + outcomes.len()
            + unseen.len();
        if self.is_outside_a_sync && size > KEPT_OUTSIDE_A_SYNC {
            *self = Self::outside_a_sync();
        }
    }

    /// Whether a write was sent, whatever came of it.
    pub fn has_sent_any(&self) -> bool {
        !self.touched.is_empty()
    }

    pub fn hold_for(&mut self, wait: Duration) {
        self.not_before = self.not_before.max(Some(Instant::now() + wait.min(LONGEST_HOLD)));
    }

    pub(super) fn look_again_in(&mut self, time: Duration) {
        self.look_again = Some(self.look_again.map_or(time, |other| other.min(time)));
    }

    /// How much longer the key's next sync must wait.
    pub fn held_for(&self) -> Duration {
        self.not_before.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(super) fn wrote(&mut self, object: ObjectId, version: Option<u64>) {
        self.touched.insert(object, version);
    }

    pub(super) fn has_written(&self, object: &ObjectId) -> bool {
        self.touched.contains_key(object)
    }

    /// The version that this sync's last write to the object has returned, if it is known.
    pub(super) fn version_written(&self, object: &ObjectId) -> Option<u64> {
        *self.touched.get(object)?
    }

    /// Whether a cached object may be older than one of this sync's writes.
    pub(super) fn outdates(&self, object: &ObjectId, cached: &ObjectMeta) -> bool {
        let version = cached.resource_version.as_ref().and_then(|v| v.parse::<u64>().ok());
        self.touched.get(object).is_some_and(|written| {
            written.zip(version).is_none_or(|(written, cached)| cached < written)
        })
    }

    pub(super) fn keep_reply(&mut self, object: ObjectId, kind: &Kind, reply: Received) {
        self.replies.truncate(REPLIES_KEPT - 1);
        self.replies.push_front((object, kind.clone(), reply));
    }

    pub(super) fn confidential_replies(&self) -> Vec<Received> {
        let confidential = self.replies.iter().filter(|(_, kind, _)| kind.is_confidential());
        confidential.map(|(.., reply)| reply.clone()).collect()
    }

    /// The object at `version`, if this sync has lately received it.
    pub(super) fn reply(&self, object: &ObjectId, kind: &Kind, version: &str) -> Option<Received> {
        let of_object = self.replies.iter().filter(|(id, of, _)| id == object && of == kind);
        let is_it = |reply: &&Received| {
            reply.metadata().is_ok_and(|meta| meta.resource_version.as_deref() == Some(version))
        };
        of_object.map(|(.., reply)| reply).find(is_it).cloned()
    }

    pub fn wait(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        for lagging in std::mem::take(&mut self.ambiguous_creates).into_values() {
            self.hold_for(CACHE_WAIT);
            self.lagging.extend(lagging);
        }
        let (lagging, not_before) = (std::mem::take(&mut self.lagging), self.not_before);
        (!lagging.is_empty() || not_before.is_some()).then_some(async move {
            join_all(lagging.into_iter().map(|lag| lag.ended_or_doubted(CACHE_WAIT))).await;
            if let Some(not_before) = not_before {
                sleep_until(not_before).await;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_a_sync_only_so_many_writes_are_remembered() {
        let mut pending = PendingWrites::outside_a_sync();
        for number in 0..3 * KEPT_OUTSIDE_A_SYNC {
            let key = Key::named(&number.to_string());
            pending.keep_within_bounds();
            pending.wrote(ObjectId { cluster: 0, resource: "nodes".into(), key }, None);
            assert!(pending.is_outside_a_sync && pending.touched.len() <= KEPT_OUTSIDE_A_SYNC + 1);
        }
    }
}

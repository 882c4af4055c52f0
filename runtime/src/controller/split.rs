//! A controller's share of the keys, under `--partitions`.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Once, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::time::Instant;
use watchkeep_informer::EventType;

use super::{QueueKey, metrics::Series, triggers::Trigger};
use crate::{
    lease::Fence,
    partitions::{Gate, Partition, Permit, partition_of},
};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();
/// Far longer than a handover takes.
const DELETES_REMEMBERED_FOR: Duration = Duration::from_secs(600);

/// Which keys belong together.
pub(super) struct Grouping<Q> {
    /// Replicas that differ in this do not share partitions.
    pub name: &'static str,
    pub group_of: Box<dyn Fn(&Q) -> String + Send + Sync>,
}

pub(super) struct Split<Q> {
    pub gate: Gate,
    grouping: Grouping<Q>,
    /// The keys that no cache would bring back for a partition's new holder: those of streams, timers and the start.
    fed: Mutex<LruCache<Q, Partition>>,
    /// And those of deleted objects, which the former holder may not have got to.
    deleted: Mutex<LruCache<Q, (Partition, Instant)>>,
    forgotten: IntCounter,
    misdirected: (IntCounter, Once),
}

impl<Q: QueueKey> Split<Q> {
    pub fn new(gate: Gate, grouping: Grouping<Q>, series: &Series) -> Self {
        Self {
            gate,
            grouping,
            fed: Mutex::new(LruCache::sparse(REMEMBERED)),
            deleted: Mutex::new(LruCache::sparse(REMEMBERED)),
            forgotten: series.standby_drops.clone(),
            misdirected: (series.misdirected.clone(), Once::new()),
        }
    }

    pub fn partition(&self, key: &Q) -> Partition {
        partition_of(&(self.grouping.group_of)(key), self.gate.count())
    }

    pub fn serves(&self, key: &Q) -> bool {
        self.gate.is_open(self.partition(key))
    }

    pub fn enter(&self, key: &Q) -> Option<Permit> {
        self.gate.enter(self.partition(key))
    }

    /// Whether to queue the key. It is remembered first, so that it is not lost if its partition opens just then.
    pub fn admits(&self, key: &Q, trigger: &Trigger) -> bool {
        let partition = self.partition(key);
        match trigger {
            Trigger::Event { type_: EventType::Deleted, .. } => {
                let mut deleted = self.deleted.lock();
                while deleted
                    .peek_lru()
                    .is_some_and(|(_, (_, at))| at.elapsed() > DELETES_REMEMBERED_FOR)
                {
                    deleted.pop_lru();
                }
                deleted.put(key.clone(), (partition, Instant::now()));
            }
            Trigger::Timer | Trigger::Start | Trigger::Feed | Trigger::Resync => self.remember(key),
            _ => {}
        }
        let is_ours = self.gate.is_open(partition);
        if !is_ours && *trigger == Trigger::Feed && Fence::is_in_a_partition() {
            self.misdirected.0.inc();
            self.misdirected.1.call_once(|| {
                tracing::warn!(
                    fed = key.to_string(),
                    "this sync fed a key that another replica serves and will not hear of"
                );
            });
        }
        is_ours
    }

    pub fn remember(&self, key: &Q) {
        let pushed_out = self.fed.lock().push(key.clone(), self.partition(key));
        if pushed_out.is_some_and(|(old, _)| old != *key) {
            self.forgotten.inc();
            if self.forgotten.get().is_power_of_two() {
                tracing::warn!(
                    forgotten = self.forgotten.get(),
                    "forgetting the oldest fed keys, which a handover will not sync"
                );
            }
        }
    }

    pub fn remembered_in(&self, partitions: &BTreeSet<Partition>) -> Vec<Q> {
        let (fed, deleted) = (self.fed.lock(), self.deleted.lock());
        let recent =
            deleted.iter().take_while(|(_, (_, at))| at.elapsed() <= DELETES_REMEMBERED_FOR);
        let all = fed.iter().chain(recent.map(|(key, (partition, _))| (key, partition)));
        all.filter(|(_, partition)| partitions.contains(partition))
            .map(|(key, _)| key.clone())
            .collect()
    }
}

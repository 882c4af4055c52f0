//! Lets a sync start only in a partition that this replica holds, and knows when a partition's syncs have ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use parking_lot::RwLock;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::Partition;
use crate::lease::Fence;

#[derive(Clone)]
pub(crate) struct Gate(Arc<Shared>);

struct Shared {
    count: u16,
    holds: RwLock<BTreeMap<Partition, Arc<Hold>>>,
    /// For each open partition, a number that changes each time that it is opened.
    openings: watch::Sender<BTreeMap<Partition, u64>>,
    opened: AtomicUsize,
    drained: Notify,
}

struct Hold {
    fence: Fence,
    is_open: AtomicBool,
    running: AtomicUsize,
}

/// One sync's right to run. Its partition is not handed over until this is dropped.
pub(crate) struct Permit(Arc<Hold>, Gate);

impl Permit {
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.running.fetch_sub(1, SeqCst) == 1 && !self.0.is_open.load(SeqCst) {
            self.1.0.drained.notify_one();
        }
    }
}

impl Gate {
    pub fn new(count: u16) -> Self {
        let (holds, openings, opened, drained) = Default::default();
        Self(Arc::new(Shared { count, holds, openings, opened, drained }))
    }

    pub fn count(&self) -> u16 {
        self.0.count
    }

    pub fn is_open(&self, partition: Partition) -> bool {
        self.0.holds.read().get(&partition).is_some_and(|hold| hold.is_open.load(SeqCst))
    }

    pub fn enter(&self, partition: Partition) -> Option<Permit> {
        let holds = self.0.holds.read();
        let hold = holds
            .get(&partition)
            .filter(|hold| hold.is_open.load(SeqCst) && hold.fence.is_open())?;
        hold.running.fetch_add(1, SeqCst);
        Some(Permit(hold.clone(), self.clone()))
    }

    /// A key that was turned away must be queued again when its partition's number changes.
    pub fn openings(&self) -> watch::Receiver<BTreeMap<Partition, u64>> {
        self.0.openings.subscribe()
    }

    /// Opens exactly these partitions. Syncs in any partition may go on until `until`. Returns how many were opened.
    pub(super) fn apply(&self, open: &BTreeSet<Partition>, until: Instant) -> usize {
        let (mut holds, before) = (self.0.holds.write(), self.0.opened.load(SeqCst));
        self.0.openings.send_if_modified(|openings| {
            let held = holds.len();
            // One that has run out stays closed, so that a sync which was cut short never goes on.
            holds.retain(|_, hold| hold.fence.extend(until));
            holds
                .iter()
                .filter(|(partition, _)| !open.contains(partition))
                .for_each(|(_, hold)| hold.is_open.store(false, SeqCst));
            let was_open = openings.len();
            openings
                .retain(|partition, _| holds.contains_key(partition) && open.contains(partition));
            let mut has_changed = (held, was_open) != (holds.len(), openings.len());
            for &partition in open {
                openings.entry(partition).or_insert_with(|| {
                    let new = || Hold {
                        fence: Fence::of_partition(until),
                        is_open: true.into(),
                        running: 0.into(),
                    };
                    holds
                        .entry(partition)
                        .or_insert_with(|| Arc::new(new()))
                        .is_open
                        .store(true, SeqCst);
                    has_changed = true;
                    self.0.opened.fetch_add(1, SeqCst) as u64
                });
            }
            has_changed
        });
        self.0.opened.load(SeqCst) - before
    }

    /// The partitions that are closed, and in which no sync runs any more.
    pub(super) fn drained(&self) -> Vec<Partition> {
        let is_drained = |hold: &Hold| !hold.is_open.load(SeqCst) && hold.running.load(SeqCst) == 0;
        self.0
            .holds
            .read()
            .iter()
            .filter(|(_, hold)| is_drained(hold))
            .map(|(partition, _)| *partition)
            .collect()
    }

    /// Completes when another partition may have drained.
    pub(super) async fn drains(&self) {
        self.0.drained.notified().await;
    }

    /// Stops the writes of these partitions' contexts for good, and returns the partitions that are still in use.
    pub(super) fn release(&self, drained: &[Partition]) -> BTreeSet<Partition> {
        let mut holds = self.0.holds.write();
        drained
            .iter()
            .filter_map(|partition| holds.remove(partition))
            .for_each(|hold| hold.fence.close());
        let in_use = holds.keys().copied().collect();
        drop(holds);
        self.0.openings.send_if_modified(|_| !drained.is_empty());
        in_use
    }
}

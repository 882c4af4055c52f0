//! The latest item under each name of a set, and the state of its scope.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::handle::{Contents, SetUp};

/// `None` once the item has gone.
pub(super) type Item = watch::Receiver<Option<SetUp>>;

#[derive(Clone)]
pub(super) enum Phase {
    /// The scope has yet to follow a change of its item.
    Changed,
    /// Another replica holds its partition.
    Elsewhere,
    SettingUp(Weak<Mutex<Contents>>),
    Started(Weak<Mutex<Contents>>),
    Failed(String),
}

/// A name keeps its slot until its scope has ended, so an item that comes back never has two scopes at once.
#[derive(Default)]
pub(super) struct Slots {
    all: Mutex<BTreeMap<Arc<str>, Slot>>,
    moved_on: Notify,
}

struct Slot {
    item: watch::Sender<Option<SetUp>>,
    phase: Phase,
}

impl Slots {
    /// Returns the name and its item if the slot is new, and so needs a keeper.
    pub fn put(&self, name: &str, item: Option<SetUp>) -> Option<(Arc<str>, Item)> {
        let mut slots = self.all.lock();
        if let Some(slot) = slots.get_mut(name) {
            slot.phase = Phase::Changed;
            slot.item.send_replace(item);
            return None;
        }
        let (name, (item, receiver)) = (Arc::<str>::from(name), watch::channel(Some(item?)));
        slots.insert(name.clone(), Slot { item, phase: Phase::Changed });
        Some((name, receiver))
    }

    /// The latest item. If that has gone, the slot is removed.
    pub fn latest(&self, name: &str, item: &mut Item) -> Option<SetUp> {
        let mut slots = self.all.lock();
        let latest = item.borrow_and_update().clone();
        if latest.is_none() {
            slots.remove(name);
            self.moved_on.notify_waiters();
        }
        latest
    }

    /// Does nothing if the item has changed since [`latest`](Self::latest).
    pub fn enter(&self, name: &str, item: &Item, phase: Phase) {
        if let Some(slot) = self.all.lock().get_mut(name)
            && item.has_changed().is_ok_and(|has_changed| !has_changed)
        {
            slot.phase = phase;
            self.moved_on.notify_waiters();
        }
    }

    /// Waits until each scope has followed its item, and has been set up or has failed.
    pub async fn set_up(&self) {
        let is_starting = |slot: &Slot| matches!(slot.phase, Phase::Changed | Phase::SettingUp(_));
        loop {
            let moved_on = self.moved_on.notified();
            if !self.all.lock().values().any(is_starting) {
                return;
            }
            moved_on.await;
        }
    }

    pub fn phases(&self) -> Vec<(Arc<str>, Phase)> {
        self.all.lock().iter().map(|(name, slot)| (name.clone(), slot.phase.clone())).collect()
    }
}

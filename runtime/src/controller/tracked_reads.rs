//! Queues a key when an object that its last sync has tracked changes.

use std::sync::Arc;

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use watchkeep_informer::{EventType, Key, Registration, untyped::AnyInformer};
use watchkeep_workqueue::Lane;

use super::{
    Feed, QueueKey,
    keys::Keys,
    readers::{Readers, Tracked},
    triggers::Trigger,
};
use crate::cx::{Tracker, Unseen};

/// The tracked reads of one sync.
#[derive(Clone)]
pub(super) struct TrackedReads<Q> {
    pub key: Q,
    pub feed: Feed<Q>,
    pub keys: Arc<Keys<Q>>,
    pub readers: Arc<Readers<Q>>,
}

impl<Q: QueueKey> TrackedReads<Q> {
    fn update(&self, change: impl FnOnce(&mut Tracked)) {
        let new = || Box::new(Tracked::new(self.key.clone(), self.readers.clone()));
        self.keys.update(&self.key, |state| change(state.tracked.get_or_insert_with(new)));
    }

    /// Drops what only earlier syncs have tracked. The key is queued if a cache misses one of the `written` objects.
    pub fn ended(&self, written: Unseen) {
        self.update(|tracked| {
            tracked.sync_ended();
            for (object, is_missed) in written {
                tracked.unseen.remove(&object);
                let Some(is_missed) = is_missed else { continue };
                let (keys, feed) = (Arc::downgrade(&self.keys), self.feed.clone());
                let (key, id) = (self.key.clone(), object.clone());
                let wait = is_missed.map(move |is_missed| {
                    let Some(keys) = keys.upgrade() else { return };
                    keys.update(&key, |state| state.tracked.as_mut()?.unseen.remove(&id));
                    if is_missed {
                        feed.push(key, Lane::Fast, None, Trigger::ChildNotSeen);
                    }
                });
                tracked.unseen.insert(object, AbortOnDropHandle::new(tokio::spawn(wait)));
            }
        });
    }

    fn subscribe(&self, informer: &AnyInformer) -> Registration {
        let (readers, feed, id) = (Arc::downgrade(&self.readers), self.feed.clone(), informer.id());
        let kind = Arc::<str>::from(&*informer.kind().resource.kind);
        informer.on_event(move |object, type_, version| {
            let readers = readers.upgrade().filter(|_| type_ != EventType::Resynced);
            for reader in readers.iter().flat_map(|readers| readers.of(id, object)) {
                let trigger = Trigger::Event { kind: kind.clone(), key: object.clone(), type_ };
                feed.push(reader, Lane::Fast, version, trigger);
            }
        })
    }
}

impl<Q: QueueKey> Tracker for TrackedReads<Q> {
    fn track(&self, informer: &AnyInformer, object: &Key) {
        self.readers.add(informer.id(), object, &self.key, || self.subscribe(informer));
        self.update(|tracked| _ = tracked.reads.insert((informer.id(), object.clone()), true));
    }
}

//! Queues a key when an object that its last sync has tracked changes.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::core::DynamicObject;
use tokio_util::task::AbortOnDropHandle;
use watchkeep_informer::{EventType, Informer, Key, Registration, Source, untyped::AnyInformer};
use watchkeep_workqueue::Lane;

use super::{
    Feed, QueueKey,
    feed::version_of,
    keys::Keys,
    readers::{InformerId, Readers, Tracked},
    triggers::Trigger,
};
use crate::{
    caches::OWNER_ANNOTATION,
    cx::{Tracker, Unseen},
};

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
        let (readers, feed, id) =
            (Arc::downgrade(&self.readers), self.feed.clone(), InformerId::ByKey(informer.id()));
        let kind = Arc::<str>::from(&*informer.kind().resource.kind);
        informer.on_event(move |object, type_, version| {
            let readers = readers.upgrade().filter(|_| type_ != EventType::Resynced);
            for reader in readers.iter().flat_map(|readers| readers.of(id, object)) {
                let trigger = Trigger::Event { kind: kind.clone(), key: object.clone(), type_ };
                feed.push(reader, Lane::Fast, version, trigger);
            }
        })
    }

    fn subscribe_by_owner(
        &self,
        informer: &Informer<DynamicObject>,
        id: InformerId,
    ) -> Registration {
        let (readers, feed) = (Arc::downgrade(&self.readers), self.feed.clone());
        let kind = Arc::<str>::from(&*informer.resource().kind);
        // The sync reads what is cached already, so that needs no replay.
        let (registration, _replay) = Source::from(informer).on_event_in_batches(move |event| {
            let Some(readers) = readers.upgrade().filter(|_| event.is_change()) else { return };
            let trigger =
                Trigger::Event { kind: kind.clone(), key: event.key(), type_: event.type_() };
            let owners = event
                .metadata()
                .filter_map(|child| child.annotations.as_ref()?.get(OWNER_ANNOTATION));
            for reader in owners.flat_map(|owner| readers.of(id, &Key::named(owner))) {
                feed.push(reader, Lane::Fast, version_of(event), trigger.clone());
            }
        });
        registration
    }

    fn add(&self, informer: InformerId, object: &Key, subscribe: impl FnOnce() -> Registration) {
        self.readers.add(informer, object, &self.key, subscribe);
        self.update(|tracked| _ = tracked.reads.insert((informer, object.clone()), true));
    }
}

impl<Q: QueueKey> Tracker for TrackedReads<Q> {
    fn track(&self, informer: &AnyInformer, object: &Key) {
        self.add(InformerId::ByKey(informer.id()), object, || self.subscribe(informer));
    }

    fn track_children(&self, informer: &Informer<DynamicObject>, owner: &str) {
        let id = InformerId::ByOwner(AnyInformer::of(informer).id());
        self.add(id, &Key::named(owner), || self.subscribe_by_owner(informer, id));
    }

    fn sync_after(&self, is_served: BoxFuture<'static, ()>) {
        let (feed, key) = (self.feed.clone(), self.key.clone());
        let wait = is_served.map(move |()| feed.push(key, Lane::Fast, None, Trigger::KindServed));
        let wait = AbortOnDropHandle::new(tokio::spawn(wait));
        self.update(|tracked| tracked.waits.push((wait, true)));
    }
}

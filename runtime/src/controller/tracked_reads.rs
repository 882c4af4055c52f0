//! Queues a key when an object that its last sync has tracked changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use watchkeep_informer::{AnyInformer, EventType, Key, Registration};
use watchkeep_workqueue::Lane;

use super::{Feed, QueueKey, triggers::Trigger};
use crate::cx::{ObjectId, Tracker, Unseen};

type InformerId = u64;

pub(super) struct TrackedReads<Q> {
    feed: Feed<Q>,
    state: Mutex<State<Q>>,
}

struct State<Q> {
    informers: HashMap<InformerId, Readers<Q>>,
    /// What each key tracks, and whether its running sync has tracked that too.
    reads: HashMap<Q, HashMap<(InformerId, Key), bool>>,
    /// The tasks that wait for caches to show the objects that a key's syncs have written.
    unseen: HashMap<Q, HashMap<ObjectId, AbortOnDropHandle<()>>>,
}

/// The keys that track the objects of one informer.
struct Readers<Q> {
    /// By name first, as the key for a cluster-scoped object may have been given a namespace.
    by_name: HashMap<String, HashMap<Key, HashSet<Q>>>,
    _registration: Registration,
}

impl<Q: QueueKey> Readers<Q> {
    fn of(&self, object: &Key) -> Vec<Q> {
        let Some(namesakes) = self.by_name.get(object.name()) else { return Vec::new() };
        match object.namespace() {
            Some(_) => namesakes.get(object).into_iter().flatten().cloned().collect(),
            None => namesakes.values().flatten().cloned().collect(),
        }
    }

    fn remove(&mut self, object: &Key, reader: &Q) {
        let Some(namesakes) = self.by_name.get_mut(object.name()) else { return };
        if namesakes.get_mut(object).is_some_and(|all| all.remove(reader) && all.is_empty()) {
            namesakes.remove(object);
        }
        if namesakes.is_empty() {
            self.by_name.remove(object.name());
        }
    }
}

impl<Q: QueueKey> TrackedReads<Q> {
    pub fn new(feed: Feed<Q>) -> Arc<Self> {
        let (informers, reads, unseen) = Default::default();
        Arc::new(Self { feed, state: Mutex::new(State { informers, reads, unseen }) })
    }

    pub fn for_sync(self: &Arc<Self>, key: Q) -> Box<dyn Tracker> {
        Box::new(OneSync { all: self.clone(), key })
    }

    /// The keys that track anything.
    pub fn readers(&self) -> Vec<Q> {
        self.state.lock().reads.keys().cloned().collect()
    }

    /// Forgets a key that another replica serves.
    pub fn forget(self: &Arc<Self>, key: &Q) {
        self.ended(key, Unseen::new());
        self.state.lock().unseen.remove(key);
    }

    /// Drops what only earlier syncs have tracked. The key is queued if a cache misses one of the `written` objects.
    pub fn ended(self: &Arc<Self>, key: &Q, written: Unseen) {
        let State { informers, reads, unseen } = &mut *self.state.lock();
        if let Some(of_key) = reads.get_mut(key) {
            for ((id, object), _) in of_key.extract_if(|_, is_renewed| !std::mem::take(is_renewed))
            {
                let Some(readers) = informers.get_mut(&id) else { continue };
                readers.remove(&object, key);
                if readers.by_name.is_empty() {
                    informers.remove(&id);
                }
            }
            if of_key.is_empty() {
                reads.remove(key);
            }
        }
        let mut waits = unseen.remove(key).unwrap_or_default();
        for (object, is_missed) in written {
            waits.remove(&object);
            let Some(is_missed) = is_missed else { continue };
            let (all, owner, id) = (Arc::downgrade(self), key.clone(), object.clone());
            let wait = is_missed.map(move |is_missed| {
                let Some(all) = all.upgrade() else { return };
                let mut state = all.state.lock();
                if state
                    .unseen
                    .get_mut(&owner)
                    .is_some_and(|waits| waits.remove(&id).is_some() && waits.is_empty())
                {
                    state.unseen.remove(&owner);
                }
                drop(state);
                if is_missed {
                    all.feed.push(owner, Lane::Fast, None, Trigger::ChildNotSeen);
                }
            });
            waits.insert(object, AbortOnDropHandle::new(tokio::spawn(wait)));
        }
        if !waits.is_empty() {
            unseen.insert(key.clone(), waits);
        }
    }

    fn subscribe(self: &Arc<Self>, informer: &AnyInformer) -> Registration {
        let (all, id) = (Arc::downgrade(self), informer.id());
        let kind = Arc::<str>::from(&*informer.kind().resource.kind);
        informer.on_event(move |object, type_, version| {
            let Some(all) = all.upgrade().filter(|_| type_ != EventType::Resynced) else { return };
            let readers = all.state.lock().informers.get(&id).map(|readers| readers.of(object));
            for reader in readers.into_iter().flatten() {
                let trigger = Trigger::Event { kind: kind.clone(), key: object.clone(), type_ };
                all.feed.push(reader, Lane::Fast, version, trigger);
            }
        })
    }
}

struct OneSync<Q> {
    all: Arc<TrackedReads<Q>>,
    key: Q,
}

impl<Q: QueueKey> Tracker for OneSync<Q> {
    fn track(&self, informer: &AnyInformer, object: &Key) {
        let (id, mut registration) = (informer.id(), None);
        loop {
            let mut state = self.all.state.lock();
            if let Some(_registration) = registration.take() {
                state
                    .informers
                    .entry(id)
                    .or_insert(Readers { by_name: HashMap::new(), _registration });
            }
            let State { informers, reads, .. } = &mut *state;
            if let Some(readers) = informers.get_mut(&id) {
                let of_key = reads.entry(self.key.clone()).or_default();
                if of_key.insert((id, object.clone()), true).is_none() {
                    let namesakes = readers.by_name.entry(object.name().into()).or_default();
                    namesakes.entry(object.clone()).or_default().insert(self.key.clone());
                }
                return;
            }
            // Subscribing waits for the informer's handlers, and ours takes this lock.
            drop(state);
            registration = Some(self.all.subscribe(informer));
        }
    }
}

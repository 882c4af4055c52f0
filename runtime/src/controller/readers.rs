//! Which objects each key tracks, and which keys track each object.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;
use watchkeep_informer::{Key, Registration};

use super::QueueKey;
use crate::cx::ObjectId;

/// An informer, and by what its objects are tracked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum InformerId {
    ByKey(u64),
    /// The owner's full name takes the place of a key.
    ByOwner(u64),
}

type Read = (InformerId, Key);

/// The keys that track each object.
pub(super) struct Readers<Q>(Mutex<HashMap<InformerId, OfInformer<Q>>>);

struct OfInformer<Q> {
    /// By name first, as the key for a cluster-scoped object may have been given a namespace.
    by_name: HashMap<String, HashMap<Key, HashSet<Q>>>,
    _registration: Registration,
}

impl<Q: QueueKey> Readers<Q> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn of(&self, informer: InformerId, object: &Key) -> Vec<Q> {
        let all = self.0.lock();
        let namesakes = all.get(&informer).and_then(|of| of.by_name.get(object.name()));
        match namesakes {
            Some(namesakes) if object.namespace().is_some() => {
                namesakes.get(object).into_iter().flatten().cloned().collect()
            }
            _ => namesakes.into_iter().flat_map(HashMap::values).flatten().cloned().collect(),
        }
    }

    /// Calls `subscribe` if no key tracks an object of this informer yet.
    pub fn add(
        &self,
        informer: InformerId,
        object: &Key,
        reader: &Q,
        subscribe: impl FnOnce() -> Registration,
    ) {
        let mut all = self.0.lock();
        if !all.contains_key(&informer) {
            // Subscribing waits for the informer's handlers, and ours takes this lock.
            let _registration = MutexGuard::unlocked(&mut all, subscribe);
            all.entry(informer).or_insert(OfInformer { by_name: HashMap::new(), _registration });
        }
        all.entry(informer).and_modify(|of| {
            let namesakes = of.by_name.entry(object.name().into()).or_default();
            namesakes.entry(object.clone()).or_default().insert(reader.clone());
        });
    }

    fn remove(&self, (informer, object): &Read, reader: &Q) {
        let mut all = self.0.lock();
        let Some(OfInformer { by_name, .. }) = all.get_mut(informer) else { return };
        let Some(namesakes) = by_name.get_mut(object.name()) else { return };
        if namesakes.get_mut(object).is_some_and(|keys| keys.remove(reader) && keys.is_empty()) {
            namesakes.remove(object);
        }
        if namesakes.is_empty() {
            by_name.remove(object.name());
        }
        if by_name.is_empty() {
            all.remove(informer);
        }
    }
}

/// What one key tracks. Dropping it takes the key out of the [`Readers`].
pub(super) struct Tracked {
    untrack: Box<dyn Fn(&Read) + Send>,
    /// The objects, and whether the running sync has tracked each too.
    pub reads: HashMap<Read, bool>,
    /// The tasks that wait for caches to show the objects that the key's syncs have written.
    pub unseen: HashMap<ObjectId, AbortOnDropHandle<()>>,
    /// The tasks that wait for kinds, and whether the running sync has started each.
    pub waits: Vec<(AbortOnDropHandle<()>, bool)>,
}

impl Tracked {
    pub fn new<Q: QueueKey>(key: Q, readers: Arc<Readers<Q>>) -> Self {
        let untrack = Box::new(move |read: &Read| readers.remove(read, &key));
        Self { untrack, reads: HashMap::new(), unseen: HashMap::new(), waits: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.unseen.is_empty() && self.waits.is_empty()
    }

    /// Drops what only earlier syncs have tracked.
    pub fn sync_ended(&mut self) {
        self.waits.retain_mut(|(_, is_new)| std::mem::take(is_new));
        let stale = self.reads.extract_if(|_, is_renewed| !std::mem::take(is_renewed));
        stale.for_each(|(read, _)| (self.untrack)(&read));
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.reads.keys().for_each(&self.untrack);
    }
}

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use watchkeep_informer::{Event, Key, Object, Registration, Source};
use watchkeep_workqueue::{Lane, Queue};

use super::{QueueKey, journal::Journal};

/// Feeds a controller's queue from anywhere, at any time. Made by [`Controller::feed`](super::Controller::feed).
///
/// Until the controller's workers start, as on a standby, nothing is queued and nothing is lost.
pub struct Feed<Q = Key>(Arc<Inlet<Q>>);

struct Inlet<Q> {
    open: OnceLock<Lanes<Q>>,
    /// `None` once open.
    early: Mutex<Option<Early<Q>>>,
    journal: Journal<Q>,
}

struct Lanes<Q> {
    fast: Queue<Q>,
    slow: Queue<Q>,
}

struct Early<Q> {
    keys: Vec<Q>,
    known: HashSet<Q>,
    /// Subscribing late replays the cache, so there is no need to collect these informers' keys.
    watches: Vec<Weak<Mutex<Subscriber>>>,
}

enum Subscriber {
    Waiting(Box<dyn FnOnce() -> Registration + Send>),
    Subscribed { _registration: Option<Registration> },
}

/// Keeps an informer feeding a queue, until it is dropped.
#[must_use = "the informer stops feeding the queue when this is dropped"]
pub struct Watch(Arc<Mutex<Subscriber>>);

impl Subscriber {
    fn start(&mut self) {
        let none = Self::Subscribed { _registration: None };
        *self = match std::mem::replace(self, none) {
            Self::Waiting(subscribe) => Self::Subscribed { _registration: Some(subscribe()) },
            subscribed => subscribed,
        };
    }
}

impl<Q: QueueKey> Feed<Q> {
    pub(super) fn new() -> Self {
        let early = Early { keys: Vec::new(), known: HashSet::new(), watches: Vec::new() };
        let (early, journal) = (Mutex::new(Some(early)), Journal::default());
        Self(Arc::new(Inlet { open: OnceLock::new(), early, journal }))
    }

    /// Queues a key as a real change. It never blocks.
    pub fn add(&self, key: Q) {
        self.add_to(Lane::Fast, key);
    }

    /// Queues a key as a resync does, so that real changes overtake it. It never blocks.
    pub fn resync(&self, key: Q) {
        self.add_to(Lane::Slow, key);
    }

    fn add_to(&self, lane: Lane, key: Q) {
        if let Some(early) = &mut *self.0.early.lock() {
            if early.known.insert(key.clone()) {
                early.keys.push(key);
            }
            return;
        }
        self.0.push(key, lane, None);
    }

    /// As [`Controller::watches`](super::Controller::watches), for an informer that comes and goes.
    ///
    /// The controller does not wait for it to sync, and readiness does not depend on it.
    pub fn watch<K: Object, I: IntoIterator<Item = Q>>(
        &self,
        source: impl Into<Source<K>>,
        mapper: impl Fn(&Event<K>) -> I + Send + Sync + 'static,
    ) -> Watch {
        let (source, inlet) = (source.into(), self.0.clone());
        let handler = move |event: &Event<K>| {
            let lane = if event.is_change() { Lane::Fast } else { Lane::Slow };
            let mark = event.metadata().last().and_then(|meta| match event {
                Event::Deleted { .. } => meta.uid.as_deref(),
                _ => meta.resource_version.as_deref(),
            });
            mapper(event).into_iter().for_each(|key| inlet.push(key, lane, mark));
        };
        let subscribe = Box::new(move || source.on_event(handler));
        let watch = Watch(Arc::new(Mutex::new(Subscriber::Waiting(subscribe))));
        if let Some(early) = &mut *self.0.early.lock() {
            early.watches.retain(|other| other.strong_count() > 0);
            early.watches.push(Arc::downgrade(&watch.0));
            return watch;
        }
        watch.0.lock().start();
        watch
    }

    pub(super) fn open(&self, queue: &Queue<Q>) {
        self.0.open.get_or_init(|| Lanes { fast: queue.clone(), slow: queue.in_lane(Lane::Slow) });
        let Some(early) = self.0.early.lock().take() else { return };
        early.keys.into_iter().for_each(|key| queue.add(key));
        early.watches.iter().filter_map(Weak::upgrade).for_each(|watch| watch.lock().start());
    }

    pub(super) fn journal(&self) -> &Journal<Q> {
        &self.0.journal
    }
}

impl<Q: QueueKey> Inlet<Q> {
    fn push(&self, key: Q, lane: Lane, mark: Option<&str>) {
        if let Some(Lanes { fast, slow }) = self.open.get() {
            self.journal.triggered(&key, mark);
            if lane == Lane::Fast { fast.add(key) } else { slow.add(key) }
        }
    }
}

impl<Q> Clone for Feed<Q> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q> fmt::Debug for Feed<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("open", &self.0.open.get().is_some()).finish()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    sync::{Arc, OnceLock, Weak},
};

use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::task::consume_budget;
use watchkeep_informer::{
    Event, Informer, Key, Object, Registration, Source, Status, untyped::AnyInformer,
};
use watchkeep_workqueue::{Lane, Queue};

use super::{QueueKey, keys::Keys, split::Split, triggers::Trigger};
use crate::{caches::DeclaredReads, partitions::Partition};

const MOST_STANDBY_KEYS: usize = 100_000;

/// Adds keys to a controller's queue from anywhere. Made by [`Controller::feed`](super::Controller::feed).
///
/// Keys are buffered until the workers start. While another replica leads, only the latest 100,000 distinct ones stay.
/// Under `--partitions`, a key is synced only if it is added on the replica that holds it, so add it on every replica.
#[derive(derive_more::Debug)]
#[debug("Feed")]
pub struct Feed<Q = Key>(Arc<Shared<Q>>);

struct Shared<Q> {
    open: OnceLock<Lanes<Q>>,
    /// What is buffered until the workers start, and `None` afterwards.
    buffer: Mutex<Option<StartBuffer<Q>>>,
    declared: Arc<DeclaredReads>,
    split: OnceLock<Split<Q>>,
    replays: Mutex<Vec<Weak<Replay>>>,
}

/// Maps a cache's objects again, and queues the keys that are in these partitions, or all.
type Replay =
    dyn Fn(Option<Arc<BTreeSet<Partition>>>, Trigger) -> BoxFuture<'static, ()> + Send + Sync;

struct Lanes<Q> {
    fast: Queue<Q>,
    slow: Queue<Q>,
    /// The workers own them, so that what they track is let go even if a `Feed` lives on.
    keys: Weak<Keys<Q>>,
}

struct StartBuffer<Q> {
    keys: LruCache<Q, Trigger>,
    /// Counts the keys dropped from a full buffer. The buffer is unbounded, and this is `None`, except on a standby.
    dropped: Option<IntCounter>,
    /// The informers to subscribe to at the start. That replays their caches, so their keys need no buffer.
    watches: Vec<Weak<Mutex<Subscriber>>>,
}

enum Subscriber {
    /// A function that subscribes, and returns a future that replays the cache.
    Waiting(Box<dyn FnOnce() -> (Registration, BoxFuture<'static, ()>) + Send>),
    Subscribed {
        _registration: Option<Registration>,
    },
}

/// Keeps an informer feeding a queue, until it is dropped.
#[derive(derive_more::Debug)]
#[debug("Watch")]
#[must_use = "the informer stops feeding the queue when this is dropped"]
pub struct Watch {
    subscriber: Arc<Mutex<Subscriber>>,
    _replay: Arc<Replay>,
}

impl Subscriber {
    fn start(&mut self) -> Option<BoxFuture<'static, ()>> {
        let (registration, replay) =
            match std::mem::replace(self, Self::Subscribed { _registration: None }) {
                Self::Waiting(subscribe) => Some(subscribe()).unzip(),
                Self::Subscribed { _registration: registration } => (registration, None),
            };
        *self = Self::Subscribed { _registration: registration };
        replay
    }
}

impl<Q: QueueKey> Feed<Q> {
    pub(super) fn new() -> Self {
        let buffer =
            StartBuffer { keys: LruCache::unbounded(), dropped: None, watches: Vec::new() };
        let (open, declared, split, replays) = Default::default();
        let buffer = Mutex::new(Some(buffer));
        Self(Arc::new(Shared { open, buffer, declared, split, replays }))
    }

    /// Queues a key as a real change. It never blocks.
    pub fn add(&self, key: Q) {
        self.add_as(key, Trigger::Feed);
    }

    /// Queues a key as a resync does, so that real changes overtake it. It never blocks.
    pub fn resync(&self, key: Q) {
        self.add_as(key, Trigger::Resync);
    }

    pub(super) fn add_as(&self, key: Q, trigger: Trigger) {
        if let Some(buffer) = &mut *self.0.buffer.lock() {
            return buffer.add(key, trigger);
        }
        self.push(
            key,
            if trigger == Trigger::Resync { Lane::Slow } else { Lane::Fast },
            None,
            trigger,
        );
    }

    /// `version` is that of the object whose event this is, or its UID if it was deleted.
    pub(super) fn push(&self, key: Q, lane: Lane, version: Option<&str>, trigger: Trigger) {
        if let Some(Lanes { fast, slow, keys }) = self.0.open.get()
            && let Some(keys) = keys.upgrade()
            && self.split().is_none_or(|split| split.admits(&key, &trigger))
        {
            keys.update(&key, |state| {
                state.self_triggers.triggered(version);
                state.triggers.add(trigger);
            });
            if lane == Lane::Fast { fast.add(key) } else { slow.add(key) }
        }
    }

    /// As [`Controller::watches`](super::Controller::watches), for an informer that is started or stopped at run time.
    /// The controller does not wait for it to sync, and readiness does not depend on it.
    pub fn watch<K: Object, I: IntoIterator<Item = Q>>(
        &self,
        source: impl Into<Source<K>>,
        mapper: impl Fn(&Event<K>) -> I + Send + Sync + 'static,
    ) -> Watch {
        let (source, feed) = (source.into(), self.clone());
        self.0.declared.declare(&AnyInformer::of(source.informer()));
        let kind = Arc::<str>::from(&*source.informer().resource().kind);
        let mapper = Arc::new(mapper);
        let replay = self.add_replay(source.clone(), mapper.clone());
        let handler = move |event: &Event<K>| {
            let lane = if event.is_change() { Lane::Fast } else { Lane::Slow };
            let version = version_of(event);
            let trigger = LazyCell::new(|| Trigger::Event {
                kind: kind.clone(),
                key: event.key(),
                type_: event.type_(),
            });
            mapper(event)
                .into_iter()
                .for_each(|key| feed.push(key, lane, version, trigger.clone()));
        };
        let watch =
            |subscriber| Watch { subscriber: Arc::new(Mutex::new(subscriber)), _replay: replay };
        if let Some(buffer) = &mut *self.0.buffer.lock() {
            let watch =
                watch(Subscriber::Waiting(Box::new(|| source.on_event_in_batches(handler))));
            buffer.watches.retain(|other| other.strong_count() > 0);
            buffer.watches.push(Arc::downgrade(&watch.subscriber));
            return watch;
        }
        watch(Subscriber::Subscribed { _registration: Some(source.on_event(handler)) })
    }

    fn add_replay<K: Object, I: IntoIterator<Item = Q>>(
        &self,
        source: Source<K>,
        mapper: Arc<impl Fn(&Event<K>) -> I + Send + Sync + 'static>,
    ) -> Arc<Replay> {
        let (feed, source) = (self.clone(), source.resync(std::time::Duration::ZERO));
        let replay: Arc<Replay> = Arc::new(move |gained, trigger| {
            let (feed, mapper) = (feed.clone(), mapper.clone());
            let is_gained = move |feed: &Self, key: &Q| {
                let only = gained.as_ref().zip(feed.split());
                only.is_none_or(|(gained, split)| gained.contains(&split.partition(key)))
            };
            let (registration, replayed) = source.clone().on_event_in_batches(move |event| {
                let keys = mapper(event).into_iter().filter(|key| is_gained(&feed, key));
                keys.for_each(|key| feed.push(key, Lane::Slow, None, trigger.clone()));
            });
            Box::pin(async move {
                replayed.await;
                drop(registration);
            })
        });
        let mut replays = self.0.replays.lock();
        replays.retain(|other| other.strong_count() > 0);
        replays.push(Arc::downgrade(&replay));
        replay
    }

    /// Queues each key of these partitions in the slow lane. It yields often, so that the Lease is still renewed.
    pub(super) async fn take_over(&self, gained: BTreeSet<Partition>) {
        for key in self.split().map(|split| split.remembered_in(&gained)).unwrap_or_default() {
            self.push(key, Lane::Slow, None, Trigger::Handover);
            consume_budget().await;
        }
        self.replay(Some(Arc::new(gained)), Trigger::Handover).await;
    }

    /// Queues in the slow lane the keys that the cached objects map to, or those of them that are in `partitions`.
    async fn replay(&self, partitions: Option<Arc<BTreeSet<Partition>>>, trigger: Trigger) {
        let replays = self.0.replays.lock().clone();
        for replay in replays.iter().filter_map(Weak::upgrade) {
            replay(partitions.clone(), trigger.clone()).await;
        }
    }

    /// While it is polled, this queues every key when the kind of `informer` comes or goes. It yields nothing itself.
    ///
    /// A new kind has no objects, and so no events that would bring back the keys whose syncs found it missing.
    pub(super) fn follow_kind<K: Object>(
        &self,
        informer: &Informer<K>,
    ) -> BoxStream<'static, (Q, Trigger)> {
        let (feed, mut was_missing) = (self.clone(), false);
        let follow = move |status: Status| {
            let has_changed =
                if was_missing { status.is_synced() } else { status.is_kind_missing() };
            was_missing ^= has_changed;
            let feed = feed.clone();
            async move {
                if has_changed {
                    feed.replay(None, Trigger::KindServed).await;
                }
                None
            }
        };
        informer.statuses().filter_map(follow).boxed()
    }

    pub(super) fn split_by(&self, split: Split<Q>) {
        self.0.split.get_or_init(|| split);
    }

    pub(super) fn split(&self) -> Option<&Split<Q>> {
        self.0.split.get()
    }

    /// Limits the buffer to `MOST_STANDBY_KEYS`.
    pub(super) fn stand_by(&self, dropped: IntCounter) {
        if let Some(buffer) = &mut *self.0.buffer.lock() {
            buffer.dropped = Some(dropped);
        }
    }

    /// Queues the buffered keys and replays the caches. It yields often, so that the Lease is still renewed.
    pub(super) async fn open(&self, queue: &Queue<Q>, keys: &Arc<Keys<Q>>) {
        self.0.open.get_or_init(|| Lanes {
            fast: queue.clone(),
            slow: queue.in_lane(Lane::Slow),
            keys: Arc::downgrade(keys),
        });
        let Some(buffer) = self.0.buffer.lock().take() else { return };
        for (key, trigger) in buffer.keys {
            self.push(key, Lane::Fast, None, trigger);
            consume_budget().await;
        }
        for watch in buffer.watches {
            if let Some(replay) = watch.upgrade().and_then(|watch| watch.lock().start()) {
                replay.await;
            }
        }
    }

    pub(super) fn declared(&self) -> Arc<DeclaredReads> {
        self.0.declared.clone()
    }
}

/// The version that [`Feed::push`] takes.
pub(super) fn version_of<K: Object>(event: &Event<K>) -> Option<&str> {
    event.metadata().last().and_then(|meta| match event {
        Event::Deleted { .. } => meta.uid.as_deref(),
        _ => meta.resource_version.as_deref(),
    })
}

impl<Q: QueueKey> StartBuffer<Q> {
    fn add(&mut self, key: Q, trigger: Trigger) {
        let Some(dropped) = &self.dropped else {
            if !self.keys.contains(&key) {
                self.keys.put(key, trigger);
            }
            return;
        };
        self.keys.put(key, trigger);
        while self.keys.len() > MOST_STANDBY_KEYS {
            self.keys.pop_lru();
            dropped.inc();
            if dropped.get().is_power_of_two() {
                tracing::warn!(dropped = dropped.get(), "a standby is letting its oldest keys go");
            }
        }
    }
}

impl<Q> Clone for Feed<Q> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    informer::{Informer, NamespacedInformer},
    running::Registration,
};
use crate::{
    Event, Key, Object,
    store::Version,
    subscribe::{Handler, SubscriberFilter},
};

const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

/// An informer with one subscriber's filters and resync period. `&Informer` converts into one with neither.
#[derive(derive_more::Debug)]
#[debug("Source({:?})", self.informer)]
#[must_use]
pub struct Source<K> {
    informer: Informer<K>,
    filter: SubscriberFilter<K>,
    resync: Option<Duration>,
    optional: bool,
}

impl<K> From<&Informer<K>> for Source<K> {
    fn from(informer: &Informer<K>) -> Self {
        Self {
            informer: informer.clone(),
            filter: SubscriberFilter::default(),
            resync: None,
            optional: false,
        }
    }
}

impl<K> From<&NamespacedInformer<K>> for Source<K> {
    fn from(informer: &NamespacedInformer<K>) -> Self {
        Self::from(&informer.0)
    }
}

impl<K: Object> Informer<K> {
    /// See [`Source::on_event`].
    pub fn on_event(&self, handler: impl Fn(&Event<K>) + Send + Sync + 'static) -> Registration {
        Source::from(self).on_event(handler)
    }

    /// See [`Source::when`].
    pub fn when(&self, predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Source<K> {
        Source::from(self).when(predicate)
    }

    /// See [`Source::only`].
    pub fn only(&self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Source<K> {
        Source::from(self).only(filter)
    }

    /// See [`Source::resync`].
    pub fn resync(&self, period: Duration) -> Source<K> {
        Source::from(self).resync(period)
    }

    /// See [`Source::optional`].
    pub fn optional(&self) -> Source<K> {
        Source::from(self).optional()
    }
}

impl<K: Object> Source<K> {
    /// Passes an update only if this [`predicate`](crate::predicate), or one from another call, returns true for the
    /// old and new object. Adds, deletes, resyncs and updates that make an unreadable object readable always pass.
    pub fn when(mut self, predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.filter.predicates.push(Arc::new(predicate));
        self
    }

    /// Also passes an update for which `predicate` is true. Unlike [`when`](Self::when), it never hides another.
    pub fn also_when(self, predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        if self.filter.predicates.is_empty() { self } else { self.when(predicate) }
    }

    /// Whether an object passes the filters of [`only`](Self::only).
    pub fn shows(&self, object: &K) -> bool {
        self.filter.filters.iter().all(|filter| filter(object))
    }

    /// Shows only the objects that pass `filter`. An object that starts or stops passing arrives as an add or a delete.
    pub fn only(mut self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.filter.filters.push(Arc::new(filter));
        self
    }

    /// Also sends [`Event::Resynced`] for every cached object once per `period`, which is raised to at least one
    /// second. Zero, the default, means never.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = (!period.is_zero()).then(|| period.max(SHORTEST_RESYNC));
        self
    }

    /// Marks the informer as optional: a controller does not wait for it, and readiness does not depend on it.
    ///
    /// Its kind may then be missing with no warning or alert, unless a controller needs the same informer. A new CRD is
    /// noticed within 2 s. In a sync, ask [`Informer::is_served`].
    pub fn optional(mut self) -> Self {
        self.informer.shared().scopes.need.is_optional.store(true, Relaxed);
        self.optional = true;
        self
    }

    /// The informer that the events come from.
    pub fn informer(&self) -> &Informer<K> {
        &self.informer
    }

    /// Whether it was marked as [`optional`](Self::optional).
    pub fn is_optional(&self) -> bool {
        self.optional
    }

    /// Calls `handler` with an add for each cached object before returning, then with every change.
    ///
    /// The handler runs on the informer's task, one event at a time, so it must be quick: typically it adds keys to a
    /// queue. It may read any cache. If it panics, it misses that one event. If it causes events on its own informer,
    /// for example by subscribing, they are delivered after those already in progress.
    pub fn on_event(self, handler: impl Fn(&Event<K>) + Send + Sync + 'static) -> Registration {
        let store = self.informer.shared().store.clone();
        self.add_handler(move |_, event| handler(&store.open_event(&event)), usize::MAX)
    }

    /// As [`on_event`](Self::on_event), but the adds for the cached objects are delivered in batches as the returned
    /// future is polled. So `handler` may get a change to an object before its add.
    pub fn on_event_in_batches(
        self,
        handler: impl Fn(&Event<K>) + Send + Sync + 'static,
    ) -> (Registration, BoxFuture<'static, ()>) {
        let shared = self.informer.shared().clone();
        let store = shared.store.clone();
        let registration = self.add_handler(move |_, event| handler(&store.open_event(&event)), 0);
        let handler = registration.handler.clone();
        (registration, Box::pin(async move { shared.replay(&handler).await }))
    }

    /// Adds a handler, and calls it at once for up to `replayed` cached objects.
    pub(super) fn add_handler(
        self,
        handler: impl Fn(&Key, Event<Version>) + Send + Sync + 'static,
        replayed: usize,
    ) -> Registration {
        let Self { informer, filter, resync, .. } = self;
        let shared = informer.shared().clone();
        let (filter, store) = (Mutex::new(filter), shared.store.clone());
        let handler = Handler::new(move |notification| {
            let event = filter.lock().apply(notification, &store);
            event.into_iter().for_each(|event| handler(&notification.key, event));
        });
        shared.dispatcher.add(&handler, || shared.store.cache.read().replay(None, replayed));
        let timer = resync.map(|period| {
            let (runtime, handler) = (informer.running.runtime.clone(), handler.clone());
            AbortOnDropHandle::new(runtime.spawn(async move {
                loop {
                    sleep(period).await;
                    shared.resync(&handler).await;
                }
            }))
        });
        Registration { running: informer.running, handler, _timer: timer }
    }
}

impl<K> Clone for Source<K> {
    fn clone(&self) -> Self {
        Self { informer: self.informer.clone(), filter: self.filter.clone(), ..*self }
    }
}

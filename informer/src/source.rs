use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Event, Informer, NamespacedInformer, Object, Subscription,
    cache::{AnyObject, Notice},
    dispatch::Handler,
    hub::{Monitor, Owner},
    sieve::Sieve,
};

const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

/// An informer's events as one subscriber wants them. `&Informer` converts into one with all events.
#[must_use]
pub struct Source<K> {
    informer: Informer<K>,
    sieve: Sieve<K>,
    resync: Option<Duration>,
    optional: bool,
}

impl<K> From<&Informer<K>> for Source<K> {
    fn from(informer: &Informer<K>) -> Self {
        Self { informer: informer.clone(), sieve: Sieve::default(), resync: None, optional: false }
    }
}

impl<K> From<&NamespacedInformer<K>> for Source<K> {
    fn from(informer: &NamespacedInformer<K>) -> Self {
        Self::from(&informer.0)
    }
}

impl<K: Object> Source<K> {
    /// Passes an update only if this [`predicate`](crate::predicate), or another given here, holds for
    /// the old and the new object. Adds, deletes, resyncs and the mending of an unreadable object always pass.
    pub fn when(mut self, predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.sieve.predicates.push(Box::new(predicate));
        self
    }

    /// Shows only the objects that pass `filter`. One that starts to pass is added; one that stops is deleted.
    pub fn only(mut self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.sieve.filters.push(Box::new(filter));
        self
    }

    /// Also sends [`Event::Resynced`] for every object, each `period`, from the cache.
    ///
    /// Zero, the default, means never. Otherwise the least is one second.
    pub fn resync(mut self, period: Duration) -> Self {
        self.resync = (!period.is_zero()).then(|| period.max(SHORTEST_RESYNC));
        self
    }

    /// A controller does not wait for this informer, and readiness does not depend on it.
    pub fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    /// The informer that the events come from.
    pub fn informer(&self) -> &Informer<K> {
        &self.informer
    }

    /// The informer, if a controller must wait for it.
    #[doc(hidden)]
    pub fn required(&self) -> Option<Monitor> {
        (!self.optional).then(|| Monitor(self.informer.owner.clone()))
    }

    /// Calls `handler` with an add for each cached object before returning, then with every change.
    ///
    /// It runs on the informer's task, one event at a time, so it must be quick: typically it adds keys
    /// to a queue. It may read any cache. A panic loses that one event for this handler. What a
    /// handler does to its own informer, such as subscribing, is announced after the events under way.
    pub fn on_event(self, handler: impl Fn(&Event<K>) + Send + Sync + 'static) -> Registration {
        let codec = self.informer.hub().codec.clone();
        self.register(move |notice, event| handler(&codec.open_event(&event, &mut notice.opened)))
    }

    /// A stream of an add for each cached object, then every change. It may be read at any pace.
    pub fn subscribe(self) -> Subscription<K> {
        Subscription::new(self)
    }

    pub(crate) fn register(
        self,
        handler: impl Fn(&mut Notice, Event<AnyObject>) + Send + Sync + 'static,
    ) -> Registration {
        let Self { informer, sieve, resync, .. } = self;
        let hub = informer.hub().clone();
        let (sieve, codec) = (Mutex::new(sieve), hub.codec.clone());
        let handler = Handler::new(move |notice| {
            let event = sieve.lock().sift(notice, &codec);
            event.into_iter().for_each(|event| handler(notice, event));
        });
        hub.dispatcher.add(&handler, || hub.cache.read().replay());
        let timer = resync.map(|period| {
            let (runtime, handler) = (hub.runtime.clone(), handler.clone());
            AbortOnDropHandle::new(runtime.spawn(async move {
                loop {
                    sleep(period).await;
                    hub.resync(&handler).await;
                }
            }))
        });
        Registration { owner: informer.owner, handler, _timer: timer }
    }
}

impl<K> fmt::Debug for Source<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("informer", &self.informer).finish_non_exhaustive()
    }
}

/// Keeps a handler subscribed and its informer running. Dropping it does not wait for a call under way.
#[must_use = "the handler is removed when this is dropped"]
pub struct Registration {
    owner: Arc<Owner>,
    handler: Arc<Handler>,
    _timer: Option<AbortOnDropHandle<()>>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.owner.0.dispatcher.remove(&self.handler);
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.owner.0.subject.kind.to_string()).finish()
    }
}

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Event, Informer, Key, NamespacedInformer, Object, Subscription,
    hub::{Handler, Monitor, Owner},
    informer::typed,
};

const SHORTEST_RESYNC: Duration = Duration::from_secs(1);

type Predicate<K> = Box<dyn Fn(&K, &K) -> bool + Send + Sync>;
type Filter<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

/// An informer's events as one subscriber wants them. `&Informer` converts into one with all events.
#[must_use]
pub struct Source<K> {
    informer: Informer<K>,
    predicates: Vec<Predicate<K>>,
    filters: Vec<Filter<K>>,
    resync: Option<Duration>,
    optional: bool,
}

impl<K> From<&Informer<K>> for Source<K> {
    fn from(informer: &Informer<K>) -> Self {
        let (predicates, filters) = (Vec::new(), Vec::new());
        Self { informer: informer.clone(), predicates, filters, resync: None, optional: false }
    }
}

impl<K> From<&NamespacedInformer<K>> for Source<K> {
    fn from(informer: &NamespacedInformer<K>) -> Self {
        Self::from(&informer.0)
    }
}

impl<K: Object> Source<K> {
    /// Passes an update only if this [`predicate`](crate::predicate), or another given here, holds for
    /// the old and the new object. Adds, deletes and resyncs always pass.
    pub fn when(mut self, predicate: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Box::new(predicate));
        self
    }

    /// Shows only the objects that pass `filter`. One that starts to pass is added; one that stops is deleted.
    pub fn only(mut self, filter: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(filter));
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
    /// to a queue. It may read any cache. A panic loses that one event for this handler.
    pub fn on_event(self, handler: impl Fn(&Event<K>) + Send + Sync + 'static) -> Registration {
        self.register(move |_, event| handler(&event))
    }

    /// A stream of an add for each cached object, then every change. It may be read at any pace.
    pub fn subscribe(self) -> Subscription<K> {
        Subscription::new(self)
    }

    pub(crate) fn register(
        self,
        handler: impl Fn(&Key, Event<K>) + Send + Sync + 'static,
    ) -> Registration {
        let Self { informer, predicates, filters, resync, .. } = self;
        let handler: Handler = Arc::new(move |key, event| {
            if let Some(event) = sift(event.map(typed), &predicates, &filters) {
                handler(key, event);
            }
        });
        let hub = informer.hub().clone();
        hub.add_handler(handler.clone());
        let timer = resync.map(|period| {
            let (runtime, handler) = (hub.runtime.clone(), handler.clone());
            AbortOnDropHandle::new(runtime.spawn(async move {
                loop {
                    sleep(period).await;
                    hub.resync(&handler);
                }
            }))
        });
        Registration { owner: informer.owner, handler, _timer: timer }
    }
}

fn sift<K: Object>(
    event: Event<K>,
    predicates: &[Predicate<K>],
    filters: &[Filter<K>],
) -> Option<Event<K>> {
    let shown = |object: &K| filters.iter().all(|filter| filter(object));
    match event {
        Event::Updated { old, new } => match (shown(&old), shown(&new)) {
            (true, true) => {
                let wanted =
                    predicates.is_empty() || predicates.iter().any(|test| test(&old, &new));
                wanted.then_some(Event::Updated { old, new })
            }
            (false, true) => Some(Event::Added { object: new, initial: false }),
            (true, false) => Some(Event::Deleted { object: old, tombstone: false }),
            (false, false) => None,
        },
        // There is no telling whether the current version would pass.
        Event::Unreadable { error, last } => {
            Some(Event::Unreadable { error, last: last.filter(|last| shown(last)) })
        }
        other => {
            let wanted = other.objects().all(|object| shown(object));
            wanted.then_some(other)
        }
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
    handler: Handler,
    _timer: Option<AbortOnDropHandle<()>>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.owner.0.remove_handler(&self.handler);
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.owner.0.subject.kind.to_string()).finish()
    }
}

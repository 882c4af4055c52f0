use std::{any::TypeId, fmt, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube::core::{ClusterResourceScope, DynamicResourceScope, ObjectMeta};
use watchkeep_informer::{Event, Key, Object, Source, internal::Monitor};

use super::{Feed, Next, QueueKey, Retry, Runnable, Syncer, Watch};
use crate::{Cx, Error, Result};

pub(super) type SyncFn<Q> = Box<dyn Fn(Q, Cx) -> BoxFuture<'static, Result<Next>> + Send + Sync>;
pub(super) type DropHook<Q> = Box<dyn Fn(&Q, &Error) + Send + Sync>;

/// Describes a controller: what triggers it, how it retries, and last of all its sync.
///
/// Its workers start once the informers that it uses have synced and, under leader election, this replica
/// leads. Whatever is pending by then is queued first, so that it makes one sync for each key. From then
/// on, real changes overtake the keys of the first list and of resyncs.
#[must_use = "finish it with `sync`, and add that to a manager"]
pub struct Controller<Q = Key, P = ()> {
    plan: Plan<Q>,
    primary: P,
}

pub(super) struct Plan<Q> {
    pub name: Arc<str>,
    pub workers: usize,
    pub retry: Retry,
    pub backoff: (Duration, Duration),
    pub bucket: (f64, u32),
    pub on_drop: Option<DropHook<Q>>,
    pub feed: Feed<Q>,
    pub watches: Vec<Watch>,
    pub needs: Vec<Monitor>,
    pub streams: Vec<BoxStream<'static, Q>>,
    pub start_keys: Vec<Q>,
}

/// Marks a [`Controller`] that [`reconciles`](Controller::reconciles) a kind, and so can own others.
pub struct Primary(Arc<OwnerOf>);

type OwnerOf = dyn Fn(&ObjectMeta) -> Option<Key> + Send + Sync;

impl Controller {
    /// A controller whose keys name objects. The name labels its logs, metrics and Events.
    pub fn named(name: &str) -> Self {
        Self::keyed(name)
    }

    /// Syncs each object of `source` whenever it is added, changed or deleted.
    ///
    /// Pass `&informer`, or a filter of it such as `informer.when(predicate::generation_changed)`.
    /// Short for `watches(source, |event| [event.key()])`.
    pub fn reconciles<K>(self, source: impl Into<Source<K>>) -> Controller<Key, Primary>
    where
        K: Object<Scope: 'static>,
    {
        let source = source.into();
        let owners = source.informer().clone();
        let owner_of = move |child: &ObjectMeta| {
            let owner = child.owner_references.iter().flatten().find(|owner| {
                let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
                let ours = owners.resource();
                owner.controller == Some(true) && owner.kind == ours.kind && group == ours.group
            })?;
            let (scope, bare) = (TypeId::of::<K::Scope>(), Key::named(&owner.name));
            let cluster_scoped = scope == TypeId::of::<ClusterResourceScope>()
                || (scope == TypeId::of::<DynamicResourceScope>()
                    && owners.get(&bare).is_ok_and(|found| found.is_some()));
            let namespace = child.namespace.as_deref().filter(|_| !cluster_scoped);
            Some(namespace.map_or(bare, |namespace| Key::new(namespace, &owner.name)))
        };
        let plan = self.watches(source, |event| [event.key()]).plan;
        Controller { plan, primary: Primary(Arc::new(owner_of)) }
    }
}

impl Controller<Key, Primary> {
    /// Syncs the controlling owner of each object of `source` that changes: the old owner and the new.
    ///
    /// Short for [`watches`](Self::watches) with a mapper that reads `ownerReferences`, which
    /// [`child_of`](crate::child_of) sets. Call [`reconciles`](Controller::reconciles) first.
    pub fn owns<K: Object>(self, source: impl Into<Source<K>>) -> Self {
        let owner_of = self.primary.0.clone();
        self.watches(source, move |event| Vec::from_iter(event.metadata().filter_map(&*owner_of)))
    }
}

impl<Q: QueueKey> Controller<Q> {
    /// A controller with keys of your own type.
    pub fn keyed(name: &str) -> Self {
        let plan = Plan {
            name: name.into(),
            workers: 1,
            retry: Retry::DropAfter(30),
            backoff: (Duration::from_millis(5), Duration::from_secs(1000)),
            bucket: (10.0, 100),
            on_drop: None,
            feed: Feed::new(),
            watches: Vec::new(),
            needs: Vec::new(),
            streams: Vec::new(),
            start_keys: Vec::new(),
        };
        Self { plan, primary: () }
    }
}

impl<Q: QueueKey, P> Controller<Q, P> {
    /// Queues the keys that `mapper` returns for each event of `source`.
    ///
    /// The mapper runs on the informer's task, so it must be quick; it may read any cache or index. Map
    /// the old version as well as the new: [`Event::objects`] and [`Event::metadata`] give both.
    ///
    /// To sync the objects that refer to the one that changed, [index](crate::Informer::index) them:
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::{Pod, ServiceAccount}, watchkeep::*};
    /// # fn example(pods: Informer<Pod>, accounts: Informer<ServiceAccount>) {
    /// let by_account = pods.index(|pod| {
    ///     Some(Key::of(pod).sibling(pod.spec.as_ref()?.service_account_name.as_ref()?))
    /// });
    /// let controller = Controller::named("pods")
    ///     .reconciles(&pods)
    ///     .watches(&accounts, move |event| by_account.keys(&event.key()));
    /// # }
    /// ```
    pub fn watches<K: Object, I: IntoIterator<Item = Q>>(
        mut self,
        source: impl Into<Source<K>>,
        mapper: impl Fn(&Event<K>) -> I + Send + Sync + 'static,
    ) -> Self {
        let source = source.into();
        self.plan.needs.extend(source.required());
        self.plan.watches.push(self.plan.feed.watch(source, mapper));
        self
    }

    /// Waits for an informer that the sync reads, but that should trigger nothing.
    pub fn reads<K: Object>(mut self, source: impl Into<Source<K>>) -> Self {
        self.plan.needs.extend(source.into().required());
        self
    }

    /// Queues each key that `keys` yields. It is read from the start, so its sender is never held up.
    pub fn triggered_by(mut self, keys: impl Stream<Item = Q> + Send + 'static) -> Self {
        self.plan.streams.push(keys.boxed());
        self
    }

    /// Queues `key` after each `period`, whatever exists. Zero means never.
    pub fn every(self, period: Duration, key: Q) -> Self {
        self.triggered_by(stream::unfold(key, move |key| async move {
            tokio::time::sleep(Some(period).filter(|period| !period.is_zero())?).await;
            Some((key.clone(), key))
        }))
    }

    /// Queues `key` once, when the workers start.
    pub fn at_start(mut self, key: Q) -> Self {
        self.plan.start_keys.push(key);
        self
    }

    /// A handle through which anything can feed this controller's queue while it runs.
    pub fn feed(&self) -> Feed<Q> {
        self.plan.feed.clone()
    }

    /// How many keys are synced at once; at least one. Default: 1.
    pub fn workers(mut self, workers: usize) -> Self {
        self.plan.workers = workers.max(1);
        self
    }

    /// What happens to a key that keeps failing. Default: `Retry::DropAfter(30)`.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.plan.retry = retry;
        self
    }

    /// A key's first retry waits `base`, and each next one twice as long, up to `max`.
    ///
    /// Default: 5 ms and 1000 s. The manager's [`Settings`](crate::Settings) override it.
    pub fn backoff(mut self, base: Duration, max: Duration) -> Self {
        self.plan.backoff = (base, max);
        self
    }

    /// Limits retries across all keys. Default: 10 a second, after a burst of 100.
    ///
    /// The manager's [`Settings`](crate::Settings) override it.
    pub fn retry_rate(mut self, per_second: f64, burst: u32) -> Self {
        self.plan.bucket = (per_second, burst);
        self
    }

    /// Calls `hook` with each dropped key and its last error.
    pub fn on_drop(mut self, hook: impl Fn(&Q, &Error) + Send + Sync + 'static) -> Self {
        self.plan.on_drop = Some(Box::new(hook));
        self
    }

    /// Finishes the controller with a closure, usually `async move |key, cx| { ... }`.
    ///
    /// The closure is cloned for each call, so capture handles such as informers, with `move`. **A change
    /// to a captured value is lost**, and a captured collection is copied each time: put state in an `Arc`.
    /// It returns `Ok(Next::Done)` when all is well. See [`Syncer::sync`].
    pub fn sync<F, Fut>(self, sync: F) -> Runnable
    where
        F: FnOnce(Q, Cx) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<Next>> + Send + 'static,
    {
        // The lock spares the closure a `Sync` bound.
        let sync = parking_lot::Mutex::new(sync);
        let call = move |key, cx| -> BoxFuture<'static, _> {
            let sync = sync.lock().clone();
            Box::pin(sync(key, cx))
        };
        Runnable::new(self.plan, Box::new(call))
    }

    /// Finishes the controller with a value that has state.
    pub fn sync_with(self, syncer: impl Syncer<Q>) -> Runnable {
        let syncer = Arc::new(syncer);
        self.sync(move |key, cx| async move { syncer.sync(key, cx).await })
    }
}

impl<Q, P> fmt::Debug for Controller<Q, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.plan.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Primary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Primary").finish_non_exhaustive()
    }
}

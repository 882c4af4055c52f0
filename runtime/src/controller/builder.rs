use std::{any::TypeId, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use kube::core::{ClusterResourceScope, DynamicResourceScope, ObjectMeta};
use watchkeep_informer::{Event, Informer, Key, Object, Source, untyped::AnyInformer};

use super::{
    Feed, Next, QueueKey, Retry, Rights, Runnable, Syncer, marks::Marks, run::Spec,
    split::Grouping, subject::Subject, sync::Syncing, triggers::Trigger,
};
use crate::{Cx, Error, Result, caches::required, cx::annotated_owner, manifests::Rule};

/// Builds a controller: set its triggers and its retry policy, then finish it with its sync function.
///
/// Its workers start once its informers have synced and, under leader election, this replica leads. All earlier
/// triggers are queued first, so each key is synced once for them. Later changes overtake first-list and resync keys.
#[derive(derive_more::Debug)]
#[debug("Controller({:?})", spec.name)]
#[must_use = "finish it with `sync`, and add that to a manager"]
pub struct Controller<Q = Key, P = ()> {
    pub(super) spec: Spec<Q>,
    pub(super) primary: P,
}

/// Marks a [`Controller`] on which [`reconciles`](Controller::reconciles) has been called, which `owns` requires.
#[derive(derive_more::Debug)]
#[debug("Primary")]
pub struct Primary<K> {
    owner_of: Arc<OwnerOf>,
    pub(super) source: Source<K>,
}

type OwnerOf = dyn Fn(&ObjectMeta) -> Option<Key> + Send + Sync;

impl Controller {
    /// A controller whose keys name objects. The name labels its logs, metrics and Events.
    pub fn named(name: &str) -> Self {
        Self::keyed(name).grouped("key", Key::to_string)
    }

    /// Syncs each object of `source` whenever it is added, changed or deleted.
    ///
    /// Pass `&informer`, or a filter of it such as `informer.when(predicate::generation_changed)`.
    /// It is `watches(source, |event| [event.key()])`, and also lets an administrator pause and `explain` each object.
    pub fn reconciles<K>(self, source: impl Into<Source<K>>) -> Controller<Key, Primary<K>>
    where
        K: Object<Scope: 'static>,
    {
        let source =
            source.into().also_when(|old, new| Marks::of(old.meta()) != Marks::of(new.meta()));
        let owners = source.informer().clone();
        let owner_of = move |child: &ObjectMeta| {
            let owner = child.owner_references.iter().flatten().find(|owner| {
                let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
                let ours = owners.resource();
                owner.controller == Some(true) && owner.kind == ours.kind && group == ours.group
            });
            let Some(owner) = owner else { return annotated_owner(child, owners.resource()) };
            let (scope, bare) = (TypeId::of::<K::Scope>(), Key::named(&owner.name));
            let cluster_scoped = scope == TypeId::of::<ClusterResourceScope>()
                || (scope == TypeId::of::<DynamicResourceScope>()
                    && owners.get(&bare).is_ok_and(|found| found.is_some()));
            let namespace = child.namespace.as_deref().filter(|_| !cluster_scoped);
            Some(namespace.map_or(bare, |namespace| Key::new(namespace, &owner.name)))
        };
        let primary = AnyInformer::of(source.informer());
        let mut spec = self.watches(source.clone(), |event| [event.key()]).spec;
        spec.subject = Some(Subject::of(source.clone(), Key::clone));
        spec.rights.primary = Some(primary);
        Controller { spec, primary: Primary { owner_of: Arc::new(owner_of), source } }
    }
}

impl<P> Controller<Key, P> {
    /// Under `--partitions`, keeps the keys of a namespace on one replica. By default each key is placed by itself.
    pub fn partition_by_namespace(self) -> Self {
        self.grouped("namespace", |key| key.namespace().unwrap_or(key.name()).into())
    }
}

impl<P> Controller<Key, Primary<P>> {
    /// When an object of `source` changes, syncs its controlling owner. If the owner changed, both are synced.
    ///
    /// Short for [`watches`](Self::watches) with a mapper that reads `ownerReferences`, or the annotation of a
    /// child that is [held by label](crate::Children::held_by_label) or was restored. Call [`reconciles`](Controller::reconciles) first.
    pub fn owns<K: Object>(mut self, source: impl Into<Source<K>>) -> Self {
        let (owner_of, source) = (self.primary.owner_of.clone(), source.into());
        self.spec.rights.children.push(AnyInformer::of(source.informer()));
        self.watches(source, move |event| Vec::from_iter(event.metadata().filter_map(&*owner_of)))
    }
}

impl<Q: QueueKey> Controller<Q> {
    /// A controller with keys of your own type. It runs on the leader alone unless you [split](Self::partition_by) it.
    pub fn keyed(name: &str) -> Self {
        let spec = Spec {
            name: name.into(),
            workers: 1,
            retry: None,
            backoff: (Duration::from_millis(5), Duration::from_secs(1000)),
            bucket: (10.0, 100),
            client_go_retries: false,
            on_drop: None,
            feed: Feed::new(),
            watches: Vec::new(),
            needs: Vec::new(),
            streams: Vec::new(),
            start_keys: Vec::new(),
            timer_keys: Vec::new(),
            grouping: None,
            subject: None,
            syncs_paused_keys: false,
            rights: Rights::default(),
        };
        Self { spec, primary: () }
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
        self.depend_on(&source);
        self.spec.watches.push(self.spec.feed.watch(source, mapper));
        self
    }

    /// Says which object each key stands for, so that an administrator can pause and `explain` it.
    ///
    /// [`reconciles`](Controller::reconciles) implies it. It adds no trigger, so also pass the informer to
    /// [`watches`](Self::watches), or the end of a pause goes unnoticed.
    pub fn stands_for<K: Object>(
        mut self,
        objects: &Informer<K>,
        object_of: impl Fn(&Q) -> Key + Send + Sync + 'static,
    ) -> Self {
        self.spec.subject = Some(Subject::of(objects.into(), object_of));
        self
    }

    /// Waits for an informer that the sync reads, but that should trigger nothing beyond what is [tracked](Cx::track).
    ///
    /// A sync's read of an informer that its controller was not given is logged as a warning.
    pub fn reads<K: Object>(mut self, source: impl Into<Source<K>>) -> Self {
        let source = source.into();
        self.spec.feed.declared().declare(&AnyInformer::of(source.informer()));
        self.depend_on(&source);
        self
    }

    fn depend_on<K: Object>(&mut self, source: &Source<K>) {
        match required(source) {
            Some(informer) => self.spec.needs.push(informer),
            None => self.spec.streams.push(self.spec.feed.follow_kind(source.informer())),
        }
    }

    /// Declares rights for the program's manifests, beyond those that are implied:
    ///
    /// | By | Rights |
    /// |---|---|
    /// | Any informer | `list` and `watch`, in its namespaces and on its name |
    /// | `reconciles` | `get`. If its CRD was [added](crate::Manager::add_crd) and has a status, `update` and `patch` on that |
    /// | `finalizer` | `patch` on the primary kind |
    /// | `owns` | `get`, `create`, `patch` and `delete`, and `update` on the owner's `finalizers` |
    /// | Any controller | `create` and `patch` on Events, where those about its primary objects go |
    pub fn needs(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.spec.rights.declared.extend(rules);
        self
    }

    /// Leaves out rights that this controller implies but never uses, such as those on Events if it records none.
    ///
    /// The verbs go wherever they were implied for that resource. An informer's `list` and `watch` stay.
    pub fn does_not_need(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.spec.rights.unneeded.extend(rules);
        self
    }

    /// Queues each key that `keys` yields. The stream is read even before the workers start, so it never blocks its
    /// sender. While another replica leads, only the latest 100,000 distinct keys are kept.
    pub fn triggered_by(mut self, keys: impl Stream<Item = Q> + Send + 'static) -> Self {
        self.spec.streams.push(keys.map(|key| (key, Trigger::Feed)).boxed());
        self
    }

    /// Queues `key` once per `period`, whether or not such an object exists. Zero means never.
    pub fn every(mut self, period: Duration, key: Q) -> Self {
        self.spec.timer_keys.extend((!period.is_zero()).then(|| key.clone()));
        let ticks = stream::unfold(key, move |key| async move {
            tokio::time::sleep(Some(period).filter(|period| !period.is_zero())?).await;
            Some(((key.clone(), Trigger::Timer), key))
        });
        self.spec.streams.push(ticks.boxed());
        self
    }

    /// Queues `key` once, when the workers start.
    pub fn at_start(mut self, key: Q) -> Self {
        self.spec.start_keys.push(key);
        self
    }

    /// A handle through which anything can feed this controller's queue while it runs.
    pub fn feed(&self) -> Feed<Q> {
        self.spec.feed.clone()
    }

    /// Under `--partitions`, splits the keys over the replicas, and keeps those for which `group` is equal on one.
    ///
    /// Replicas must agree on `group`, so it may depend on the key alone. If a release changes it, change the number of
    /// partitions in the same rollout. Equal groups of different controllers are on one replica too.
    pub fn partition_by(self, group: impl Fn(&Q) -> String + Send + Sync + 'static) -> Self {
        self.grouped("function", group)
    }

    /// Under `--partitions`, runs on the leader alone. Use it if syncs share state, or keys arrive at one replica only.
    pub fn leader_only(mut self) -> Self {
        self.spec.grouping = None;
        self
    }

    fn grouped(
        mut self,
        name: &'static str,
        group_of: impl Fn(&Q) -> String + Send + Sync + 'static,
    ) -> Self {
        self.spec.grouping = Some(Grouping { name, group_of: Box::new(group_of) });
        self
    }

    /// How many keys are synced at once; at least one. Default: 1.
    pub fn workers(mut self, workers: usize) -> Self {
        self.spec.workers = workers.max(1);
        self
    }

    /// What happens to a key that keeps failing.
    ///
    /// By default it is dropped after 30 retries, as with `Retry::DropAfter(30)`, but with two differences. A sync that
    /// a trigger starts during a backoff spends no retry, and a dropped key starts afresh after ten minutes.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.spec.retry = Some(retry);
        self
    }

    /// A key's first retry waits `base`, and each later one twice as long, up to `max`. Default: 5 ms and 1000 s. The
    /// manager's [`Settings`](crate::Settings) override it.
    ///
    /// Triggers during a backoff do not inflate it: a wait is at most `base` plus how long the key has been failing.
    pub fn backoff(mut self, base: Duration, max: Duration) -> Self {
        self.spec.backoff = (base, max);
        self
    }

    /// Limits retries across all keys. Default: 10 a second, after a burst of 100. The manager's
    /// [`Settings`](crate::Settings) override it.
    pub fn retry_rate(mut self, per_second: f64, burst: u32) -> Self {
        self.spec.bucket = (per_second, burst);
        self
    }

    /// Retries exactly as a client-go worker loop does.
    ///
    /// Every failure then doubles the key's wait and uses up a token of the [`retry_rate`](Self::retry_rate), even if a
    /// trigger and not a retry started that sync. A success does not cancel a pending retry, and the default
    /// [`retry`](Self::retry) is `Retry::DropAfter(30)`.
    pub fn client_go_retries(mut self) -> Self {
        self.spec.client_go_retries = true;
        self
    }

    /// Calls `hook` with each dropped key and its last error.
    pub fn on_drop(mut self, hook: impl Fn(&Q, &Error) + Send + Sync + 'static) -> Self {
        self.spec.on_drop = Some(Box::new(hook));
        self
    }

    /// Finishes the controller with a closure, usually `async move |key, cx| { ... }`.
    ///
    /// It returns `Ok(Next::Done)` when all is well. See [`Syncer::sync`].
    ///
    /// The closure is cloned for each call, so capture handles such as informers, with `move`, and put state in an
    /// `Arc`. It may only borrow what it captures, since a change to one clone would be lost:
    ///
    /// ```compile_fail,E0594
    /// # use watchkeep::*;
    /// let mut syncs = 0;
    /// let _ = Controller::named("counter").sync(async move |_, _| {
    ///     syncs += 1;
    ///     Ok(Next::Done)
    /// });
    /// ```
    pub fn sync<F, Fut>(self, sync: F) -> Runnable
    where
        F: AsyncFn(Q, Cx) -> Result<Next> + FnOnce(Q, Cx) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Result<Next>> + Send + 'static,
    {
        let sync = shared(sync);
        Runnable::new(self.spec, |_, _| {
            Box::new(move |key, cx| Syncing { sync: sync(key, cx), report: None })
        })
    }

    /// Finishes the controller with a [`Syncer`], which can hold state.
    pub fn sync_with(self, syncer: impl Syncer<Q>) -> Runnable {
        let syncer = Arc::new(syncer);
        self.sync(async move |key, cx| syncer.sync(key, cx).await)
    }
}

/// Makes a function that calls a clone of `closure`. None of the author's code runs until its future is polled.
pub(super) fn shared<A: Send + 'static, B: Send + 'static, F: Future + Send + 'static>(
    closure: impl FnOnce(A, B) -> F + Clone + Send + 'static,
) -> impl Fn(A, B) -> BoxFuture<'static, F::Output> + Send + Sync + 'static {
    // With the lock, the closure does not have to be `Sync`.
    let closure = Arc::new(parking_lot::Mutex::new(closure));
    move |first, second| {
        let closure = closure.clone();
        async move {
            let closure = closure.lock().clone();
            call_once(closure, first, second).await
        }
        .boxed()
    }
}

/// Only the future of a call that consumes the closure is known to be `Send`.
pub(crate) fn call_once<A, B, R>(closure: impl FnOnce(A, B) -> R, first: A, second: B) -> R {
    closure(first, second)
}

//! Runs a controller: waits for its caches and for leadership, queues the pending keys, then runs the workers.

use std::{collections::BTreeSet, num::NonZeroU32, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::{BoxStream, SelectAll, select_all},
};
use tokio::{
    sync::watch,
    task::{JoinSet, consume_budget, unconstrained},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use watchkeep_informer::{Selector, untyped::AnyInformer};
use watchkeep_workqueue::Queue;

use super::{
    ControllerMetrics, Directory, Entry, Feed, QueueKey, QueueReport, Retry, Rights, Watch,
    history::History,
    keys::Keys,
    readers::Readers,
    retries::Retries,
    split::{Grouping, Split},
    subject::Subject,
    sync::SyncFn,
    triggers::Trigger,
    worker::{DropHook, Workers},
};
use crate::{Cluster, Settings, lease::Role, partitions::Gate};

/// The most keys read from streams just before the workers start, so that an endless stream cannot delay them.
const MOST_PENDING_KEYS: usize = 100_000;

/// What a [`Controller`](super::Controller) has been told so far.
pub(super) struct Spec<Q> {
    pub name: Arc<str>,
    pub workers: usize,
    /// `None` is the default.
    pub retry: Option<Retry>,
    pub backoff: (Duration, Duration),
    pub bucket: (f64, u32),
    pub client_go_retries: bool,
    pub on_drop: Option<DropHook<Q>>,
    pub feed: Feed<Q>,
    pub watches: Vec<Watch>,
    pub needs: Vec<AnyInformer>,
    pub streams: Vec<BoxStream<'static, (Q, Trigger)>>,
    pub start_keys: Vec<Q>,
    pub timer_keys: Vec<Q>,
    /// `None` if the leader syncs every key.
    pub grouping: Option<Grouping<Q>>,
    pub rights: Rights,
    pub subject: Option<Subject<Q>>,
    /// Whether the sync itself deals with an object that is paused.
    pub syncs_paused_keys: bool,
}

/// A finished [`Controller`](super::Controller), to be added to a [`Manager`](crate::Manager).
#[derive(derive_more::Debug)]
#[debug("Runnable({name:?})")]
#[must_use = "add it to a manager"]
pub struct Runnable {
    pub(crate) name: Arc<str>,
    pub(crate) rights: Rights,
    /// What its keys are partitioned by, if they are.
    pub(crate) grouping: Option<&'static str>,
    prepare: Box<dyn FnOnce(&Environment) -> Running + Send>,
}

#[derive(Clone)]
pub(crate) struct Environment {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub metrics: ControllerMetrics,
    pub role: watch::Sender<Role>,
    pub gate: Option<Gate>,
    pub stop: CancellationToken,
    /// No workers start, as a test runs the syncs.
    pub is_stepped: bool,
    pub shard: Selector,
    /// The names of the program's CRDs that have a status.
    pub own_statuses: BTreeSet<String>,
    pub directory: Directory,
    /// The name of the scope that the controller is in. All its keys are then in that scope's partition.
    pub scope: Option<Arc<str>>,
    pub workers: TaskTracker,
}

pub(crate) struct Running {
    pub entry: Arc<Entry>,
    /// Ends once `stop` has fired and the running syncs are done. Dropping it cancels them.
    pub task: BoxFuture<'static, ()>,
}

impl Runnable {
    pub(super) fn new<Q: QueueKey>(
        mut spec: Spec<Q>,
        sync: impl FnOnce(&mut Spec<Q>, &Environment) -> SyncFn<Q> + Send + 'static,
    ) -> Self {
        Self {
            name: spec.name.clone(),
            rights: std::mem::take(&mut spec.rights),
            grouping: spec.grouping.as_ref().map(|grouping| grouping.name),
            prepare: Box::new(|environment| {
                let sync = sync(&mut spec, environment);
                prepare(spec, sync, environment)
            }),
        }
    }

    pub(crate) fn reconciles_in(&self, cluster: &Cluster) -> bool {
        let primary = self.rights.primary.as_ref().map(AnyInformer::id);
        cluster.factory().all().iter().any(|informer| Some(informer.id()) == primary)
    }

    pub(crate) fn prepare(self, environment: &Environment) -> Running {
        (self.prepare)(environment)
    }
}

fn retries_for<Q>(spec: &Spec<Q>, settings: &Settings) -> Retries {
    let backoff = (
        settings.failure_base_delay.unwrap_or(spec.backoff.0),
        settings.failure_max_delay.unwrap_or(spec.backoff.1),
    );
    let bucket = (
        settings.rate_limiter_frequency.unwrap_or(spec.bucket.0),
        settings.rate_limiter_burst.map_or(spec.bucket.1, NonZeroU32::get),
    );
    Retries::new(spec.retry, backoff, bucket, spec.client_go_retries)
}

fn prepare<Q: QueueKey>(spec: Spec<Q>, sync: SyncFn<Q>, environment: &Environment) -> Running {
    let retries = retries_for(&spec, &environment.settings);
    let queue = Queue::builder().metrics(&environment.metrics.queues, &spec.name).lanes().build();
    let Spec { name, workers, on_drop, feed, watches, needs, streams, start_keys, .. } = spec;
    let series = environment.metrics.series(&name, workers);
    let workers = if environment.is_stepped { 0 } else { workers };
    let of_scope = |scope: Arc<str>| Grouping::<Q> {
        name: "scope",
        group_of: Box::new(move |_| scope.to_string()),
    };
    let grouping = environment.scope.clone().map(of_scope).or(spec.grouping);
    if let Some((gate, grouping)) = environment.gate.clone().zip(grouping) {
        let split = Split::new(gate, grouping, &series);
        spec.timer_keys.iter().for_each(|key| split.remember(key));
        feed.split_by(split);
    }
    feed.declared().start(series.undeclared_reads.clone());
    let census = spec.subject.as_ref().map(|subject| subject.count(&series));
    let shared = Arc::new(Workers {
        subject: spec.subject,
        syncs_paused_keys: spec.syncs_paused_keys,
        history: History::new(),
        role: environment.role.subscribe(),
        series,
        needs: needs.clone(),
        keys: Arc::new(Keys::new()),
        readers: Arc::new(Readers::new()),
        started: Default::default(),
        cluster: environment.cluster.clone(),
        applies: Arc::default(),
        timeout: environment.settings.sync_timeout,
        stop: environment.stop.clone(),
        scope: environment.scope.clone(),
        name,
        queue,
        retries,
        drops: Default::default(),
        feed,
        sync,
        on_drop,
    });
    let (mut role, awaited, reporter) =
        (environment.role.subscribe(), needs.clone(), shared.clone());
    let (stepping, tracker) = (shared.clone(), environment.workers.clone());
    let task = async move {
        let mut streams = select_all(streams);
        let mut worker_tasks = JoinSet::new();
        let run_triggers = async {
            let ready = async {
                if role
                    .wait_for(|role| *role != Role::Candidate)
                    .await
                    .is_ok_and(|r| *r == Role::Standby)
                {
                    shared.feed.stand_by(shared.series.standby_drops.clone());
                }
                join_all(awaited.iter().map(AnyInformer::synced)).await;
                // It fails only if the manager is gone, which also stops this task.
                if shared.feed.split().is_none()
                    && role.wait_for(|role| *role == Role::Leader).await.is_err()
                {
                    std::future::pending().await
                }
            };
            tokio::select! {
                biased;
                () = ready => {}
                () = forward(&mut streams, &shared.feed) => {}
            }
            for _ in 0..MOST_PENDING_KEYS {
                let Some(Some((key, trigger))) = unconstrained(streams.next()).now_or_never()
                else {
                    break;
                };
                shared.feed.add_as(key, trigger);
                consume_budget().await;
            }
            start_keys.into_iter().for_each(|key| shared.feed.add_as(key, Trigger::Start));
            shared.feed.open(&shared.queue, &shared.keys).await;
            let _ = shared.started.set(());
            tracing::info!(controller = &*shared.name, workers, "starting workers");
            for _ in 0..workers {
                worker_tasks.spawn(tracker.track_future(shared.clone().work()));
            }
            tokio::select! {
                () = forward(&mut streams, &shared.feed) => {}
                () = shared.follow_partitions() => {}
                // A sync's panic is caught elsewhere. This one is in the worker itself, and ends the manager.
                Some(Err(dead)) = worker_tasks.join_next() => panic!("a worker died: {dead}"),
            }
        };
        shared.stop.run_until_cancelled(run_triggers).await;
        drop((watches, census));
        shared.queue.shut_down();
        worker_tasks.join_all().await;
    };
    let report =
        move || QueueReport::new(&reporter.name, &reporter.queue, &reporter.keys, &reporter.drops);
    let (name, scope) = (stepping.name.clone(), environment.scope.clone());
    let kind = stepping.subject.as_ref().map(|subject| subject.kind.resource.kind.clone());
    let explainer = stepping.clone();
    let explain = Box::new(move |question: &_| explainer.explain(question));
    let entry = Entry { name, scope, kind, needs, report: Box::new(report), explain, stepping };
    Running { entry: environment.directory.add(entry), task: task.boxed() }
}

/// Never returns, even when all the streams have ended.
async fn forward<Q: QueueKey>(
    streams: &mut SelectAll<BoxStream<'static, (Q, Trigger)>>,
    feed: &Feed<Q>,
) {
    while let Some((key, trigger)) = streams.next().await {
        feed.add_as(key, trigger);
        consume_budget().await;
    }
    std::future::pending().await
}

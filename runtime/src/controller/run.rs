//! A controller's life: wait, queue what is pending, work, stop.

use std::{fmt, num::NonZeroU32, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::{SelectAll, select_all},
};
use tokio::task::{JoinSet, unconstrained};
use tokio_util::sync::CancellationToken;
use watchkeep_informer::internal::Monitor;
use watchkeep_workqueue::{
    Queue, RateLimiter,
    limiter::{Bucket, Exponential, MaxOf},
};

use super::{
    ControllerMetrics, Feed, QueueKey, QueueReport,
    builder::{Plan, SyncFn},
    worker::Crew,
};
use crate::{Cluster, Settings};

/// A stream that never pauses must not hold up the start.
const MOST_PENDING_KEYS: usize = 100_000;

/// A finished [`Controller`](super::Controller), to be added to a [`Manager`](crate::Manager).
#[must_use = "add it to a manager"]
pub struct Runnable {
    pub(crate) name: Arc<str>,
    prepare: Box<dyn FnOnce(&Surroundings) -> Running + Send>,
}

/// What a manager gives its controllers.
pub(crate) struct Surroundings {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub metrics: ControllerMetrics,
    /// Fires when this replica may start syncing.
    pub leading: CancellationToken,
    pub stop: CancellationToken,
}

pub(crate) struct Running {
    pub needs: Vec<Monitor>,
    pub report: Box<dyn Fn() -> QueueReport + Send + Sync>,
    /// Ends once `stop` has fired and the running syncs are done. Dropping it cancels them.
    pub life: BoxFuture<'static, ()>,
}

impl Runnable {
    pub(super) fn new<Q: QueueKey>(plan: Plan<Q>, sync: SyncFn<Q>) -> Self {
        Self { name: plan.name.clone(), prepare: Box::new(|around| prepare(plan, sync, around)) }
    }

    pub(crate) fn prepare(self, around: &Surroundings) -> Running {
        (self.prepare)(around)
    }
}

impl fmt::Debug for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runnable").field(&self.name).finish()
    }
}

fn limiter_for<Q: QueueKey>(plan: &Plan<Q>, settings: &Settings) -> Arc<dyn RateLimiter<Q>> {
    let per_key = Exponential::new(
        settings.failure_base_delay.unwrap_or(plan.backoff.0),
        settings.failure_max_delay.unwrap_or(plan.backoff.1),
    );
    let overall = Bucket::new(
        settings.rate_limiter_frequency.unwrap_or(plan.bucket.0),
        settings.rate_limiter_burst.map_or(plan.bucket.1, NonZeroU32::get),
    );
    Arc::new(MaxOf::new(per_key, overall))
}

fn prepare<Q: QueueKey>(plan: Plan<Q>, sync: SyncFn<Q>, around: &Surroundings) -> Running {
    let limiter = limiter_for(&plan, &around.settings);
    let queue = Queue::builder().rate_limiter(limiter.clone());
    let queue = queue.metrics(&around.metrics.queues, &plan.name).lanes().build();
    let Plan { name, workers, retry, on_drop, feed, watches, needs, streams, start_keys, .. } =
        plan;
    let crew = Arc::new(Crew {
        series: around.metrics.series(&name, workers),
        cluster: around.cluster.clone(),
        timeout: around.settings.sync_timeout,
        stop: around.stop.clone(),
        name,
        queue,
        limiter,
        feed,
        sync,
        retry,
        on_drop,
    });
    let (leading, awaited, reporter) = (around.leading.clone(), needs.clone(), crew.clone());
    let life = async move {
        let mut streams = select_all(streams);
        let mut crew_tasks = JoinSet::new();
        let intake = async {
            let ready = async {
                join_all(awaited.iter().map(Monitor::synced)).await;
                leading.cancelled().await;
            };
            tokio::select! {
                () = ready => {}
                () = pump(&mut streams, &crew.feed) => {}
            }
            let pending = std::iter::from_fn(|| unconstrained(streams.next()).now_or_never()?);
            pending.take(MOST_PENDING_KEYS).chain(start_keys).for_each(|key| crew.feed.add(key));
            crew.feed.open(&crew.queue);
            tracing::info!(controller = &*crew.name, workers, "starting workers");
            for _ in 0..workers {
                crew_tasks.spawn(crew.clone().work());
            }
            pump(&mut streams, &crew.feed).await;
        };
        crew.stop.run_until_cancelled(intake).await;
        drop(watches);
        crew.queue.shut_down();
        crew_tasks.join_all().await;
    };
    let report = move || reporter.feed.journal().report(&reporter.name, &reporter.queue);
    Running { needs, report: Box::new(report), life: life.boxed() }
}

/// Never returns.
async fn pump<Q: QueueKey>(
    streams: &mut SelectAll<futures::stream::BoxStream<'static, Q>>,
    feed: &Feed<Q>,
) {
    while let Some(key) = streams.next().await {
        feed.add(key);
        tokio::task::consume_budget().await;
    }
    std::future::pending().await
}

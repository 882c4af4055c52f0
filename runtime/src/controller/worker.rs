//! The worker loop: runs a key's sync, then schedules, retries or drops the key.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};
use watchkeep_client::Kind;
use watchkeep_informer::untyped::AnyInformer;
use watchkeep_workqueue::{Queue, Work};

use super::{
    Feed, Next, QueueKey,
    keys::Keys,
    metrics::Series,
    readers::Readers,
    report::RecentDrops,
    retries::{Attempt, Retries, Verdict},
    tracked_reads::TrackedReads,
};
use crate::{
    Cluster, Cx, Error, Result,
    cx::{AcceptedApplies, Journal, PendingWrites, SyncState},
    error::RetryPolicy,
    lease::Fence,
    partitions::Permit,
};

/// After a sync whose writes were dry runs, the least wait before a timer or a retry, and before any other trigger.
const DRY_RUN_DELAY: Duration = Duration::from_secs(60);
const DRY_RUN_HOLD: Duration = Duration::from_secs(1);

/// A pause is logged after this time. A catch-up is usually over by then.
const NOTABLE_PAUSE: Duration = Duration::from_secs(3);

/// A sync that waits for its own writes, or fails for lack of them, would do the same again.
fn postponed(outcome: Result<Next>) -> Result<Next> {
    match outcome {
        Ok(next) => Ok(next.delay().map_or(next, |delay| Next::After(delay.max(DRY_RUN_DELAY)))),
        Err(error) => Err(match error.then() {
            RetryPolicy::GiveUp => error,
            RetryPolicy::RetryAfter(delay) => Error::retry_after(delay.max(DRY_RUN_DELAY), error),
            RetryPolicy::BackOff => Error::retry_after(DRY_RUN_DELAY, error),
        }
        .context("in a dry run, which stored none of this sync's writes")),
    }
}

pub(super) type SyncFn<Q> = Box<dyn Fn(Q, Cx) -> BoxFuture<'static, Result<Next>> + Send + Sync>;
pub(super) type DropHook<Q> = Box<dyn Fn(&Q, &Error) + Send + Sync>;

pub(super) struct Workers<Q> {
    pub name: Arc<str>,
    pub queue: Queue<Q>,
    pub keys: Arc<Keys<Q>>,
    pub readers: Arc<Readers<Q>>,
    pub retries: Retries,
    pub drops: RecentDrops,
    pub feed: Feed<Q>,
    pub sync: SyncFn<Q>,
    pub on_drop: Option<DropHook<Q>>,
    pub series: Series,
    pub cluster: Cluster,
    pub needs: Vec<AnyInformer>,
    pub applies: Arc<AcceptedApplies>,
    pub timeout: Duration,
    /// Set once the first triggers are in the queue.
    pub started: SetOnce<()>,
    pub stop: CancellationToken,
}

impl<Q: QueueKey> Workers<Q> {
    pub async fn work(self: Arc<Self>) {
        while let Some(work) = self.queue.get().await.filter(|_| !self.stop.is_cancelled()) {
            if let Some((kind, caught_up)) = self.feed.declared().behind(&self.needs) {
                // The key waits in the queue, so that it does not look like a sync that hangs.
                self.queue.in_lane(work.lane()).add(work.key().clone());
                drop(work);
                self.pause(kind, caught_up).await;
                continue;
            }
            let permit = self.feed.split().map(|split| split.enter(work.key()));
            if matches!(permit, Some(None)) {
                self.let_go(work.key());
                continue;
            }
            let (attempt, triggers) = self.keys.update(work.key(), |state| {
                state.self_triggers.began();
                (self.retries.attempt(&state.failures), state.triggers.began())
            });
            let span = self.span(work.key(), attempt.number, triggers);
            self.serve(work, attempt, permit.flatten()).instrument(span).await;
            // A sync that never waits must not starve the other tasks.
            tokio::task::consume_budget().await;
        }
    }

    /// Waits for a cache, or for the stop.
    async fn pause(&self, informer: Kind, caught_up: BoxFuture<'static, ()>) {
        let (controller, is_first) = (&*self.name, self.series.paused.get() == 0);
        let mut over = pin!(self.stop.run_until_cancelled(caught_up));
        self.series.paused.inc();
        if timeout(NOTABLE_PAUSE, &mut over).await.is_err() {
            if is_first {
                tracing::warn!(controller, %informer, "syncs are paused until a cache has caught up");
            }
            if over.await.is_some() && is_first {
                tracing::info!(controller, %informer, "the cache no longer holds syncs back");
            }
        }
        self.series.paused.dec();
    }

    /// Queues the keys of each partition that comes, and forgets those of each that goes. Never returns.
    pub async fn follow_partitions(&self) {
        let Some(split) = self.feed.split() else { return std::future::pending().await };
        let (mut openings, mut known) = (split.gate.openings(), BTreeMap::new());
        loop {
            let before = std::mem::replace(&mut known, openings.borrow_and_update().clone());
            let gained =
                known.iter().filter(|(partition, opening)| before.get(partition) != Some(opening));
            let gained = BTreeSet::from_iter(gained.map(|(partition, _)| *partition));
            let queued = self.queue.snapshot().into_iter().filter(|state| state.running.is_none());
            for key in queued.map(|state| state.key).chain(self.keys.all()) {
                if !split.serves(&key) {
                    self.let_go(&key);
                }
                tokio::task::consume_budget().await;
            }
            if !gained.is_empty() {
                self.feed.take_over(gained).await;
            }
            openings.changed().await.expect("the split holds the gate");
        }
    }

    /// Forgets a key that another replica serves.
    fn let_go(&self, key: &Q) {
        self.queue.cancel_delay(key);
        self.keys.forget(key);
    }

    /// An error-level span is enabled at every log level, so each line names its controller and key.
    pub fn span(&self, key: &Q, attempt: u32, triggers: String) -> Span {
        let controller = &*self.name;
        tracing::error_span!("sync", controller, key = key.to_string(), attempt, triggers)
    }

    /// Runs one sync, and ends its tracking.
    pub async fn run(
        &self,
        key: &Q,
        fence: Option<Fence>,
        journal: Option<Journal>,
    ) -> (Result<Next>, PendingWrites, Option<Journal>) {
        let tracked = TrackedReads {
            key: key.clone(),
            feed: self.feed.clone(),
            keys: self.keys.clone(),
            readers: self.readers.clone(),
        };
        let sync = Arc::new(SyncState {
            controller: self.name.clone(),
            home: self.cluster.clone(),
            applies: self.applies.clone(),
            tracker: Some(Box::new(tracked.clone())),
            fence: fence.clone(),
            pending: Mutex::default(),
            journal: journal.map(Mutex::new),
        });
        let outcome =
            self.feed.declared().check(self.call(key.clone(), Cx::new(sync.clone()), fence)).await;
        let mut pending =
            std::mem::replace(&mut *sync.pending.lock(), PendingWrites::outside_a_sync());
        tracked.ended(std::mem::take(&mut pending.unseen));
        let mut outcome = outcome.map(|next| {
            let soonest = next.delay().into_iter().chain(pending.look_again).min();
            soonest.map_or(next, Next::After)
        });
        if self.cluster.0.is_dry_run && pending.has_sent_any() {
            pending.hold_for(DRY_RUN_HOLD);
            outcome = postponed(outcome);
        }
        let journal = sync.journal.as_ref().map(|journal| std::mem::take(&mut *journal.lock()));
        (outcome, pending, journal)
    }

    async fn serve(self: &Arc<Self>, work: Work<Q>, attempt: Attempt, permit: Option<Permit>) {
        let (key, began) = (work.key().clone(), Instant::now());
        self.series.active.inc();
        let (outcome, mut pending, _) =
            self.run(&key, permit.as_ref().map(|permit| permit.fence().clone()), None).await;
        let end = Instant::now();
        self.series.time.observe((end - began).as_secs_f64());

        let lane = self.queue.in_lane(work.lane());
        match outcome {
            Ok(next) => self.succeeded(&lane, &key, end, next),
            Err(cause) => {
                let verdict = self.failed(&lane, &key, end, attempt, &cause);
                self.report(&key, attempt, &cause, verdict, pending.held_for());
            }
        }
        self.series.active.dec();

        let wait = pending.wait();
        let (shared, written) = (self.clone(), pending.written);
        let mut settle = Box::pin(async move {
            if let Some(wait) = wait {
                wait.await;
            }
            if let Some(pause) =
                shared.keys.update(&key, |state| state.self_triggers.settled(&written))
            {
                shared.series.self_triggered.inc();
                pause.await;
            }
        });
        if settle.as_mut().now_or_never().is_none() {
            let (stop, hold) = (self.stop.clone(), work.hold());
            let release = async move {
                stop.run_until_cancelled(settle).await;
                drop(hold);
            };
            tokio::spawn(release.in_current_span());
        }
    }

    async fn call(&self, key: Q, cx: Cx, fence: Option<Fence>) -> Result<Next> {
        let sync = Fence::guard(fence.clone(), async { (self.sync)(key, cx).await });
        let sync = async {
            let Some(fence) = fence else { return sync.await };
            tokio::select! {
                // If the process was frozen, both branches are ready, and the deadline must win.
                biased;
                reason = fence.closed() => Err(reason.into()),
                outcome = sync => outcome,
            }
        };
        let sync = AssertUnwindSafe(sync).catch_unwind();
        match timeout(self.timeout, sync).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => {
                self.series.panics.inc();
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
                Err(format!("panic: {} [recovered]", text.unwrap_or("(not text)")).into())
            }
            Err(_) => {
                self.series.timeouts.inc();
                Err(format!("the sync took longer than {:?}", self.timeout).into())
            }
        }
    }

    fn succeeded(&self, queue: &Queue<Q>, key: &Q, end: Instant, next: Next) {
        tracing::debug!("synced");
        self.keys.update(key, |state| {
            state.failures.finish(queue, key);
            state.triggers.ended(end, next.delay(), None);
            match next.delay() {
                Some(delay) => {
                    self.series.requeued_after.inc();
                    queue.add_after(key.clone(), delay);
                }
                None => self.series.succeeded.inc(),
            }
        });
    }

    fn failed(
        &self,
        queue: &Queue<Q>,
        key: &Q,
        end: Instant,
        attempt: Attempt,
        cause: &Error,
    ) -> Verdict {
        let error = cause.to_string();
        self.keys.update(key, |state| {
            let verdict = self.retries.failed(&mut state.failures, queue, key, attempt, cause);
            let retry = match verdict {
                Verdict::RetryIn(delay) => Some(delay),
                Verdict::Dropped(revival) => revival,
                Verdict::Terminal => None,
            };
            if retry.is_some() && self.retries.is_plain {
                state.triggers.forget_timer();
            }
            state.triggers.ended(end, None, retry);
            state.failures.last_error = retry.map(|_| error.into());
            verdict
        })
    }

    /// Logs and counts a failure. `held` is how long the key must wait in any case.
    fn report(&self, key: &Q, attempt: Attempt, cause: &Error, verdict: Verdict, held: Duration) {
        self.series.failed.inc();
        self.series.errors.inc();
        let error = cause.to_string();
        match verdict {
            Verdict::RetryIn(delay) => {
                tracing::warn!(error, retry_in = ?delay.max(held), "sync failed");
            }
            Verdict::Terminal => {
                self.series.terminal_errors.inc();
                tracing::error!(error, "sync failed, and retrying cannot help");
            }
            Verdict::Dropped(_) => {
                tracing::error!(error, "sync failed for the last time; dropping the key");
                self.drops.add(key.to_string(), attempt.number, error);
                self.series.drops.inc();
                if let Some(hook) = &self.on_drop
                    && catch_unwind(AssertUnwindSafe(|| hook(key, cause))).is_err()
                {
                    tracing::error!("the drop hook panicked");
                }
            }
        }
    }
}

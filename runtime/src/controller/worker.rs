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
    sync::{SetOnce, watch},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};
use watchkeep_client::Kind;
use watchkeep_informer::untyped::AnyInformer;
use watchkeep_workqueue::{Queue, Work};

use super::{
    Feed, Next, QueueKey,
    history::{End, History},
    keys::Keys,
    marks::Marks,
    metrics::Series,
    readers::Readers,
    report::RecentDrops,
    retries::{Attempt, Retries, Verdict},
    subject::Subject,
    sync::{SyncFn, Syncing},
    tracked_reads::TrackedReads,
};
use crate::{
    Cluster, Cx, Error, Result,
    config::logging::debugged,
    cx::{AcceptedApplies, Journal, PendingWrites, SyncState},
    error::{Panic, RetryPolicy},
    lease::{Fence, Role},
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

pub(super) type DropHook<Q> = Box<dyn Fn(&Q, &Error) + Send + Sync>;

/// What a sync has left for its worker.
pub(super) struct Synced {
    pub outcome: Result<Next>,
    pending: PendingWrites,
    /// The resource version that the write of the status produced, if another sync would find nothing new in it.
    report: Option<String>,
    /// The error, for the key's history.
    summary: String,
}

pub(super) struct Workers<Q> {
    pub name: Arc<str>,
    pub scope: Option<Arc<str>>,
    pub queue: Queue<Q>,
    pub keys: Arc<Keys<Q>>,
    pub readers: Arc<Readers<Q>>,
    pub retries: Retries,
    pub drops: RecentDrops,
    pub feed: Feed<Q>,
    pub sync: SyncFn<Q>,
    pub subject: Option<Subject<Q>>,
    pub syncs_paused_keys: bool,
    pub history: History<Q>,
    pub role: watch::Receiver<Role>,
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
            let began = self.keys.update(work.key(), |state| {
                if !state.triggers.is_any_due() && state.self_triggers.take_if_only_its_report() {
                    state.triggers.discard_waiting();
                    return None;
                }
                state.self_triggers.began();
                Some((self.retries.attempt(&state.failures), state.triggers.began()))
            });
            let Some((attempt, triggers)) = began else { continue };
            let (marks, journal) =
                (self.marks(work.key()), self.history.began(work.key(), attempt.number, &triggers));
            let span = self.span(work.key(), attempt.number, triggers);
            let serve = self.serve(work, attempt, marks, permit.flatten(), journal);
            debugged(marks.is_debugged, serve.instrument(span)).await;
            // A sync that never waits must not starve the other tasks.
            tokio::task::consume_budget().await;
        }
    }

    /// Waits for a cache, or for the stop.
    async fn pause(&self, informer: Kind, caught_up: BoxFuture<'static, ()>) {
        let (controller, is_first) = (&*self.name, self.series.paused.get() == 0);
        let scope = self.scope.as_deref();
        let mut over = pin!(self.stop.run_until_cancelled(caught_up));
        self.series.paused.inc();
        if timeout(NOTABLE_PAUSE, &mut over).await.is_err() {
            if is_first {
                tracing::warn!(controller, scope, %informer, "syncs are paused until a cache has caught up");
            }
            if over.await.is_some() && is_first {
                tracing::info!(controller, scope, %informer, "the cache no longer holds syncs back");
            }
        }
        self.series.paused.dec();
    }

    /// Queues the keys of each partition that comes, and forgets those of each that goes. Never returns.
    pub async fn follow_partitions(&self) {
        // A scope starts and ends with its partition.
        let split = self.feed.split().filter(|_| self.scope.is_none());
        let Some(split) = split else { return std::future::pending().await };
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
        let (controller, scope) = (&*self.name, self.scope.as_deref());
        tracing::error_span!("sync", controller, scope, key = key.to_string(), attempt, triggers)
    }

    pub fn marks(&self, key: &Q) -> Marks {
        self.subject.as_ref().and_then(|subject| subject.marks(key)).unwrap_or_default()
    }

    /// Runs one sync unless its object is paused, has the status written, and ends the sync's tracking.
    pub async fn run(
        &self,
        key: &Q,
        attempt: Attempt,
        marks: Marks,
        fence: Option<Fence>,
        journal: Arc<Mutex<Journal>>,
    ) -> Synced {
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
            journal,
        });
        let (cx, mut report) = (Cx::new(sync.clone()), None);
        let mut outcome = Ok(Next::Done);
        if self.syncs_paused_keys || !marks.is_paused {
            let Syncing { sync, report: write_status } = (self.sync)(key.clone(), cx.clone());
            outcome = self.feed.declared().check(self.call(sync, fence.clone())).await;
            if let Some(write_status) = write_status {
                let write = write_status(outcome.as_ref().err(), attempt);
                match (self.call(write, fence).await, &outcome) {
                    (Ok(version), _) => report = version,
                    (Err(error), Ok(_)) => outcome = Err(error),
                    // It must be retried, or the status would never show it.
                    (Err(error), Err(first)) if first.is_terminal() => {
                        outcome = Err(error.context(first.to_string()));
                    }
                    (Err(error), Err(_)) => tracing::warn!(
                        error = error.to_string(),
                        "the failure does not show on the object"
                    ),
                }
            }
        }
        let summary =
            outcome.as_ref().err().map(|error| cx.without_values(error)).unwrap_or_default();
        let mut pending =
            std::mem::replace(&mut *sync.pending.lock(), PendingWrites::outside_a_sync());
        tracked.ended(std::mem::take(&mut pending.unseen));
        pending.fights.drain(..).for_each(|fight| self.report_fight(key, &cx, fight));
        let mut outcome = outcome.map(|next| {
            let soonest = next.delay().into_iter().chain(pending.look_again).min();
            soonest.map_or(next, Next::After)
        });
        if self.cluster.0.is_dry_run && pending.has_sent_any() {
            pending.hold_for(DRY_RUN_HOLD);
            outcome = postponed(outcome);
        }
        Synced { outcome, pending, report, summary }
    }

    async fn serve(
        self: &Arc<Self>,
        work: Work<Q>,
        attempt: Attempt,
        marks: Marks,
        permit: Option<Permit>,
        journal: Arc<Mutex<Journal>>,
    ) {
        let (key, began) = (work.key().clone(), Instant::now());
        self.series.active.inc();
        let fence = permit.as_ref().map(|permit| permit.fence().clone());
        let Synced { outcome, mut pending, report, summary } =
            self.run(&key, attempt, marks, fence, journal).await;
        let end = Instant::now();
        self.series.time.observe((end - began).as_secs_f64());

        let lane = self.queue.in_lane(work.lane());
        let how = match outcome {
            Ok(next) => {
                self.succeeded(&lane, &key, end, next);
                if marks.is_paused { End::Paused } else { End::Succeeded(next) }
            }
            Err(cause) => {
                let verdict = self.failed(&lane, &key, end, attempt, &cause);
                self.report(&key, attempt, &cause, verdict, pending.held_for());
                End::failed(verdict, &summary)
            }
        };
        self.history.ended(&key, how);
        self.series.active.dec();

        let wait = pending.wait();
        let (shared, written) = (self.clone(), pending.written);
        let mut settle = Box::pin(async move {
            if let Some(wait) = wait {
                wait.await;
            }
            if let Some(pause) = shared
                .keys
                .update(&key, |state| state.self_triggers.settled(&written, report.as_deref()))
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

    async fn call<T>(
        &self,
        sync: BoxFuture<'static, Result<T>>,
        fence: Option<Fence>,
    ) -> Result<T> {
        let sync = Fence::guard(fence.clone(), sync);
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
                Err(Panic(text.unwrap_or("(not text)").into()).into())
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

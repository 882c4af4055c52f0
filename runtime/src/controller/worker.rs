//! One sync, and what follows from it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use watchkeep_workqueue::{Queue, RateLimiter, Work};

use super::{
    Feed, Next, QueueKey, Retry,
    builder::{DropHook, SyncFn},
    metrics::Series,
};
use crate::{Cluster, Cx, Error, Result, error::Then};

/// What a controller's workers share.
pub(super) struct Crew<Q> {
    pub name: Arc<str>,
    pub queue: Queue<Q>,
    /// The queue's own.
    pub limiter: Arc<dyn RateLimiter<Q>>,
    pub feed: Feed<Q>,
    pub sync: SyncFn<Q>,
    pub retry: Retry,
    pub on_drop: Option<DropHook<Q>>,
    pub series: Series,
    pub cluster: Cluster,
    pub timeout: Duration,
    pub stop: CancellationToken,
}

impl<Q: QueueKey> Crew<Q> {
    pub async fn work(self: Arc<Self>) {
        while let Some(work) = self.queue.get().await.filter(|_| !self.stop.is_cancelled()) {
            let attempt = self.queue.num_requeues(work.key()).saturating_add(1);
            // At the highest level, so that every line that is logged at all says whose it is.
            let span = tracing::error_span!(
                "sync",
                controller = &*self.name,
                key = work.key().to_string(),
                attempt
            );
            self.serve(work, attempt).instrument(span).await;
            // A sync that never waits must not starve the other tasks.
            tokio::task::consume_budget().await;
        }
    }

    async fn serve(self: &Arc<Self>, work: Work<Q>, attempt: u32) {
        let (key, began) = (work.key().clone(), Instant::now());
        let cx = Cx::new(self.cluster.clone(), self.name.clone());
        self.series.active.inc();
        self.feed.journal().began(&key);
        let outcome = self.call(key.clone(), cx.clone()).await;
        self.series.time.observe(began.elapsed().as_secs_f64());

        let mut ledger = cx.take_ledger();
        let lane = self.queue.in_lane(work.lane());
        let retrying = match outcome {
            Ok(next) => {
                self.succeeded(&lane, &key, next);
                None
            }
            Err(error) => self
                .failed(&lane, &key, attempt, &error, ledger.held_for())
                .then(|| error.to_string()),
        };
        self.feed.journal().ended(&key, retrying);
        self.series.active.dec();

        let Some(wait) = ledger.wait() else {
            return self.feed.journal().settled(&key, &ledger.written);
        };
        let (crew, hold, written) = (self.clone(), work.hold(), ledger.written);
        let release = async move {
            crew.stop.run_until_cancelled(wait).await;
            crew.feed.journal().settled(&key, &written);
            drop(hold);
        };
        tokio::spawn(release.in_current_span());
    }

    async fn call(&self, key: Q, cx: Cx) -> Result<Next> {
        let sync = AssertUnwindSafe(async { (self.sync)(key, cx).await }).catch_unwind();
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

    fn succeeded(&self, queue: &Queue<Q>, key: &Q, next: Next) {
        tracing::debug!("synced");
        queue.forget(key);
        match next {
            Next::After(delay) if !delay.is_zero() => {
                self.series.requeued_after.inc();
                queue.add_after(key.clone(), delay);
            }
            _ => self.series.succeeded.inc(),
        }
    }

    /// Returns whether the key will be retried.
    fn failed(
        &self,
        queue: &Queue<Q>,
        key: &Q,
        attempt: u32,
        cause: &Error,
        held: Duration,
    ) -> bool {
        self.series.failed.inc();
        self.series.errors.inc();
        let error = cause.to_string();
        let spent = matches!(self.retry, Retry::DropAfter(retries) if attempt > retries);
        if !cause.is_terminal() && !spent {
            let backoff = self.limiter.when(key);
            let delay = if let Then::RetryAfter(delay) = cause.then() { delay } else { backoff };
            queue.add_after(key.clone(), delay);
            tracing::warn!(error, retry_in = ?delay.max(held), "sync failed");
            return true;
        }
        queue.forget(key);
        if cause.is_terminal() {
            self.series.terminal_errors.inc();
            tracing::error!(error, "sync failed, and retrying cannot help");
            return false;
        }
        tracing::error!(error, "sync failed for the last time; dropping the key");
        self.feed.journal().dropped(key, attempt, error);
        self.series.drops.inc();
        if let Some(hook) = &self.on_drop
            && catch_unwind(AssertUnwindSafe(|| hook(key, cause))).is_err()
        {
            tracing::error!("the drop hook panicked");
        }
        false
    }
}

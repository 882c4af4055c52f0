//! Decides how long a failed key waits for its retry.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeep_workqueue::{
    Queue, RateLimiter,
    limiter::{Bucket, Exponential},
};

use super::QueueKey;

/// Effectively for ever, but short enough to add to an `Instant` without overflow.
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// client-go's per-key and overall rate limiters, adjusted so that frequent triggers do not inflate a key's backoff.
pub(super) struct Retries<Q> {
    per_key: Exponential<Q>,
    overall: Bucket,
    base: Duration,
    /// `None` with `client_go_retries`, which uses the limiters' delays unadjusted.
    failing: Option<Mutex<HashMap<Q, Failing>>>,
}

struct Failing {
    since: Instant,
    /// When the retry in the queue is due.
    retry: Instant,
    /// The earliest time at which the overall limiter allows that retry.
    rate_limited_until: Instant,
    /// When a `Next::After` is due. A queued key has only one deadline, so this is restored after the retries.
    scheduled: Option<Instant>,
}

fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(LONGEST_DELAY)
}

impl<Q: QueueKey> Retries<Q> {
    pub fn new((base, max): (Duration, Duration), (rate, burst): (f64, u32), plain: bool) -> Self {
        let (per_key, overall) = (Exponential::new(base, max), Bucket::new(rate, burst));
        Self { per_key, overall, base, failing: (!plain).then(Mutex::default) }
    }

    /// Whether a `Next::After` outlasts a retry that is due sooner.
    pub fn restores_timers(&self) -> bool {
        self.failing.is_some()
    }

    pub fn count(&self, key: &Q) -> u32 {
        self.per_key.num_requeues(key)
    }

    /// Counts a failure, queues the retry and returns its delay. `asked` is a delay to use in place of the backoff.
    pub fn schedule(&self, queue: &Queue<Q>, key: &Q, asked: Option<Duration>) -> Duration {
        let is_first = self.count(key) == 0;
        let backoff = self.per_key.when(key);
        let Some(failing) = &self.failing else {
            let delay = asked.unwrap_or(backoff.max(self.overall.when(key)));
            queue.add_after(key.clone(), delay);
            return delay;
        };
        let (now, mut failing) = (Instant::now(), failing.lock());
        let state = failing.entry(key.clone()).or_insert_with(|| {
            let scheduled = queue.cancel_delay(key).map(after);
            Failing { since: now, retry: now, rate_limited_until: now, scheduled }
        });
        if is_first {
            state.since = now;
        }
        // However often a key is triggered it has one pending retry, so it takes only one token for it.
        let is_pending = state.retry > now;
        if !is_pending {
            state.rate_limited_until = after(self.overall.when(key));
        }
        let backoff = backoff.min((now - state.since).saturating_add(self.base));
        let delay = asked.unwrap_or(backoff.max(state.rate_limited_until - now));
        let earlier = [is_pending.then_some(state.retry), state.scheduled.filter(|at| *at > now)];
        state.retry = earlier.into_iter().flatten().fold(after(delay), Instant::min);
        queue.add_after(key.clone(), state.retry - now);
        state.retry - now
    }

    /// After a success or a terminal error: resets the count, and cancels the retry.
    pub fn finish(&self, queue: &Queue<Q>, key: &Q) {
        self.per_key.forget(key);
        let Some(state) = self.failing.as_ref().and_then(|all| all.lock().remove(key)) else {
            return;
        };
        queue.cancel_delay(key);
        if let Some(delay) = state.scheduled.map(|at| at - Instant::now()).filter(|d| !d.is_zero())
        {
            queue.add_after(key.clone(), delay);
        }
    }

    /// Resets the count after the last attempt. If a trigger caused that attempt, the pending retry still runs.
    pub fn give_up(&self, queue: &Queue<Q>, key: &Q) {
        let is_pending = |all: &Mutex<HashMap<Q, Failing>>| {
            all.lock().get(key).is_some_and(|state| state.retry > Instant::now())
        };
        match self.failing.as_ref().is_some_and(is_pending) {
            true => self.per_key.forget(key),
            false => self.finish(queue, key),
        }
    }
}

//! Decides whether a failed key is retried, and how long it waits.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeep_workqueue::{
    Lane, Queue, RateLimiter,
    limiter::{Bucket, Exponential},
};

use super::{QueueKey, Retry};

const DEFAULT_RETRIES: u32 = 30;
/// By default a dropped key is synced again after this time, as a resync would do in client-go.
const REVIVE_AFTER: Duration = Duration::from_secs(600);

/// Effectively for ever, but short enough to add to an `Instant` without overflow.
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// client-go's per-key and overall rate limiters, adjusted so that frequent triggers do not inflate a key's backoff.
pub(super) struct Retries<Q> {
    /// `None` is the default, under which no key is abandoned.
    policy: Option<Retry>,
    per_key: Exponential<Q>,
    overall: Bucket,
    base: Duration,
    /// `None` with `client_go_retries`, which uses the limiters' delays unadjusted.
    failing: Option<Mutex<HashMap<Q, Failing>>>,
}

/// One sync's place in its key's run of failures.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    /// From 1.
    pub number: u32,
    /// Whether a failure spends a retry.
    counts: bool,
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
    pub fn new(
        policy: Option<Retry>,
        (base, max): (Duration, Duration),
        (rate, burst): (f64, u32),
        plain: bool,
    ) -> Self {
        let (per_key, overall) = (Exponential::new(base, max), Bucket::new(rate, burst));
        let policy = policy.or(plain.then_some(Retry::DropAfter(DEFAULT_RETRIES)));
        Self { policy, per_key, overall, base, failing: (!plain).then(Mutex::default) }
    }

    /// Whether a `Next::After` outlasts a retry that is due sooner.
    pub fn restores_timers(&self) -> bool {
        self.failing.is_some()
    }

    pub fn count(&self, key: &Q) -> u32 {
        self.per_key.num_requeues(key)
    }

    /// The attempt that begins now.
    pub fn attempt(&self, key: &Q) -> Attempt {
        let failures = self.count(key);
        let counts = self.policy.is_some() || failures == 0 || !self.is_pending(key);
        Attempt { number: failures.saturating_add(counts.into()), counts }
    }

    pub fn is_last(&self, attempt: Attempt) -> bool {
        let policy = self.policy.unwrap_or(Retry::DropAfter(DEFAULT_RETRIES));
        matches!(policy, Retry::DropAfter(retries) if attempt.number > retries)
    }

    fn is_pending(&self, key: &Q) -> bool {
        let due = self.failing.as_ref().and_then(|all| Some(all.lock().get(key)?.retry));
        due.is_some_and(|due| due > Instant::now())
    }

    /// Queues the retry of a failed attempt, and returns its delay. `asked` is a delay to use in place of the backoff.
    pub fn schedule(
        &self,
        queue: &Queue<Q>,
        key: &Q,
        attempt: Attempt,
        asked: Option<Duration>,
    ) -> Duration {
        let Some(failing) = &self.failing else {
            let delay = asked.unwrap_or(self.per_key.when(key).max(self.overall.when(key)));
            queue.add_after(key.clone(), delay);
            return delay;
        };
        let (now, mut failing) = (Instant::now(), failing.lock());
        let state = failing.entry(key.clone()).or_insert_with(|| {
            let scheduled = queue.cancel_delay(key).map(after);
            Failing { since: now, retry: now, rate_limited_until: now, scheduled }
        });
        // The pending retry stands.
        if !attempt.counts {
            state.retry = asked.map(after).into_iter().fold(state.retry.max(now), Instant::min);
            queue.add_after(key.clone(), state.retry - now);
            return state.retry - now;
        }
        if attempt.number == 1 {
            state.since = now;
        }
        // However often a key is triggered it has one pending retry, so it takes only one token for it.
        let is_pending = state.retry > now;
        if !is_pending {
            state.rate_limited_until = after(self.overall.when(key));
        }
        let backoff = self.per_key.when(key).min((now - state.since).saturating_add(self.base));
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
    ///
    /// Returns the delay after which the key starts afresh by itself, if it does.
    pub fn give_up(&self, queue: &Queue<Q>, key: &Q) -> Option<Duration> {
        if self.is_pending(key) {
            self.per_key.forget(key);
            return None;
        }
        self.finish(queue, key);
        let failing = self.failing.as_ref().filter(|_| self.policy.is_none())?;
        let (now, scheduled) = (Instant::now(), queue.cancel_delay(key).map(after));
        let retry = scheduled.into_iter().fold(after(REVIVE_AFTER), Instant::min);
        failing
            .lock()
            .insert(key.clone(), Failing { since: now, retry, rate_limited_until: now, scheduled });
        queue.in_lane(Lane::Slow).add_after(key.clone(), retry - now);
        Some(retry - now)
    }
}

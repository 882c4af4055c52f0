//! Decides whether a failed key is retried, and how long it waits.

use std::time::Duration;

use tokio::time::Instant;
use watchkeep_workqueue::{Lane, Queue, RateLimiter, limiter::Bucket};

use super::{QueueKey, Retry};
use crate::{Error, error::RetryPolicy};

const DEFAULT_RETRIES: u32 = 30;
/// By default a dropped key is synced again after this time, as a resync would do in client-go.
const REVIVE_AFTER: Duration = Duration::from_secs(600);

/// Effectively for ever, but short enough to add to an `Instant` without overflow.
const LONGEST_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// client-go's per-key and overall rate limiters, adjusted so that frequent triggers do not inflate a key's backoff.
pub(super) struct Retries {
    /// `None` is the default, under which no key is abandoned.
    policy: Option<Retry>,
    base: Duration,
    max: Duration,
    overall: Bucket,
    /// Set by `client_go_retries`, which uses the delays unadjusted, and gives up a `Next::After` for an earlier retry.
    pub is_plain: bool,
}

/// One key's run of failures.
#[derive(Default)]
pub(super) struct Failures {
    pub count: u32,
    /// Kept only while the key will be retried.
    pub last_error: Option<Box<str>>,
    /// Always `None` with `client_go_retries`.
    failing: Option<Box<Failing>>,
}

/// What follows a failure.
#[derive(Clone, Copy)]
pub(super) enum Verdict {
    RetryIn(Duration),
    Terminal,
    /// With the delay after which the key starts afresh by itself, if it does.
    Dropped(Option<Duration>),
}

/// One sync's place in its key's run of failures.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    /// From 1.
    pub number: u32,
    /// Whether a failure spends a retry.
    counts: bool,
    /// Whether a failure drops the key.
    pub is_last: bool,
}

impl Attempt {
    /// A test that steps counts no failures.
    pub const STEPPED: Self = Self { number: 1, counts: true, is_last: false };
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

impl Failures {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.last_error.is_none() && self.failing.is_none()
    }

    fn is_pending(&self) -> bool {
        self.failing.as_ref().is_some_and(|failing| failing.retry > Instant::now())
    }

    /// After a success or a terminal error: resets the count, and cancels the retry.
    pub fn finish<Q: QueueKey>(&mut self, queue: &Queue<Q>, key: &Q) {
        let Some(state) = std::mem::take(self).failing else { return };
        queue.cancel_delay(key);
        if let Some(delay) = state.scheduled.map(|at| at - Instant::now()).filter(|d| !d.is_zero())
        {
            queue.add_after(key.clone(), delay);
        }
    }
}

impl Retries {
    pub fn new(
        policy: Option<Retry>,
        (base, max): (Duration, Duration),
        (rate, burst): (f64, u32),
        is_plain: bool,
    ) -> Self {
        let policy = policy.or(is_plain.then_some(Retry::DropAfter(DEFAULT_RETRIES)));
        Self { policy, base, max, overall: Bucket::new(rate, burst), is_plain }
    }

    /// The attempt that begins now.
    pub fn attempt(&self, failures: &Failures) -> Attempt {
        let counts = self.policy.is_some() || failures.count == 0 || !failures.is_pending();
        let number = failures.count.saturating_add(counts.into());
        let policy = self.policy.unwrap_or(Retry::DropAfter(DEFAULT_RETRIES));
        let is_last = matches!(policy, Retry::DropAfter(retries) if number > retries);
        Attempt { number, counts, is_last }
    }

    /// Counts a failed attempt, and queues the key again if it is to come back.
    pub fn failed<Q: QueueKey>(
        &self,
        failures: &mut Failures,
        queue: &Queue<Q>,
        key: &Q,
        attempt: Attempt,
        cause: &Error,
    ) -> Verdict {
        let asked = match cause.then() {
            RetryPolicy::GiveUp => {
                failures.finish(queue, key);
                return Verdict::Terminal;
            }
            RetryPolicy::RetryAfter(delay) => Some(delay),
            RetryPolicy::BackOff => None,
        };
        if attempt.is_last {
            return Verdict::Dropped(self.give_up(failures, queue, key));
        }
        let delay = self.delay(failures, attempt, asked, || queue.cancel_delay(key));
        queue.add_after(key.clone(), delay);
        Verdict::RetryIn(delay)
    }

    /// Spends a retry, and returns a delay that doubles each time.
    fn back_off(&self, count: &mut u32) -> Duration {
        let factor = 2u128.saturating_pow(std::mem::replace(count, count.saturating_add(1)));
        let nanos = self.base.as_nanos().saturating_mul(factor);
        Duration::from_nanos_u128(nanos.min(self.max.as_nanos()))
    }

    /// `asked` is a delay to use in place of the backoff. `take_timer` takes a `Next::After` out of the queue.
    fn delay(
        &self,
        Failures { count, failing, .. }: &mut Failures,
        attempt: Attempt,
        asked: Option<Duration>,
        take_timer: impl FnOnce() -> Option<Duration>,
    ) -> Duration {
        if self.is_plain {
            return asked.unwrap_or(self.back_off(count).max(self.overall.when(&())));
        }
        let now = Instant::now();
        let state = failing.get_or_insert_with(|| {
            let scheduled = take_timer().map(after);
            Box::new(Failing { since: now, retry: now, rate_limited_until: now, scheduled })
        });
        // The pending retry stands.
        if !attempt.counts {
            state.retry = asked.map(after).into_iter().fold(state.retry.max(now), Instant::min);
            return state.retry - now;
        }
        if attempt.number == 1 {
            state.since = now;
        }
        // However often a key is triggered it has one pending retry, so it takes only one token for it.
        let is_pending = state.retry > now;
        if !is_pending {
            state.rate_limited_until = after(self.overall.when(&()));
        }
        let backoff = self.back_off(count).min((now - state.since).saturating_add(self.base));
        let delay = asked.unwrap_or(backoff.max(state.rate_limited_until - now));
        let earlier = [is_pending.then_some(state.retry), state.scheduled.filter(|at| *at > now)];
        state.retry = earlier.into_iter().flatten().fold(after(delay), Instant::min);
        state.retry - now
    }

    /// Resets the count after the last attempt. If a trigger caused that attempt, the pending retry still runs.
    fn give_up<Q: QueueKey>(
        &self,
        failures: &mut Failures,
        queue: &Queue<Q>,
        key: &Q,
    ) -> Option<Duration> {
        if failures.is_pending() {
            failures.count = 0;
            return None;
        }
        failures.finish(queue, key);
        if self.policy.is_some() {
            return None;
        }
        let (now, scheduled) = (Instant::now(), queue.cancel_delay(key).map(after));
        let retry = scheduled.into_iter().fold(after(REVIVE_AFTER), Instant::min);
        failures.failing =
            Some(Box::new(Failing { since: now, retry, rate_limited_until: now, scheduled }));
        queue.in_lane(Lane::Slow).add_after(key.clone(), retry - now);
        Some(retry - now)
    }
}

//! Policies for how long a failed key waits before its next try.
//!
//! [`Exponential`] and [`FastSlow`] pace each key on its own, [`Bucket`] paces all keys together, and [`MaxOf`] and
//! [`WithMaxWait`] combine them.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// About 292 years: Go's longest duration, and short enough to add to an `Instant`.
const FOREVER: Duration = Duration::from_nanos(i64::MAX as u64);

/// Decides the delays of [`Queue::add_rate_limited`](crate::Queue::add_rate_limited).
pub trait RateLimiter<K>: Send + Sync + 'static {
    /// Records a failure of `key` and returns how long it should wait.
    fn when(&self, key: &K) -> Duration;

    /// The number of failures recorded for `key`, or 0 if there are none.
    fn num_requeues(&self, key: &K) -> u32;

    /// Drops what is recorded for `key`.
    fn forget(&self, key: &K);
}

impl<K, L: RateLimiter<K> + ?Sized> RateLimiter<K> for Arc<L> {
    fn when(&self, key: &K) -> Duration {
        (**self).when(key)
    }

    fn num_requeues(&self, key: &K) -> u32 {
        (**self).num_requeues(key)
    }

    fn forget(&self, key: &K) {
        (**self).forget(key);
    }
}

/// client-go's default: 5 ms doubling up to 1000 s for each key, and 10 retries a second overall after a burst of 100.
pub fn default_controller<K: Eq + Hash>() -> MaxOf<Exponential<K>, Bucket> {
    MaxOf::new(
        Exponential::new(Duration::from_millis(5), Duration::from_secs(1000)),
        Bucket::new(10.0, 100),
    )
}

/// 1 ms doubling up to 1000 s for each key, with no overall limit.
pub fn default_item_based<K: Eq + Hash>() -> Exponential<K> {
    Exponential::new(Duration::from_millis(1), Duration::from_secs(1000))
}

struct Failures<K>(DashMap<K, u32>);

impl<K: Clone + Eq + Hash> Failures<K> {
    /// Counts a failure and returns the previous count.
    fn record(&self, key: &K) -> u32 {
        let mut count = self.0.entry(key.clone()).or_default();
        let before = *count;
        *count = before.saturating_add(1);
        before
    }

    fn count(&self, key: &K) -> u32 {
        self.0.get(key).map_or(0, |count| *count)
    }

    fn forget(&self, key: &K) {
        self.0.remove(key);
    }
}

/// Doubles a key's delay with each failure, without jitter.
#[derive(derive_more::Debug)]
#[debug("Exponential({base:?}, {max:?})")]
pub struct Exponential<K> {
    base: Duration,
    max: Duration,
    failures: Failures<K>,
}

impl<K: Eq + Hash> Exponential<K> {
    /// The first delay is `base`, and none exceeds `max`.
    pub fn new(base: Duration, max: Duration) -> Self {
        Self { base, max, failures: Failures(DashMap::new()) }
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> RateLimiter<K> for Exponential<K> {
    fn when(&self, key: &K) -> Duration {
        let factor = 2u128.saturating_pow(self.failures.record(key));
        Duration::from_nanos_u128(
            self.base.as_nanos().saturating_mul(factor).min(self.max.as_nanos()),
        )
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.failures.count(key)
    }

    fn forget(&self, key: &K) {
        self.failures.forget(key);
    }
}

/// Retries a key quickly a few times, and slowly from then on.
#[derive(derive_more::Debug)]
#[debug("FastSlow({fast:?}, {slow:?}, {attempts})")]
pub struct FastSlow<K> {
    fast: Duration,
    slow: Duration,
    attempts: u32,
    failures: Failures<K>,
}

impl<K: Eq + Hash> FastSlow<K> {
    /// A key's first `attempts` failures wait for `fast`, and later ones for `slow`.
    pub fn new(fast: Duration, slow: Duration, attempts: u32) -> Self {
        Self { fast, slow, attempts, failures: Failures(DashMap::new()) }
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> RateLimiter<K> for FastSlow<K> {
    fn when(&self, key: &K) -> Duration {
        if self.failures.record(key) < self.attempts { self.fast } else { self.slow }
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.failures.count(key)
    }

    fn forget(&self, key: &K) {
        self.failures.forget(key);
    }
}

/// One token bucket for all keys. It counts no failures.
///
/// Every call takes a token, even if the balance goes negative, so keys that fail together get increasing delays. A
/// limiter that can only refuse, such as `governor`'s, would retry them all at the same moment.
#[derive(Debug)]
pub struct Bucket {
    qps: f64,
    burst: f64,
    balance: Mutex<Balance>,
}

#[derive(Debug)]
struct Balance {
    tokens: f64,
    /// Set by the first call, because the bucket may be created outside the runtime whose clock it will use.
    as_of: Option<Instant>,
}

impl Bucket {
    /// A full bucket of `burst` tokens that gains `qps` tokens a second.
    ///
    /// An infinite `qps` never delays. If `burst` is 0 or `qps` is not a positive number, a call that finds no token
    /// will never get one, and its delay is about 292 years.
    pub fn new(qps: f64, burst: u32) -> Self {
        let burst = f64::from(burst);
        let qps = if qps > 0.0 { qps } else { 0.0 };
        Self { qps, burst, balance: Mutex::new(Balance { tokens: burst, as_of: None }) }
    }
}

impl<K> RateLimiter<K> for Bucket {
    fn when(&self, _: &K) -> Duration {
        if self.qps.is_infinite() {
            return Duration::ZERO;
        }
        if self.burst == 0.0 {
            return FOREVER;
        }
        let mut balance = self.balance.lock();
        let now = Instant::now();
        let before = balance.as_of.unwrap_or(now);
        let earned = now.saturating_duration_since(before).as_secs_f64() * self.qps;
        *balance = Balance {
            tokens: (balance.tokens + earned).min(self.burst) - 1.0,
            as_of: Some(now.max(before)),
        };
        if balance.tokens >= 0.0 {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(-balance.tokens / self.qps)
            .map_or(FOREVER, |delay| delay.min(FOREVER))
    }

    fn num_requeues(&self, _: &K) -> u32 {
        0
    }

    fn forget(&self, _: &K) {}
}

/// Combines two limiters by taking the longer delay and the higher failure count. Nest it to combine more.
#[derive(Debug)]
pub struct MaxOf<A, B>(A, B);

impl<A, B> MaxOf<A, B> {
    /// Both limiters record every failure.
    pub fn new(a: A, b: B) -> Self {
        Self(a, b)
    }
}

impl<K, A: RateLimiter<K>, B: RateLimiter<K>> RateLimiter<K> for MaxOf<A, B> {
    fn when(&self, key: &K) -> Duration {
        self.0.when(key).max(self.1.when(key))
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.0.num_requeues(key).max(self.1.num_requeues(key))
    }

    fn forget(&self, key: &K) {
        self.0.forget(key);
        self.1.forget(key);
    }
}

/// Caps the delays of another limiter.
#[derive(Debug)]
pub struct WithMaxWait<L> {
    limiter: L,
    max: Duration,
}

impl<L> WithMaxWait<L> {
    /// `limiter` still records every failure, so a [`Bucket`] still spends a token on each.
    pub fn new(limiter: L, max: Duration) -> Self {
        Self { limiter, max }
    }
}

impl<K, L: RateLimiter<K>> RateLimiter<K> for WithMaxWait<L> {
    fn when(&self, key: &K) -> Duration {
        self.limiter.when(key).min(self.max)
    }

    fn num_requeues(&self, key: &K) -> u32 {
        self.limiter.num_requeues(key)
    }

    fn forget(&self, key: &K) {
        self.limiter.forget(key);
    }
}

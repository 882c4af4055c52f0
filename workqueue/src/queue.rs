use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use crate::limiter::{self, RateLimiter};
use crate::metrics::QueueMetrics;
use crate::shared::Shared;
use crate::state::{KeyState, Lane};
use crate::work::Work;

/// A handle to a work queue. Clones are cheap and share the queue.
///
/// The [crate documentation](crate) states the guarantees. Methods that are not `async` work on any thread, inside a
/// runtime or not, and never wait for a worker.
#[derive(derive_more::Debug)]
#[debug("Queue({lane:?})")]
pub struct Queue<K> {
    shared: Arc<Shared<K>>,
    limiter: Arc<dyn RateLimiter<K>>,
    hasher: RandomState,
    lane: Lane,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Queue<K> {
    /// A first-in-first-out queue with [`limiter::default_controller`] and no metrics.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the settings of [`new`](Self::new).
    pub fn builder() -> Builder<K> {
        Builder { limiter: None, metrics: None, lanes: false }
    }

    /// A handle to the same queue whose adds, delayed or not, go to `lane`.
    ///
    /// The lane makes no difference unless the queue was built with [`lanes`](Builder::lanes).
    pub fn in_lane(&self, lane: Lane) -> Self {
        Self { lane: if self.shared.lanes { lane } else { Lane::Fast }, ..self.clone() }
    }

    /// Marks `key` as needing work. Ignored after shutdown.
    ///
    /// A key that is already waiting keeps its place. One that is being worked on is queued when that work is done.
    pub fn add(&self, key: K) {
        let hash = self.hasher.hash_one(&key);
        self.shared.with(|state, now| state.add(key, hash, self.lane, now));
    }

    /// Adds `key` once `delay` has passed, or before returning if it is zero. Ignored after shutdown.
    ///
    /// A key has only one deadline: a second call keeps the earlier time and the faster lane. Adding, delivering or
    /// forgetting the key in the meantime does not cancel the deadline.
    pub fn add_after(&self, key: K, delay: Duration) {
        let hash = self.hasher.hash_one(&key);
        self.shared.with(|state, now| state.add_after(key, hash, self.lane, delay, now));
    }

    /// Cancels the deadline of `key`, if it has one, and returns the time that was left. client-go lacks this.
    ///
    /// It has no other effect: a key that is already waiting or being worked on is still delivered or finished.
    pub fn cancel_delay(&self, key: &K) -> Option<Duration> {
        let hash = self.hasher.hash_one(key);
        self.shared.with(|state, now| state.cancel_delay(key, hash, now))
    }

    /// Records a failure of `key` with the rate limiter, adds the key after the limiter's delay, and returns the delay.
    pub fn add_rate_limited(&self, key: K) -> Duration {
        let delay = self.limiter.when(&key);
        self.add_after(key, delay);
        delay
    }

    /// The failures recorded for `key` since it was last forgotten.
    pub fn num_requeues(&self, key: &K) -> u32 {
        self.limiter.num_requeues(key)
    }

    /// Resets the failure count of `key`. Nothing else frees that count's memory. The key stays in the queue.
    pub fn forget(&self, key: &K) {
        self.limiter.forget(key);
    }

    /// Waits for the next key. Returns `None` once the queue is shutting down and no key is ready for delivery.
    ///
    /// # Cancel safety
    ///
    /// A key is taken only in the poll that returns it, so dropping the future loses nothing. If you stop polling the
    /// future, drop it: otherwise it may absorb a wake-up that another `get` needs.
    ///
    /// # Panics
    ///
    /// If it has to wait for a delay outside a tokio runtime with time enabled.
    pub async fn get(&self) -> Option<Work<K>> {
        let (key, id, lane) = self.shared.take().await?;
        Some(Work::new(self.shared.clone(), key, id, lane))
    }

    /// The number of keys that are ready for delivery. Delayed, running and held keys do not count.
    pub fn len(&self) -> usize {
        self.shared.with(|state, _| state.len())
    }

    /// Whether no key is ready for delivery.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Ignores all further adds, discards pending delays and ends the wait of any drain in progress. Keys that already
    /// need work are still delivered.
    pub fn shut_down(&self) {
        self.shared.shut_down();
    }

    /// Shuts down, then waits until no [`Work`] is left or [`shut_down`](Self::shut_down) is called.
    ///
    /// It does not wait for queued or held keys, but it does wait for work that starts in the meantime.
    ///
    /// # Cancel safety
    ///
    /// The queue shuts down permanently at the first poll. Dropping the future only ends the wait.
    pub async fn shut_down_with_drain(&self) {
        self.shared.shut_down_with_drain().await;
    }

    /// Whether either kind of shutdown has begun.
    pub fn shutting_down(&self) -> bool {
        self.shared.with(|state, _| state.shutting_down())
    }

    /// Every waiting, running, held or delayed key, in no order. For diagnostics: it locks the queue while it copies.
    pub fn snapshot(&self) -> Vec<KeyState<K>> {
        self.shared.with(|state, now| state.snapshot(now))
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Default for Queue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        let (shared, limiter) = (self.shared.clone(), self.limiter.clone());
        Self { shared, limiter, hasher: self.hasher.clone(), lane: self.lane }
    }
}

/// Configures a [`Queue`].
#[derive(derive_more::Debug)]
#[debug("Builder(lanes: {lanes})")]
#[must_use]
pub struct Builder<K> {
    limiter: Option<Arc<dyn RateLimiter<K>>>,
    metrics: Option<(QueueMetrics, String)>,
    lanes: bool,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Builder<K> {
    /// Sets what decides the delays of [`Queue::add_rate_limited`]. The default is [`limiter::default_controller`].
    pub fn rate_limiter(mut self, limiter: impl RateLimiter<K>) -> Self {
        self.limiter = Some(Arc::new(limiter));
        self
    }

    /// Exports metrics under `name` until the last handle, [`Work`] and `Hold` are dropped. By default there are none.
    pub fn metrics(mut self, metrics: &QueueMetrics, name: impl AsRef<str>) -> Self {
        self.metrics = Some((metrics.clone(), name.as_ref().to_owned()));
        self
    }

    /// Gives the queue a fast and a slow lane, so that urgent keys overtake a backlog. By default it has one lane.
    ///
    /// Each lane is first in, first out. Every tenth delivery prefers the slow lane, so no key starves. A fast add
    /// moves a key that is waiting in the slow lane to the back of the fast one; nothing moves a key the other way.
    ///
    /// ```
    /// use watchkeep_workqueue::{Lane, Queue};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let queue = Queue::builder().lanes().build();
    /// queue.in_lane(Lane::Slow).add("routine");
    /// queue.add("urgent");
    /// assert_eq!(queue.get().await.as_deref(), Some(&"urgent"));
    /// # }
    /// ```
    pub fn lanes(mut self) -> Self {
        self.lanes = true;
        self
    }

    /// Makes the queue and returns a handle that adds to the fast lane. It needs no runtime.
    pub fn build(self) -> Queue<K> {
        let make = |series| Arc::new(Shared::new(self.lanes, series));
        let shared = match self.metrics.filter(|(_, name)| !name.is_empty()) {
            Some((metrics, name)) => metrics.attach(name, |series| make(Some(series))),
            None => make(None),
        };
        let limiter = self.limiter.unwrap_or_else(|| Arc::new(limiter::default_controller()));
        Queue { shared, limiter, hasher: RandomState::new(), lane: Lane::Fast }
    }
}

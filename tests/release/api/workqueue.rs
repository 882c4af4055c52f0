//! Every public item of `watchkeep-workqueue`.

use std::{fmt::Debug, hash::Hash, ops::Deref, sync::Arc, time::Duration};

use watchkeep::prometheus::Registry;
use watchkeep_workqueue::{
    Builder, Hold, KeyState, Lane, Queue, QueueMetrics, RateLimiter, Work, limiter::Bucket,
    limiter::Exponential, limiter::FastSlow, limiter::MaxOf, limiter::WithMaxWait,
};

mod builder {
    use super::*;

    fn rate_limiter<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: Builder<K>,
        limiter: impl RateLimiter<K>,
    ) -> Builder<K> {
        Builder::<K>::rate_limiter(it, limiter)
    }
    fn metrics<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: Builder<K>,
        metrics: &QueueMetrics,
        name: impl AsRef<str>,
    ) -> Builder<K> {
        Builder::<K>::metrics(it, metrics, name)
    }
    fn lanes<K: Clone + Eq + Hash + Send + Sync + 'static>(it: Builder<K>) -> Builder<K> {
        Builder::<K>::lanes(it)
    }
    fn build<K: Clone + Eq + Hash + Send + Sync + 'static>(it: Builder<K>) -> Queue<K> {
        Builder::<K>::build(it)
    }
    fn implements<K>(it: Builder<K>) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod hold {
    use super::*;

    fn key<'it, K>(it: &'it Hold<K>) -> &'it K {
        Hold::<K>::key(it)
    }
    fn implements<K>(it: Hold<K>) -> impl Send
    where
        K: Send,
    {
        it
    }
    fn implements_2<K>(it: Hold<K>) -> impl Sync
    where
        K: Sync + Send,
    {
        it
    }
    fn implements_3<K>(it: Hold<K>) -> impl Unpin
    where
        K: Unpin,
    {
        it
    }
    fn implements_4<K: Debug>(it: Hold<K>) -> impl Debug {
        it
    }
}

mod key_state {
    use super::*;

    fn public_fields<K>(it: KeyState<K>) {
        let _: *const K = &raw const it.key;
        let _: *const Option<Duration> = &raw const it.waiting;
        let _: *const Option<Duration> = &raw const it.running;
        let _: *const bool = &raw const it.held;
        let _: *const Option<Duration> = &raw const it.due_in;
        let _: *const Lane = &raw const it.lane;
    }
    fn implements<K>(it: KeyState<K>) -> impl Send
    where
        K: Send,
    {
        it
    }
    fn implements_2<K>(it: KeyState<K>) -> impl Sync
    where
        K: Sync,
    {
        it
    }
    fn implements_3<K>(it: KeyState<K>) -> impl Unpin
    where
        K: Unpin,
    {
        it
    }
    fn implements_4<K: Clone>(it: KeyState<K>) -> impl Clone {
        it
    }
    fn implements_5<K: Debug>(it: KeyState<K>) -> impl Debug {
        it
    }
    fn implements_6<K: PartialEq>(it: KeyState<K>) -> impl PartialEq {
        it
    }
    fn implements_7<K: Eq>(it: KeyState<K>) -> impl Eq {
        it
    }
}

mod lane {
    use super::*;

    fn variants(it: Lane) -> Lane {
        match it {
            Lane::Fast => Lane::Fast,
            Lane::Slow => Lane::Slow,
        }
    }
    fn implements(it: Lane) -> impl Clone + Copy + Debug + Default + Eq {
        it
    }
    fn implements_2(it: Lane) -> impl Hash + PartialEq + Send + Sync + Unpin {
        it
    }
}

mod queue {
    use super::*;

    fn new<K: Clone + Eq + Hash + Send + Sync + 'static>() -> Queue<K> {
        Queue::<K>::new()
    }
    fn builder<K: Clone + Eq + Hash + Send + Sync + 'static>() -> Builder<K> {
        Queue::<K>::builder()
    }
    fn in_lane<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: &Queue<K>,
        lane: Lane,
    ) -> Queue<K> {
        Queue::<K>::in_lane(it, lane)
    }
    fn add<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>, key: K) {
        Queue::<K>::add(it, key)
    }
    fn add_after<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: &Queue<K>,
        key: K,
        delay: Duration,
    ) {
        Queue::<K>::add_after(it, key, delay)
    }
    fn add_rate_limited<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: &Queue<K>,
        key: K,
    ) -> Duration {
        Queue::<K>::add_rate_limited(it, key)
    }
    fn num_requeues<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>, key: &K) -> u32 {
        Queue::<K>::num_requeues(it, key)
    }
    fn forget<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>, key: &K) {
        Queue::<K>::forget(it, key)
    }
    fn get<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: &Queue<K>,
    ) -> impl Future<Output = Option<Work<K>>> + Send {
        Queue::<K>::get(it)
    }
    fn len<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>) -> usize {
        Queue::<K>::len(it)
    }
    fn is_empty<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>) -> bool {
        Queue::<K>::is_empty(it)
    }
    fn shut_down<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>) {
        Queue::<K>::shut_down(it)
    }
    fn shut_down_with_drain<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: &Queue<K>,
    ) -> impl Future<Output = ()> + Send {
        Queue::<K>::shut_down_with_drain(it)
    }
    fn shutting_down<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>) -> bool {
        Queue::<K>::shutting_down(it)
    }
    fn snapshot<K: Clone + Eq + Hash + Send + Sync + 'static>(it: &Queue<K>) -> Vec<KeyState<K>> {
        Queue::<K>::snapshot(it)
    }
    fn implements<K>(it: Queue<K>) -> impl Send + Sync
    where
        K: Send,
    {
        it
    }
    fn implements_2<K>(it: Queue<K>) -> impl Clone + Debug + Unpin {
        it
    }
    fn implements_3<K: Clone + Eq + Hash + Send + Sync + 'static>(it: Queue<K>) -> impl Default {
        it
    }
}

mod queue_metrics {
    use super::*;

    fn register(registry: &Registry) -> watchkeep::prometheus::Result<QueueMetrics> {
        QueueMetrics::register(registry)
    }
    fn implements(it: QueueMetrics) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

mod rate_limiter {
    use super::*;

    fn implies<K, T: RateLimiter<K>>(it: T) -> impl Send + Sync + 'static {
        it
    }
    fn when<K, T: RateLimiter<K>>(it: &T, key: &K) -> Duration {
        <T as RateLimiter<K>>::when(it, key)
    }
    fn num_requeues<K, T: RateLimiter<K>>(it: &T, key: &K) -> u32 {
        <T as RateLimiter<K>>::num_requeues(it, key)
    }
    fn forget<K, T: RateLimiter<K>>(it: &T, key: &K) {
        <T as RateLimiter<K>>::forget(it, key)
    }
    fn implements<K, L: RateLimiter<K> + ?Sized>(it: Arc<L>) -> impl RateLimiter<K> {
        it
    }
    fn implements_2<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: Exponential<K>,
    ) -> impl RateLimiter<K> {
        it
    }
    fn implements_3<K: Clone + Eq + Hash + Send + Sync + 'static>(
        it: FastSlow<K>,
    ) -> impl RateLimiter<K> {
        it
    }
    fn implements_4<K>(it: Bucket) -> impl RateLimiter<K> {
        it
    }
    fn implements_5<K, A: RateLimiter<K>, B: RateLimiter<K>>(
        it: MaxOf<A, B>,
    ) -> impl RateLimiter<K> {
        it
    }
    fn implements_6<K, L: RateLimiter<K>>(it: WithMaxWait<L>) -> impl RateLimiter<K> {
        it
    }
}

mod work {
    use super::*;

    fn key<'it, K>(it: &'it Work<K>) -> &'it K {
        Work::<K>::key(it)
    }
    fn lane<K>(it: &Work<K>) -> Lane {
        Work::<K>::lane(it)
    }
    fn hold<K>(it: Work<K>) -> Hold<K> {
        Work::<K>::hold(it)
    }
    fn implements<K>(it: Work<K>) -> impl Send
    where
        K: Send,
    {
        it
    }
    fn implements_2<K>(it: Work<K>) -> impl Sync
    where
        K: Sync + Send,
    {
        it
    }
    fn implements_3<K>(it: Work<K>) -> impl Unpin
    where
        K: Unpin,
    {
        it
    }
    fn implements_4<K>(it: Work<K>) -> impl Deref<Target = K> {
        it
    }
    fn implements_5<K: Debug>(it: Work<K>) -> impl Debug {
        it
    }
}

fn limiter_default_controller<K: Eq + Hash>() -> MaxOf<Exponential<K>, Bucket> {
    watchkeep_workqueue::limiter::default_controller::<K>()
}
fn limiter_default_item_based<K: Eq + Hash>() -> Exponential<K> {
    watchkeep_workqueue::limiter::default_item_based::<K>()
}
mod limiter_bucket {
    use super::*;

    fn new(qps: f64, burst: u32) -> Bucket {
        Bucket::new(qps, burst)
    }
    fn implements(it: Bucket) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod limiter_exponential {
    use super::*;

    fn new<K: Eq + Hash>(base: Duration, max: Duration) -> Exponential<K> {
        Exponential::<K>::new(base, max)
    }
    fn implements<K>(it: Exponential<K>) -> impl Send
    where
        K: Send,
    {
        it
    }
    fn implements_2<K>(it: Exponential<K>) -> impl Sync
    where
        K: Send + Sync,
    {
        it
    }
    fn implements_3<K>(it: Exponential<K>) -> impl Debug + Unpin {
        it
    }
}

mod limiter_fast_slow {
    use super::*;

    fn new<K: Eq + Hash>(fast: Duration, slow: Duration, attempts: u32) -> FastSlow<K> {
        FastSlow::<K>::new(fast, slow, attempts)
    }
    fn implements<K>(it: FastSlow<K>) -> impl Send
    where
        K: Send,
    {
        it
    }
    fn implements_2<K>(it: FastSlow<K>) -> impl Sync
    where
        K: Send + Sync,
    {
        it
    }
    fn implements_3<K>(it: FastSlow<K>) -> impl Debug + Unpin {
        it
    }
}

mod limiter_max_of {
    use super::*;

    fn new<A, B>(a: A, b: B) -> MaxOf<A, B> {
        MaxOf::<A, B>::new(a, b)
    }
    fn implements<A, B>(it: MaxOf<A, B>) -> impl Send
    where
        A: Send,
        B: Send,
    {
        it
    }
    fn implements_2<A, B>(it: MaxOf<A, B>) -> impl Sync
    where
        A: Sync,
        B: Sync,
    {
        it
    }
    fn implements_3<A, B>(it: MaxOf<A, B>) -> impl Unpin
    where
        A: Unpin,
        B: Unpin,
    {
        it
    }
    fn implements_4<A: Debug, B: Debug>(it: MaxOf<A, B>) -> impl Debug {
        it
    }
}

mod limiter_rate_limiter {
    use super::*;

    fn implies<K, T: watchkeep_workqueue::limiter::RateLimiter<K>>(
        it: T,
    ) -> impl Send + Sync + 'static {
        it
    }
    fn when<K, T: watchkeep_workqueue::limiter::RateLimiter<K>>(it: &T, key: &K) -> Duration {
        <T as watchkeep_workqueue::limiter::RateLimiter<K>>::when(it, key)
    }
    fn num_requeues<K, T: watchkeep_workqueue::limiter::RateLimiter<K>>(it: &T, key: &K) -> u32 {
        <T as watchkeep_workqueue::limiter::RateLimiter<K>>::num_requeues(it, key)
    }
    fn forget<K, T: watchkeep_workqueue::limiter::RateLimiter<K>>(it: &T, key: &K) {
        <T as watchkeep_workqueue::limiter::RateLimiter<K>>::forget(it, key)
    }
}

mod limiter_with_max_wait {
    use super::*;

    fn new<L>(limiter: L, max: Duration) -> WithMaxWait<L> {
        WithMaxWait::<L>::new(limiter, max)
    }
    fn implements<L>(it: WithMaxWait<L>) -> impl Send
    where
        L: Send,
    {
        it
    }
    fn implements_2<L>(it: WithMaxWait<L>) -> impl Sync
    where
        L: Sync,
    {
        it
    }
    fn implements_3<L>(it: WithMaxWait<L>) -> impl Unpin
    where
        L: Unpin,
    {
        it
    }
    fn implements_4<L: Debug>(it: WithMaxWait<L>) -> impl Debug {
        it
    }
}

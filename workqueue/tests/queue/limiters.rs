//! The edges that the recordings leave out.

use std::time::Duration;

use watchkeep_workqueue::limiter::{self, Bucket, Exponential};
use watchkeep_workqueue::{Queue, RateLimiter};

use crate::support::ms;

const NEVER: Duration = Duration::from_nanos(i64::MAX as u64);

fn delays<const N: usize>(limiter: impl RateLimiter<()>) -> [Duration; N] {
    std::array::from_fn(|_| limiter.when(&()))
}

#[test]
fn exponential_delays_never_overflow() {
    for base in [Duration::from_nanos(1), ms(5), Duration::MAX] {
        let delays: [_; 300] = delays(Exponential::new(base, Duration::MAX));
        assert!(delays.is_sorted());
        assert_eq!((delays[0], delays[299]), (base, Duration::MAX));
    }
    assert_eq!(delays(Exponential::new(Duration::ZERO, Duration::MAX)), [Duration::ZERO; 300]);
}

#[tokio::test(start_paused = true)]
async fn degenerate_buckets_give_no_delay_or_an_endless_one() {
    assert_eq!(delays(Bucket::new(f64::INFINITY, 0)), [Duration::ZERO; 3]);
    assert_eq!(delays(Bucket::new(10.0, 0)), [NEVER; 3]);
    for qps in [0.0, -0.0, -1.0, f64::NEG_INFINITY, f64::NAN, f64::MIN_POSITIVE] {
        assert_eq!(delays(Bucket::new(qps, 1)), [Duration::ZERO, NEVER, NEVER], "{qps}");
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_keys_that_fail_together_come_back_spread_out() {
    let queue = Queue::new();
    let delays: Vec<_> = (0..130).map(|key| queue.add_rate_limited(key)).collect();
    assert_eq!([delays[99], delays[100], delays[101], delays[129]], [5, 100, 200, 3000].map(ms));
}

#[test]
fn the_item_based_default_runs_from_a_millisecond_to_a_thousand_seconds() {
    let delays: [_; 30] = delays(limiter::default_item_based());
    assert_eq!([delays[0], delays[1], delays[29]], [1, 2, 1_000_000].map(ms));
}

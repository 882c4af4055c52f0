//! The cost of a key's trip through a queue with metrics. Every time reported is for one key.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use prometheus::Registry;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use watchkeep_workqueue::{Lane, Queue, QueueMetrics};

/// Like a controller's key: text that is cheap to clone.
type Key = Arc<str>;

const SIZES: [u64; 3] = [1_000, 10_000, 100_000];
const HOUR: Duration = Duration::from_secs(3600);

fn keys(prefix: &str, count: u64) -> Vec<Key> {
    (0..count).map(|n| format!("default/{prefix}-{n}").into()).collect()
}

fn queue() -> Queue<Key> {
    let metrics = QueueMetrics::register(&Registry::new()).unwrap();
    Queue::builder().metrics(&metrics, "bench").lanes().build()
}

/// Times `rounds` of `add` for the next key, a get and a done.
fn cycle<'a>(
    queue: &Queue<Key>,
    keys: &mut impl Iterator<Item = &'a Key>,
    rounds: u64,
    add: impl Fn(&Key),
) -> Duration {
    Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let start = Instant::now();
        for (_, key) in (0..rounds).zip(keys) {
            add(key);
            drop(black_box(queue.get().await));
        }
        start.elapsed()
    })
}

fn one_thread(c: &mut Criterion) {
    let (queue, keys) = (queue(), keys("key", 1000));
    c.bench_function("add_get_done", |b| {
        b.iter_custom(|rounds| {
            cycle(&queue, &mut keys.iter().cycle(), rounds, |key| queue.add(key.clone()))
        });
    });
}

fn contended(c: &mut Criterion) {
    let runtime = Runtime::new().unwrap();
    c.bench_function("2_producers_8_workers", |b| {
        b.iter_custom(|count| {
            // Distinct keys, so that deduplication saves no work.
            let (queue, batches) = (queue(), [keys("a", count / 2), keys("b", count - count / 2)]);
            let mut workers = JoinSet::new();
            for queue in vec![queue.clone(); 8] {
                workers.spawn_on(
                    async move { while queue.get().await.is_some() {} },
                    runtime.handle(),
                );
            }
            let start = Instant::now();
            thread::scope(|scope| {
                for batch in &batches {
                    scope.spawn(|| batch.iter().for_each(|key| queue.add(key.clone())));
                }
            });
            queue.shut_down();
            runtime.block_on(workers.join_all());
            start.elapsed()
        });
    });
}

fn waiting_keys(c: &mut Criterion) {
    let mut group = c.benchmark_group("waiting_keys");
    for size in SIZES {
        // With twice as many keys as wait, the one that is added next has always left the line.
        let (queue, keys) = (queue(), keys("key", 2 * size));
        let mut keys = keys.iter().cycle();
        keys.by_ref().take(size as usize).for_each(|key| queue.add(key.clone()));
        let slow = queue.in_lane(Lane::Slow);
        group.bench_function(BenchmarkId::new("add", size), |b| {
            b.iter_custom(|rounds| cycle(&queue, &mut keys, rounds, |key| queue.add(key.clone())));
        });
        group.bench_function(BenchmarkId::new("add_and_promote", size), |b| {
            let add = |key: &Key| [&slow, &queue].iter().for_each(|lane| lane.add(key.clone()));
            b.iter_custom(|rounds| cycle(&queue, &mut keys, rounds, add));
        });
    }
}

fn pending_delays(c: &mut Criterion) {
    let mut group = c.benchmark_group("pending_delays");
    for size in SIZES {
        let queue = queue();
        keys("pending", size).into_iter().for_each(|key| queue.add_after(key, HOUR));
        let keys = keys("key", 1000);
        // The shortest delay goes through the deadlines and is due by the time of the get.
        let add = |key: &Key| queue.add_after(key.clone(), Duration::from_nanos(1));
        group.bench_function(BenchmarkId::new("add_after", size), |b| {
            b.iter_custom(|rounds| cycle(&queue, &mut keys.iter().cycle(), rounds, add));
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for bench in [one_thread, contended, waiting_keys, pending_delays] {
        bench(&mut criterion);
    }
    criterion.final_summary();
}

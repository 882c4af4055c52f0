//! Replays the recordings of client-go in `tests/vectors`.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, advance};
use watchkeep_workqueue::limiter::{self, Bucket, Exponential, FastSlow, MaxOf, WithMaxWait};
use watchkeep_workqueue::{Queue, RateLimiter};

use crate::support::{Scraper, ms, try_get};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Limiter {
    Exponential { base_ms: u64, max_ms: u64 },
    FastSlow { fast_ms: u64, slow_ms: u64, max_fast_attempts: u32 },
    Bucket { qps: f64, burst: u32 },
    MaxOf { limiters: Vec<Limiter> },
    WithMaxWait { limiter: Box<Limiter>, max_ms: u64 },
}

impl Limiter {
    fn build(&self) -> Arc<dyn RateLimiter<String>> {
        match self {
            Self::Exponential { base_ms, max_ms } => {
                Arc::new(Exponential::new(ms(*base_ms), ms(*max_ms)))
            }
            Self::FastSlow { fast_ms, slow_ms, max_fast_attempts } => {
                Arc::new(FastSlow::new(ms(*fast_ms), ms(*slow_ms), *max_fast_attempts))
            }
            Self::Bucket { qps, burst } => Arc::new(Bucket::new(*qps, *burst)),
            Self::MaxOf { limiters } => limiters
                .iter()
                .map(Self::build)
                .reduce(|a, b| Arc::new(MaxOf::new(a, b)))
                .expect("an empty max_of"),
            Self::WithMaxWait { limiter, max_ms } => {
                Arc::new(WithMaxWait::new(limiter.build(), ms(*max_ms)))
            }
        }
    }
}

#[derive(Deserialize)]
struct Limiters {
    tables: Vec<Table>,
    buckets: Vec<Timed>,
    scripts: Vec<Script>,
    retry_policy: RetryPolicy,
}

#[derive(Deserialize)]
struct Table {
    name: String,
    limiter: Limiter,
    delays_ms: Vec<u64>,
}

#[derive(Deserialize)]
struct Timed {
    #[serde(flatten)]
    table: Table,
    at_ms: Vec<u64>,
}

#[derive(Deserialize)]
struct Script {
    name: String,
    limiter: Limiter,
    ops: Vec<LimiterOp>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum LimiterOp {
    When { key: String, delay_ms: u64 },
    Forget { key: String },
    NumRequeues { key: String, n: u32 },
    Advance { ms: u64 },
}

#[derive(Deserialize)]
struct RetryPolicy {
    limiter: Limiter,
    max_requeues: u32,
    attempts: usize,
    dropped_at_ms: u64,
    num_requeues_after_drop: u32,
    attempt_at_ms: Vec<u64>,
}

#[derive(Deserialize)]
struct Trace {
    id: String,
    limiter: Limiter,
    ops: Vec<Step>,
    metrics: Counts,
}

#[derive(Debug, Deserialize)]
struct Step {
    #[serde(flatten)]
    op: QueueOp,
    len: usize,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum QueueOp {
    Add { key: String },
    Get { got: Option<String> },
    Done { key: String },
    AddAfter { key: String, ms: i64 },
    AddRateLimited { key: String, delay_ms: u64 },
    Forget { key: String },
    NumRequeues { key: String, n: u32 },
    Len { depth: f64 },
    Advance { ms: u64 },
    ShutDown,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Counts {
    adds_total: f64,
    retries_total: f64,
    queue_duration_count: f64,
    work_duration_count: f64,
}

fn limiters() -> Limiters {
    serde_json::from_str(include_str!("../vectors/rate-limiters.json")).unwrap()
}

fn some<T>(cases: Vec<T>) -> Vec<T> {
    assert!(!cases.is_empty(), "the recording has no cases");
    cases
}

fn rounded(delay: Duration) -> u64 {
    (delay + Duration::from_micros(500)).as_millis().try_into().unwrap()
}

#[tokio::test(start_paused = true)]
async fn limiters_give_the_recorded_delays_for_one_key() {
    for Table { name, limiter, delays_ms } in some(limiters().tables) {
        let limiter = limiter.build();
        let delays: Vec<_> =
            delays_ms.iter().map(|_| rounded(limiter.when(&String::new()))).collect();
        assert_eq!(delays, delays_ms, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn buckets_give_the_recorded_delays_over_time() {
    for Timed { table, at_ms } in some(limiters().buckets) {
        let (limiter, start) = (table.limiter.build(), Instant::now());
        let mut delays = Vec::new();
        for at in at_ms {
            advance(ms(at) - start.elapsed()).await;
            delays.push(rounded(limiter.when(&String::new())));
        }
        assert_eq!(delays, table.delays_ms, "{}", table.name);
    }
}

#[tokio::test(start_paused = true)]
async fn limiters_follow_the_recorded_scripts() {
    for Script { name, limiter, ops } in some(limiters().scripts) {
        let limiter = limiter.build();
        for (index, op) in ops.iter().enumerate() {
            let at = format!("{name}, step {index}: {op:?}");
            match op {
                LimiterOp::When { key, delay_ms } => {
                    assert_eq!(rounded(limiter.when(key)), *delay_ms, "{at}")
                }
                LimiterOp::Forget { key } => limiter.forget(key),
                LimiterOp::NumRequeues { key, n } => {
                    assert_eq!(limiter.num_requeues(key), *n, "{at}")
                }
                LimiterOp::Advance { ms: millis } => advance(ms(*millis)).await,
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_always_fails_is_tried_at_the_recorded_times() {
    let policy = limiters().retry_policy;
    for limiter in [policy.limiter.build(), Arc::new(limiter::default_controller())] {
        let queue = Queue::builder().rate_limiter(limiter).build();
        let (start, mut attempts) = (Instant::now(), Vec::new());
        queue.add(String::new());
        while !queue.snapshot().is_empty() {
            let key = queue.get().await.unwrap();
            attempts.push(rounded(start.elapsed()));
            if queue.num_requeues(&key) < policy.max_requeues {
                queue.add_rate_limited(key.clone());
            } else {
                queue.forget(&key);
            }
        }
        assert_eq!(attempts, policy.attempt_at_ms);
        assert_eq!((attempts.len(), start.elapsed()), (policy.attempts, ms(policy.dropped_at_ms)));
        assert_eq!(queue.num_requeues(&String::new()), policy.num_requeues_after_drop);
    }
}

#[tokio::test(start_paused = true)]
async fn the_plain_queue_replays_the_recorded_traces() {
    let lines = include_str!("../vectors/workqueue-traces.jsonl")
        .lines()
        .filter(|line| !line.trim().is_empty());
    for line in some(lines.collect()) {
        replay(serde_json::from_str(line).unwrap()).await;
    }
}

async fn replay(trace: Trace) {
    let scraper = Scraper::new();
    let queue =
        Queue::builder().rate_limiter(trace.limiter.build()).metrics(&scraper.metrics, "q").build();
    let mut working = HashMap::new();
    for (index, step) in trace.ops.into_iter().enumerate() {
        let at = format!("{}, step {index}: {step:?}", trace.id);
        match step.op {
            QueueOp::Add { key } => queue.add(key),
            QueueOp::Get { got } => {
                let Poll::Ready(work) = try_get(&queue) else { panic!("{at}: get blocks") };
                assert_eq!(work.as_deref(), got.as_ref(), "{at}");
                working.extend(got.zip(work));
            }
            QueueOp::Done { key } => drop(working.remove(&key).expect(&at)),
            QueueOp::AddAfter { key, ms: millis } => {
                queue.add_after(key, ms(millis.try_into().unwrap_or(0)))
            }
            QueueOp::AddRateLimited { key, delay_ms } => {
                assert_eq!(rounded(queue.add_rate_limited(key)), delay_ms, "{at}");
            }
            QueueOp::Forget { key } => queue.forget(&key),
            QueueOp::NumRequeues { key, n } => assert_eq!(queue.num_requeues(&key), n, "{at}"),
            QueueOp::Len { depth } => assert_eq!(scraper.depth(""), depth, "{at}"),
            QueueOp::Advance { ms: millis } => advance(ms(millis)).await,
            QueueOp::ShutDown => queue.shut_down(),
        }
        assert_eq!(queue.len(), step.len, "{at}");
    }
    let counts = Counts {
        adds_total: scraper.value("adds_total"),
        retries_total: scraper.value("retries_total"),
        queue_duration_count: scraper.value("queue_duration_seconds_count"),
        work_duration_count: scraper.value("work_duration_seconds_count"),
    };
    assert_eq!(counts, trace.metrics, "{}", trace.id);
}

#[test]
fn an_unknown_operation_is_not_skipped() {
    assert!(serde_json::from_str::<Step>(r#"{"op":"shut_down","len":0}"#).is_ok());
    assert!(serde_json::from_str::<Step>(r#"{"op":"peek","len":0}"#).is_err());
    assert!(serde_json::from_str::<LimiterOp>(r#"{"op":"peek"}"#).is_err());
}

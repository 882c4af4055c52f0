use std::hash::Hash;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use prometheus::{Registry, TextEncoder};
use tokio::task::coop::unconstrained;
use watchkeep_workqueue::{Queue, QueueMetrics, Work};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// A `get` that is cancelled if it would block.
pub fn try_get<K: Clone + Eq + Hash + Send + Sync + 'static>(
    queue: &Queue<K>,
) -> Poll<Option<Work<K>>> {
    poll_once(pin!(unconstrained(queue.get())))
}

/// The key that must be ready.
#[track_caller]
pub fn take<K: Clone + Eq + Hash + Send + Sync + 'static>(queue: &Queue<K>) -> Work<K> {
    match try_get(queue) {
        Poll::Ready(Some(work)) => work,
        _ => panic!("no key is ready"),
    }
}

/// Queue metrics, read the way Prometheus reads them.
pub struct Scraper {
    pub registry: Registry,
    pub metrics: QueueMetrics,
}

impl Scraper {
    pub fn new() -> Self {
        let registry = Registry::new();
        Self { metrics: QueueMetrics::register(&registry).unwrap(), registry }
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap()
    }

    /// A metric of the queue named `q`.
    #[track_caller]
    pub fn value(&self, metric: &str) -> f64 {
        self.labelled(metric, "")
    }

    #[track_caller]
    pub fn depth(&self, priority: &str) -> f64 {
        self.labelled("depth", &format!(",priority={priority:?}"))
    }

    #[track_caller]
    pub fn labelled(&self, metric: &str, more_labels: &str) -> f64 {
        let series = format!(r#"workqueue_{metric}{{controller="q",name="q"{more_labels}}} "#);
        let text = self.text();
        let Some(value) = text.lines().find_map(|line| line.strip_prefix(&series)) else {
            panic!("no {series}in:\n{text}")
        };
        value.parse().unwrap()
    }
}

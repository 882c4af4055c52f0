//! The queues' Prometheus metrics.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
};

const LABELS: [&str; 2] = ["controller", "name"];
const SECONDS: [f64; 12] = [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];

/// The series that a queue updates as it works.
pub(crate) struct Series {
    pub adds: IntCounter,
    pub retries: IntCounter,
    pub queue_duration: Histogram,
    pub work_duration: Histogram,
}

/// The values of a queue's gauges.
pub(crate) struct Reading {
    /// The number of dirty keys for each value of the `priority` label.
    pub depth: Vec<(&'static str, usize)>,
    /// The age of each piece of work in progress.
    pub running: Vec<Duration>,
}

/// A queue of any key type.
pub(crate) trait Gauged: Send + Sync {
    fn read(&self) -> Reading;
}

/// The `workqueue_*` metrics of one registry, with controller-runtime's names, labels and buckets.
///
/// Register it once and pass it to each queue's [`Builder::metrics`](crate::Builder::metrics). The labels `name` and
/// `controller` both hold the queue's name. Queues that share a name are added up; an empty name is not reported.
///
/// | Metric | Meaning |
/// |---|---|
/// | `workqueue_adds_total` | Adds that made a key need work. A delayed add counts when it is due. |
/// | `workqueue_retries_total` | Calls of `add_after` and `add_rate_limited` before shutdown. |
/// | `workqueue_depth` | Keys that need work, running or not. `priority` is `0` (fast), `-100` (slow) or, without lanes, empty. |
/// | `workqueue_queue_duration_seconds` | Time from needing work to delivery. |
/// | `workqueue_work_duration_seconds` | Time from delivery to done. |
/// | `workqueue_unfinished_work_seconds` | The summed ages of the work in progress. |
/// | `workqueue_longest_running_processor_seconds` | The greatest of those ages. |
///
/// Every value is as of the scrape.
#[derive(Clone, derive_more::Debug)]
#[debug("QueueMetrics")]
pub struct QueueMetrics(Families);

type Queues = Vec<(String, Weak<dyn Gauged>)>;

#[derive(Clone)]
struct Families {
    queues: Arc<Mutex<Queues>>,
    adds: IntCounterVec,
    retries: IntCounterVec,
    queue_duration: HistogramVec,
    work_duration: HistogramVec,
    depth: GaugeVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
}

impl QueueMetrics {
    /// Adds the metrics to `registry`. Fails if it has them already.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| IntCounterVec::new(Opts::new(name, help), &LABELS);
        let gauge = |name, help| GaugeVec::new(Opts::new(name, help), &LABELS);
        let histogram = |name, help| {
            HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), &LABELS)
        };
        let families = Families {
            queues: Arc::default(),
            adds: counter("workqueue_adds_total", "Adds that made a key need work.")?,
            retries: counter(
                "workqueue_retries_total",
                "Delayed and rate-limited adds requested.",
            )?,
            queue_duration: histogram(
                "workqueue_queue_duration_seconds",
                "Seconds from a key needing work to its delivery.",
            )?,
            work_duration: histogram(
                "workqueue_work_duration_seconds",
                "Seconds from a key's delivery to the end of the work on it.",
            )?,
            depth: GaugeVec::new(
                Opts::new("workqueue_depth", "Keys that need work."),
                &["controller", "name", "priority"],
            )?,
            unfinished: gauge(
                "workqueue_unfinished_work_seconds",
                "Summed ages of the work in progress. Steady growth means a stuck worker.",
            )?,
            longest: gauge(
                "workqueue_longest_running_processor_seconds",
                "Age of the oldest work in progress.",
            )?,
        };
        registry.register(Box::new(families.clone()))?;
        Ok(Self(families))
    }

    /// Reports the queue that `make` builds around its series, for as long as that queue lives.
    pub(crate) fn attach<Q: Gauged + 'static>(
        &self,
        name: String,
        make: impl FnOnce(Series) -> Arc<Q>,
    ) -> Arc<Q> {
        let (families, labels) = (&self.0, &[&name, &name]);
        let mut queues = families.queues.lock();
        families.forget_dropped(&mut queues);
        let queue = make(Series {
            adds: families.adds.with_label_values(labels),
            retries: families.retries.with_label_values(labels),
            queue_duration: families.queue_duration.with_label_values(labels),
            work_duration: families.work_duration.with_label_values(labels),
        });
        queues.push((name, Arc::<Q>::downgrade(&queue)));
        queue
    }
}

impl Families {
    fn all(&self) -> [&dyn Collector; 7] {
        let Self { adds, retries, queue_duration, work_duration, .. } = self;
        [adds, retries, queue_duration, work_duration, &self.depth, &self.unfinished, &self.longest]
    }

    fn forget_dropped(&self, queues: &mut Queues) {
        let dropped = Vec::from_iter(queues.extract_if(.., |(_, queue)| queue.strong_count() == 0));
        for (name, _) in dropped {
            if queues.iter().all(|(other, _)| *other != name) {
                // These fail only for a series that is gone already.
                let labels = &[&name, &name];
                let _ = self.adds.remove_label_values(labels);
                let _ = self.retries.remove_label_values(labels);
                let _ = self.queue_duration.remove_label_values(labels);
                let _ = self.work_duration.remove_label_values(labels);
            }
        }
    }
}

impl Collector for Families {
    fn desc(&self) -> Vec<&Desc> {
        self.all().into_iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut queues = self.queues.lock();
        self.forget_dropped(&mut queues);
        [&self.depth, &self.unfinished, &self.longest].into_iter().for_each(GaugeVec::reset);
        for (name, queue) in queues.iter() {
            let Some(Reading { depth, running }) = queue.upgrade().map(|queue| queue.read()) else {
                continue;
            };
            for (priority, depth) in depth {
                self.depth.with_label_values(&[name, name, priority]).add(depth as f64);
            }
            let ages = running.iter().map(Duration::as_secs_f64);
            self.unfinished.with_label_values(&[name, name]).add(ages.clone().sum());
            let longest = self.longest.with_label_values(&[name, name]);
            longest.set(ages.fold(longest.get(), f64::max));
        }
        self.all().into_iter().flat_map(Collector::collect).collect()
    }
}

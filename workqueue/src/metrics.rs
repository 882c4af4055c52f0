//! Exports the queues' statistics to Prometheus. They are read at each scrape.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::Registry;
use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use crate::stats::{Histogram, Reading};

/// A queue of any key type.
pub(crate) trait Source: Send + Sync {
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
#[derive(Clone)]
pub struct QueueMetrics {
    queues: Arc<Mutex<Vec<Named>>>,
}

struct Named {
    name: String,
    queue: Weak<dyn Source>,
}

impl QueueMetrics {
    /// Adds the metrics to `registry`. Fails if it has them already.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let metrics = Self { queues: Arc::default() };
        let descs = FAMILIES.iter().map(Family::describe).collect::<Result<_, _>>()?;
        registry.register(Box::new(Exporter { metrics: metrics.clone(), descs }))?;
        Ok(metrics)
    }

    pub(crate) fn attach(&self, name: String, queue: Weak<dyn Source>) {
        let mut queues = self.queues.lock();
        queues.retain(|named| named.queue.strong_count() > 0);
        if !name.is_empty() {
            queues.push(Named { name, queue });
        }
    }

    fn read(&self) -> BTreeMap<String, Reading> {
        let live: Vec<_> = self
            .queues
            .lock()
            .iter()
            .filter_map(|named| Some((named.name.clone(), named.queue.upgrade()?)))
            .collect();
        let mut readings = BTreeMap::<_, Reading>::new();
        for (name, queue) in live {
            readings.entry(name).or_default().merge(queue.read());
        }
        readings
    }
}

impl fmt::Debug for QueueMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueMetrics").finish_non_exhaustive()
    }
}

struct Exporter {
    metrics: QueueMetrics,
    descs: Vec<Desc>,
}

impl Collector for Exporter {
    fn desc(&self) -> Vec<&Desc> {
        self.descs.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let readings = self.metrics.read();
        FAMILIES.iter().map(|family| family.export(&readings)).collect()
    }
}

struct Family {
    name: &'static str,
    help: &'static str,
    value: Value,
}

enum Value {
    Counter(fn(&Reading) -> u64),
    Gauge(fn(&Reading) -> f64),
    Histogram(fn(&Reading) -> &Histogram),
    Depth,
}

const FAMILIES: [Family; 7] = [
    Family {
        name: "workqueue_adds_total",
        help: "Adds that made a key need work.",
        value: Value::Counter(|reading| reading.totals.adds),
    },
    Family {
        name: "workqueue_retries_total",
        help: "Delayed and rate-limited adds requested.",
        value: Value::Counter(|reading| reading.totals.retries),
    },
    Family { name: "workqueue_depth", help: "Keys that need work.", value: Value::Depth },
    Family {
        name: "workqueue_queue_duration_seconds",
        help: "Seconds from a key needing work to its delivery.",
        value: Value::Histogram(|reading| &reading.totals.queue_duration),
    },
    Family {
        name: "workqueue_work_duration_seconds",
        help: "Seconds from a key's delivery to the end of the work on it.",
        value: Value::Histogram(|reading| &reading.totals.work_duration),
    },
    Family {
        name: "workqueue_unfinished_work_seconds",
        help: "Summed ages of the work in progress. Steady growth means a stuck worker.",
        value: Value::Gauge(|reading| reading.unfinished_seconds),
    },
    Family {
        name: "workqueue_longest_running_processor_seconds",
        help: "Age of the oldest work in progress.",
        value: Value::Gauge(|reading| reading.longest_running_seconds),
    },
];

/// In the order in which they are exported. Only `workqueue_depth` has `priority`.
const LABELS: [&str; 3] = ["controller", "name", "priority"];

impl Family {
    fn describe(&self) -> prometheus::Result<Desc> {
        let labels = if matches!(self.value, Value::Depth) { &LABELS[..] } else { &LABELS[..2] };
        Desc::new(
            self.name.into(),
            self.help.into(),
            labels.iter().map(|&label| label.into()).collect(),
            HashMap::new(),
        )
    }

    fn export(&self, readings: &BTreeMap<String, Reading>) -> MetricFamily {
        let mut metrics = Vec::new();
        for (name, reading) in readings {
            match self.value {
                Value::Counter(read) => metrics.push(counter(&[name, name], read(reading))),
                Value::Gauge(read) => metrics.push(gauge(&[name, name], read(reading))),
                Value::Histogram(read) => metrics.push(histogram(&[name, name], read(reading))),
                Value::Depth => metrics.extend(
                    reading
                        .depth
                        .iter()
                        .map(|(priority, depth)| gauge(&[name, name, priority], *depth as f64)),
                ),
            }
        }
        let mut family = MetricFamily::default();
        family.set_name(self.name.into());
        family.set_help(self.help.into());
        family.set_field_type(match self.value {
            Value::Counter(_) => MetricType::COUNTER,
            Value::Gauge(_) | Value::Depth => MetricType::GAUGE,
            Value::Histogram(_) => MetricType::HISTOGRAM,
        });
        family.set_metric(metrics);
        family
    }
}

fn labelled(values: &[&str]) -> Metric {
    let pair = |(name, &value): (&str, &&str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(LABELS.into_iter().zip(values).map(pair).collect())
}

fn counter(labels: &[&str], value: u64) -> Metric {
    let mut counter = proto::Counter::default();
    counter.set_value(value as f64);
    let mut metric = labelled(labels);
    metric.set_counter(counter);
    metric
}

fn gauge(labels: &[&str], value: f64) -> Metric {
    let mut gauge = proto::Gauge::default();
    gauge.set_value(value);
    let mut metric = labelled(labels);
    metric.set_gauge(gauge);
    metric
}

fn histogram(labels: &[&str], observed: &Histogram) -> Metric {
    let bucket = |(bound, count)| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count);
        bucket
    };
    let mut histogram = proto::Histogram::default();
    histogram.set_sample_count(observed.count());
    histogram.set_sample_sum(observed.sum());
    histogram.set_bucket(observed.cumulative().map(bucket).collect());
    let mut metric = labelled(labels);
    metric.set_histogram(histogram);
    metric
}

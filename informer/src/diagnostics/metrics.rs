use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus::{
    GaugeVec, IntCounter, IntCounterVec, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};
use watchkeep_client::Kind;

use super::report::{Report, Reporting};

const LABELS: [&str; 2] = ["cluster", "resource"];

/// A gauge's name, its help, and a function that adds one informer's report to the gauge's value.
type Gauge = (&'static str, &'static str, fn(f64, &Report) -> f64);

const GAUGES: [Gauge; 8] = [
    ("objects", "Objects in the cache.", |sum, r| sum + r.objects as f64),
    ("undecodable_objects", "Objects that do not fit their type.", |sum, r| {
        sum + r.unreadable as f64
    }),
    ("watches", "Watches kept: one per informer and namespace.", |sum, r| {
        sum + r.scopes.len() as f64
    }),
    ("failing_watches", "Watches whose latest list or watch call failed.", |sum, r| {
        let failing = r.scopes.iter().filter(|scope| scope.status.error().is_some());
        sum + failing.filter(|scope| !scope.is_absent).count() as f64
    }),
    ("protobuf_watches", "Watches whose objects come as protobuf. The rest use JSON.", |sum, r| {
        sum + r.scopes.iter().filter(|scope| scope.format == Some("protobuf")).count() as f64
    }),
    (
        "streamed_watches",
        "Watches whose latest list was streamed. The rest use pages.",
        |sum, r| sum + r.scopes.iter().filter(|scope| scope.streamed).count() as f64,
    ),
    ("seconds_since_last_contact", "The longest that a watch has heard nothing.", |most, r| {
        let present = r.scopes.iter().filter(|scope| !scope.is_absent);
        present.map(|scope| scope.since_contact.as_secs_f64()).fold(most, f64::max)
    }),
    ("subscriber_backlog", "Keys with changes that streams have not read.", |sum, r| {
        sum + r.backlog as f64
    }),
];

/// The `watchkeep_informer_*` metrics, labelled `cluster` and `resource`. Pass it in [`Options`](crate::Options).
#[derive(Clone, derive_more::Debug)]
#[debug("InformerMetrics")]
pub struct InformerMetrics(Arc<Families>);

struct Families {
    /// Gauges are computed from these at each scrape, so a stopped informer leaves no series behind.
    informers: Mutex<Vec<Weak<dyn Reporting>>>,
    gauges: Vec<GaugeVec>,
    scraping: Mutex<()>,
    /// How many informers use each pair of labels. The counters' series are removed when the last one stops.
    counting: Mutex<HashMap<[String; 2], usize>>,
    relists: IntCounterVec,
    rollbacks: IntCounterVec,
    watch_restarts: IntCounterVec,
    panics: IntCounterVec,
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(format!("watchkeep_informer_{name}"), help)
}

impl InformerMetrics {
    /// Adds the metrics to `registry`. Fails if it has them already.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| {
            let family = IntCounterVec::new(opts(name, help), &LABELS)?;
            registry.register(Box::new(family.clone())).map(|()| family)
        };
        let gauges = GAUGES.iter().map(|(name, help, _)| GaugeVec::new(opts(name, help), &LABELS));
        let families = Arc::new(Families {
            informers: Mutex::default(),
            gauges: gauges.collect::<Result<_, _>>()?,
            scraping: Mutex::default(),
            counting: Mutex::default(),
            relists: counter("relists_total", "Lists completed after the first.")?,
            rollbacks: counter("rollbacks_total", "Times the server was behind the cache.")?,
            watch_restarts: counter("watch_restarts_total", "Open watches that ended.")?,
            panics: counter(
                "panics_total",
                "Panics in mappers, handlers, indexes, transforms and reflectors.",
            )?,
        });
        registry.register(Box::new(Gauges(Self(families.clone()))))?;
        Ok(Self(families))
    }

    pub(crate) fn track(&self, informer: Weak<dyn Reporting>) {
        let mut informers = self.0.informers.lock();
        informers.retain(|other| other.strong_count() > 0);
        informers.push(informer);
    }
}

impl Report {
    /// The state of each running informer that records its metrics in `metrics`.
    pub fn all(metrics: &InformerMetrics) -> Vec<Self> {
        let running = Vec::from_iter(metrics.0.informers.lock().iter().filter_map(Weak::upgrade));
        running.iter().map(|informer| informer.report()).collect()
    }
}

struct Gauges(InformerMetrics);

impl Collector for Gauges {
    fn desc(&self) -> Vec<&Desc> {
        self.0.0.gauges.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let reports = Report::all(&self.0);
        let _scraping = self.0.0.scraping.lock();
        let fill = |(family, (.., fold)): (&GaugeVec, &Gauge)| {
            family.reset();
            for report in &reports {
                let gauge = family.with_label_values(&[&report.cluster, &report.resource]);
                gauge.set(fold(gauge.get(), report));
            }
            family.collect()
        };
        self.0.0.gauges.iter().zip(&GAUGES).flat_map(fill).collect()
    }
}

pub(crate) struct Counters {
    pub relists: IntCounter,
    pub rollbacks: IntCounter,
    pub watch_restarts: IntCounter,
    pub panics: IntCounter,
    recorded: Option<(Arc<Families>, [String; 2])>,
}

impl Counters {
    pub fn new(metrics: Option<&InformerMetrics>, cluster: &str, kind: &Kind) -> Self {
        let recorded = metrics.map(|metrics| {
            let labels = [cluster.to_owned(), kind.to_string()];
            *metrics.0.counting.lock().entry(labels.clone()).or_default() += 1;
            (metrics.0.clone(), labels)
        });
        let counter = |family: fn(&Families) -> &IntCounterVec| match &recorded {
            Some((families, labels)) => family(families).with_label_values(labels),
            None => IntCounter::new("unrecorded", "Unrecorded.").expect("the name is valid"),
        };
        Self {
            relists: counter(|families| &families.relists),
            rollbacks: counter(|families| &families.rollbacks),
            watch_restarts: counter(|families| &families.watch_restarts),
            panics: counter(|families| &families.panics),
            recorded,
        }
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        let Some((families, labels)) = &self.recorded else { return };
        let mut counting = families.counting.lock();
        let Some(informers) = counting.get_mut(labels) else { return };
        *informers -= 1;
        if *informers == 0 {
            counting.remove(labels);
            let Families { relists, rollbacks, watch_restarts, panics, .. } = &**families;
            for family in [relists, rollbacks, watch_restarts, panics] {
                // It fails only for a series that is gone already.
                let _ = family.remove_label_values(labels);
            }
        }
    }
}

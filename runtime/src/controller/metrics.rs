//! controller-runtime's controller metrics, and our counters of dropped and self-triggering keys.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
    register_int_gauge_vec_with_registry as gauge,
};
use watchkeep_workqueue::QueueMetrics;

#[rustfmt::skip]
const SECONDS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.,
    1.25, 1.5, 1.75, 2., 2.5, 3., 3.5, 4., 4.5, 5., 6., 7., 8., 9., 10., 15., 20., 25., 30., 40., 50., 60.,
];

/// For each controller. Fields and managers are named by users.
const MOST_FIGHT_SERIES: usize = 100;
const RESULTS: [&str; 4] = ["success", "requeue_after", "error", "requeue"];

#[derive(Clone)]
pub(crate) struct ControllerMetrics {
    /// How many controllers have each name. Those of scopes share their series, which go with the last of them.
    users: Arc<Mutex<HashMap<String, Users>>>,
    pub(super) queues: QueueMetrics,
    results: IntCounterVec,
    errors: IntCounterVec,
    terminal_errors: IntCounterVec,
    panics: IntCounterVec,
    timeouts: IntCounterVec,
    drops: IntCounterVec,
    self_triggered: IntCounterVec,
    standby_drops: IntCounterVec,
    misdirected: IntCounterVec,
    undeclared_reads: IntCounterVec,
    time: HistogramVec,
    workers: IntGaugeVec,
    active: IntGaugeVec,
    paused: IntGaugeVec,
    objects: IntGaugeVec,
    fights: IntCounterVec,
}

#[derive(Default)]
struct Users {
    count: usize,
    /// The labels of the series that have more than the controller's name.
    objects: HashSet<[String; 4]>,
    fights: HashSet<[String; 4]>,
}

pub(super) struct Series {
    pub succeeded: IntCounter,
    pub requeued_after: IntCounter,
    pub failed: IntCounter,
    pub errors: IntCounter,
    pub terminal_errors: IntCounter,
    pub panics: IntCounter,
    pub timeouts: IntCounter,
    pub drops: IntCounter,
    pub self_triggered: IntCounter,
    pub standby_drops: IntCounter,
    pub misdirected: IntCounter,
    pub undeclared_reads: IntCounter,
    pub time: Histogram,
    pub active: Level,
    pub paused: Level,
    _workers: Level,
    name: String,
    metrics: ControllerMetrics,
}

/// One controller's part of a gauge, which is taken out when the controller ends, even in the middle of a sync.
pub(super) struct Level(IntGauge, AtomicI64);

impl Level {
    fn new(gauge: IntGauge, part: i64) -> Self {
        gauge.add(part);
        Self(gauge, part.into())
    }

    pub fn get(&self) -> i64 {
        self.1.load(Relaxed)
    }

    pub fn inc(&self) {
        self.1.fetch_add(1, Relaxed);
        self.0.inc();
    }

    pub fn dec(&self) {
        self.1.fetch_sub(1, Relaxed);
        self.0.dec();
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.0.sub(self.get());
    }
}

impl ControllerMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let count = |name: &str, help: &str| counter!(name, help, &["controller"], registry);
        let level = |name: &str, help: &str| gauge!(name, help, &["controller"], registry);
        let (by_result, by_name) = (&["controller", "result"], &["name", "controller"]);
        let peer = |name: &str| format!("controller_runtime_{name}");
        Ok(Self {
            users: Arc::default(),
            queues: QueueMetrics::register(registry)?,
            results: counter!(peer("reconcile_total"), "Syncs, by result.", by_result, registry)?,
            errors: count(&peer("reconcile_errors_total"), "Syncs that failed, for any reason.")?,
            terminal_errors: count(
                &peer("terminal_reconcile_errors_total"),
                "Syncs that failed for good.",
            )?,
            panics: count(&peer("reconcile_panics_total"), "Syncs that panicked.")?,
            timeouts: count(
                &peer("reconcile_timeouts_total"),
                "Syncs that overran their deadline.",
            )?,
            drops: counter!(
                "workqueue_drops_total",
                "Keys dropped after their last retry.",
                by_name,
                registry
            )?,
            self_triggered: count(
                "watchkeep_self_triggered_syncs_total",
                "Syncs that were slowed because their key keeps triggering itself.",
            )?,
            standby_drops: count(
                "watchkeep_standby_keys_dropped_total",
                "Keys from streams and feeds that a standby had no room for.",
            )?,
            misdirected: count(
                "watchkeep_misdirected_keys_total",
                "Keys that a sync fed, but that are in another replica's partition.",
            )?,
            undeclared_reads: count(
                "watchkeep_undeclared_reads_total",
                "Reads by a sync of an informer that its controller does not wait for.",
            )?,
            time: histogram!(
                peer("reconcile_time_seconds"),
                "How long syncs took.",
                &["controller"],
                SECONDS.into(),
                registry
            )?,
            objects: gauge!(
                "watchkeep_objects",
                "The objects that a controller reconciles, by their conditions.",
                &["controller", "kind", "condition", "status"],
                registry
            )?,
            fights: counter!(
                "watchkeep_fight_repairs_total",
                "Repairs of a field that another field manager keeps changing.",
                &["controller", "kind", "field", "manager"],
                registry
            )?,
            workers: level(&peer("max_concurrent_reconciles"), "Workers.")?,
            active: level(&peer("active_workers"), "Workers that hold a key.")?,
            paused: level(
                "watchkeep_paused_workers",
                "Workers that have keys to sync, but wait for a cache that is behind.",
            )?,
        })
    }

    pub(super) fn series(&self, name: &str, workers: usize) -> Series {
        self.users.lock().entry(name.into()).or_default().count += 1;
        // No sync has the last result, but controller-runtime's dashboards expect the series.
        let [succeeded, requeued_after, failed, _] =
            RESULTS.map(|result| self.results.with_label_values(&[name, result]));
        let level =
            |family: &IntGaugeVec, part| Level::new(family.with_label_values(&[name]), part);
        Series {
            succeeded,
            requeued_after,
            failed,
            errors: self.errors.with_label_values(&[name]),
            terminal_errors: self.terminal_errors.with_label_values(&[name]),
            panics: self.panics.with_label_values(&[name]),
            timeouts: self.timeouts.with_label_values(&[name]),
            drops: self.drops.with_label_values(&[name, name]),
            self_triggered: self.self_triggered.with_label_values(&[name]),
            standby_drops: self.standby_drops.with_label_values(&[name]),
            misdirected: self.misdirected.with_label_values(&[name]),
            undeclared_reads: self.undeclared_reads.with_label_values(&[name]),
            time: self.time.with_label_values(&[name]),
            active: level(&self.active, 0),
            paused: level(&self.paused, 0),
            _workers: level(&self.workers, workers.try_into().unwrap_or(i64::MAX)),
            name: name.into(),
            metrics: self.clone(),
        }
    }

    /// A removal fails only for a series that is gone already.
    fn remove(&self, name: &str, users: &Users) {
        users.objects.iter().for_each(|labels| _ = self.objects.remove_label_values(labels));
        users.fights.iter().for_each(|labels| _ = self.fights.remove_label_values(labels));
        for result in RESULTS {
            let _ = self.results.remove_label_values(&[name, result]);
        }
        for family in [
            &self.errors,
            &self.terminal_errors,
            &self.panics,
            &self.timeouts,
            &self.self_triggered,
            &self.standby_drops,
            &self.misdirected,
            &self.undeclared_reads,
        ] {
            let _ = family.remove_label_values(&[name]);
        }
        for family in [&self.workers, &self.active, &self.paused] {
            let _ = family.remove_label_values(&[name]);
        }
        let _ = self.drops.remove_label_values(&[name, name]);
        let _ = self.time.remove_label_values(&[name]);
    }
}

impl Series {
    pub fn objects(&self, kind: &str, condition: &str, status: &str) -> IntGauge {
        let labels = [&self.name, kind, condition, status].map(String::from);
        let mut users = self.metrics.users.lock();
        users.entry(self.name.clone()).or_default().objects.insert(labels.clone());
        self.metrics.objects.with_label_values(&labels)
    }

    pub fn count_fight(&self, kind: &str, field: &str, manager: &str) {
        let mut users = self.metrics.users.lock();
        let known = &mut users.entry(self.name.clone()).or_default().fights;
        let mut labels = [&self.name, kind, field, manager].map(String::from);
        if known.len() >= MOST_FIGHT_SERIES && !known.contains(&labels) {
            labels[1..].fill("other".into());
        }
        self.metrics.fights.with_label_values(&labels).inc();
        known.insert(labels);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut users = self.metrics.users.lock();
        let Some(ours) = users.get_mut(&self.name) else { return };
        ours.count -= 1;
        if ours.count == 0 {
            self.metrics.remove(&self.name, ours);
            users.remove(&self.name);
        }
    }
}

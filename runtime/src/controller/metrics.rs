//! controller-runtime's controller metrics, and our counters of dropped and self-triggering keys.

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

pub(crate) struct ControllerMetrics {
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
    pub active: IntGauge,
    pub paused: IntGauge,
}

impl ControllerMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let count = |name: &str, help: &str| counter!(name, help, &["controller"], registry);
        let level = |name: &str, help: &str| gauge!(name, help, &["controller"], registry);
        let (by_result, by_name) = (&["controller", "result"], &["name", "controller"]);
        let peer = |name: &str| format!("controller_runtime_{name}");
        Ok(Self {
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
            workers: level(&peer("max_concurrent_reconciles"), "Workers.")?,
            active: level(&peer("active_workers"), "Workers that hold a key.")?,
            paused: level(
                "watchkeep_paused_workers",
                "Workers that have keys to sync, but wait for a cache that is behind.",
            )?,
        })
    }

    pub(super) fn series(&self, name: &str, workers: usize) -> Series {
        self.workers.with_label_values(&[name]).set(workers.try_into().unwrap_or(i64::MAX));
        let result = |result| self.results.with_label_values(&[name, result]);
        // No sync has this result, but controller-runtime's dashboards expect the series.
        result("requeue");
        Series {
            succeeded: result("success"),
            requeued_after: result("requeue_after"),
            failed: result("error"),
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
            active: self.active.with_label_values(&[name]),
            paused: self.paused.with_label_values(&[name]),
        }
    }
}

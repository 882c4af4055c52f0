//! The webhooks' metrics. Those that controller-runtime has too keep its names.

use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, exponential_buckets,
    register_histogram_vec_with_registry as histograms,
    register_int_counter_vec_with_registry as counters,
    register_int_counter_with_registry as counter, register_int_gauge_vec_with_registry as gauges,
    register_int_gauge_with_registry as gauge,
};

use super::failure::Failure;

/// How a review ended. A conversion that succeeds counts as allowed.
pub(super) enum Outcome {
    Allowed,
    Refused,
    /// Allowed, but not by the closure, or without its patch.
    Skipped,
    Failed(Failure),
}

impl Outcome {
    pub const LABELS: [&str; 4] = ["allowed", "refused", "skipped", "failed"];

    pub fn label(&self) -> &'static str {
        let [allowed, refused, skipped, failed] = Self::LABELS;
        match self {
            Self::Allowed => allowed,
            Self::Refused => refused,
            Self::Skipped => skipped,
            Self::Failed(_) => failed,
        }
    }
}

pub(super) struct ServerMetrics {
    pub latency: HistogramVec,
    pub requests: IntCounterVec,
    pub in_flight: IntGaugeVec,
    pub admission_panics: IntCounter,
    pub conversion_panics: IntCounter,
    pub reviews: IntCounterVec,
    pub handshake_errors: IntCounter,
}

impl ServerMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let (by_path, buckets) = (&["webhook"], exponential_buckets(1e-8, 10.0, 12)?);
        Ok(Self {
            latency: histograms!(
                "controller_runtime_webhook_latency_seconds",
                "Time to answer a request.",
                by_path,
                buckets,
                registry
            )?,
            requests: counters!(
                "controller_runtime_webhook_requests_total",
                "Requests, by HTTP status.",
                &["webhook", "code"],
                registry
            )?,
            in_flight: gauges!(
                "controller_runtime_webhook_requests_in_flight",
                "Requests being served.",
                by_path,
                registry
            )?,
            admission_panics: counter!(
                "controller_runtime_webhook_panics_total",
                "Panics in admission webhooks.",
                registry
            )?,
            conversion_panics: counter!(
                "controller_runtime_conversion_webhook_panics_total",
                "Panics in conversions.",
                registry
            )?,
            reviews: counters!(
                "watchkeep_webhook_reviews_total",
                "Reviews, by how they ended.",
                &["webhook", "result"],
                registry
            )?,
            handshake_errors: counter!(
                "watchkeep_webhook_handshake_errors_total",
                "TLS handshakes that failed.",
                registry
            )?,
        })
    }
}

pub(super) fn degraded(registry: &Registry) -> prometheus::Result<IntGauge> {
    gauge!(
        "watchkeep_webhook_replica_degraded",
        "1 while the replica stays ready only to serve its webhooks.",
        registry
    )
}

pub(super) struct RotationMetrics {
    pub expiration: IntGauge,
    pub failing: IntGauge,
}

impl RotationMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            expiration: gauge!(
                "watchkeep_webhook_certificate_expiration_timestamp_seconds",
                "When the served certificate expires.",
                registry
            )?,
            failing: gauge!(
                "watchkeep_webhook_rotation_failing",
                "1 while the CA or a caBundle cannot be kept current.",
                registry
            )?,
        })
    }
}

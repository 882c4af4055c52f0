//! The `rest_client_*` metrics.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use http::Method;
use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, Registry,
    register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};

use super::{Layer, from_fn};
use crate::service::is_watch;

const SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1., 2., 4., 8., 15., 30., 60.];
const NO_REPLY: &str = "<error>";

/// A request extension: how long the request waited for the request limit.
#[derive(Clone, Copy)]
pub(super) struct Throttled(pub Duration);

/// The `rest_client_*` metrics, labelled by host. Pass it to [`ClientBuilder::metrics`](crate::ClientBuilder::metrics).
#[derive(Clone, Debug)]
pub struct ClientMetrics {
    requests: IntCounterVec,
    duration: HistogramVec,
    throttling: HistogramVec,
    pub(crate) warnings: IntCounter,
    hosts: Arc<Mutex<HashMap<String, Weak<HostSeries>>>>,
}

impl ClientMetrics {
    /// Adds the metrics to `registry`. Fails if it has them already.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let seconds = |name: &str, help: &str| {
            histogram!(name, help, &["verb", "host"], SECONDS.into(), registry)
        };
        Ok(Self {
            requests: counter!(
                "rest_client_requests_total",
                "Requests sent to an API server.",
                &["code", "method", "host"],
                registry
            )?,
            duration: seconds(
                "rest_client_request_duration_seconds",
                "Time until a reply began, watches aside.",
            )?,
            throttling: seconds(
                "rest_client_rate_limiter_duration_seconds",
                "Time spent waiting for the request limit.",
            )?,
            warnings: prometheus::register_int_counter_with_registry!(
                "watchkeep_api_warnings_total",
                "Warning headers from API servers.",
                registry
            )?,
            hosts: Arc::default(),
        })
    }

    pub(crate) fn layer(&self, host: &str) -> Layer {
        let series = self.series(host);
        from_fn(move |request, next| {
            let (series, method) = (series.clone(), request.method().clone());
            let throttled = request.extensions().get().map(|&Throttled(waited)| waited);
            let began = (!is_watch(request.uri())).then(Instant::now);
            let mut attempt = Attempt { series, method, code: NO_REPLY.into(), began, throttled };
            async move {
                let response = next.send(request).await?;
                attempt.answered(response.status());
                Ok(response)
            }
        })
    }

    /// Clients of one host share its series.
    fn series(&self, host: &str) -> Arc<HostSeries> {
        let mut hosts = self.hosts.lock();
        hosts.retain(|_, series| series.strong_count() > 0);
        hosts.get(host).and_then(Weak::upgrade).unwrap_or_else(|| {
            let series =
                HostSeries { metrics: self.clone(), host: host.into(), used: Mutex::default() };
            let series = Arc::new(series);
            hosts.insert(host.into(), Arc::downgrade(&series));
            series
        })
    }
}

/// One host's series, which are removed with it.
struct HostSeries {
    metrics: ClientMetrics,
    host: String,
    used: Mutex<HashSet<(String, Method)>>,
}

/// Counts a request when dropped, so that one abandoned at its deadline counts too.
struct Attempt {
    series: Arc<HostSeries>,
    method: Method,
    code: String,
    /// `None` for a watch, whose duration says nothing.
    began: Option<Instant>,
    throttled: Option<Duration>,
}

impl Attempt {
    fn answered(&mut self, code: http::StatusCode) {
        code.as_str().clone_into(&mut self.code);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let HostSeries { metrics, host, used } = &*self.series;
        let labels = [self.method.as_str(), host];
        metrics.requests.with_label_values(&[&*self.code, labels[0], host]).inc();
        if let Some(waited) = self.throttled {
            metrics.throttling.with_label_values(&labels).observe(waited.as_secs_f64());
        }
        if let Some(began) = self.began {
            let took = began.elapsed() + self.throttled.unwrap_or_default();
            metrics.duration.with_label_values(&labels).observe(took.as_secs_f64());
        }
        used.lock().insert((self.code.clone(), self.method.clone()));
    }
}

impl Drop for HostSeries {
    fn drop(&mut self) {
        // Removing a series that was never recorded fails, harmlessly.
        for (code, method) in self.used.get_mut().drain() {
            let _ =
                self.metrics.requests.remove_label_values(&[&*code, method.as_str(), &self.host]);
            for family in [&self.metrics.duration, &self.metrics.throttling] {
                let _ = family.remove_label_values(&[method.as_str(), &self.host]);
            }
        }
    }
}

//! The User-Agent and the `rest_client_*` metrics.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, Request, Response, header};
use kube::client::Body;
use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounterVec, Registry, register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counter,
};
use watchkeep_informer::internal::is_watch;

const SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1., 2., 4., 8., 15., 30., 60.];
const NO_REPLY: &str = "<error>";

/// A request extension: when the call was made, before any throttling.
#[derive(Clone, Copy)]
pub(super) struct Began(pub Instant);

#[derive(Clone)]
pub(super) struct ClientMetrics {
    requests: IntCounterVec,
    duration: HistogramVec,
    throttling: HistogramVec,
    hosts: Arc<Mutex<HashMap<String, Weak<Meter>>>>,
}

impl ClientMetrics {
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
            hosts: Arc::default(),
        })
    }

    /// Connections to one host share a meter, since they share its series.
    pub fn meter(&self, host: &str) -> Arc<Meter> {
        let mut hosts = self.hosts.lock();
        hosts.retain(|_, meter| meter.strong_count() > 0);
        hosts.get(host).and_then(Weak::upgrade).unwrap_or_else(|| {
            let meter = Meter { metrics: self.clone(), host: host.into(), used: Mutex::default() };
            let meter = Arc::new(meter);
            hosts.insert(host.into(), Arc::downgrade(&meter));
            meter
        })
    }
}

/// One host's series, which are removed with it.
pub(super) struct Meter {
    metrics: ClientMetrics,
    host: String,
    used: Mutex<HashSet<(String, Method)>>,
}

/// Counts a request when dropped, so that one abandoned at its deadline counts too.
struct Attempt {
    meter: Arc<Meter>,
    method: Method,
    code: String,
    began: Option<Instant>,
}

impl Meter {
    pub fn throttled(&self, method: &Method, waited: Duration) {
        self.used.lock().insert((NO_REPLY.into(), method.clone()));
        let series = self.metrics.throttling.with_label_values(&[method.as_str(), &self.host]);
        series.observe(waited.as_secs_f64());
    }

    pub fn wrap(self: Arc<Self>, inner: kube::Client, user_agent: &str) -> kube::Client {
        let user_agent = HeaderValue::from_str(user_agent).ok();
        let namespace = inner.default_namespace().to_owned();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            request
                .headers_mut()
                .extend(user_agent.clone().map(|agent| (header::USER_AGENT, agent)));
            self.clone().send(inner.clone(), request)
        });
        kube::Client::new(service, namespace)
    }

    async fn send(
        self: Arc<Self>,
        inner: kube::Client,
        request: Request<Body>,
    ) -> Result<Response<Body>, kube::Error> {
        let began = request.extensions().get().map_or_else(Instant::now, |Began(at)| *at);
        let began = (!is_watch(request.uri())).then_some(began);
        let method = request.method().clone();
        let mut attempt = Attempt { meter: self, method, code: NO_REPLY.into(), began };
        let response = inner.send(request).await?;
        response.status().as_str().clone_into(&mut attempt.code);
        Ok(response)
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let Meter { metrics, host, used } = &*self.meter;
        let method = self.method.as_str();
        metrics.requests.with_label_values(&[&*self.code, method, host]).inc();
        if let Some(began) = self.began {
            metrics
                .duration
                .with_label_values(&[method, host])
                .observe(began.elapsed().as_secs_f64());
        }
        used.lock().insert((self.code.clone(), self.method.clone()));
    }
}

impl Drop for Meter {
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

//! The HTTPS server of the webhooks.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prometheus::IntGauge;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Webhook, admission,
    builder::Phase,
    conversion::Converter,
    failure::Failure,
    memory::{Exhausted, Memory, Text},
    metrics::{Outcome, ServerMetrics},
};
use crate::{
    endpoints::{Activity, Page, accept, page},
    flags,
};

const MOST_CONNECTIONS: usize = 512;
const READ_BUFFER: usize = 64 << 10;
/// An object and its old version, each as large as the API server accepts.
const LARGEST_ADMISSION: usize = 7 << 20;
/// A conversion may hold a whole list.
const LARGEST_CONVERSION: usize = 64 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection. It would not repeat a request that met our close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) enum Route {
    Admission(Box<Webhook>),
    Conversion(Arc<Converter>),
    /// An admission webhook of another release, whose configuration is in force during a rollout or after an undo.
    Unknown(Phase),
}

pub(super) struct Server {
    routes: BTreeMap<String, Route>,
    tls: TlsAcceptor,
    metrics: ServerMetrics,
    stopping: CancellationToken,
    memory: Memory,
    in_flight: watch::Sender<usize>,
}

/// The status and text for a request that could not be read.
type Rejection = (StatusCode, String);

fn unavailable(error: Exhausted) -> Rejection {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

/// Counts a request until it is answered, or its caller hangs up.
struct InFlight<'a>(&'a watch::Sender<usize>, IntGauge);

impl<'a> InFlight<'a> {
    fn begin(count: &'a watch::Sender<usize>, gauge: IntGauge) -> Self {
        count.send_modify(|count| *count += 1);
        gauge.inc();
        Self(count, gauge)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
        self.1.dec();
    }
}

impl Server {
    pub fn new(
        mut routes: BTreeMap<String, Route>,
        tls: TlsAcceptor,
        metrics: ServerMetrics,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        routes.insert("/mutate/*".into(), Route::Unknown(Phase::Mutating));
        routes.insert("/validate/*".into(), Route::Unknown(Phase::Validating));
        // An alert on an increase needs each series from the start.
        for path in routes.keys().map(String::as_str) {
            metrics.requests.with_label_values(&[path, "200"]).reset();
            Outcome::LABELS
                .iter()
                .for_each(|label| metrics.reviews.with_label_values(&[path, label]).reset());
        }
        let (memory, in_flight) = (Memory::default(), watch::Sender::new(0));
        Arc::new(Self { routes, tls, metrics, stopping, memory, in_flight })
    }

    pub async fn serve(self: &Arc<Self>, listener: TcpListener) {
        accept(listener, MOST_CONNECTIONS, |stream, activity| {
            self.clone().serve_connection(stream, activity)
        })
        .await;
    }

    /// Waits until no request has been in flight for `period`.
    pub async fn quiet_for(&self, period: Duration) {
        let mut in_flight = self.in_flight.subscribe();
        while in_flight.wait_for(|count| *count == 0).await.is_ok()
            && timeout(period, in_flight.changed()).await.is_ok()
        {}
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, activity: Arc<Mutex<Activity>>) {
        let _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(stream) => stream,
            // A load balancer's check, or a connection that the API server turned out not to need.
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return,
            Err(error) => {
                let failures = &self.metrics.handshake_errors;
                failures.inc();
                if failures.get().is_power_of_two() {
                    tracing::warn!(%error, failures = failures.get(), "a webhook's TLS handshake failed");
                }
                return;
            }
        };
        let answer = service_fn(|request| async {
            activity.lock().latest = Instant::now();
            let mut response = self.answer(request, &activity).await;
            *activity.lock() =
                Activity { is_working: false, has_been_answered: true, latest: Instant::now() };
            // The API server's next connection goes to a replica that stays.
            if self.stopping.is_cancelled() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.header_read_timeout(None).max_buf_size(READ_BUFFER);
        // This also ends a caller that does not read its answer.
        let idle = async {
            let end = || activity.lock().latest + IDLE_TIMEOUT;
            while end() > Instant::now() {
                sleep_until(end()).await;
            }
        };
        tokio::select! {
            _ = http.serve_connection(TokioIo::new(stream), answer) => {}
            () = idle => {}
        }
    }

    fn route(&self, path: &str) -> Option<(&String, &Route)> {
        let unknown = || self.routes.get_key_value(&format!("{}/*", path.rsplit_once('/')?.0));
        self.routes.get_key_value(path).or_else(unknown)
    }

    async fn answer(&self, request: http::Request<Incoming>, activity: &Mutex<Activity>) -> Page {
        let text = |(status, message): Rejection| {
            page(status, "text/plain; charset=utf-8", message + "\n")
        };
        let Some((path, route)) = self.route(request.uri().path()) else {
            return text((StatusCode::NOT_FOUND, "no webhook has this path".into()));
        };
        let (metrics, began) = (&self.metrics, Instant::now());
        let _in_flight =
            InFlight::begin(&self.in_flight, metrics.in_flight.with_label_values(&[path]));
        if let Route::Unknown(_) = route
            && (metrics.requests.with_label_values(&[path, "200"]).get() + 1).is_power_of_two()
        {
            tracing::warn!(
                path = format!("{:.100}", request.uri().path()),
                "the API server calls a webhook that this release lacks; apply this release's manifests"
            );
        }
        let response = match self.review(route, request, activity).await {
            Ok((review, outcome)) => {
                metrics.reviews.with_label_values(&[path, outcome.label()]).inc();
                match (outcome, route) {
                    (Outcome::Failed(Failure::Panic), Route::Conversion(_)) => {
                        metrics.conversion_panics.inc()
                    }
                    (Outcome::Failed(Failure::Panic), _) => metrics.admission_panics.inc(),
                    _ => {}
                }
                page(StatusCode::OK, "application/json", String::new())
                    .map(|_| Full::new(Bytes::from_owner(review)))
            }
            Err(rejection) => {
                tracing::warn!(webhook = path, error = rejection.1, "cannot read a request");
                text(rejection)
            }
        };
        metrics.requests.with_label_values(&[path, response.status().as_str()]).inc();
        metrics.latency.with_label_values(&[path]).observe(began.elapsed().as_secs_f64());
        response
    }

    async fn review(
        &self,
        route: &Route,
        request: http::Request<Incoming>,
        activity: &Mutex<Activity>,
    ) -> Result<(Text, Outcome), Rejection> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "only POST is served".into()));
        }
        let (limit, wait) = match route {
            Route::Admission(webhook) => (LARGEST_ADMISSION, webhook.timeout),
            Route::Unknown(_) => (LARGEST_ADMISSION, LONGEST_WAIT),
            Route::Conversion(_) => (LARGEST_CONVERSION, LONGEST_WAIT),
        };
        // Our message should arrive before the API server gives up.
        let deadline = asked_timeout(request.uri()).unwrap_or(wait).min(LONGEST_WAIT).mul_f64(0.9);
        let late = |_| {
            (StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {deadline:?}"))
        };
        let began = Instant::now();
        let body =
            timeout(deadline, self.read(request.into_body(), limit)).await.map_err(late)??;
        let (body, _held) = body.into_parts();
        activity.lock().is_working = true;
        let left =
            Duration::from_millis(deadline.saturating_sub(began.elapsed()).as_millis() as u64);
        let memory = &self.memory;
        let answer = match route {
            Route::Admission(webhook) => {
                admission::review(&[webhook], parse(body)?, memory, left).await
            }
            Route::Unknown(phase) => {
                let request = parse(body)?;
                admission::review(&self.standing_in(*phase, &request), request, memory, left).await
            }
            Route::Conversion(converter) => {
                converter.clone().review(parse(body)?, memory, left).await
            }
        };
        answer.map_err(unavailable)
    }

    /// The unknown webhook may be one of ours under another name, so all that cover the request judge it.
    fn standing_in(&self, phase: Phase, request: &admission::Request) -> Vec<&Webhook> {
        let all = self.routes.values().filter_map(|route| match route {
            Route::Admission(webhook) => Some(&**webhook),
            _ => None,
        });
        all.filter(|webhook| webhook.phase == phase && webhook.covers(request)).collect()
    }

    async fn read(&self, mut body: Incoming, limit: usize) -> Result<Text, Rejection> {
        let mut text = self.memory.text();
        loop {
            if (text.as_ref().len() as u64).saturating_add(body.size_hint().lower()) > limit as u64
            {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is over the limit of {} MiB", limit >> 20),
                ));
            }
            let Some(frame) = body.frame().await else { return Ok(text) };
            let frame = frame.map_err(|error| {
                (StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))
            })?;
            // Counted as they arrive, so that a caller cannot reserve memory that it never fills.
            text.push(frame.into_data().unwrap_or_default()).map_err(unavailable)?;
        }
    }
}

/// The API server says in the query how long it will wait.
fn asked_timeout(uri: &Uri) -> Option<Duration> {
    uri.query()?
        .split('&')
        .find_map(|parameter| flags::period(parameter.strip_prefix("timeout=")?).ok())
}

fn parse<T: DeserializeOwned>(body: Vec<u8>) -> Result<T, Rejection> {
    #[derive(Deserialize)]
    struct Review<T> {
        request: T,
    }
    // serde's own message may quote the body.
    let malformed = |error: serde_json::Error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        (
            StatusCode::BAD_REQUEST,
            format!("the body is no review that this webhook can read, at {place}"),
        )
    };
    Ok(serde_json::from_slice::<Review<T>>(&body).map_err(malformed)?.request)
}

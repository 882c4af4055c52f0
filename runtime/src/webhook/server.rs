//! The HTTPS server of the webhooks.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use http::{HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::IntGauge;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Webhook,
    conversion::Converter,
    failure::Failure,
    metrics::{Outcome, ServerMetrics},
};
use crate::{
    endpoints::{InUse, Page, accept, page},
    flags,
};

const MOST_CONNECTIONS: usize = 512;
const READ_BUFFER: usize = 64 << 10;
/// An object and its old version, each as large as the API server accepts.
const LARGEST_ADMISSION: usize = 7 << 20;
/// A conversion may hold a whole list.
const LARGEST_CONVERSION: usize = 64 << 20;
const ALL_BODIES: usize = 128 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection. It would not repeat a request that met our close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) enum Route {
    Admission(Box<Webhook>),
    Conversion(Arc<Converter>),
}

pub(super) struct Server {
    routes: HashMap<String, Route>,
    tls: TlsAcceptor,
    metrics: ServerMetrics,
    stopping: CancellationToken,
    /// One permit for each byte of the bodies that are held.
    memory: Semaphore,
    in_flight: watch::Sender<usize>,
}

/// The status and text for a request that could not be read.
type Rejection = (StatusCode, String);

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
        routes: HashMap<String, Route>,
        tls: TlsAcceptor,
        metrics: ServerMetrics,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        // An alert on an increase needs each series from the start.
        for path in routes.keys().map(String::as_str) {
            metrics.requests.with_label_values(&[path, "200"]).reset();
            Outcome::LABELS
                .iter()
                .for_each(|label| metrics.reviews.with_label_values(&[path, label]).reset());
        }
        let (memory, in_flight) = (Semaphore::new(ALL_BODIES), watch::Sender::new(0));
        Arc::new(Self { routes, tls, metrics, stopping, memory, in_flight })
    }

    pub async fn serve(self: &Arc<Self>, listener: TcpListener) {
        accept(listener, MOST_CONNECTIONS, |stream, in_use| {
            self.clone().serve_connection(stream, in_use)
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

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, in_use: InUse) {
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
            let mut response = self.answer(request).await;
            in_use.fetch_or(response.status().is_success(), Ordering::Relaxed);
            // The API server's next connection goes to a replica that stays.
            if self.stopping.is_cancelled() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(READ_BUFFER);
        let _ = http.serve_connection(TokioIo::new(stream), answer).await;
    }

    async fn answer(&self, request: http::Request<Incoming>) -> Page {
        let text = |(status, message): Rejection| {
            page(status, "text/plain; charset=utf-8", message + "\n")
        };
        let Some((path, route)) = self.routes.get_key_value(request.uri().path()) else {
            return text((StatusCode::NOT_FOUND, "no webhook has this path".into()));
        };
        let (metrics, began) = (&self.metrics, Instant::now());
        let _in_flight =
            InFlight::begin(&self.in_flight, metrics.in_flight.with_label_values(&[path]));
        let response = match self.review(route, request).await {
            Ok((review, outcome)) => {
                metrics.reviews.with_label_values(&[path, outcome.label()]).inc();
                match (outcome, route) {
                    (Outcome::Failed(Failure::Panic), Route::Admission(_)) => {
                        metrics.admission_panics.inc()
                    }
                    (Outcome::Failed(Failure::Panic), Route::Conversion(_)) => {
                        metrics.conversion_panics.inc()
                    }
                    _ => {}
                }
                page(StatusCode::OK, "application/json", review)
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
    ) -> Result<(String, Outcome), Rejection> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "only POST is served".into()));
        }
        let (limit, wait) = match route {
            Route::Admission(webhook) => (LARGEST_ADMISSION, webhook.timeout),
            Route::Conversion(_) => (LARGEST_CONVERSION, LONGEST_WAIT),
        };
        // Our message should arrive before the API server gives up.
        let deadline = asked_timeout(request.uri()).unwrap_or(wait).min(LONGEST_WAIT).mul_f64(0.9);
        let late = |_| {
            (StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {deadline:?}"))
        };
        let began = Instant::now();
        let (body, _memory) =
            timeout(deadline, self.read(request.into_body(), limit)).await.map_err(late)??;
        let left =
            Duration::from_millis(deadline.saturating_sub(began.elapsed()).as_millis() as u64);
        Ok(match route {
            Route::Admission(webhook) => {
                let (review, outcome) = webhook.review(parse(body)?, left).await;
                (review.to_string(), outcome)
            }
            Route::Conversion(converter) => converter.clone().review(parse(body)?, left).await,
        })
    }

    async fn read(
        &self,
        mut body: Incoming,
        limit: usize,
    ) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Rejection> {
        let (mut bytes, mut permits) = (Vec::new(), None::<SemaphorePermit>);
        loop {
            if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > limit as u64 {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is over the limit of {} MiB", limit >> 20),
                ));
            }
            let Some(frame) = body.frame().await else { return Ok((bytes, permits)) };
            let frame = frame.map_err(|error| {
                (StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))
            })?;
            let data = frame.into_data().unwrap_or_default();
            // Counted as they arrive, so that a caller cannot reserve memory that it never fills.
            let permit = self.memory.try_acquire_many(data.len() as u32).map_err(|_| {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("other requests hold all {} MiB for bodies", ALL_BODIES >> 20),
                )
            })?;
            match &mut permits {
                Some(held) => held.merge(permit),
                None => permits = Some(permit),
            }
            bytes.extend_from_slice(&data);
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

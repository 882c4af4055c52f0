//! The webhooks' routes: reads each request's body, has it reviewed, and counts it.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use http::{StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use prometheus::IntGauge;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    admission,
    builder::{Phase, Webhook},
    conversion::Converter,
    failure::Failure,
    memory::{Exhausted, Memory, Text},
    metrics::{Outcome, ServerMetrics},
};
use crate::{flags, server::SharedActivity};

/// An object and its old version, each as large as the API server accepts.
const LARGEST_ADMISSION: usize = 7 << 20;
/// A conversion may hold a whole list.
const LARGEST_CONVERSION: usize = 64 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

enum Target {
    Admission(Arc<Webhook>),
    Conversion(Arc<Converter>),
    /// An admission webhook of another release, whose configuration is in force during a rollout or after an undo.
    /// It may be one of these under another name, so all that cover the request judge it.
    Unknown(Vec<Arc<Webhook>>),
}

struct Route {
    /// The label of its metrics.
    path: String,
    target: Target,
    metrics: Arc<ServerMetrics>,
    memory: Memory,
    traffic: Traffic,
}

/// The status and text for a request that could not be read.
type Rejection = (StatusCode, String);

fn unavailable(error: Exhausted) -> Rejection {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

/// The number of requests in flight. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Traffic(watch::Sender<usize>);

/// Counts a request until it is answered, or its caller hangs up.
struct InFlight<'a>(&'a Traffic, IntGauge);

impl Traffic {
    fn begin(&self, gauge: IntGauge) -> InFlight<'_> {
        self.0.send_modify(|count| *count += 1);
        gauge.inc();
        InFlight(self, gauge)
    }

    /// Waits until no request has been in flight for `period`.
    pub async fn quiet_for(&self, period: Duration) {
        let mut in_flight = self.0.subscribe();
        while in_flight.wait_for(|count| *count == 0).await.is_ok()
            && timeout(period, in_flight.changed()).await.is_ok()
        {}
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
        self.1.dec();
    }
}

/// The names and paths must have been checked, as the router panics on a bad or repeated one.
pub(super) fn router(
    admissions: Vec<Webhook>,
    converters: Vec<Converter>,
    metrics: ServerMetrics,
    traffic: &Traffic,
) -> Router {
    let admissions = Vec::from_iter(admissions.into_iter().map(Arc::new));
    let unknown = [Phase::Mutating, Phase::Validating].map(|phase| {
        let ours = admissions.iter().filter(|webhook| webhook.phase == phase);
        (phase.path("*"), Target::Unknown(ours.cloned().collect()))
    });
    let targets = (admissions.into_iter().map(|one| (one.path(), Target::Admission(one))))
        .chain(converters.into_iter().map(|one| (one.path(), Target::Conversion(Arc::new(one)))))
        .chain(unknown);
    let (metrics, memory) = (Arc::new(metrics), Memory::default());
    targets.fold(Router::new(), |router, (path, target)| {
        // An alert on an increase needs each series from the start.
        metrics.requests.with_label_values(&[&*path, "200"]).reset();
        for label in Outcome::LABELS {
            metrics.reviews.with_label_values(&[&*path, label]).reset();
        }
        let pattern = path.replace('*', "{name}");
        let (metrics, memory, traffic) = (metrics.clone(), memory.clone(), traffic.clone());
        let route = Arc::new(Route { path, target, metrics, memory, traffic });
        router.route(&pattern, post(answer).with_state(route))
    })
}

async fn answer(
    State(route): State<Arc<Route>>,
    Extension(activity): Extension<SharedActivity>,
    request: Request,
) -> Response {
    let (path, metrics, began) = (&*route.path, &route.metrics, Instant::now());
    let _in_flight = route.traffic.begin(metrics.in_flight.with_label_values(&[path]));
    if let Target::Unknown(_) = route.target
        && (metrics.requests.with_label_values(&[path, "200"]).get() + 1).is_power_of_two()
    {
        tracing::warn!(
            path = format!("{:.100}", request.uri().path()),
            "the API server calls a webhook that this release lacks; apply this release's manifests"
        );
    }
    let response = match route.review(request, &activity).await {
        Ok((review, outcome)) => {
            metrics.reviews.with_label_values(&[path, outcome.label()]).inc();
            match (outcome, &route.target) {
                (Outcome::Failed(Failure::Panic), Target::Conversion(_)) => {
                    metrics.conversion_panics.inc()
                }
                (Outcome::Failed(Failure::Panic), _) => metrics.admission_panics.inc(),
                _ => {}
            }
            ([(CONTENT_TYPE, "application/json")], Bytes::from_owner(review)).into_response()
        }
        Err((status, error)) => {
            tracing::warn!(webhook = path, error, "cannot read a request");
            (status, error + "\n").into_response()
        }
    };
    metrics.requests.with_label_values(&[path, response.status().as_str()]).inc();
    metrics.latency.with_label_values(&[path]).observe(began.elapsed().as_secs_f64());
    response
}

impl Route {
    async fn review(
        &self,
        request: Request,
        activity: &SharedActivity,
    ) -> Result<(Text, Outcome), Rejection> {
        let (limit, wait) = match &self.target {
            Target::Admission(webhook) => (LARGEST_ADMISSION, webhook.timeout),
            Target::Unknown(_) => (LARGEST_ADMISSION, LONGEST_WAIT),
            Target::Conversion(_) => (LARGEST_CONVERSION, LONGEST_WAIT),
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
        let answer = match &self.target {
            Target::Admission(webhook) => {
                admission::review(&[webhook], parse(body)?, memory, left).await
            }
            Target::Unknown(ours) => {
                let request = parse(body)?;
                let covering =
                    Vec::from_iter(ours.iter().map(Arc::as_ref).filter(|one| one.covers(&request)));
                admission::review(&covering, request, memory, left).await
            }
            Target::Conversion(converter) => {
                converter.clone().review(parse(body)?, memory, left).await
            }
        };
        answer.map_err(unavailable)
    }

    async fn read(&self, mut body: Body, limit: usize) -> Result<Text, Rejection> {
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

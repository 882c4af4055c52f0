//! What the endpoints say.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header, request};
use http_body_util::Full;
use prometheus::{Registry, TextEncoder};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use watchkeep_informer::{
    InformerMetrics, Status,
    diagnostics::{Monitor, Report},
};

use super::{
    Authorizer, Checks,
    readiness::{Problems, WebhookReadiness},
};
use crate::{
    controller::QueueReport,
    election::{ElectionProblem, Fence, Problem},
    partitions::SharedReport,
};

/// How far past its renew deadline a leader may seem to be before it counts as hung.
const HUNG_LEADER: Duration = Duration::from_secs(20);
const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Endpoint {
    Metrics,
    Probes,
    Debug,
}

pub(crate) struct Pages {
    pub registry: Registry,
    pub informers: InformerMetrics,
    pub client: watchkeep_client::Client,
    pub needs: Vec<(Arc<str>, Vec<Monitor>)>,
    pub queues: Vec<Box<dyn Fn() -> QueueReport + Send + Sync>>,
    pub election: Option<ElectionProblem>,
    pub partitions: Option<SharedReport>,
    pub fence: Fence,
    pub stopping: CancellationToken,
    pub webhooks: Option<WebhookReadiness>,
    pub readiness: Checks,
    pub liveness: Checks,
    pub authorizer: Option<Authorizer>,
}

pub(crate) type Page = Response<Full<Bytes>>;

impl Pages {
    pub async fn answer(&self, endpoint: Endpoint, request: &request::Parts) -> Page {
        if request.method != Method::GET && request.method != Method::HEAD {
            return page(StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is served\n".into());
        }
        match (endpoint, request.uri.path()) {
            (Endpoint::Metrics, "/metrics") => match &self.authorizer {
                Some(authorizer) if let Err(status) = authorizer.check(&request.headers).await => {
                    page(status, TEXT, format!("{status}\n"))
                }
                _ => self.metrics(),
            },
            (Endpoint::Probes, "/healthz") => {
                let mut problems = self.liveness.problems().await;
                let hung = self.fence.is_overdue(HUNG_LEADER);
                problems.extend(hung.then(|| "the leader has not renewed its Lease".into()));
                probe(problems.is_empty(), &problems)
            }
            (Endpoint::Probes, "/readyz") => {
                let (is_ready, lines) =
                    self.problems().await.judge(&self.needs, self.webhooks.as_ref());
                probe(is_ready, &lines)
            }
            (Endpoint::Debug, "/debug/queues") => {
                json_page(self.queues.iter().map(|report| json!(report())).collect())
            }
            (Endpoint::Debug, "/debug/partitions") if let Some(report) = &self.partitions => {
                json_page(json!(*report.lock()))
            }
            (Endpoint::Debug, "/debug/informers") => {
                json_page(self.informers.reports().into_iter().map(informer_json).collect())
            }
            _ => page(StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
        }
    }

    fn metrics(&self) -> Page {
        match TextEncoder::new().encode_to_string(&self.registry.gather()) {
            Ok(text) => page(StatusCode::OK, prometheus::TEXT_FORMAT, text),
            Err(error) => page(StatusCode::INTERNAL_SERVER_ERROR, TEXT, error.to_string()),
        }
    }

    /// All but those of caches.
    async fn problems(&self) -> Problems {
        let mut problems =
            Problems { of_controllers: self.readiness.problems().await, ..Problems::default() };
        problems.of_webhooks.extend(self.stopping.is_cancelled().then(|| "shutting down".into()));
        problems.of_controllers.extend(self.client.credentials_problem());
        let converts = self.webhooks.iter().any(|webhooks| !webhooks.converted.is_empty());
        match self.election.as_ref().and_then(|problem| problem.lock().clone()) {
            Some(Problem::Caches(reason)) if converts => problems.of_conversion.push(reason),
            Some(Problem::Lease(reason) | Problem::Caches(reason)) => {
                problems.of_controllers.push(reason)
            }
            None => {}
        }
        problems
    }
}

fn informer_json(report: Report) -> Value {
    let watches = report.scopes.iter().map(|scope| {
        let status = match scope.status {
            Status::Synced => "synced",
            Status::Failing(_) => "failing",
            _ => "pending",
        };
        json!({
            "namespace": scope.namespace,
            "status": status,
            "error": scope.status.error().map(ToString::to_string),
            "format": scope.format,
            "streamedList": scope.streamed,
            "resourceVersion": scope.resource_version,
            "secondsSinceLastContact": scope.since_contact.as_secs_f64(),
        })
    });
    json!({
        "cluster": report.cluster,
        "resource": report.resource,
        "selector": report.selector,
        "objects": report.objects,
        "undecodable": Value::from_iter(report.first_unreadable.iter().map(ToString::to_string)),
        "undecodableCount": report.unreadable,
        "subscribers": report.subscribers,
        "subscriberBacklog": report.backlog,
        "watches": Value::from_iter(watches),
    })
}

fn probe(passes: bool, problems: &[String]) -> Page {
    let lines = String::from_iter(problems.iter().map(|problem| format!("{problem}\n")));
    match (passes, problems) {
        (true, []) => page(StatusCode::OK, TEXT, "ok\n".into()),
        (true, _) => page(StatusCode::OK, TEXT, format!("ok for the webhooks, but:\n{lines}")),
        (false, _) => page(StatusCode::SERVICE_UNAVAILABLE, TEXT, lines),
    }
}

fn json_page(value: Value) -> Page {
    page(StatusCode::OK, "application/json", format!("{value:#}\n"))
}

pub(crate) fn page(status: StatusCode, content_type: &'static str, body: String) -> Page {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

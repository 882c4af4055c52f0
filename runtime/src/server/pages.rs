//! What the endpoints say.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use prometheus::{Registry, TextEncoder};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use watchkeep_informer::{InformerMetrics, Status, diagnostics::Report, untyped::AnyInformer};

use super::{
    authorizer::Authorizer,
    checks::Checks,
    listener::Endpoint,
    questions::Questions,
    readiness::{Problems, WebhookReadiness, waits_for},
};
use crate::{
    controller::{Directory, Entry},
    lease::{ElectionProblem, Fence, Problem},
    partitions::SharedReport,
    scope::ScopeReports,
};

/// How far past its renew deadline a leader may seem to be before it counts as hung.
const HUNG_LEADER: Duration = Duration::from_secs(20);

pub(crate) struct Pages {
    pub registry: Registry,
    pub informers: InformerMetrics,
    pub client: watchkeep_client::Client,
    pub needs: Vec<(Arc<str>, Vec<AnyInformer>)>,
    pub controllers: Directory,
    pub scopes: ScopeReports,
    pub pod_uid: Option<String>,
    pub election: Option<ElectionProblem>,
    pub partitions: Option<SharedReport>,
    pub fence: Fence,
    pub stopping: CancellationToken,
    pub webhooks: Option<WebhookReadiness>,
    pub readiness: Checks,
    pub liveness: Checks,
    pub authorizer: Option<Authorizer>,
}

impl Pages {
    pub fn router(self: &Arc<Self>, endpoint: Endpoint) -> Router {
        let questions =
            Questions { controllers: self.controllers.clone(), scopes: self.scopes.clone() };
        let router = match endpoint {
            Endpoint::Metrics => Router::new().route("/metrics", get(metrics)),
            Endpoint::Probes => Router::new()
                .route("/healthz", get(healthz))
                .route("/readyz", get(readyz))
                .merge(questions.for_those_who_can_reach_the_pod(self.pod_uid.clone())),
            Endpoint::Debug => Router::new()
                .merge(questions.explain())
                .route("/debug/queues", get(queues))
                .route("/debug/scopes", get(scopes))
                .route("/debug/partitions", get(partitions))
                .route("/debug/informers", get(informers)),
            Endpoint::Webhooks => Router::new(),
        };
        router.with_state(self.clone())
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

async fn metrics(State(pages): State<Arc<Pages>>, headers: HeaderMap) -> Response {
    if let Some(authorizer) = &pages.authorizer
        && let Err(status) = authorizer.check(&headers).await
    {
        return (status, format!("{status}\n")).into_response();
    }
    match TextEncoder::new().encode_to_string(&pages.registry.gather()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn healthz(State(pages): State<Arc<Pages>>) -> (StatusCode, String) {
    let mut problems = pages.liveness.problems().await;
    let hung = pages.fence.is_overdue(HUNG_LEADER);
    problems.extend(hung.then(|| "the leader has not renewed its Lease".into()));
    probe(problems.is_empty(), &problems)
}

async fn readyz(State(pages): State<Arc<Pages>>) -> (StatusCode, String) {
    let (is_ready, lines) = pages.problems().await.judge(&pages.needs, pages.webhooks.as_ref());
    probe(is_ready, &lines)
}

async fn queues(State(pages): State<Arc<Pages>>) -> Response {
    let queue = |controller: Arc<Entry>| {
        let mut page = json!((controller.report)());
        page["scope"] = json!(controller.scope);
        page["waitsFor"] = json!(waits_for(&controller.name, &controller.needs));
        page
    };
    json_page(pages.controllers.all().into_iter().map(queue).collect())
}

async fn scopes(State(pages): State<Arc<Pages>>) -> Response {
    let scopes = pages.scopes.all().into_iter().map(|scope| {
        json!({
            "set": scope.set,
            "name": scope.name,
            "state": scope.state.name(),
            "error": scope.error,
            "waitsFor": waits_for(&scope.name, &scope.caches),
        })
    });
    json_page(scopes.collect())
}

async fn partitions(State(pages): State<Arc<Pages>>) -> Result<Response, StatusCode> {
    Ok(json_page(json!(*pages.partitions.as_ref().ok_or(StatusCode::NOT_FOUND)?.lock())))
}

async fn informers(State(pages): State<Arc<Pages>>) -> Response {
    json_page(Report::all(&pages.informers).into_iter().map(informer_json).collect())
}

fn informer_json(report: Report) -> Value {
    let watches = report.scopes.iter().map(|scope| {
        let status = match scope.status {
            Status::Synced => "synced",
            Status::Failing(_) if scope.is_absent => "absent",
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

fn probe(passes: bool, problems: &[String]) -> (StatusCode, String) {
    let lines = String::from_iter(problems.iter().map(|problem| format!("{problem}\n")));
    match (passes, problems) {
        (true, []) => (StatusCode::OK, "ok\n".into()),
        (true, _) => (StatusCode::OK, format!("ok for the webhooks, but:\n{lines}")),
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, lines),
    }
}

fn json_page(value: Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{value:#}\n")).into_response()
}

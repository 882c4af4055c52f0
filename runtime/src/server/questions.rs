//! A replica's answers to `explain` and `log-level`.

use axum::{
    Router,
    extract::{Path, Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, put},
};
use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use tracing::level_filters::LevelFilter;

use super::{listener::IsLocal, readiness::waits_for};
use crate::{
    config::logging,
    controller::Directory,
    explain::{Answer, EXPLAIN_PATH, Explanation, LOG_LEVEL_PATH, POD_UID, Question},
    scope::ScopeReports,
};

#[derive(Clone)]
pub(super) struct Questions {
    pub controllers: Directory,
    pub scopes: ScopeReports,
}

impl Questions {
    pub fn explain<S>(self) -> Router<S> {
        let path = format!("{EXPLAIN_PATH}/{{kind}}/{{namespace}}/{{*name}}");
        Router::new().route(&path, get(explain)).with_state(self)
    }

    /// The cluster decides who may forward a port, and who may read the Pod's UID. The second check keeps out
    /// whatever else shares the Pod's network.
    pub fn for_those_who_can_reach_the_pod<S: Clone + Send + Sync + 'static>(
        self,
        uid: Option<String>,
    ) -> Router<S> {
        let router = self.explain().route(&format!("{LOG_LEVEL_PATH}/{{level}}"), put(log_level));
        router.route_layer(from_fn_with_state(uid.filter(|uid| !uid.is_empty()), guard))
    }

    fn answer(&self, question: &Question) -> Answer {
        let mut answer = Answer::default();
        for controller in self.controllers.all() {
            for name in [&*controller.name].into_iter().chain(controller.kind.as_deref()) {
                answer
                    .known
                    .extend((!answer.known.iter().any(|known| known == name)).then(|| name.into()));
            }
            let Some(mut explanation) = (controller.explain)(question) else { continue };
            explanation
                .controller
                .extend(controller.scope.iter().map(|scope| format!(" in {scope}")));
            explanation.waits_for.extend(waits_for("a cache", &controller.needs));
            answer.explanations.push(explanation);
        }
        let names = [format!("{}/{}", question.namespace, question.name), question.name.clone()];
        for scope in self.scopes.all() {
            let set = scope.set.to_string();
            if set == question.kind && names.iter().any(|name| **name == *scope.name) {
                answer.explanations.push(Explanation {
                    controller: set.clone(),
                    serves: true,
                    state: format!("the scope is {}", scope.state.name()),
                    waits_for: scope
                        .error
                        .into_iter()
                        .chain(waits_for("a cache", &scope.caches))
                        .collect(),
                    ..Explanation::default()
                });
            }
            answer.known.extend((!answer.known.contains(&set)).then_some(set));
        }
        answer
    }
}

async fn guard(State(uid): State<Option<String>>, request: Request, next: Next) -> Response {
    let is_local = request.extensions().get().is_some_and(|IsLocal(is_local)| *is_local);
    let refusal = match uid {
        _ if !is_local => "only a caller inside the Pod is answered\n",
        None => "it runs without --pod-uid, which the manifests set\n",
        Some(uid) if request.headers().get(POD_UID).is_none_or(|given| *given != uid) => {
            "that is not this Pod's UID\n"
        }
        Some(_) => return next.run(request).await,
    };
    (StatusCode::FORBIDDEN, refusal).into_response()
}

async fn explain(State(questions): State<Questions>, Path(question): Path<Question>) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{:#}\n", json!(questions.answer(&question))))
        .into_response()
}

async fn log_level(Path(level): Path<String>) -> Result<(), (StatusCode, String)> {
    let level = level
        .parse::<LevelFilter>()
        .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    logging::set_level(level).map_err(|why| (StatusCode::CONFLICT, why.into()))?;
    tracing::warn!(%level, "the log level was changed");
    Ok(())
}

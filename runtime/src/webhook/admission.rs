//! Runs an admission webhook's closure, and makes the response of the AdmissionReview.

use std::{sync::Arc, time::Duration};

use kube::core::{Status, admission::AdmissionResponse};
use serde_json::value::RawValue;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    builder::{Phase, Webhook},
    failure::{Failure, within},
    memory::{Exhausted, Memory, TO_EDIT, TO_READ, Text},
    metrics::Outcome,
    request::Request,
    review::Verdict,
};

const IS_JSON: &str = "it holds only JSON values";

/// The answer of the first of `webhooks` that refuses or changes the object, or else of the last.
pub(super) async fn review(
    webhooks: &[&Webhook],
    request: Request,
    memory: &Memory,
    deadline: Duration,
) -> Result<(Text, Outcome), Exhausted> {
    let (request, began, mut left) = (Arc::new(request), Instant::now(), deadline);
    let (mut response, mut outcome) = (respond(None, Vec::new()), Outcome::Skipped);
    for webhook in webhooks {
        (response, outcome) = webhook.review(request.clone(), memory.clone(), left).await;
        if !response.allowed || response.patch.is_some() {
            break;
        }
        left = deadline.saturating_sub(began.elapsed());
    }
    response.uid.clone_from(&request.uid);
    let mut answer = memory.text();
    answer
        .push(serde_json::to_vec(&response.into_review()).expect(IS_JSON))
        .map(|()| (answer, outcome))
}

/// It allows the request unless there is a refusal.
fn respond(refusal: Option<Status>, warnings: Vec<String>) -> AdmissionResponse {
    // kube's other constructor needs its own type of request.
    let mut response = AdmissionResponse::invalid("");
    response.allowed = refusal.is_none();
    response.result = refusal.unwrap_or_default();
    response.warnings = Some(warnings);
    response
}

impl Webhook {
    /// Whether it has a rule for such a request, in any version of the kind.
    pub(super) fn covers(&self, Request { kind, operation, .. }: &Request) -> bool {
        (&kind.group, &kind.kind) == (&self.kind.resource.group, &self.kind.resource.kind)
            && self.operations.contains(operation)
    }

    async fn review(
        &self,
        request: Arc<Request>,
        memory: Memory,
        deadline: Duration,
    ) -> (AdmissionResponse, Outcome) {
        let Request { name, namespace, .. } = &*request;
        let span = tracing::error_span!("webhook", name = self.name, namespace, object = name);
        let (judge, sent) = ((self.handler)(request.clone()), request.clone());
        let guards_updates = !self.names_operations;
        let copies = if self.phase == Phase::Mutating { TO_EDIT } else { TO_READ };
        let task = async move {
            let texts =
                [(&sent.object, copies), (&sent.old_object, TO_READ), (&sent.user_info, TO_READ)];
            let texts =
                texts.map(|(json, copies)| (json.as_deref().map_or("", RawValue::get), copies));
            let _held = memory.hold_decoded(&texts).await?;
            let verdict = judge.await?;
            let is_risky = guards_updates && sent.could_be_made_invalid_by(&verdict.patch);
            Ok((verdict, is_risky))
        };
        match within(deadline, tokio::spawn(task.instrument(span.clone()))).await {
            Ok((Verdict { warnings, refusals, .. }, _)) if !refusals.is_empty() => {
                (respond(Some(request.refusal(refusals)), warnings), Outcome::Refused)
            }
            Ok((Verdict { warnings, .. }, true)) => {
                tracing::info!(parent: &span, "left an update as it is, since the patch changes other fields, which may be immutable");
                (respond(None, warnings), Outcome::Skipped)
            }
            Ok((Verdict { warnings, patch, .. }, false)) => {
                let mut response = respond(None, warnings);
                if !patch.is_empty() {
                    response = response.with_patch(patch).expect(IS_JSON);
                }
                (response, Outcome::Allowed)
            }
            // Otherwise a stored object that no closure can be shown could never go away.
            Err(failure @ (Failure::Undecodable("object", _) | Failure::TooLarge(_)))
                if request.leaves_contents_alone() =>
            {
                tracing::warn!(parent: &span, error = failure.to_string(), "allowed a request without a review");
                (self.skipped(&failure), Outcome::Skipped)
            }
            Err(failure) => {
                tracing::warn!(parent: &span, error = failure.to_string(), "failed to review a request");
                (self.after_failure(&failure), Outcome::Failed(failure))
            }
        }
    }

    fn skipped(&self, failure: &Failure) -> AdmissionResponse {
        let warning =
            format!("{} was skipped: {failure}", self.name).replace(char::is_control, " ");
        respond(None, vec![warning])
    }

    fn after_failure(&self, failure: &Failure) -> AdmissionResponse {
        if self.fails_open {
            return self.skipped(failure);
        }
        let code = match failure {
            Failure::Undecodable(..) => 400,
            Failure::TooLarge(_) => 413,
            _ => 500,
        };
        respond(Some(Status::failure(&failure.to_string(), "").with_code(code)), Vec::new())
    }
}

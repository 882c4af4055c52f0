//! The AdmissionReview protocol.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tracing::Instrument;
use watchkeep_client::Kind;

use super::{
    Operation, Review, Webhook,
    failure::{Failure, decode, within},
    metrics::Outcome,
    review::{Parts, Verdict},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    uid: String,
    kind: RequestKind,
    #[serde(default)]
    name: String,
    #[serde(default)]
    namespace: String,
    operation: Operation,
    #[serde(default)]
    user_info: UserInfo,
    #[serde(default)]
    dry_run: bool,
    pub object: Option<Box<RawValue>>,
    old_object: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct RequestKind {
    #[serde(default)]
    group: String,
    version: String,
    kind: String,
}

impl Request {
    /// The object and the review that a closure gets.
    pub fn open<K: DeserializeOwned>(&self, kind: &Kind) -> Result<(K, Review<K>), Failure> {
        let (RequestKind { group, version, kind: sent }, ours) = (&self.kind, &kind.resource);
        if (group, version, sent) != (&ours.group, &ours.version, &ours.kind) {
            let problem = format!(
                "it is for {} in {}, and its configuration sends another kind",
                ours.kind, ours.api_version
            );
            return Err(Failure::Error(problem));
        }
        let object = self.object.as_ref().or(self.old_object.as_ref());
        let object =
            object.ok_or_else(|| Failure::Undecodable("object", "the request has none".into()))?;
        let parts = Parts {
            operation: self.operation,
            user: self.user_info.clone(),
            is_dry_run: self.dry_run,
            old: self.old_object.as_ref().map(|old| decode(kind, "stored object", old)).transpose(),
            verdict: Default::default(),
        };
        Ok((decode(kind, "object", object)?, Review(Arc::new(parts))))
    }

    fn refusal(&self, refusals: &[(String, String)]) -> Value {
        let (kind, name) = (&self.kind.kind, &self.name);
        let lines =
            Vec::from_iter(refusals.iter().map(|(field, message)| format!("{field}: {message}")));
        let cause = |(field, message): &(_, _)| json!({"reason": "FieldValueInvalid", "field": field, "message": message});
        let causes = Value::from_iter(refusals.iter().map(cause));
        json!({
            "code": 422,
            "reason": "Invalid",
            "message": format!("{kind} {name:?} is invalid: {}", lines.join("; ")),
            "details": {"group": self.kind.group, "kind": kind, "name": name, "causes": causes},
        })
    }
}

impl Webhook {
    pub(super) async fn review(&self, request: Request, deadline: Duration) -> (Value, Outcome) {
        let request = Arc::new(request);
        let Request { uid, name, namespace, .. } = &*request;
        let span = tracing::error_span!("webhook", name = self.name, namespace, object = name);
        let task = tokio::spawn((self.handler)(request.clone()).instrument(span.clone()));
        let (mut response, outcome) = match within(deadline, task).await {
            Ok(Verdict { warnings, refusals, .. }) if !refusals.is_empty() => (
                json!({"allowed": false, "warnings": warnings, "status": request.refusal(&refusals)}),
                Outcome::Refused,
            ),
            Ok(Verdict { warnings, patch, .. }) => {
                let mut response = json!({"allowed": true, "warnings": warnings});
                if !patch.is_empty() {
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
                }
                (response, Outcome::Allowed)
            }
            Err(failure) => {
                tracing::warn!(parent: &span, error = failure.to_string(), "failed to review a request");
                (self.after_failure(&failure), Outcome::Failed(failure))
            }
        };
        response["uid"] = json!(uid);
        (
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            outcome,
        )
    }

    fn after_failure(&self, failure: &Failure) -> Value {
        if self.fails_open {
            let warning =
                format!("{} was skipped: {failure}", self.name).replace(char::is_control, " ");
            return json!({"allowed": true, "warnings": [warning]});
        }
        let code = if matches!(failure, Failure::Undecodable(..)) { 400 } else { 500 };
        json!({"allowed": false, "status": {"code": code, "message": failure.to_string()}})
    }
}

//! The AdmissionReview protocol.

use std::{collections::BTreeMap, fmt, iter, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};
use tokio::time::Instant;
use tracing::Instrument;
use watchkeep_client::Kind;

use super::{
    Operation, Review, Webhook,
    builder::Phase,
    failure::{Failure, decode, within},
    memory::{Exhausted, Memory, TO_EDIT, TO_READ, Text},
    metrics::Outcome,
    review::{Parts, Verdict},
    update,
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
    user_info: Option<Box<RawValue>>,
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
        let user = self.user_info.as_ref().map(|user| decode(kind, "user", &**user)).transpose()?;
        let parts = Parts {
            operation: self.operation,
            user: user.unwrap_or_default(),
            is_dry_run: self.dry_run,
            old: self
                .old_object
                .as_ref()
                .map(|old| decode(kind, "stored object", &**old))
                .transpose(),
            verdict: Default::default(),
        };
        Ok((decode(kind, "object", &**object)?, Review(Arc::new(parts))))
    }

    /// Whether it is a delete, or an update of nothing but metadata, such as a finalizer.
    fn leaves_contents_alone(&self) -> bool {
        match (self.operation, &self.object, &self.old_object) {
            (Operation::Delete, ..) => true,
            (Operation::Update, Some(new), Some(old)) => {
                contents(new).is_some_and(|new| Some(new) == contents(old))
            }
            _ => false,
        }
    }

    fn could_be_made_invalid_by(&self, patch: &json_patch::Patch) -> bool {
        let value = |json: &RawValue| Value::deserialize(json).unwrap_or_default();
        match (&self.object, &self.old_object) {
            (Some(sent), Some(stored)) if !patch.is_empty() => {
                !update::is_safe(patch, &value(sent), &value(stored))
            }
            _ => false,
        }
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

/// The text of each field but `metadata`. The API server writes equal values alike, so none needs decoding.
fn contents(object: &RawValue) -> Option<BTreeMap<&str, &str>> {
    const MOST_FIELDS: usize = 1000;
    struct Fields;
    impl<'de> Visitor<'de> for Fields {
        type Value = BTreeMap<&'de str, &'de str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        // If it stops early, the deserializer fails.
        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let fields = iter::from_fn(|| map.next_entry::<_, &RawValue>().transpose());
            fields
                .take(MOST_FIELDS)
                .map(|field| field.map(|(name, json)| (name, json.get())))
                .collect()
        }
    }
    let mut fields = object.deserialize_map(Fields).ok()?;
    fields.remove("metadata");
    Some(fields)
}

/// The answer of the first of `webhooks` that refuses or changes the object, or else of the last.
pub(super) async fn review(
    webhooks: &[&Webhook],
    request: Request,
    memory: &Memory,
    deadline: Duration,
) -> Result<(Text, Outcome), Exhausted> {
    let (request, began, mut left) = (Arc::new(request), Instant::now(), deadline);
    let (mut response, mut outcome) = (json!({"allowed": true}), Outcome::Skipped);
    for webhook in webhooks {
        (response, outcome) = webhook.review(request.clone(), memory.clone(), left).await;
        if response["allowed"] == false || !response["patch"].is_null() {
            break;
        }
        left = deadline.saturating_sub(began.elapsed());
    }
    response["uid"] = json!(request.uid);
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    let mut answer = memory.text();
    answer.push(review.to_string()).map(|()| (answer, outcome))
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
    ) -> (Value, Outcome) {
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
            Ok((Verdict { warnings, refusals, .. }, _)) if !refusals.is_empty() => (
                json!({"allowed": false, "warnings": warnings, "status": request.refusal(&refusals)}),
                Outcome::Refused,
            ),
            Ok((Verdict { warnings, .. }, true)) => {
                tracing::info!(parent: &span, "left an update as it is, since the patch changes other fields, which may be immutable");
                (json!({"allowed": true, "warnings": warnings}), Outcome::Skipped)
            }
            Ok((Verdict { warnings, patch, .. }, false)) => {
                let mut response = json!({"allowed": true, "warnings": warnings});
                if !patch.is_empty() {
                    response["patchType"] = "JSONPatch".into();
                    response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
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

    fn skipped(&self, failure: &Failure) -> Value {
        let warning =
            format!("{} was skipped: {failure}", self.name).replace(char::is_control, " ");
        json!({"allowed": true, "warnings": [warning]})
    }

    fn after_failure(&self, failure: &Failure) -> Value {
        if self.fails_open {
            return self.skipped(failure);
        }
        let code = match failure {
            Failure::Undecodable(..) => 400,
            Failure::TooLarge(_) => 413,
            _ => 500,
        };
        json!({"allowed": false, "status": {"code": code, "message": failure.to_string()}})
    }
}

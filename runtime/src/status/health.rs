//! The verdict of kstatus, `sigs.k8s.io/cli-utils/pkg/kstatus`, on an object.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use watchkeep_client::Kind;

use super::{
    Health, READY, RECONCILING, STALLED,
    built_in::{self, Judge},
};
use crate::conditions::{Condition, ConditionStatus};

/// What objects are judged by. It is read from their text, as a `Value` of a whole Deployment takes 300 allocations.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Judged<'a> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    kind: String,
    #[serde(default)]
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(default)]
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    generation: Option<i64>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

/// Judges an object as kstatus does, and so as Flux and `helm --wait` do.
///
/// Workloads, Pods, Jobs, claims, Services and CRDs have rules of their own. Any other kind is judged by
/// `status.observedGeneration` and the conditions `Reconciling`, `Stalled` and `Ready`, and is current if it has none
/// of them. A Job is current once it has started, and a Pod once it has ended, even in failure.
///
/// It sees only what the object's type serializes, which must include `apiVersion` and `kind`.
///
/// ```
/// use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
/// use watchkeep::status::{Health, health};
///
/// assert_eq!(health(&ConfigMap::default()), Health::Current);
/// assert_eq!(health(&Deployment::default()), Health::InProgress("0 of 1 replicas exist".into()));
/// ```
pub fn health(object: &impl Serialize) -> Health {
    of_kind(None, object)
}

/// With `kind`, the type need not serialize its `apiVersion` and `kind`.
pub(crate) fn of_kind(kind: Option<&Kind>, object: &impl Serialize) -> Health {
    let Ok(text) = serde_json::to_string(object) else {
        return Health::Unknown("it cannot be written as JSON".into());
    };
    // serde's message would quote the value.
    judge(kind, &text).unwrap_or_else(|_| Health::Unknown("its status has an unusual form".into()))
}

fn judge(known: Option<&Kind>, text: &str) -> serde_json::Result<Health> {
    let Judged { api_version, kind, metadata, spec, status } = serde_json::from_str(text)?;
    let (api_version, kind) = known
        .map_or((&api_version, &kind), |known| (&known.resource.api_version, &known.resource.kind));
    let status = &status;
    if metadata.deletion_timestamp.is_some() {
        return Ok(Health::Terminating);
    }
    let mut is_observed = false;
    if let Some(generation) = metadata.generation
        && let Some(observed) = Option::<i64>::deserialize(&status["observedGeneration"])?
    {
        if observed != generation {
            let why = format!("its controller has not yet seen generation {generation}");
            return Ok(Health::InProgress(why));
        }
        is_observed = true;
    }
    let conditions = Option::<Conditions>::deserialize(status)?.and_then(|all| all.conditions);
    let conditions = Vec::from_iter(conditions.into_iter().flatten().map(Condition::from));
    for condition in conditions.iter().filter(|one| one.status == ConditionStatus::True) {
        match &*condition.type_ {
            RECONCILING => return Ok(Health::InProgress(built_in::why(condition))),
            STALLED => return Ok(Health::Failed(built_in::why(condition))),
            _ => {}
        }
    }
    let judge = Judge {
        spec,
        status,
        conditions: &conditions,
        is_observed,
        created: metadata.creation_timestamp,
    };
    let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
    if let Some(health) = judge.by_kind(group, kind)? {
        return Ok(health);
    }
    let ready = conditions.iter().filter(|condition| condition.type_ == READY);
    let mut verdicts = ready.filter_map(|ready| match ready.status {
        ConditionStatus::True => Some(Health::Current),
        ConditionStatus::Other(_) => None,
        _ => Some(Health::InProgress(built_in::why(ready))),
    });
    Ok(verdicts.next().unwrap_or(Health::Current))
}

#[derive(Deserialize)]
struct Conditions {
    conditions: Option<Vec<AnyCondition>>,
}

/// Unlike [`Condition`], it accepts whatever is in the fields that play no part, and a missing status is not `Unknown`.
#[derive(Deserialize)]
struct AnyCondition {
    #[serde(rename = "type")]
    type_: Option<String>,
    status: Option<ConditionStatus>,
    reason: Option<String>,
    message: Option<String>,
}

impl From<AnyCondition> for Condition {
    fn from(AnyCondition { type_, status, reason, message }: AnyCondition) -> Self {
        let status = status.unwrap_or(ConditionStatus::Other(String::new()));
        Self { reason, message, ..Self::new(type_.unwrap_or_default(), status) }
    }
}

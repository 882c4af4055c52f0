//! The status that [`sync_object`](crate::Controller::sync_object) keeps, and the health of children.
//!
//! Both follow the conventions of kstatus. `docs/authors/status.md` says what is written when.

mod built_in;
mod crd;
mod health;
mod progress;
mod verdict;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    crd::{add_to_crd, required_field},
    health::of_kind as health_of_kind,
    progress::{Progress, Unhealthy},
};
pub use self::{health::health, verdict::Health};
use crate::conditions::Conditions;

/// An object as JSON with its `status` alone, which costs far less than a `Value` of all of it.
pub(crate) fn only_status(object: &impl Serialize) -> serde_json::Result<serde_json::Value> {
    #[derive(Deserialize)]
    struct Object {
        #[serde(default)]
        status: serde_json::Value,
    }
    let Object { status } = serde_json::from_str(&serde_json::to_string(object)?)?;
    Ok(serde_json::Value::from_iter([("status", status)]))
}

pub(crate) const READY: &str = "Ready";
pub(crate) const RECONCILING: &str = "Reconciling";
pub(crate) const STALLED: &str = "Stalled";
pub(crate) const PAUSED: &str = "Paused";

/// The status of a custom resource, as in `#[kube(status = "Status")]`.
///
/// For more fields, write a struct of your own and `#[serde(flatten)]` this into it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[schemars(description = "How the object is doing.")]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// Ready, and while they hold, Reconciling, Stalled and Paused.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The generation that the conditions are about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

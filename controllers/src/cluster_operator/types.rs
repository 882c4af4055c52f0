use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use watchkeep::conditions::Conditions;

use super::related::RelatedObject;
use crate::resource::resource;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClusterOperator {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

resource!(
    ClusterOperator,
    ClusterResourceScope,
    "config.openshift.io",
    "v1",
    "ClusterOperator",
    "clusteroperators"
);

/// Empty, but the CRD requires it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Conditions,
    pub versions: Vec<OperandVersion>,
    pub related_objects: Vec<RelatedObject>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OperandVersion {
    pub name: String,
    pub version: String,
}

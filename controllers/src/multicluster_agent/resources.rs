//! Well-known names, and the custom kinds that are not wrappers.

use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::resource::resource;

/// The namespace of the projects, on both clusters, and of the admin cluster's records.
pub const HOME: &str = "verrazzano-mc";
pub const SYSTEM: &str = "verrazzano-system";
pub const AGENT_SECRET: &str = "verrazzano-cluster-agent";
pub const APP_CONFIG_CRD: &str = "multiclusterapplicationconfigurations.clusters.verrazzano.io";

pub const MANAGED: &str = "verrazzano-managed";
pub const MANAGED_CLUSTER: &str = "verrazzano.io/managed-cluster";
/// As a label, one user of a Secret or Component; as an annotation, all of them.
pub const APP_CONFIGS: &str = "verrazzano.io/mc-app-configs";

pub fn is_managed(object: &impl Resource) -> bool {
    object.labels().get(MANAGED).is_some_and(|value| value == "true")
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Component {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Value>,
}

resource!(Component, NamespaceResourceScope, "core.oam.dev", "v1alpha2", "Component", "components");

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ManagedCluster {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ManagedClusterStatus>,
}

resource!(
    ManagedCluster,
    NamespaceResourceScope,
    "clusters.verrazzano.io",
    "v1alpha1",
    "VerrazzanoManagedCluster",
    "verrazzanomanagedclusters"
);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedClusterStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_agent_connect_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thanos_query_store: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Versioned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verrazzano: Option<Versioned>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Versioned {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Verrazzano {
    pub metadata: ObjectMeta,
    pub status: Option<Versioned>,
}

resource!(
    Verrazzano,
    NamespaceResourceScope,
    "install.verrazzano.io",
    "v1beta1",
    "Verrazzano",
    "verrazzanos"
);

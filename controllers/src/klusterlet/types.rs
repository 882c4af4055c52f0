//! Only the fields that the controller reads. Its writes keep all the others.

use k8s_openapi::api::apps::v1 as apps;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use watchkeep::{Key, conditions::Conditions};

use crate::resource::resource;

const DEFAULT_NAMESPACE: &str = "open-cluster-management-agent";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Klusterlet {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    pub status: Status,
}

resource!(
    Klusterlet,
    ClusterResourceScope,
    "operator.open-cluster-management.io",
    "v1",
    "Klusterlet",
    "klusterlets"
);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    namespace: String,
    deploy_option: DeployOption,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct DeployOption {
    mode: Mode,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum Mode {
    Hosted,
    #[default]
    #[serde(other)]
    Default,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Conditions,
}

impl Klusterlet {
    /// The keys of its registration Deployment and its work Deployment.
    pub fn agents(&self) -> [Key; 2] {
        let name = self.name_any();
        let namespace = match (&self.spec.deploy_option.mode, self.spec.namespace.as_str()) {
            (Mode::Hosted, _) => name.as_str(),
            (Mode::Default, "") => DEFAULT_NAMESPACE,
            (Mode::Default, namespace) => namespace,
        };
        ["registration", "work"].map(|agent| Key::new(namespace, &format!("{name}-{agent}-agent")))
    }
}

/// Every Deployment of the cluster is cached, so this holds two numbers and no Pod template.
#[derive(Debug, Deserialize, Resource)]
#[resource(inherit = apps::Deployment)]
pub struct Deployment {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: DeploymentSpec,
    #[serde(default)]
    status: DeploymentStatus,
}

#[derive(Debug, Default, Deserialize)]
struct DeploymentSpec {
    replicas: Option<i32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeploymentStatus {
    available_replicas: Option<i32>,
}

impl Deployment {
    pub fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1).into()
    }

    pub fn available(&self) -> i64 {
        self.status.available_replicas.unwrap_or(0).into()
    }

    /// Drops the rest of the metadata: one annotation can hold a copy of the whole object.
    pub fn keep_only_identity(&mut self) {
        let ObjectMeta { name, namespace, resource_version, .. } =
            std::mem::take(&mut self.metadata);
        self.metadata = ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_mode_and_then_the_spec_choose_the_namespace() {
        for (spec, namespace) in [
            (json!({}), DEFAULT_NAMESPACE),
            (json!({"namespace": ""}), DEFAULT_NAMESPACE),
            (json!({"namespace": "own"}), "own"),
            (json!({"namespace": "own", "deployOption": {"mode": "Hosted"}}), "k"),
            (json!({"namespace": "own", "deployOption": {"mode": "hosted"}}), "own"),
            (json!({"deployOption": {"mode": "SingletonHosted"}}), DEFAULT_NAMESPACE),
        ] {
            let object = json!({"metadata": {"name": "k"}, "spec": spec});
            let expected = ["k-registration-agent", "k-work-agent"].map(|n| Key::new(namespace, n));
            assert_eq!(Klusterlet::deserialize(&object).unwrap().agents(), expected, "{spec}");
        }
    }
}

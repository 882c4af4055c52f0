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
    #[default]
    #[serde(alias = "")]
    Default,
    Hosted,
    Singleton,
    SingletonHosted,
    #[serde(untagged)]
    Unknown(String),
}

/// A mode that may put the agents anywhere, so that nothing can be said of them.
#[derive(Debug, PartialEq)]
pub struct UnknownMode<'a>(pub &'a str);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Conditions,
}

impl Klusterlet {
    /// The keys of the Deployments of its registration agent and its work agent, which may be one.
    pub fn agents(&self) -> Result<[Key; 2], UnknownMode<'_>> {
        const APART: [&str; 2] = ["registration-agent", "work-agent"];
        const TOGETHER: [&str; 2] = ["agent"; 2];
        let name = self.name_any();
        let chosen = match self.spec.namespace.as_str() {
            "" => DEFAULT_NAMESPACE,
            namespace => namespace,
        };
        let (namespace, agents) = match &self.spec.deploy_option.mode {
            Mode::Default => (chosen, APART),
            Mode::Hosted => (name.as_str(), APART),
            Mode::Singleton => (chosen, TOGETHER),
            Mode::SingletonHosted => (name.as_str(), TOGETHER),
            Mode::Unknown(mode) => return Err(UnknownMode(mode)),
        };
        Ok(agents.map(|agent| Key::new(namespace, &format!("{name}-{agent}"))))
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
    fn the_mode_and_then_the_spec_choose_the_deployments() {
        let keys = |namespace, names: [&str; 2]| Ok(names.map(|name| Key::new(namespace, name)));
        let apart = |namespace| keys(namespace, ["k-registration-agent", "k-work-agent"]);
        let together = |namespace| keys(namespace, ["k-agent"; 2]);
        let in_mode = |mode| json!({"namespace": "own", "deployOption": {"mode": mode}});
        for (spec, expected) in [
            (json!({}), apart(DEFAULT_NAMESPACE)),
            (json!({"namespace": ""}), apart(DEFAULT_NAMESPACE)),
            (json!({"namespace": "own"}), apart("own")),
            (in_mode(""), apart("own")),
            (in_mode("Default"), apart("own")),
            (in_mode("Hosted"), apart("k")),
            (in_mode("Singleton"), together("own")),
            (json!({"deployOption": {"mode": "Singleton"}}), together(DEFAULT_NAMESPACE)),
            (in_mode("SingletonHosted"), together("k")),
            (in_mode("hosted"), Err(UnknownMode("hosted"))),
        ] {
            let object = json!({"metadata": {"name": "k"}, "spec": spec});
            assert_eq!(Klusterlet::deserialize(&object).unwrap().agents(), expected, "{spec}");
        }
    }
}

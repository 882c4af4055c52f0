//! The custom resource, and the children that its controller gives it.

use std::collections::BTreeMap;

use fastrand::Rng;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{ConfigMap, Container, EnvVar, PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{CustomResource, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use watchkeep::status::Status;

use super::words::{hex, version, word};

pub const CRD: &str = include_str!("app.yaml");

#[derive(Clone, CustomResource, Debug, Deserialize, Serialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "App", namespaced)]
#[kube(status = "AppStatus", schema = "disabled")]
pub struct AppSpec {
    pub image: String,
    pub replicas: i32,
    pub env: Vec<Variable>,
    pub routes: Vec<Route>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Route {
    pub host: String,
    pub path: String,
    pub port: i32,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct AppStatus {
    #[serde(flatten)]
    pub common: Status,
    /// Each run writes its own, so no status has to be cleared between runs.
    #[serde(default)]
    pub revision: String,
}

pub fn generate(index: usize) -> Value {
    let rng = &mut Rng::with_seed(index as u64);
    let (name, team, version) = (word(rng), word(rng), version(rng));
    let env = Vec::from_iter((0..rng.usize(2..9)).map(
        |n| json!({"name": format!("{}_{n}", word(rng).to_uppercase()), "value": hex(rng, 20)}),
    ));
    let routes = Vec::from_iter((0..rng.usize(1..5)).map(|_| {
        let host = format!("{}.{team}.example.com", word(rng));
        json!({"host": host, "path": format!("/{}", word(rng)), "port": rng.u16(8000..9000)})
    }));
    let settings = BTreeMap::from_iter(
        (0..rng.usize(3..11)).map(|_| (format!("{}.{}", word(rng), word(rng)), hex(rng, 24))),
    );
    json!({
        "apiVersion": "bench.example.com/v1",
        "kind": "App",
        "metadata": {
            "name": format!("{name}-{index:05}"),
            "labels": {
                "app.kubernetes.io/name": name,
                "app.kubernetes.io/part-of": team,
                "app.kubernetes.io/version": version,
            },
        },
        "spec": {
            "image": format!("registry.example.com/{team}/{name}:{version}"),
            "replicas": rng.u8(1..6),
            "env": env,
            "routes": routes,
            "settings": settings,
        },
    })
}

impl App {
    pub fn config_map(&self) -> ConfigMap {
        let data = Some(self.spec.settings.clone());
        ConfigMap { metadata: self.child(), data, ..ConfigMap::default() }
    }

    pub fn deployment(&self) -> Deployment {
        let labels = Some(BTreeMap::from([("app".into(), self.name_any())]));
        let env = self.spec.env.iter().cloned().map(|Variable { name, value }| EnvVar {
            name,
            value: Some(value),
            ..EnvVar::default()
        });
        let container = Container {
            name: "app".into(),
            image: Some(self.spec.image.clone()),
            env: Some(env.collect()),
            ..Container::default()
        };
        let spec = DeploymentSpec {
            replicas: Some(self.spec.replicas),
            selector: LabelSelector { match_labels: labels.clone(), ..LabelSelector::default() },
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { labels, ..ObjectMeta::default() }),
                spec: Some(PodSpec { containers: vec![container], ..PodSpec::default() }),
            },
            ..DeploymentSpec::default()
        };
        Deployment { metadata: self.child(), spec: Some(spec), status: None }
    }

    fn child(&self) -> ObjectMeta {
        let ObjectMeta { namespace, name, labels, .. } = self.metadata.clone();
        ObjectMeta { namespace, name, labels, ..ObjectMeta::default() }
    }
}

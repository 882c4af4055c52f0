//! Only the fields that the controller reads. Its writes keep all the others.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use watchkeep::{Selector, conditions::Conditions, informer::SelectorError};

use crate::resource::resource;

/// The annotation by which a VirtualService names its Watcher. An owner reference cannot cross namespaces.
pub const OWNED_BY: &str = "operator.kyma-project.io/owned-by";

#[derive(Clone, Debug, Deserialize)]
pub struct Watcher {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

resource!(
    Watcher,
    NamespaceResourceScope,
    "operator.kyma-project.io",
    "v1beta2",
    "Watcher",
    "watchers"
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub manager: Option<String>,
    pub service_info: ServiceInfo,
    gateway: GatewayChoice,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceInfo {
    pub name: String,
    pub namespace: String,
    pub port: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct GatewayChoice {
    selector: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub state: State,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    #[serde(rename = "")]
    New,
    Processing,
    Ready,
    Error,
    Deleting,
    /// Only other programs write this one.
    Warning,
    /// Any that a later release adds.
    #[serde(other)]
    Other,
}

impl Watcher {
    /// Which Gateways it asks for.
    pub fn selector(&self) -> Result<Selector, SelectorError> {
        Selector::try_from(self.selector_terms())
    }

    pub fn selector_terms(&self) -> &LabelSelector {
        &self.spec.gateway.selector
    }
}

#[derive(Debug, Deserialize)]
pub struct Gateway {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: GatewaySpec,
}

resource!(Gateway, NamespaceResourceScope, "networking.istio.io", "v1beta1", "Gateway", "gateways");

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct GatewaySpec {
    servers: Vec<Server>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Server {
    hosts: Vec<String>,
}

impl Gateway {
    /// The hosts of all its servers, in order.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.spec.servers.iter().flat_map(|server| &server.hosts).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VirtualService {
    pub metadata: ObjectMeta,
    /// Untyped because all of it is ours: a field that no type of ours knows must count as drift.
    /// It stays text because most VirtualServices are other people's, and a `Value` takes 26 times the memory.
    #[serde(default)]
    spec: Box<RawValue>,
}

impl VirtualService {
    pub fn new(metadata: ObjectMeta, spec: &Value) -> Self {
        let spec = serde_json::value::to_raw_value(spec).expect("a value is JSON");
        Self { metadata, spec }
    }

    /// Fails if it is nested too deeply.
    pub fn spec(&self) -> serde_json::Result<Value> {
        serde_json::from_str(self.spec.get())
    }
}

resource!(
    VirtualService,
    NamespaceResourceScope,
    "networking.istio.io",
    "v1beta1",
    "VirtualService",
    "virtualservices"
);

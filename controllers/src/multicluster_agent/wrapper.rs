//! The five kinds that wrap a template and say which clusters it is for.

use std::borrow::Cow;

use k8s_openapi::NamespaceResourceScope;
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, de::DeserializeOwned};
use serde_json::{Map, Value};
use watchkeep::Key;

use super::item::{Item, Kind};

/// The part of one wrapper kind's template that the agent looks at. The type also names the kind.
pub trait Wrapped: DeserializeOwned + Clone + PartialEq + Send + Sync + 'static {
    const KIND: Kind;
    const PLURAL: &'static str;
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct Project {
    namespaces: Option<Vec<NamespaceTemplate>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct NamespaceTemplate {
    metadata: Option<Named>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Named {
    name: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct WrappedSecret {}

#[derive(Clone, PartialEq, Deserialize)]
pub struct WrappedConfigMap {}

#[derive(Clone, PartialEq, Deserialize)]
pub struct WrappedComponent {}

#[derive(Clone, PartialEq, Deserialize)]
pub struct AppConfig {
    spec: Option<AppSpec>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct AppSpec {
    components: Option<Vec<ComponentEntry>>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ComponentEntry {
    component_name: Option<String>,
}

macro_rules! wrapped {
    ($($kind:ident: $plural:literal,)*) => {$(
        impl Wrapped for $kind {
            const KIND: Kind = Kind::$kind;
            const PLURAL: &'static str = $plural;
        }
    )*};
}

wrapped! {
    Project: "verrazzanoprojects",
    WrappedSecret: "multiclustersecrets",
    WrappedConfigMap: "multiclusterconfigmaps",
    WrappedComponent: "multiclustercomponents",
    AppConfig: "multiclusterapplicationconfigurations",
}

/// It has no `Debug`, as the template may be a Secret's.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(bound = "T: Wrapped")]
pub struct Wrapper<T> {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<Spec<T>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(bound = "T: Wrapped")]
pub struct Spec<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Template<T>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<String>>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Placement {
    #[serde(skip_serializing_if = "Option::is_none")]
    clusters: Option<Vec<Target>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Target {
    name: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Carried whole. If the part that the agent needs is malformed, the wrapper is unreadable.
#[derive(Clone, PartialEq)]
pub struct Template<T> {
    whole: Value,
    inside: T,
}

impl<'de, T: Wrapped> Deserialize<'de> for Template<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let whole = Value::deserialize(deserializer)?;
        // The cause would quote the value.
        let inside = T::deserialize(&whole).map_err(|_| de::Error::custom("malformed template"))?;
        Ok(Self { whole, inside })
    }
}

impl<T> Serialize for Template<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.whole.serialize(serializer)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Vec<ClusterStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub name: String,
    pub state: State,
    pub last_update_time: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum State {
    Succeeded,
    Failed,
    /// `Pending`, or whatever else a controller wrote.
    #[serde(untagged)]
    Other(String),
}

/// Not Kubernetes' own condition: the time may be any text, and there is no reason.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
}

impl<T> Wrapper<T> {
    pub fn is_placed_on(&self, cluster: &str) -> bool {
        let targets = self.spec.iter().flat_map(|spec| &spec.placement).flat_map(|p| &p.clusters);
        targets.flatten().any(|target| target.name == cluster)
    }

    pub fn entry_of(&self, cluster: &str) -> Option<&ClusterStatus> {
        self.status.as_ref()?.clusters.iter().flatten().find(|entry| entry.name == cluster)
    }

    fn inside(&self) -> Option<&T> {
        Some(&self.spec.as_ref()?.template.as_ref()?.inside)
    }
}

impl Wrapper<Project> {
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let templates = self.inside().into_iter().flat_map(|project| &project.namespaces).flatten();
        templates.filter_map(|template| template.metadata.as_ref()?.name.as_deref())
    }
}

impl Wrapper<AppConfig> {
    fn names(&self) -> impl Iterator<Item = (Kind, &str)> {
        let secrets = self.spec.iter().flat_map(|spec| &spec.secrets).flatten();
        let entries = self.inside().into_iter().flat_map(|app| &app.spec);
        let components = entries.flat_map(|spec| &spec.components).flatten();
        let components = components.filter_map(|entry| entry.component_name.as_deref());
        (secrets.map(|name| (Kind::Secret, name.as_str())))
            .chain(components.map(|name| (Kind::Component, name)))
            .filter(|(_, name)| !name.is_empty())
    }

    pub fn uses(&self, item: &Item) -> bool {
        self.names().any(|named| named == (item.kind, item.key.name()))
    }

    /// The Secrets and Components that it names, in its namespace.
    pub fn dependencies(&self) -> impl Iterator<Item = Item> {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        self.names().map(move |(kind, name)| Item { kind, key: Key::new(namespace, name) })
    }
}

impl<T: Wrapped> Resource for Wrapper<T> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::KIND.name().into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "clusters.verrazzano.io".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

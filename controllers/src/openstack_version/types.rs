//! The three kinds. Of a control plane or a node set, only what the gates read is decoded.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kube::core::ObjectMeta;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};
use watchkeep::conditions::Conditions;

use super::{gates::GATES, images::Images, services::SERVICES};
use crate::resource::resource;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    pub metadata: ObjectMeta,
    #[serde(skip_serializing)]
    pub spec: Spec,
    pub status: Status,
}

resource!(
    Version,
    NamespaceResourceScope,
    "core.openstack.org",
    "v1beta1",
    "OpenStackVersion",
    "openstackversions"
);

impl Version {
    pub fn is_updating(&self) -> bool {
        self.status.deployed_version.as_ref().is_some_and(|v| *v != self.spec.target_version)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub target_version: String,
    pub custom_container_images: Images,
}

/// Untyped, as those of other releases are only passed on.
pub type ServiceDefaults = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed_version: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub container_image_version_defaults: BTreeMap<String, Images>,
    #[serde(skip_serializing_if = "Images::is_empty")]
    pub container_images: Images,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub available_service_defaults: BTreeMap<String, ServiceDefaults>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub service_defaults: ServiceDefaults,
}

/// The types of the conditions that are true.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Conditions")]
pub struct TrueConditions(BTreeSet<String>);

impl TrueConditions {
    pub fn has(&self, type_: &str) -> bool {
        self.0.contains(type_)
    }
}

impl From<Conditions> for TrueConditions {
    fn from(all: Conditions) -> Self {
        Self(all.iter().map(|c| &c.type_).filter(|type_| all.is_true(type_)).cloned().collect())
    }
}

/// Leaves out above all the annotations, where `kubectl apply` keeps a copy of the whole spec.
fn lean_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let all = ObjectMeta::deserialize(deserializer)?;
    Ok(ObjectMeta { annotations: None, labels: None, owner_references: None, ..all })
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ControlPlane {
    #[serde(deserialize_with = "lean_metadata")]
    pub metadata: ObjectMeta,
    spec: EnabledSections,
    pub status: ControlPlaneStatus,
}

resource!(
    ControlPlane,
    NamespaceResourceScope,
    "core.openstack.org",
    "v1beta1",
    "OpenStackControlPlane",
    "openstackcontrolplanes"
);

impl ControlPlane {
    pub fn is_enabled(&self, section: &str) -> bool {
        self.spec.0.contains(section)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ControlPlaneStatus {
    pub conditions: TrueConditions,
    pub deployed_version: Option<String>,
    pub container_images: Images,
}

/// Those of the sections that the tables name.
#[derive(Debug, Default)]
struct EnabledSections(BTreeSet<&'static str>);

impl<'de> Deserialize<'de> for EnabledSections {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for EnabledSections {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a control plane's spec")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        #[derive(Deserialize)]
        struct Section {
            enabled: Option<bool>,
        }
        while let Some(name) = map.next_key::<String>()? {
            let named = SERVICES.iter().map(|s| s.section).chain(GATES.iter().map(|g| g.section));
            let Some(name) = named.flatten().find(|section| *section == name) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            if let Some(Section { enabled: Some(true) }) = map.next_value()? {
                self.0.insert(name);
            }
        }
        Ok(self)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSet {
    #[serde(deserialize_with = "lean_metadata")]
    pub metadata: ObjectMeta,
    pub spec: NodeSetSpec,
    pub status: NodeSetStatus,
}

resource!(
    NodeSet,
    NamespaceResourceScope,
    "dataplane.openstack.org",
    "v1beta1",
    "OpenStackDataPlaneNodeSet",
    "openstackdataplanenodesets"
);

impl NodeSet {
    /// Whether its status describes its present spec.
    pub fn is_current(&self) -> bool {
        self.status.observed_generation == self.metadata.generation.unwrap_or(0)
    }

    /// The OVN controller that it runs, if any.
    pub fn ovn_controller(&self) -> Option<&str> {
        self.status.container_images.ovn_controller.as_deref().filter(|image| !image.is_empty())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSetSpec {
    #[serde(rename = "nodes", deserialize_with = "has_entries")]
    pub has_nodes: bool,
}

fn has_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(!BTreeMap::<String, IgnoredAny>::deserialize(deserializer)?.is_empty())
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSetStatus {
    observed_generation: i64,
    pub conditions: TrueConditions,
    pub deployed_version: Option<String>,
    container_images: NodeSetImages,
}

#[derive(Debug, Default, Deserialize)]
struct NodeSetImages {
    #[serde(rename = "OvnControllerImage")]
    ovn_controller: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_bulk_of_a_control_plane_or_node_set_is_not_kept() {
        let object = json!({
            "metadata": {"name": "a", "annotations": {"copy": "bulk"}},
            "spec": {"nova": {"enabled": true, "template": "bulk"}, "secret": "bulk", "nodes": {"bulk": {}}},
            "status": {"conditions": [{"type": "Ready", "status": "True", "message": "bulk"}], "tls": "bulk"},
        });
        let plane = ControlPlane::deserialize(&object).unwrap();
        let set = NodeSet::deserialize(&object).unwrap();
        assert!(plane.is_enabled("nova") && !plane.is_enabled("ovn") && set.spec.has_nodes);
        assert!(!format!("{plane:?} {set:?}").contains("bulk"));
    }
}

//! Proof that a contender holds what was loaded. `go/checksum.go` sums the same fields in the same order.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, Pod},
};
use kube::core::{ObjectMeta, PartialObjectMeta};
use serde::{Deserialize, Serialize};

use crate::data::app::App;

/// Sums of hashes, so that order does not matter. A part that a type does not model stays 0.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Checksum {
    pub objects: usize,
    pub metadata: u64,
    /// A Pod's node and phase, an App's status, or a child's owner.
    pub state: u64,
    pub content: u64,
}

impl Checksum {
    pub fn plus(self, other: Self) -> Self {
        Self {
            objects: self.objects + other.objects,
            metadata: self.metadata.wrapping_add(other.metadata),
            state: self.state.wrapping_add(other.state),
            content: self.content.wrapping_add(other.content),
        }
    }
}

impl std::iter::Sum for Checksum {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::plus)
    }
}

pub trait Summed {
    fn checksum(&self) -> Checksum;
}

/// 64-bit FNV-1a, which is short enough to be the same in both languages.
#[derive(Clone, Copy)]
struct Digest(u64);

const EMPTY: Digest = Digest(0xcbf2_9ce4_8422_2325);

impl Digest {
    fn text(self, text: &str) -> Self {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(step(text.bytes().fold(self.0, step), 0xff))
    }

    /// Go cannot tell an absent text from an empty one.
    fn optional(self, text: Option<&String>) -> Self {
        self.text(text.map_or("", String::as_str))
    }

    fn number(self, number: i32) -> Self {
        self.text(&number.to_string())
    }

    fn container(self, container: &Container) -> Self {
        let named = self.text(&container.name).optional(container.image.as_ref());
        let variables = container.env.iter().flatten();
        variables.fold(named, |sum, one| sum.text(&one.name).optional(one.value.as_ref()))
    }
}

fn entries(map: Option<&BTreeMap<String, String>>) -> u64 {
    let digests = map.into_iter().flatten().map(|(key, value)| EMPTY.text(key).text(value).0);
    digests.fold(0, u64::wrapping_add)
}

fn owners(metadata: &ObjectMeta) -> u64 {
    let owners = metadata.owner_references.iter().flatten();
    owners.fold(EMPTY, |sum, owner| sum.text(&owner.kind).text(&owner.name)).0
}

impl Summed for ObjectMeta {
    fn checksum(&self) -> Checksum {
        let name = EMPTY.optional(self.name.as_ref()).0;
        // Only watchkeep's children have this label.
        let ours = self.labels.as_ref().and_then(|all| all.get_key_value("watchkeep/child-of"));
        let ours = ours.map(|(name, value)| [(name.clone(), value.clone())].into());
        let labels = entries(self.labels.as_ref()).wrapping_sub(entries(ours.as_ref()));
        let metadata = name.wrapping_add(labels);
        Checksum { objects: 1, metadata, ..Checksum::default() }
    }
}

impl Summed for PartialObjectMeta<Pod> {
    fn checksum(&self) -> Checksum {
        self.metadata.checksum()
    }
}

/// What a controller that only follows where Pods run would model.
#[derive(Clone, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
pub struct SlimPod {
    metadata: ObjectMeta,
    spec: SlimSpec,
    status: SlimStatus,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimSpec {
    node_name: Option<String>,
}

#[derive(Clone, Deserialize)]
struct SlimStatus {
    phase: Option<String>,
}

impl Summed for SlimPod {
    fn checksum(&self) -> Checksum {
        let node = EMPTY.optional(self.spec.node_name.as_ref());
        Checksum { state: node.optional(self.status.phase.as_ref()).0, ..self.metadata.checksum() }
    }
}

impl Summed for Pod {
    fn checksum(&self) -> Checksum {
        let (spec, status) = (self.spec.as_ref(), self.status.as_ref());
        let node = EMPTY.optional(spec.and_then(|spec| spec.node_name.as_ref()));
        let state = node.optional(status.and_then(|status| status.phase.as_ref())).0;
        let mut content =
            spec.iter().flat_map(|spec| &spec.containers).fold(EMPTY, Digest::container);
        for container in status.iter().flat_map(|status| &status.container_statuses).flatten() {
            content =
                content.optional(container.container_id.as_ref()).number(container.restart_count);
        }
        Checksum { state, content: content.0, ..self.metadata.checksum() }
    }
}

impl Summed for App {
    fn checksum(&self) -> Checksum {
        let mut content = EMPTY.text(&self.spec.image).number(self.spec.replicas);
        for variable in &self.spec.env {
            content = content.text(&variable.name).text(&variable.value);
        }
        for route in &self.spec.routes {
            content = content.text(&route.host).text(&route.path).number(route.port);
        }
        let status = self.status.as_ref();
        let mut state = EMPTY.optional(status.map(|status| &status.revision));
        for condition in status.iter().flat_map(|status| status.common.conditions.iter()) {
            state = state.text(&condition.type_).optional(condition.message.as_ref());
        }
        Checksum {
            state: state.0,
            content: content.0.wrapping_add(entries(Some(&self.spec.settings))),
            ..self.metadata.checksum()
        }
    }
}

impl Summed for ConfigMap {
    fn checksum(&self) -> Checksum {
        let (state, content) = (owners(&self.metadata), entries(self.data.as_ref()));
        Checksum { state, content, ..self.metadata.checksum() }
    }
}

impl Summed for Deployment {
    fn checksum(&self) -> Checksum {
        let spec = self.spec.as_ref();
        let pod = spec.and_then(|spec| spec.template.spec.as_ref());
        let containers = pod.iter().flat_map(|pod| &pod.containers).fold(EMPTY, Digest::container);
        let content = containers.number(spec.and_then(|spec| spec.replicas).unwrap_or_default()).0;
        Checksum { state: owners(&self.metadata), content, ..self.metadata.checksum() }
    }
}

//! Proof that a contender holds what was loaded.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::Pod;
use kube::core::{ObjectMeta, PartialObjectMeta};
use serde::{Deserialize, Serialize};

/// Sums of hashes, so that order does not matter. A part that a type does not model stays 0.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Checksum {
    pub objects: usize,
    pub metadata: u64,
    pub placement: u64,
    pub containers: u64,
}

impl Checksum {
    pub fn plus(self, other: Self) -> Self {
        Self {
            objects: self.objects + other.objects,
            metadata: self.metadata.wrapping_add(other.metadata),
            placement: self.placement.wrapping_add(other.placement),
            containers: self.containers.wrapping_add(other.containers),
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

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Summed for ObjectMeta {
    fn checksum(&self) -> Checksum {
        Checksum { objects: 1, metadata: hash((&self.name, &self.labels)), ..Checksum::default() }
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
        let placement = hash((self.spec.node_name.as_ref(), self.status.phase.as_ref()));
        Checksum { placement, ..self.metadata.checksum() }
    }
}

impl Summed for Pod {
    fn checksum(&self) -> Checksum {
        let (spec, status) = (self.spec.as_ref(), self.status.as_ref());
        let node = spec.and_then(|spec| spec.node_name.as_ref());
        let placement = hash((node, status.and_then(|status| status.phase.as_ref())));
        let mut hasher = DefaultHasher::new();
        for container in spec.iter().flat_map(|spec| &spec.containers) {
            (&container.name, &container.image).hash(&mut hasher);
            for variable in container.env.iter().flatten() {
                (&variable.name, &variable.value).hash(&mut hasher);
            }
        }
        for container in status.iter().flat_map(|status| &status.container_statuses).flatten() {
            (&container.container_id, container.restart_count).hash(&mut hasher);
        }
        Checksum { placement, containers: hasher.finish(), ..self.metadata.checksum() }
    }
}

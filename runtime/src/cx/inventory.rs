//! Which kinds an owner has children of, and the order in which kinds are applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kube::core::{ApiResource, DynamicObject};
use watchkeep_informer::Informer;

/// By an owner's UID, the kinds of its children.
pub(super) type KindsByOwner = BTreeMap<String, BTreeSet<GroupKind>>;

/// What a sync knows of one owner's children by manifest, in one cluster.
#[derive(Default)]
pub(super) struct Inventory {
    /// The kinds in the owner's annotation, once this sync has read or written that on the server.
    pub recorded: Option<BTreeSet<GroupKind>>,
    /// The kinds that this sync has applied, with their watches.
    pub applied: BTreeMap<GroupKind, Informer<DynamicObject>>,
}

/// A kind in whichever version. It prints as `Kind.group`, or as `Kind` in the core group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKind {
    pub group: String,
    pub kind: String,
}

/// Kinds are applied in this order, and deleted in reverse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// CRDs and Namespaces, which other objects cannot exist without.
    Definitions,
    /// What must be in force before the objects that it governs or that name it are created.
    Policies,
    /// What Pods need when they start.
    Configuration,
    BuiltIn,
    /// Their finalizers need the workloads of their controllers.
    Custom,
    /// A webhook would refuse the other objects while its own Pods are missing.
    Admission,
}

impl GroupKind {
    pub fn of(resource: &ApiResource) -> Self {
        Self { group: resource.group.clone(), kind: resource.kind.clone() }
    }

    pub fn parse_all(list: &str) -> BTreeSet<Self> {
        let parse = |text: &str| {
            let (kind, group) = text.split_once('.').unwrap_or((text, ""));
            Self { group: group.into(), kind: kind.into() }
        };
        list.split(',').filter(|text| !text.is_empty()).map(parse).collect()
    }

    pub fn print_all(all: &BTreeSet<Self>) -> String {
        Vec::from_iter(all.iter().map(Self::to_string)).join(",")
    }

    pub fn stage(&self) -> Stage {
        match (&*self.group, &*self.kind) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => Stage::Definitions,
            ("", "LimitRange" | "ResourceQuota" | "ServiceAccount")
            | ("rbac.authorization.k8s.io", "ClusterRole" | "Role")
            | ("networking.k8s.io", "IngressClass" | "NetworkPolicy")
            | ("node.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io", _) => Stage::Policies,
            ("", "Pod" | "ReplicationController") => Stage::BuiltIn,
            ("" | "rbac.authorization.k8s.io", _) => Stage::Configuration,
            ("admissionregistration.k8s.io", _) => Stage::Admission,
            ("apiregistration.k8s.io" | "networking.k8s.io", _) => Stage::BuiltIn,
            (group, _) if group.contains('.') => Stage::Custom,
            _ => Stage::BuiltIn,
        }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.group {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

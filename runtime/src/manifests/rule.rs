//! RBAC rules, spelt from the same types that a controller reads and writes.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{
    Resource,
    core::{ApiResource, DynamicObject},
};
use watchkeep_client::{Kind, Query};

/// An RBAC verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is RBAC's verb of that name")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    Approve,
    Bind,
    Escalate,
    Impersonate,
    Sign,
    Use,
}

/// Verbs on one resource.
///
/// By default it holds wherever the program works: in the whole cluster, or in the namespaces of `--namespace`.
///
/// ```
/// use k8s_openapi::api::core::v1::{Pod, Secret};
/// use watchkeep::manifests::{Rule, Verb};
///
/// let rules = [
///     Rule::on::<Secret>(&[Verb::Get]).named("registry").in_namespace("shop"),
///     Rule::on_subresource::<Pod>("eviction", &[Verb::Create]),
/// ];
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(super) target: Target,
    pub(super) verbs: BTreeSet<Verb>,
    pub(super) reach: Reach,
}

#[derive(Clone, Debug)]
pub(super) enum Reach {
    /// The namespaces of `--namespace`, or else the whole cluster.
    Watched,
    Cluster,
    Namespace(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Objects { group: String, resource: String, name: Option<String> },
    Url(String),
}

impl Rule {
    /// On the objects of `K`.
    pub fn on<K: Resource<DynamicType = ()>>(verbs: &[Verb]) -> Self {
        Self::on_kind(&Kind::of::<K>(&()), verbs)
    }

    /// On their status subresource.
    pub fn on_status<K: Resource<DynamicType = ()>>(verbs: &[Verb]) -> Self {
        Self::on_subresource::<K>("status", verbs)
    }

    /// On another subresource, such as `scale`.
    pub fn on_subresource<K: Resource<DynamicType = ()>>(
        subresource: &str,
        verbs: &[Verb],
    ) -> Self {
        Self::on::<K>(verbs).subresource(subresource)
    }

    /// On a kind that has no Rust type. If it is cluster-scoped, add [`cluster_wide`](Self::cluster_wide).
    pub fn on_dynamic(resource: &ApiResource, verbs: &[Verb]) -> Self {
        Self::on_kind(&Kind::of::<DynamicObject>(resource), verbs)
    }

    /// On every kind, as for children whose kinds are known only from their manifests.
    pub fn on_any_kind(verbs: &[Verb]) -> Self {
        Self { reach: Reach::Watched, ..Self::on_resource("*", "*", verbs) }
    }

    /// To act [as any user](crate::Cx::as_user), or as the one that is [`named`](Self::named).
    pub fn impersonate_users() -> Self {
        Self::on_resource("", "users", &[Verb::Impersonate])
    }

    /// To give such a user any group, even `system:masters`, or the one that is [`named`](Self::named).
    pub fn impersonate_groups() -> Self {
        Self::on_resource("", "groups", &[Verb::Impersonate])
    }

    fn on_resource(group: &str, resource: &str, verbs: &[Verb]) -> Self {
        let target = Target::Objects { group: group.into(), resource: resource.into(), name: None };
        Self { target, verbs: verbs.iter().copied().collect(), reach: Reach::Cluster }
    }

    /// To read a path that is no resource, such as `/version`.
    pub fn get_url(path: &str) -> Self {
        Self { target: Target::Url(path.into()), verbs: [Verb::Get].into(), reach: Reach::Cluster }
    }

    /// Only on the object with this name. A plain create cannot be limited so, but one by server-side apply can.
    pub fn named(mut self, object: &str) -> Self {
        if let Target::Objects { name, .. } = &mut self.target {
            *name = Some(object.into());
        }
        self
    }

    /// Only in this namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { reach: Reach::Namespace(namespace.into()), ..self }
    }

    /// In the whole cluster, whatever `--namespace` says.
    pub fn cluster_wide(self) -> Self {
        Self { reach: Reach::Cluster, ..self }
    }

    pub(crate) fn on_kind(kind: &Kind, verbs: &[Verb]) -> Self {
        let reach = if kind.is_cluster_scoped() { Reach::Cluster } else { Reach::Watched };
        Self { reach, ..Self::on_resource(&kind.resource.group, &kind.resource.plural, verbs) }
    }

    /// On the objects that a watch covers.
    pub(crate) fn on_watched(kind: &Kind, query: &Query, verbs: &[Verb]) -> Self {
        let rule = query.only_name().into_iter().fold(Self::on_kind(kind, verbs), Self::named);
        let rule = if query.is_cluster_wide() { rule.cluster_wide() } else { rule };
        query.only_namespace().into_iter().fold(rule, Self::in_namespace)
    }

    pub(crate) fn subresource(mut self, subresource: &str) -> Self {
        if let Target::Objects { resource, .. } = &mut self.target {
            *resource = format!("{resource}/{subresource}");
        }
        self
    }

    /// Takes away the verbs that `other` has on the same resource.
    pub(crate) fn without(mut self, other: &Self) -> Self {
        if self.target == other.target {
            self.verbs = &self.verbs - &other.verbs;
        }
        self
    }

    /// Where Events about its objects go, if the rule has a place of its own.
    pub(crate) fn namespace_of_events(&self) -> Option<&str> {
        match (&self.target, &self.reach) {
            (Target::Objects { .. }, Reach::Cluster) => Some("default"),
            (_, Reach::Namespace(namespace)) => Some(namespace),
            _ => None,
        }
    }
}

impl Target {
    pub(super) fn policy(self, verbs: BTreeSet<Verb>) -> PolicyRule {
        let verbs = verbs.iter().map(|verb| format!("{verb:?}").to_lowercase()).collect();
        let rule = PolicyRule { verbs, ..PolicyRule::default() };
        match self {
            Self::Url(path) => PolicyRule { non_resource_urls: Some(vec![path]), ..rule },
            Self::Objects { group, resource, name } => PolicyRule {
                api_groups: Some(vec![group]),
                resources: Some(vec![resource]),
                resource_names: name.map(|name| vec![name]),
                ..rule
            },
        }
    }
}

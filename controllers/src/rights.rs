//! RBAC rules, spelt from the same types that the controllers read and write.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Event, rbac::v1::PolicyRule};
use kube::Resource;

/// Rules, and where they must hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Role {
    /// Where they must hold.
    pub reach: Reach,
    /// The rules.
    pub rules: Vec<PolicyRule>,
}

/// Where a [`Role`] must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// All over the cluster that the process runs against.
    Cluster,
    /// In one namespace of that cluster.
    Namespace(String),
    /// In one namespace of the admin cluster.
    AdminNamespace(String),
    /// In each namespace of the admin cluster that the controller serves.
    EachAdminNamespace,
}

impl Reach {
    /// The namespace, if it is one in particular.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Namespace(namespace) | Self::AdminNamespace(namespace) => Some(namespace),
            Self::Cluster | Self::EachAdminNamespace => None,
        }
    }

    /// Whether it is on the admin cluster, not the one that the process runs against.
    pub fn is_on_admin(&self) -> bool {
        match self {
            Self::AdminNamespace(_) | Self::EachAdminNamespace => true,
            Self::Cluster | Self::Namespace(_) => false,
        }
    }
}

impl Role {
    pub(crate) fn new(reach: Reach, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { reach, rules: rules.into_iter().map(|rule| rule.0).collect() }
    }

    /// What leader election needs in the Lease's namespace.
    pub fn leader_election(namespace: &str) -> Self {
        use Verb::{Create, Get, Update};
        let rules = [Rule::on::<Lease>(&[Get, Create, Update]), Rule::on::<Event>(&[Create])];
        Self::new(Reach::Namespace(namespace.into()), rules)
    }
}

/// An RBAC verb.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

/// Verbs on one resource.
#[derive(Debug)]
pub(crate) struct Rule(PolicyRule);

impl Rule {
    /// On the objects of `K`.
    pub fn on<K: Resource<DynamicType = ()>>(verbs: &[Verb]) -> Self {
        Self::on_resource::<K>(K::plural(&()).into(), verbs)
    }

    /// On their status subresource.
    pub fn on_status<K: Resource<DynamicType = ()>>(verbs: &[Verb]) -> Self {
        Self::on_resource::<K>(format!("{}/status", K::plural(&())), verbs)
    }

    /// To read a path that is no resource.
    pub fn get_url(path: &str) -> Self {
        let non_resource_urls = Some(vec![path.into()]);
        Self(PolicyRule { non_resource_urls, verbs: spell(&[Verb::Get]), ..PolicyRule::default() })
    }

    /// Only on the object with this name.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self(PolicyRule { resource_names: Some(vec![name.into()]), ..self.0 })
    }

    fn on_resource<K: Resource<DynamicType = ()>>(resource: String, verbs: &[Verb]) -> Self {
        Self(PolicyRule {
            api_groups: Some(vec![K::group(&()).into()]),
            resources: Some(vec![resource]),
            verbs: spell(verbs),
            ..PolicyRule::default()
        })
    }
}

fn spell(verbs: &[Verb]) -> Vec<String> {
    let name = |verb: &Verb| match verb {
        Verb::Get => "get",
        Verb::List => "list",
        Verb::Watch => "watch",
        Verb::Create => "create",
        Verb::Update => "update",
        Verb::Patch => "patch",
        Verb::Delete => "delete",
    };
    verbs.iter().map(name).map(Into::into).collect()
}

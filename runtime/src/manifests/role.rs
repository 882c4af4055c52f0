//! Rules gathered by where they hold, and their manifests.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use watchkeep_client::Key;

use super::{Rule, to_yaml, without_nulls};

const GROUP: &str = "rbac.authorization.k8s.io";

/// Rules, and where they must hold.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Role {
    /// Where they must hold.
    pub reach: Reach,
    /// The rules.
    pub rules: Vec<PolicyRule>,
}

/// Where a [`Role`] must hold. The admin cluster is a second one, to which a program [connects](crate::Connector).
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
    /// One role for each place that `rules` name, for a program that is confined to `namespaces`, or to none.
    pub fn gather(rules: impl IntoIterator<Item = Rule>, namespaces: &[String]) -> Vec<Self> {
        let usual = match namespaces {
            [] => vec![Reach::Cluster],
            _ => namespaces.iter().cloned().map(Reach::Namespace).collect(),
        };
        let mut places = Vec::<(Reach, Vec<Rule>)>::new();
        for rule in rules.into_iter().filter(|rule| !rule.verbs.is_empty()) {
            for reach in rule.reach.as_ref().map_or(&*usual, std::slice::from_ref) {
                let Some((_, rules)) = places.iter_mut().find(|(place, _)| place == reach) else {
                    places.push((reach.clone(), vec![rule.clone()]));
                    continue;
                };
                match rules.iter_mut().find(|other| other.target == rule.target) {
                    Some(other) => other.verbs.extend(&rule.verbs),
                    None => rules.push(rule.clone()),
                }
            }
        }
        let role = |(reach, rules): (_, Vec<_>)| Self {
            reach,
            rules: rules.into_iter().map(Rule::into_policy).collect(),
        };
        places.into_iter().map(role).collect()
    }

    /// What leader election needs in the Lease's namespace.
    pub fn leader_election(namespace: &str) -> Self {
        Self::gather(Rule::for_leader_election(namespace), &[]).remove(0)
    }

    /// A Role or ClusterRole of this name and, if a ServiceAccount is given, a binding to it.
    pub fn to_yaml(&self, name: &str, account: Option<&Key>) -> String {
        to_yaml(&self.manifests(name, account))
    }

    pub(crate) fn manifests(&self, name: &str, account: Option<&Key>) -> Vec<Value> {
        let (api_version, namespace) = (format!("{GROUP}/v1"), self.reach.namespace());
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let metadata = json!({"name": name, "namespace": namespace});
        let role = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": self.rules});
        let binding = account.map(|account| {
            json!({
                "apiVersion": api_version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account.name(), "namespace": account.namespace()}],
            })
        });
        [role].into_iter().chain(binding).map(without_nulls).collect()
    }
}

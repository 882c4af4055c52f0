//! Rules gathered by where they hold, and their manifests.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use watchkeep_client::Key;

use super::{
    rule::{Reach, Rule, Target},
    yaml::{to_yaml, without_nulls},
};

const GROUP: &str = "rbac.authorization.k8s.io";

/// The rules that must hold in one place. Made by [`Manager::roles`](crate::Manager::roles).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Role {
    /// Where they must hold. `None` is the whole cluster.
    pub namespace: Option<String>,
    /// The rules, sorted by API group and resource.
    pub rules: Vec<PolicyRule>,
}

impl Role {
    /// One role for each place that `rules` name, for a program that is confined to the `watched` namespaces, or to none.
    pub(crate) fn gather(rules: impl IntoIterator<Item = Rule>, watched: &[String]) -> Vec<Self> {
        let mut places = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
        for rule in rules.into_iter().filter(|rule| !rule.verbs.is_empty()) {
            let namespaces = match rule.reach {
                Reach::Namespace(namespace) => vec![Some(namespace)],
                Reach::Watched if !watched.is_empty() => {
                    watched.iter().cloned().map(Some).collect()
                }
                Reach::Watched | Reach::Cluster => vec![None],
            };
            for namespace in namespaces {
                let targets = places.entry(namespace).or_default();
                targets.entry(rule.target.clone()).or_default().extend(rule.verbs.clone());
            }
        }
        let role = |(namespace, targets): (_, BTreeMap<Target, _>)| Self {
            namespace,
            rules: targets.into_iter().map(|(target, verbs)| target.policy(verbs)).collect(),
        };
        places.into_iter().map(role).collect()
    }

    /// A Role or ClusterRole of this name and, if a ServiceAccount is given, a binding to it.
    pub fn to_yaml(&self, name: &str, account: Option<&Key>) -> String {
        to_yaml(&self.manifests(name, account))
    }

    pub(crate) fn manifests(&self, name: &str, account: Option<&Key>) -> Vec<Value> {
        let (api_version, namespace) = (format!("{GROUP}/v1"), &self.namespace);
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

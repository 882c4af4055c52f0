//! `watchkeep crds` and `watchkeep rbac`.

use k8s_openapi::api::rbac::v1::{
    self as api, ClusterRole, ClusterRoleBinding, RoleBinding, RoleRef, Subject,
};
use kube::core::ObjectMeta;
use serde::Serialize;
use watchkeep_controllers::{
    CONTROLLERS, Definition,
    rights::{Reach, Role},
};

use crate::{
    Failure,
    cli::{Rbac, distinct},
};

const BETWEEN_DOCUMENTS: &str = "---\n";

pub fn crds(controllers: &[&Definition]) -> String {
    let chosen = distinct(if controllers.is_empty() { CONTROLLERS } else { controllers });
    Vec::from_iter(chosen.map(|controller| controller.crds)).join(BETWEEN_DOCUMENTS)
}

pub fn rbac(rbac: &Rbac) -> Result<String, Failure> {
    let own = distinct(&rbac.controllers).flat_map(|controller| {
        let named = |role| (format!("watchkeep-{}", controller.name), role);
        controller.roles(&rbac.flags).into_iter().map(named)
    });
    // Named for the account, so that two Deployments in a namespace do not overwrite each other's binding.
    let election = format!("{}-leader-election", rbac.service_account);
    let election = (election, Role::leader_election(&rbac.namespace));
    let mut documents = Vec::new();
    for (name, role) in own.chain(rbac.leader_elect.then_some(election)) {
        if role.reach.is_on_admin() == rbac.admin {
            documents.extend(render(&name, role, rbac)?);
        }
    }
    if documents.is_empty() {
        return Err(Failure::usage("--admin: none of these controllers uses an admin cluster"));
    }
    Ok(documents.join(BETWEEN_DOCUMENTS))
}

/// The role and, on the local cluster, its binding.
fn render(name: &str, role: Role, rbac: &Rbac) -> Result<Vec<String>, Failure> {
    let suffix = if role.reach == Reach::EachAdminNamespace { "-project" } else { "" };
    let (name, namespace) = (format!("{name}{suffix}"), role.reach.namespace().map(String::from));
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let role_ref = RoleRef {
        api_group: "rbac.authorization.k8s.io".to_owned(),
        kind: kind.into(),
        name: name.clone(),
    };
    let subjects = Some(vec![Subject {
        kind: "ServiceAccount".into(),
        name: rbac.service_account.clone(),
        namespace: Some(rbac.namespace.clone()),
        api_group: None,
    }]);
    let metadata = ObjectMeta { name: Some(name), namespace, ..ObjectMeta::default() };
    let rules = Some(role.rules);
    let both = match metadata.namespace {
        Some(_) => [
            yaml(&api::Role { metadata: metadata.clone(), rules }),
            yaml(&RoleBinding { metadata, role_ref, subjects }),
        ],
        None => [
            yaml(&ClusterRole { metadata: metadata.clone(), rules, aggregation_rule: None }),
            yaml(&ClusterRoleBinding { metadata, role_ref, subjects }),
        ],
    };
    both.into_iter().take(if rbac.admin { 1 } else { 2 }).collect()
}

fn yaml(object: &impl Serialize) -> Result<String, Failure> {
    serde_saphyr::to_string(object).map_err(Failure::other)
}

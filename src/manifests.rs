//! `watchkeep crds` and `watchkeep rbac`. Like `manifests`, they ask a manager that has no cluster.

use watchkeep::{Key, Manager, Settings, manifests::Role};
use watchkeep_controllers::{
    CONTROLLERS, Definition, Flags, MULTICLUSTER_AGENT, multicluster_agent,
};

use crate::{
    cli::{DEFAULT_NAMESPACE, Rbac, distinct},
    failure::Failure,
};

const BETWEEN_DOCUMENTS: &str = "---\n";

fn offline(configure: impl FnOnce(&mut Settings)) -> Result<Manager, Failure> {
    let mut settings = Settings::default();
    configure(&mut settings);
    Manager::builder(settings).build_offline().map_err(Failure::usage)
}

pub fn crds(controllers: &[&Definition]) -> Result<String, Failure> {
    let mut manager = offline(|_| {})?;
    for controller in distinct(if controllers.is_empty() { CONTROLLERS } else { controllers }) {
        controller.add_crds_to(&mut manager);
    }
    manager.crd_manifests().map_err(Failure::other)
}

/// The roles of one controller, without those of the process that runs it.
pub fn roles(controller: &Definition, flags: &Flags) -> Result<Vec<Role>, Failure> {
    let mut manager = offline(|_| {})?;
    controller.add_to(&mut manager, flags).map_err(Failure::usage)?;
    manager.roles(DEFAULT_NAMESPACE).map_err(Failure::other)
}

/// The agent's roles on the admin cluster. The one without a namespace is bound in each namespace of a project.
pub fn admin_roles() -> Result<Vec<Role>, Failure> {
    let mut manager = offline(|_| {})?;
    manager.needs(multicluster_agent::admin_rules());
    manager.roles(DEFAULT_NAMESPACE).map_err(Failure::other)
}

pub fn rbac(rbac: &Rbac) -> Result<String, Failure> {
    let documents = if rbac.admin { admin_documents(rbac)? } else { local_documents(rbac)? };
    Ok(documents.join(BETWEEN_DOCUMENTS))
}

fn local_documents(rbac: &Rbac) -> Result<Vec<String>, Failure> {
    let Rbac { namespace, service_account, .. } = rbac;
    let mut named = Vec::new();
    for controller in distinct(&rbac.controllers) {
        named.push((format!("watchkeep-{}", controller.name), roles(controller, &rbac.flags)?));
    }
    let election = offline(|settings| {
        settings.leader_elect = rbac.leader_elect || rbac.partitions.is_some();
        settings.partitions = rbac.partitions;
    })?;
    let metrics = offline(|settings| settings.metrics_secure = rbac.metrics_secure)?;
    // These are named for the account, so that two Deployments in a namespace do not overwrite each other's binding.
    for (purpose, manager) in [("leader-election", election), ("metrics-auth", metrics)] {
        let roles = manager.roles(namespace).map_err(Failure::other)?;
        named.push((format!("{service_account}-{purpose}"), roles));
    }

    let (account, mut documents) = (Key::new(namespace, service_account), Vec::new());
    for (name, roles) in named {
        for role in roles {
            // A role outside the install's namespace is named for that, so that a second install does not overwrite it.
            let is_plain =
                namespace == DEFAULT_NAMESPACE || role.namespace.as_ref() == Some(namespace);
            let name = if is_plain { name.clone() } else { format!("{name}.{namespace}") };
            documents.push(role.to_yaml(&name, Some(&account)));
        }
    }
    Ok(documents)
}

fn admin_documents(rbac: &Rbac) -> Result<Vec<String>, Failure> {
    let agent = MULTICLUSTER_AGENT.name;
    if rbac.controllers.iter().all(|controller| controller.name != agent) {
        return Err(Failure::usage("--admin: none of these controllers uses an admin cluster"));
    }
    let document = |role: &Role| {
        let suffix = if role.namespace.is_none() { "-project" } else { "" };
        role.to_yaml(&format!("watchkeep-{agent}{suffix}"), None)
    };
    Ok(admin_roles()?.iter().map(document).collect())
}

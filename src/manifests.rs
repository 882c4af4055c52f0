//! `watchkeep crds` and `watchkeep rbac`.

use watchkeep::{
    Key,
    manifests::{Reach, Role, Rule},
};
use watchkeep_controllers::{CONTROLLERS, Definition};

use crate::{
    Failure,
    cli::{DEFAULT_NAMESPACE, Rbac, distinct},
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
    let mut election = Rule::for_leader_election(&rbac.namespace);
    election.extend(rbac.partitions.iter().flat_map(|_| Rule::for_partitions(&rbac.namespace)));
    // Named for the account, so that two Deployments in a namespace do not overwrite each other's binding.
    let of_process = [
        (rbac.leader_elect || rbac.partitions.is_some(), "leader-election", election),
        (rbac.metrics_secure, "metrics-auth", Rule::for_secure_metrics()),
    ];
    let of_process =
        of_process.into_iter().filter(|(wanted, ..)| *wanted).flat_map(|(_, purpose, rules)| {
            Role::gather(rules, &[])
                .into_iter()
                .map(move |role| (format!("{}-{purpose}", rbac.service_account), role))
        });
    let account = (!rbac.admin).then(|| Key::new(&rbac.namespace, &rbac.service_account));
    let roles = own.chain(of_process).filter(|(_, role)| role.reach.is_on_admin() == rbac.admin);
    let documents =
        Vec::from_iter(roles.map(|(name, role)| {
            role.to_yaml(&(name + &suffix(&role.reach, rbac)), account.as_ref())
        }));
    if documents.is_empty() {
        return Err(Failure::usage("--admin: none of these controllers uses an admin cluster"));
    }
    Ok(documents.join(BETWEEN_DOCUMENTS))
}

/// A role outside the install's namespace is named for that, so that a second install does not overwrite it.
fn suffix(reach: &Reach, Rbac { namespace, .. }: &Rbac) -> String {
    if *reach == Reach::EachAdminNamespace {
        return "-project".into();
    }
    let is_plain = reach.is_on_admin()
        || namespace == DEFAULT_NAMESPACE
        || reach.namespace() == Some(namespace);
    if is_plain { String::new() } else { format!(".{namespace}") }
}

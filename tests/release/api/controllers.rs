//! Every public item of `watchkeep-controllers`.

use std::{fmt::Debug, fmt::Display, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::{Args, FromArgMatches};
use k8s_openapi::api::rbac::v1::PolicyRule;
use watchkeep::{Manager, Versions};
use watchkeep_controllers::{BadSetting, Definition, rights::Reach, rights::Role};

const CONTROLLERS: &[&Definition] = watchkeep_controllers::CONTROLLERS;
mod bad_setting {
    use super::*;

    fn implements(it: BadSetting) -> impl Debug + Display + Send + Sync + Unpin {
        it
    }
    fn implements_2(it: BadSetting) -> impl std::error::Error {
        it
    }
}

mod definition {
    use super::*;

    fn public_fields(it: Definition) {
        let _: *const &'static str = &raw const it.name;
        let _: *const &'static str = &raw const it.crds;
        let _: *const bool = &raw const it.shardable;
    }
    fn roles(it: &Definition, flags: &watchkeep_controllers::Flags) -> Vec<Role> {
        Definition::roles(it, flags)
    }
    fn add_to(
        it: &Definition,
        manager: &mut Manager,
        flags: &watchkeep_controllers::Flags,
    ) -> std::result::Result<(), BadSetting> {
        Definition::add_to(it, manager, flags)
    }
    fn implements(it: Definition) -> impl Debug + Send + Sync + Unpin {
        it
    }
}

mod flags {
    use super::*;

    fn public_fields(it: watchkeep_controllers::Flags) {
        let _: *const watchkeep_controllers::cluster_operator::Flags =
            &raw const it.cluster_operator;
        let _: *const watchkeep_controllers::watcher::Flags = &raw const it.watcher;
        let _: *const watchkeep_controllers::multicluster_agent::Flags =
            &raw const it.multicluster_agent;
    }
    fn implements(
        it: watchkeep_controllers::Flags,
    ) -> impl Args + Clone + Debug + Default + FromArgMatches {
        it
    }
    fn implements_2(it: watchkeep_controllers::Flags) -> impl Send + Sync + Unpin {
        it
    }
}

const CLUSTER_OPERATOR_DEFINITION: Definition = watchkeep_controllers::cluster_operator::DEFINITION;
const CLUSTER_OPERATOR_OPERAND: &str = watchkeep_controllers::cluster_operator::OPERAND;
fn cluster_operator_add(
    manager: &mut Manager,
    flags: &watchkeep_controllers::cluster_operator::Flags,
    versions: Versions,
) {
    watchkeep_controllers::cluster_operator::add(manager, flags, versions)
}
mod cluster_operator_flags {
    use super::*;

    fn public_fields(it: watchkeep_controllers::cluster_operator::Flags) {
        let _: *const Option<PathBuf> = &raw const it.release_version_file;
        let _: *const Duration = &raw const it.cluster_operator_resync;
        let _: *const String = &raw const it.cluster_operator_name;
        let _: *const String = &raw const it.cluster_operator_namespace;
        let _: *const String = &raw const it.cluster_operator_title;
    }
    fn implements(
        it: watchkeep_controllers::cluster_operator::Flags,
    ) -> impl Args + Clone + Debug + Default + FromArgMatches {
        it
    }
    fn implements_2(
        it: watchkeep_controllers::cluster_operator::Flags,
    ) -> impl Send + Sync + Unpin {
        it
    }
}

const KLUSTERLET_DEFINITION: Definition = watchkeep_controllers::klusterlet::DEFINITION;
const MULTICLUSTER_AGENT_DEFINITION: Definition =
    watchkeep_controllers::multicluster_agent::DEFINITION;
mod multicluster_agent_flags {
    use super::*;

    fn public_fields(it: watchkeep_controllers::multicluster_agent::Flags) {
        let _: *const Duration = &raw const it.agent_resync;
        let _: *const Duration = &raw const it.agent_heartbeat;
    }
    fn implements(
        it: watchkeep_controllers::multicluster_agent::Flags,
    ) -> impl Args + Clone + Debug + Default + FromArgMatches {
        it
    }
    fn implements_2(
        it: watchkeep_controllers::multicluster_agent::Flags,
    ) -> impl Send + Sync + Unpin {
        it
    }
}

const OPENSTACK_VERSION_DEFINITION: Definition =
    watchkeep_controllers::openstack_version::DEFINITION;
mod rights_reach {
    use super::*;

    fn variants(it: Reach) -> Reach {
        match it {
            Reach::Cluster => Reach::Cluster,
            Reach::Namespace(value) => {
                let _: *const String = &raw const value;
                Reach::Namespace(value)
            }
            Reach::AdminNamespace(value) => {
                let _: *const String = &raw const value;
                Reach::AdminNamespace(value)
            }
            Reach::EachAdminNamespace => Reach::EachAdminNamespace,
            later => later,
        }
    }
    fn namespace<'it>(it: &'it Reach) -> Option<&'it str> {
        Reach::namespace(it)
    }
    fn is_on_admin(it: &Reach) -> bool {
        Reach::is_on_admin(it)
    }
    fn implements(it: Reach) -> impl Clone + Debug + Eq + PartialEq + Send {
        it
    }
    fn implements_2(it: Reach) -> impl Sync + Unpin {
        it
    }
}

mod rights_role {
    use super::*;

    fn public_fields(it: Role) {
        let _: *const Reach = &raw const it.reach;
        let _: *const Vec<PolicyRule> = &raw const it.rules;
    }
    fn leader_election(namespace: &str) -> Role {
        Role::leader_election(namespace)
    }
    fn implements(it: Role) -> impl Clone + Debug + Send + Sync + Unpin {
        it
    }
}

const WATCHER_DEFINITION: Definition = watchkeep_controllers::watcher::DEFINITION;
mod watcher_flags {
    use super::*;

    fn public_fields(it: watchkeep_controllers::watcher::Flags) {
        let _: *const Duration = &raw const it.watcher_requeue_success_interval;
        let _: *const NonZeroUsize = &raw const it.max_concurrent_watcher_reconciles;
        let _: *const bool = &raw const it.enable_watcher_local_testing;
        let _: *const Option<String> = &raw const it.virtual_service_namespace;
    }
    fn implements(
        it: watchkeep_controllers::watcher::Flags,
    ) -> impl Args + Clone + Debug + Default + FromArgMatches {
        it
    }
    fn implements_2(it: watchkeep_controllers::watcher::Flags) -> impl Send + Sync + Unpin {
        it
    }
}

//! Real controllers built on `watchkeep`'s public API, one module each.
//!
//! Each module has its resource types, a pure function from what it observed to what it will write, and
//! thin wiring. Its [`Definition`] is all that the `watchkeep` binary knows of it.

pub mod cluster_operator;
pub mod klusterlet;
pub mod multicluster_agent;
pub mod openstack_version;
pub mod watcher;

mod gauge;
mod monitoring;
mod resource;
mod setting;

use watchkeep::Manager;

pub use self::{monitoring::add_monitoring_to, setting::BadSetting};

/// Every controller, in the order that help texts list them.
pub const CONTROLLERS: &[&Definition] =
    &[&CLUSTER_OPERATOR, &KLUSTERLET, &WATCHER, &OPENSTACK_VERSION, &MULTICLUSTER_AGENT];

/// The [`cluster_operator`] controller.
pub const CLUSTER_OPERATOR: Definition = Definition {
    name: cluster_operator::NAME,
    crds: include_str!("cluster_operator/crds.yaml"),
    shardable: false,
    confinable: true,
    add: |manager, flags| cluster_operator::add_for_release(manager, &flags.cluster_operator),
};

/// The [`klusterlet`] controller.
pub const KLUSTERLET: Definition = Definition {
    name: klusterlet::NAME,
    crds: include_str!("klusterlet/crds.yaml"),
    shardable: true,
    confinable: false,
    add: |manager, _| klusterlet::add(manager),
};

/// The [`watcher`] controller.
pub const WATCHER: Definition = Definition {
    name: watcher::NAME,
    crds: include_str!("watcher/crds.yaml"),
    shardable: true,
    confinable: true,
    add: |manager, flags| watcher::add(manager, &flags.watcher),
};

/// The [`openstack_version`] controller.
pub const OPENSTACK_VERSION: Definition = Definition {
    name: openstack_version::NAME,
    crds: include_str!("openstack_version/crds.yaml"),
    shardable: true,
    confinable: true,
    add: |manager, _| openstack_version::add(manager),
};

/// The [`multicluster_agent`] controller.
pub const MULTICLUSTER_AGENT: Definition = Definition {
    name: multicluster_agent::NAME,
    crds: include_str!("multicluster_agent/crds.yaml"),
    shardable: false,
    confinable: false,
    add: |manager, flags| multicluster_agent::add(manager, &flags.multicluster_agent),
};

/// The flags of all the controllers.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Flags {
    /// Those of `cluster-operator`.
    #[command(flatten)]
    pub cluster_operator: cluster_operator::Flags,
    /// Those of `watcher`.
    #[command(flatten)]
    pub watcher: watcher::Flags,
    /// Those of `multicluster-agent`.
    #[command(flatten)]
    pub multicluster_agent: multicluster_agent::Flags,
}

/// How to run a controller.
#[derive(Debug)]
#[non_exhaustive]
pub struct Definition {
    /// Its name in flags, logs and metrics.
    pub name: &'static str,
    crds: &'static str,
    /// Whether it serves only the manager's shard of its primary objects.
    pub shardable: bool,
    /// False if it would take an object outside `--namespace` for one that is missing.
    confinable: bool,
    add: fn(&mut Manager, &Flags) -> Result<(), BadSetting>,
}

impl Definition {
    /// Starts its informers and adds it to a manager, which then knows its roles.
    pub fn add_to(&self, manager: &mut Manager, flags: &Flags) -> Result<(), BadSetting> {
        if !self.confinable && !manager.informers().options().namespaces.is_empty() {
            let problem = format!("{} needs to see all namespaces", self.name);
            return Err(BadSetting::new("--namespace", problem));
        }
        (self.add)(manager, flags)
    }

    /// Adds minimal CRDs of its kinds to a manager's manifests.
    ///
    /// [`add_to`](Self::add_to) leaves them out, as installing them would replace the upstream ones.
    pub fn add_crds_to(&self, manager: &mut Manager) {
        let crds = serde_saphyr::from_multiple(self.crds).expect("our own CRDs are valid");
        crds.into_iter().for_each(|crd| manager.add_crd(crd));
    }
}

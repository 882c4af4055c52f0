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
mod resource;
mod typed;

/// What [`Definition::roles`] returns.
pub mod rights {
    pub use watchkeep::manifests::{Reach, Role};
}

use std::{io, path::Path};

use watchkeep::{
    Manager,
    manifests::{Role, Rule},
};

/// Every controller, in the order that help texts list them.
pub const CONTROLLERS: &[&Definition] = &[
    &cluster_operator::DEFINITION,
    &klusterlet::DEFINITION,
    &watcher::DEFINITION,
    &openstack_version::DEFINITION,
    &multicluster_agent::DEFINITION,
];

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

/// How to run a controller, and what it needs of a cluster.
#[derive(Debug)]
#[non_exhaustive]
pub struct Definition {
    /// Its name in flags, logs and metrics.
    pub name: &'static str,
    /// Minimal CRDs of its kinds, as YAML.
    pub crds: &'static str,
    /// Whether it serves only the manager's shard of its primary objects.
    pub shardable: bool,
    /// False if it would take an object outside `--namespace` for one that is missing.
    confinable: bool,
    rules: fn(&Flags) -> Vec<Rule>,
    add: fn(&mut Manager, &Flags) -> Result<(), BadSetting>,
}

impl Definition {
    /// The least rights that it needs.
    pub fn roles(&self, flags: &Flags) -> Vec<Role> {
        Role::gather((self.rules)(flags), &[])
    }

    /// Starts its informers and adds it to a manager. An offline manager gets only its rights.
    pub fn add_to(&self, manager: &mut Manager, flags: &Flags) -> Result<(), BadSetting> {
        if !self.confinable && !manager.informers().options().namespaces.is_empty() {
            return Err(BadSetting::new(
                "--namespace",
                &format!("{} needs to see all namespaces", self.name),
            ));
        }
        if manager.is_offline() {
            manager.needs((self.rules)(flags));
            return Ok(());
        }
        (self.add)(manager, flags)
    }
}

/// A flag, variable or file that a controller cannot start with. It prints as one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {problem}")]
pub struct BadSetting {
    setting: String,
    problem: String,
    source: Option<io::Error>,
}

impl BadSetting {
    fn new(setting: &str, problem: &str) -> Self {
        Self { setting: setting.into(), problem: problem.into(), source: None }
    }

    fn file(setting: &str, path: &Path, error: io::Error) -> Self {
        Self { setting: setting.into(), problem: format!("{path:?}: {error}"), source: Some(error) }
    }
}

//! A manager's part in the election, with or without partitions.

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, future::join_all};
use sha2::{Digest, Sha256};
use watchkeep_informer::{Key, Selector, untyped::AnyInformer};

use super::{Manager, builder::DEFAULT_NAME};
use crate::{
    Connector, RunError, SetupError,
    controller::Environment,
    election::Elector,
    lease::{Candidate, Readiness, Role, Scheme},
    partitions::Coordinator,
    server::Pages,
};

pub(super) enum Election {
    Off,
    Single(Box<Elector>, Connector),
    Partitioned(Box<Coordinator>),
}

impl Election {
    fn candidate(&self) -> Option<&Candidate> {
        match self {
            Self::Off => None,
            Self::Single(elector, _) => Some(&elector.us),
            Self::Partitioned(coordinator) => Some(&coordinator.us),
        }
    }

    pub fn show_on(&self, pages: &mut Pages) {
        pages.election = self.candidate().map(|us| us.problem.clone());
        if let Self::Partitioned(coordinator) = self {
            pages.partitions = Some(coordinator.report());
            pages.needs.push(("partitions".into(), coordinator.needs()));
        }
    }

    /// Returns when leadership is lost.
    pub async fn run(
        &mut self,
        Environment { role, stop, .. }: &Environment,
        needs: &[(Arc<str>, Vec<AnyInformer>)],
    ) {
        match self {
            Self::Off => {
                role.send_replace(Role::Leader);
                std::future::pending().await
            }
            Self::Single(elector, connector) => {
                let synced =
                    join_all(needs.iter().flat_map(|(_, needs)| needs).map(AnyInformer::synced))
                        .map(drop);
                let catch_up = async { connector.catch_up().await };
                elector.lead(role, || readiness(needs), synced, catch_up).await;
            }
            Self::Partitioned(coordinator) => {
                coordinator.run(role, || readiness(needs), stop).await
            }
        }
    }

    /// Releases what is still ours, and writes the election's Events.
    pub async fn end(mut self) {
        match &mut self {
            Self::Off => {}
            Self::Single(elector, _) => elector.release().await,
            Self::Partitioned(coordinator) => coordinator.leave().await,
        }
        if let Some(us) = self.candidate() {
            us.flush().await;
        }
    }
}

impl Manager {
    /// With those of the sets of scopes, each of which may be named as a controller is.
    pub(super) fn controller_names(&self) -> Result<BTreeSet<&str>, RunError> {
        self.check_statuses()?;
        let controllers = distinct(self.controllers.iter().map(|controller| &*controller.name))?;
        Ok(&controllers | &distinct(self.scope_sets.iter().map(|set| &*set.name))?)
    }

    pub(super) fn election(&mut self) -> Result<Election, RunError> {
        let election = self.join_election()?;
        let Some(outdone) = election.candidate().map(|us| us.outdone.clone()) else {
            return Ok(election);
        };
        // A task that fails stops the manager in order. Leader tasks cannot start again, so the process has to.
        self.tasks.push(Box::pin(async move {
            outdone.cancelled().await;
            tracing::warn!("this leader's caches keep failing; handing over to a readier replica");
            Err(RunError::LeadershipLost)
        }));
        Ok(election)
    }

    fn join_election(&self) -> Result<Election, RunError> {
        let Environment { settings, cluster, gate, .. } = &self.environment;
        if !settings.leader_elect {
            return Ok(Election::Off);
        }
        let (client, names) = (cluster.0.client.clone(), self.controller_names()?);
        let id = settings.leader_election_id.clone();
        let id = id.unwrap_or_else(|| {
            default_lease_name(self.name.as_deref(), names, &self.environment.shard)
        });
        let lease = Key::new(
            settings.leader_election_namespace.as_deref().unwrap_or(client.default_namespace()),
            &id,
        );
        let (recorder, metrics) = (&cluster.0.recorder, &self.election_metrics);
        let us = Candidate::new(
            &self.identity,
            lease,
            settings,
            client,
            recorder,
            self.fence.clone(),
            metrics,
        );
        let Some(gate) = gate.clone() else {
            let elector = Elector::new(us, metrics);
            return Ok(Election::Single(Box::new(elector), self.connector.clone()));
        };
        let scheme = Scheme { count: gate.count(), layout: self.layout().into() };
        let coordinator = Coordinator::new(
            us,
            cluster.informers(),
            &self.connector,
            gate,
            scheme,
            &self.registry,
        );
        Ok(Election::Partitioned(Box::new(coordinator.map_err(SetupError::from)?)))
    }

    /// Replicas that split different controllers, or by different things, or that see different objects, must not share
    /// partitions.
    fn layout(&self) -> String {
        let split = self.controllers.iter().filter_map(|controller| {
            Some(format!("{}={}\n", controller.name, controller.grouping?))
        });
        let sets = self.scope_sets.iter().filter(|set| set.is_partitioned);
        let namespaces = self.environment.settings.namespaces.iter();
        let lines = split
            .chain(sets.map(|set| format!("scopes {}\n", set.name)))
            .chain(namespaces.map(|namespace| format!("namespace {namespace}\n")))
            .chain(
                (!self.environment.shard.is_empty())
                    .then(|| format!("selector {}\n", self.environment.shard)),
            );
        hex::encode(&Sha256::digest(String::from_iter(BTreeSet::from_iter(lines)))[..8])
    }
}

fn distinct<'a>(mut all: impl Iterator<Item = &'a str>) -> Result<BTreeSet<&'a str>, RunError> {
    let mut names = BTreeSet::new();
    match all.find(|name| !names.insert(*name)) {
        Some(twin) => Err(RunError::DuplicateName(twin.into())),
        None => Ok(names),
    }
}

/// A controller can work if each informer that it needs is current in at least one namespace.
fn readiness(controllers: &[(Arc<str>, Vec<AnyInformer>)]) -> Readiness {
    let of_informer = |informer: &AnyInformer| {
        if informer.may_lag() {
            return Readiness::All;
        }
        let of_scope = |is_synced| if is_synced { Readiness::All } else { Readiness::Nothing };
        Readiness::of_parts(
            informer.reports().iter().map(|scope| of_scope(scope.status.is_synced())),
        )
    };
    Readiness::of_parts(
        controllers
            .iter()
            .map(|(_, needs)| needs.iter().map(of_informer).min().unwrap_or(Readiness::All)),
    )
}

/// Replicas that serve the same objects must agree on it, from one version of a program to the next.
fn default_lease_name(
    program: Option<&str>,
    controllers: BTreeSet<&str>,
    shard: &Selector,
) -> String {
    let duties = match program {
        None => format!("{}\n{shard}", Vec::from_iter(controllers).join(",")),
        Some(program) if shard.is_empty() => return program.into(),
        Some(_) => shard.to_string(),
    };
    format!("{}-{}", program.unwrap_or(DEFAULT_NAME), hex::encode(&Sha256::digest(duties)[..5]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_program_keeps_its_lease_when_it_gains_a_controller() {
        let lease = |program, controllers: &[&str], shard: &str| {
            default_lease_name(
                program,
                controllers.iter().copied().collect(),
                &shard.parse().unwrap(),
            )
        };
        assert_eq!(lease(Some("shop"), &["a", "b"], ""), "shop");
        assert_eq!(
            lease(Some("shop"), &["a"], "half=1"),
            lease(Some("shop"), &["a", "b"], "half=1")
        );
        assert_ne!(lease(Some("shop"), &["a"], "half=1"), lease(Some("shop"), &["a"], "half=2"));
        assert_ne!(lease(None, &["a"], ""), lease(None, &["b"], ""));
    }
}

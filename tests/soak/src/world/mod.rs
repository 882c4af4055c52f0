//! The objects: how they are churned, and what the controllers should make of them.
//!
//! Each controller has a [`Part`]. Its oracle restates the documented behaviour, and calls none of the
//! controller's code.

mod agent;
pub mod bundle;
mod change;
mod cluster_operator;
mod database;
mod fleet;
mod klusterlet;
mod openstack;
mod snapshot;
mod watcher;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::agent::APPS as MANAGED_NAMESPACES;
use self::{change::Change, snapshot::Snapshot};
use crate::api::{Clusters, Kind, NAMESPACE, Outcome, Side, Target};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";
const BURST_DRAWS: usize = 12;

trait Part {
    /// Every object that the churn or the controller may make. Nothing else is touched or judged.
    fn universe(&self) -> Vec<Target>;

    /// The objects that are there all through the run.
    fn fixtures(&self) -> Vec<(Target, Value)> {
        Vec::new()
    }

    /// What the controller makes of the fixtures. It is always wanted, so its UID may never change.
    fn lasting(&self) -> Vec<Target> {
        Vec::new()
    }

    fn churn(&self, rng: &mut Rng) -> Change;

    /// Changes to make back to back, so that they arrive during each other's syncs. None needs mending.
    fn burst(&self, rng: &mut Rng) -> Vec<Change> {
        harmless_churn(self, rng)
    }

    /// The oracle: fails on the first object that is not as it should be.
    fn judge(&self, seen: &Snapshot, now: &Moment) -> Result<()>;
}

/// What the oracles need besides the objects.
pub struct Moment {
    /// The version that the ClusterOperator should report.
    pub version: String,
    /// When the faults ended.
    pub healed: Timestamp,
}

pub struct World {
    clusters: Clusters,
    /// Each with its share of the churn.
    parts: Vec<(Box<dyn Part>, usize)>,
    universe: BTreeSet<Target>,
    mends: Vec<Change>,
    uids: BTreeMap<Target, Value>,
    /// Empty until the universe is known to hold nothing of anyone else's.
    made: Vec<Target>,
}

impl World {
    pub fn new(clusters: Clusters, has_examples: bool) -> Self {
        let mut parts: Vec<(Box<dyn Part>, _)> = vec![
            (Box::new(cluster_operator::ClusterOperators), 1),
            (Box::new(klusterlet::Klusterlets), 4),
            (Box::new(watcher::Watchers), 4),
            (Box::new(openstack::Versions), 4),
        ];
        if let Some((_, kubeconfig)) = &clusters.admin {
            parts.push((Box::new(agent::Agent::new(kubeconfig)), 8));
        }
        if has_examples {
            parts.push((Box::new(fleet::Fleets), 4));
            parts.push((Box::new(bundle::Bundles), 4));
            parts.push((Box::new(database::Databases), 4));
        }
        let universe = parts.iter().flat_map(|(part, _)| part.universe()).collect();
        let (mends, uids, made) = Default::default();
        Self { clusters, parts, universe, mends, uids, made }
    }

    pub fn kinds(&self, side: Side) -> BTreeSet<Kind> {
        self.universe.iter().filter(|target| target.side == side).map(|it| it.kind).collect()
    }

    /// Makes the namespaces. Refuses a cluster where any of its names is taken.
    pub async fn claim(&mut self) -> Result<()> {
        let seen = Snapshot::take(&self.clusters, &self.universe).await?;
        // The replicas make the ClusterOperator as soon as they run.
        if let Some(taken) = seen.targets().find(|found| found.kind != cluster_operator::KIND) {
            bail!("{taken} exists already, and the soak would overwrite it");
        }
        let homes = self.universe.iter().filter(|target| !target.namespace.is_empty());
        let homes = homes.map(|target| NAMESPACE.at("", &target.namespace).on(target.side));
        for namespace in BTreeSet::from_iter(homes) {
            let api = self.clusters.on(namespace.side);
            match api.create(&namespace, json!({})).await? {
                Outcome::Done => self.made.push(namespace),
                _ if !namespace.name.contains("soak") => {}
                _ => bail!("{namespace} exists already, and the soak would write in it"),
            }
        }
        let ours = self.universe.iter().filter(|target| target.kind != cluster_operator::KIND);
        self.made.extend(ours.cloned());
        Ok(())
    }

    /// Makes one change, and tells whether the server took it.
    pub async fn churn(&mut self, rng: &mut Rng) -> Result<bool> {
        let shares = self.parts.iter().flat_map(|(part, share)| vec![part; *share]);
        let change = pick(rng, &Vec::from_iter(shares)).churn(rng);
        let taken = change.apply(&self.clusters).await? == Outcome::Done;
        self.mends.extend(change.mend().filter(|_| taken).cloned());
        Ok(taken)
    }

    /// Makes each part's burst, all at once, and tells how many changes the servers took.
    pub async fn burst(&self, rng: &mut Rng) -> Result<u64> {
        let make = async |changes: Vec<Change>| {
            let mut taken = 0;
            for change in changes {
                taken += u64::from(change.apply(&self.clusters).await? == Outcome::Done);
            }
            anyhow::Ok(taken)
        };
        let bursts = self.parts.iter().map(|(part, _)| make(part.burst(rng)));
        Ok(try_join_all(bursts).await?.into_iter().sum())
    }

    /// Mends all that was spoiled.
    pub async fn heal(&mut self) -> Result<()> {
        for mend in std::mem::take(&mut self.mends) {
            mend.apply(&self.clusters).await?;
        }
        Ok(())
    }

    /// Goes back to the fixtures alone, so that the caches hold what they held the last time.
    pub async fn clear(&mut self) -> Result<()> {
        let mut kept = BTreeSet::from_iter(self.fixtures().map(|(target, _)| target));
        kept.extend(self.parts.iter().flat_map(|(part, _)| part.lasting()));
        let seen = Snapshot::take(&self.clusters, &self.universe).await?;
        // Sources first, or their copies would come back.
        for target in seen.targets().rev().filter(|target| !kept.contains(target)) {
            Change::Delete(target.clone()).apply(&self.clusters).await?;
        }
        self.restore_fixtures().await
    }

    pub async fn look(&self) -> Result<Snapshot> {
        Snapshot::take(&self.clusters, &self.universe).await
    }

    /// Deletes the garbage that a controller waits for. The local servers have no collector, and Kubernetes' own can
    /// miss an owner that is replaced while its watch is down.
    pub async fn collect_garbage(&self) -> Result<()> {
        let universe = &BTreeSet::from_iter(database::Databases.universe()) & &self.universe;
        for target in database::garbage(&Snapshot::take(&self.clusters, &universe).await?) {
            Change::Delete(target).apply(&self.clusters).await?;
        }
        Ok(())
    }

    pub async fn judge(&self, seen: &Snapshot, now: &Moment) -> Result<()> {
        self.parts.iter().try_for_each(|(part, _)| part.judge(seen, now))?;
        fleet::judge_by_dry_runs(&self.clusters.local, seen).await
    }

    /// Fails if an object that was wanted all along has been deleted, even if it was made again.
    pub fn check_lasting(&mut self, seen: &Snapshot) -> Result<()> {
        let fixtures = Vec::from_iter(self.fixtures().map(|(target, _)| target));
        for target in self.parts.iter().flat_map(|(part, _)| part.lasting()).chain(fixtures) {
            let uid = seen.get(&target).map(|object| &object["metadata"]["uid"]);
            match (self.uids.get(&target), uid) {
                (Some(first), _) if Some(first) != uid => bail!("{target} was wanted, but deleted"),
                (None, Some(uid)) => drop(self.uids.insert(target, uid.clone())),
                _ => {}
            }
        }
        Ok(())
    }

    /// Removes what the run made, and nothing else.
    pub async fn tear_down(&mut self) -> Result<()> {
        let release = json!({"metadata": {"finalizers": null}});
        while let Some(target) = self.made.pop() {
            let api = self.clusters.on(target.side);
            if api.delete(&target.path()).await? == Outcome::Done && target.kind != NAMESPACE {
                // The controllers may be what failed.
                api.merge(&target.path(), &release).await?;
            }
        }
        Ok(())
    }

    fn fixtures(&self) -> impl Iterator<Item = (Target, Value)> {
        self.parts.iter().flat_map(|(part, _)| part.fixtures())
    }

    pub async fn restore_fixtures(&self) -> Result<()> {
        for (target, object) in self.fixtures() {
            let outcome = Change::Put(target.clone(), object).apply(&self.clusters).await;
            outcome.with_context(|| target.to_string())?.required(target)?;
        }
        Ok(())
    }
}

fn harmless_churn(part: &(impl Part + ?Sized), rng: &mut Rng) -> Vec<Change> {
    (0..BURST_DRAWS).map(|_| part.churn(rng)).filter(|change| change.mend().is_none()).collect()
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Every name in every namespace.
fn grid(kind: Kind, namespaces: &[&str], names: &[&str]) -> Vec<Target> {
    let row = |namespace| names.iter().map(move |name| kind.at(namespace, name));
    namespaces.iter().copied().flat_map(row).collect()
}

/// A create or edit, a delete, or a new object under an old name.
fn come_or_go(rng: &mut Rng, target: Target, object: Value) -> Change {
    match rng.u8(..10) {
        0..2 => Change::Delete(target),
        2..4 => Change::Recreate(target, object),
        _ => Change::Put(target, object),
    }
}

#[cfg(test)]
mod tests {
    use watchkeep_testkit::ControlPlane;

    use super::*;
    use crate::api::Api;

    #[tokio::test]
    async fn a_cluster_without_the_examples_is_not_asked_for_their_kinds() -> Result<()> {
        let plane = ControlPlane::start().await?;
        let clusters = Clusters { local: Api(plane.access().client()?), admin: None };
        World::new(clusters.clone(), false).collect_garbage().await?;
        assert!(World::new(clusters, true).collect_garbage().await.is_err());
        Ok(())
    }
}

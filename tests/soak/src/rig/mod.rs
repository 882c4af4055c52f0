//! What the replicas run on.

mod cluster;
mod kind;
mod local;
mod plane;

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use watchkeep_testkit::{Metrics, Request};

pub use self::{cluster::Cluster, kind::Setup as KindSetup, local::Local};
use crate::{
    api::{Clusters, Side},
    program::Program,
    replicas::Replicas,
    schedule::Fault,
    world::World,
};

pub trait Rig {
    type Replicas: Replicas;

    /// The longest that a replica which reports no trouble may take to hear of a change.
    const LONGEST_LAG: Duration;

    /// Whether every sync is the soak's doing: nobody else changes objects, and it can hold back a watch.
    const ISOLATED: bool;

    /// Whether the servers are the soak's own, so that it reads their audit logs and can force a resync.
    fn owns_servers(&self) -> bool;

    fn faults(&self) -> &'static [Fault];

    /// Where a fault strikes that was drawn for `drawn`.
    fn side_of(&self, _: Fault, drawn: Side) -> Side {
        drawn
    }

    fn clusters(&self) -> &Clusters;

    /// `None` for a program that does not run here.
    fn replicas(&self, program: Program) -> Option<&Self::Replicas>;

    fn controllers(&self) -> &Self::Replicas {
        self.replicas(Program::Controllers).expect("every rig runs them")
    }

    /// The metrics of one replica of the controllers, as the report shows them.
    async fn scraped(&self, replica: &str) -> Result<Metrics> {
        self.controllers().metrics(replica).await
    }

    /// Called once the namespaces are there.
    async fn grant_rights(&self) -> Result<()>;

    /// Does what the rig must do again and again, and returns what is new in the audit logs.
    async fn poll(&self) -> Result<Vec<(Program, Request)>>;

    /// Makes the replicas list again and so sync every key.
    async fn force_resync(&self, world: &World) -> Result<()>;

    async fn set_version(&self, version: &str) -> Result<()>;

    /// Begins a fault of a server or the network.
    async fn begin(&self, fault: Fault, side: Side, rng: &mut Rng) -> Result<()>;

    /// Called after each change, for faults that strike again and again.
    fn go_on(&self, _: Fault, _: Side, _: &mut Rng) {}

    async fn end(&self, fault: Fault, side: Side, world: &World, rng: &mut Rng) -> Result<()>;

    async fn clean_up(self, world: &mut World) -> Result<()>;
}

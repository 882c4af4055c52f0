//! What the replicas run on.

mod cluster;
mod local;
mod plane;
mod replica;

use anyhow::Result;
use fastrand::Rng;
use watchkeep_testkit::Metrics;

pub use self::{cluster::Cluster, local::Local};
use crate::{
    api::{Clusters, Side},
    checks::log::Endpoint,
    schedule::Fault,
    world::World,
};

/// Of the Lease, and in a cluster of the Deployment.
const NAMESPACE: &str = "watchkeep-soak";

pub trait Rig {
    const FAULTS: &[Fault];

    fn describe(fault: Fault, side: Side) -> String;

    fn clusters(&self) -> &Clusters;

    /// A name for each running process. A restart changes it.
    fn replicas(&self) -> Vec<String>;

    /// Fails unless the answer is 200.
    async fn page(&self, replica: &str, endpoint: Endpoint, path: &str) -> Result<String>;

    async fn metrics(&self, replica: &str) -> Result<Metrics> {
        Ok(Metrics::parse(&self.page(replica, Endpoint::Metrics, "/metrics").await?)?)
    }

    /// Called once the namespaces and the version are there.
    async fn start_replicas(&self) -> Result<()>;

    /// Catches up on logs and exits, and fails if a replica has done something wrong.
    async fn supervise(&self) -> Result<()>;

    /// The last write seen since the last call, other than a heartbeat or the Lease.
    fn take_writes(&self) -> Option<String>;

    async fn set_version(&self, version: &str) -> Result<()>;

    /// Replaces the replicas with ones that no outage or slowness will cost the Lease.
    async fn steady(&self) -> Result<()>;

    async fn begin(&self, fault: Fault, side: Side, leader: &str, rng: &mut Rng) -> Result<()>;

    /// Called after each change, for faults that strike again and again.
    fn go_on(&self, _: Fault, _: Side, _: &mut Rng) {}

    async fn end(&self, fault: Fault, side: Side, world: &World) -> Result<()>;

    async fn clean_up(self, world: &mut World) -> Result<()>;

    /// Fails until a replica other than `former` leads.
    async fn ensure_replaced(&self, former: &str) -> Result<()> {
        for replica in self.replicas().iter().filter(|replica| *replica != former) {
            if leads(&self.metrics(replica).await?) {
                return Ok(());
            }
        }
        anyhow::bail!("the standby has not taken over")
    }
}

pub fn leads(metrics: &Metrics) -> bool {
    metrics.sum("leader_election_master_status", &[]) > 0.0
}

/// The election's timings, and how often keys are synced with no trigger.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// A quick election, and no resync that could cover for a lost trigger.
    Triggered,
    /// A quick election, and resyncs within every quiet spell.
    Resyncing,
    /// The same resyncs, and a Lease that outlasts any fault.
    Steady,
}

impl Pace {
    fn variables(self) -> [(&'static str, &'static str); 5] {
        let (lease, renew) = if self == Self::Steady { ("15m", "14m") } else { ("8s", "6s") };
        let resync = if self == Self::Triggered { "1h" } else { "2s" };
        [
            ("WATCHKEEP_LEADER_ELECT_LEASE_DURATION", lease),
            ("WATCHKEEP_LEADER_ELECT_RENEW_DEADLINE", renew),
            ("WATCHKEEP_LEADER_ELECT_RETRY_PERIOD", "1s"),
            ("WATCHKEEP_AGENT_RESYNC", resync),
            ("WATCHKEEP_WATCHER_REQUEUE_SUCCESS_INTERVAL", resync),
        ]
    }
}

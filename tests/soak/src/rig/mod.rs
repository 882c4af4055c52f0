//! What the replicas run on.

#[path = "../../../../runtime/examples/bundle.rs"]
#[expect(dead_code, reason = "the soak has a `main` of its own")]
mod bundle_example;
mod cluster;
mod examples;
#[path = "../../../../runtime/examples/fleet.rs"]
#[expect(dead_code, reason = "the soak has a `main` of its own")]
mod fleet_example;
mod local;
mod plane;
mod replica;

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use watchkeep_testkit::Metrics;

pub use self::{cluster::Cluster, local::Local, replica::Binary};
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

    /// The longest that a replica which reports no trouble may take to hear of a change.
    const LONGEST_LAG: Duration;

    /// Whether every sync is the soak's doing: it decides when to resync, and nobody else changes objects.
    const ISOLATED: bool;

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

    /// Fails while an example has work. Only an isolated rig runs them.
    async fn example_is_idle(&self) -> Result<()> {
        Ok(())
    }

    /// Catches up on logs and exits, and fails if a replica has done something wrong.
    async fn supervise(&self) -> Result<()>;

    /// The last write seen since the last call, other than a heartbeat or the Lease.
    fn take_writes(&self) -> Option<String>;

    /// Makes the replicas list again and so sync every key, if their writes can be seen.
    async fn force_resync(&self) {}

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

/// The election's timings.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Quick,
    /// A Lease that outlasts any fault.
    Steady,
}

impl Pace {
    /// They also put off the resyncs, which would cover for a lost trigger.
    fn variables(self) -> [(&'static str, &'static str); 5] {
        const A_YEAR: &str = "8760h";
        let (lease, renew) = if self == Self::Steady { ("15m", "14m") } else { ("8s", "6s") };
        [
            ("WATCHKEEP_LEADER_ELECT_LEASE_DURATION", lease),
            ("WATCHKEEP_LEADER_ELECT_RENEW_DEADLINE", renew),
            ("WATCHKEEP_LEADER_ELECT_RETRY_PERIOD", "1s"),
            ("WATCHKEEP_AGENT_RESYNC", A_YEAR),
            ("WATCHKEEP_WATCHER_REQUEUE_SUCCESS_INTERVAL", A_YEAR),
        ]
    }
}

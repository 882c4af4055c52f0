//! The replicas of one program, as processes or as Pods. Both are kept running as a Deployment would keep them.

mod pod_log;
mod pods;
mod processes;

use std::time::Duration;

use anyhow::{Result, bail};
use watchkeep_testkit::{Metrics, Rule, Signal};

pub use self::{
    pods::Pods,
    processes::{Processes, Route},
};
use crate::checks::log::Endpoint;

/// A replica that is frozen or has just gone never answers.
const PAGE_DEADLINE: Duration = Duration::from_secs(3);

pub trait Replicas {
    /// A name for each running process, oldest first. A restart changes it.
    fn names(&self) -> Vec<String>;

    /// Fails until as many run as are wanted, all of the latest rollout.
    fn ensure_complete(&self) -> Result<()>;

    /// Fails unless the answer is 200.
    async fn page(&self, replica: &str, endpoint: Endpoint, path: &str) -> Result<String>;

    /// Catches up on logs and exits, and fails if a replica has done something wrong.
    async fn supervise(&self) -> Result<()>;

    /// Begins to replace the replicas, one by one. `arguments` are split at spaces.
    async fn roll_out(&self, arguments: &str) -> Result<()>;

    /// Has later rollouts use the released binary, or this one again.
    fn use_released(&self, _: bool) {}

    async fn scale(&self, count: usize) -> Result<()>;

    /// Does nothing to a replica that has gone. SIGTERM deletes a Pod.
    async fn signal(&self, replica: &str, signal: Signal) -> Result<()>;

    /// Keeps one replica from the API server for so long.
    async fn cut_off(&self, replica: &str, length: Duration) -> Result<()>;

    /// Holds back one replica's watches of a resource, if it has a proxy of its own.
    fn hold_back(&self, _replica: &str, _resource: &str) -> Option<Rule> {
        None
    }

    async fn metrics(&self, replica: &str) -> Result<Metrics> {
        Ok(Metrics::parse(&self.page(replica, Endpoint::Metrics, "/metrics").await?)?)
    }

    /// Fails until the rollout is complete and each is ready. Returns their names.
    async fn ready(&self) -> Result<Vec<String>> {
        self.ensure_complete()?;
        let names = self.names();
        for name in &names {
            self.page(name, Endpoint::Probes, "/readyz").await?;
        }
        Ok(names)
    }

    /// Fails until a replica other than `former` leads.
    async fn ensure_replaced(&self, former: &str) -> Result<()> {
        for replica in self.names().iter().filter(|replica| *replica != former) {
            if leads(&self.metrics(replica).await?) {
                return Ok(());
            }
        }
        bail!("the standby has not taken over")
    }
}

pub fn leads(metrics: &Metrics) -> bool {
    metrics.sum("leader_election_master_status", &[]) > 0.0
}

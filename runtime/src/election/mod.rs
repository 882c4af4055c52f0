//! Leader election on a Lease, compatible with client-go's.
//!
//! The Lease's timestamps are never read as times. A Lease expires when this process has seen it unchanged
//! for its duration, so the machines' clocks need not agree.

mod fence;
mod lease;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::{
    IntCounter, IntGauge, Registry, register_int_counter_vec_with_registry as counter,
    register_int_gauge_vec_with_registry as gauge,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use watchkeep_informer::{ApiError, Key};

pub(crate) use self::fence::Fence;
use self::lease::{Lock, Record};
use crate::{
    Cluster, Settings, Severity,
    events::{Occurrence, Recorder},
};

/// Why this replica cannot take part in the election, if it cannot.
pub(crate) type Obstacle = Arc<Mutex<Option<String>>>;

pub(crate) struct ElectionMetrics {
    leading: prometheus::IntGaugeVec,
    slow_path: prometheus::IntCounterVec,
}

impl ElectionMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let leading = "1 while this replica leads, and 0 while it stands by.";
        let slow_path = "Renewals for which the leader had to read the Lease first.";
        Ok(Self {
            leading: gauge!("leader_election_master_status", leading, &["name"], registry)?,
            slow_path: counter!("leader_election_slowpath_total", slow_path, &["name"], registry)?,
        })
    }
}

pub(crate) struct Elector {
    lock: Lock,
    identity: String,
    settings: Arc<Settings>,
    fence: Fence,
    pub obstacle: Obstacle,
    recorder: Recorder,
    leading: IntGauge,
    slow_path: IntCounter,
    /// The record last seen, and since when it has looked like that.
    observed: Option<(Record, Instant)>,
    /// Whether a write that names us may have reached the server.
    may_hold: bool,
}

impl Elector {
    pub fn new(
        cluster: &Cluster,
        lease: Key,
        identity: String,
        settings: Arc<Settings>,
        fence: Fence,
        metrics: &ElectionMetrics,
    ) -> Self {
        let caller = cluster.0.unguarded.clone();
        let patience = (settings.leader_elect_renew_deadline / 2).max(Duration::from_secs(1));
        Self {
            leading: metrics.leading.with_label_values(&[lease.name()]),
            slow_path: metrics.slow_path.with_label_values(&[lease.name()]),
            obstacle: Arc::new(Mutex::new(Some(format!("Lease {lease}: not read yet")))),
            recorder: Recorder::new(caller.clone()),
            lock: Lock::new(caller, lease, patience),
            identity,
            settings,
            fence,
            observed: None,
            may_hold: false,
        }
    }

    /// Stands for election, calls `won`, renews, and returns when leadership is lost.
    pub async fn lead(&mut self, won: impl FnOnce()) {
        let retry = self.settings.leader_elect_retry_period;
        tracing::info!(lease = %self.lock.key, identity = self.identity, "standing for election");
        let mut deadline = loop {
            match self.attempt().await {
                Some(deadline) => break deadline,
                None => sleep(retry.mul_f64(1.0 + 1.2 * fastrand::f64())).await,
            }
        };
        self.announce(true);
        won();
        loop {
            let round = async {
                sleep(retry).await;
                self.attempt().await
            };
            tokio::select! {
                // After a freeze both are due, and the deadline must win.
                biased;
                () = sleep_until(deadline) => break,
                renewed = round => deadline = renewed.unwrap_or(deadline),
            }
        }
        self.fence.close();
        self.announce(false);
    }

    /// Hands the Lease back, if it is ours, so that a standby need not wait for it to expire.
    pub async fn release(&mut self) {
        self.fence.close();
        if !self.may_hold {
            return;
        }
        let deadline = self.settings.leader_elect_renew_deadline;
        let outcome = timeout(deadline, self.vacate()).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(ApiError::silent(deadline))) {
            tracing::warn!(error = error.to_string(), "failed to release the Lease");
        }
        if self.leading.get() == 1 {
            self.announce(false);
        }
    }

    /// Gives the election's Events a moment to be written.
    pub async fn flush(&self) {
        let _ = timeout(Duration::from_secs(1), self.recorder.flush()).await;
    }

    async fn vacate(&mut self) -> Result<(), ApiError> {
        // The holder just read decides, so that a successor's Lease is never cleared.
        while let Some(record) = self.lock.read().await?.filter(|r| r.holder() == self.identity) {
            match self.lock.write(&record.vacated()).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    /// One try at taking or renewing the Lease. On success, returns until when we may write.
    async fn attempt(&mut self) -> Option<Instant> {
        let outcome = self.take_or_renew().await;
        let lost_a_race = |error: &&ApiError| error.code() == Some(409);
        let error = outcome.as_ref().err().filter(|error| !lost_a_race(error));
        let obstacle = error.map(|error| format!("Lease {}: {error}", self.lock.key));
        if let Some(error) = &obstacle {
            tracing::warn!(error, "failed to take or renew the Lease");
        }
        *self.obstacle.lock() = obstacle;
        outcome.ok().flatten()
    }

    async fn take_or_renew(&mut self) -> Result<Option<Instant>, ApiError> {
        if let Some(ours) = self.unexpired().filter(|record| record.holder() == self.identity)
            && let Ok(deadline) = self.claim(Some(ours.clone())).await
        {
            return Ok(Some(deadline));
        }
        let found = self.lock.read().await?;
        if let Some(record) = &found {
            self.observe(record.clone());
            if record.holder() == self.identity {
                self.slow_path.inc();
            } else if !record.holder().is_empty() && self.unexpired().is_some() {
                self.fence.close();
                return Ok(None);
            }
        }
        self.claim(found).await.map(Some)
    }

    async fn claim(&mut self, current: Option<Record>) -> Result<Instant, ApiError> {
        let record =
            Record::claim(current, &self.identity, self.settings.leader_elect_lease_duration);
        // Counted from before sending: a rival's clock for this record cannot start any earlier.
        let deadline = Instant::now() + self.settings.leader_elect_renew_deadline;
        self.may_hold = true;
        self.lock.write(&record).await?;
        self.observe(record);
        self.fence.open_until(deadline);
        Ok(deadline)
    }

    fn observe(&mut self, record: Record) {
        let previous = self.observed.as_ref().map(|(previous, _)| previous);
        if previous.map(Record::holder) != Some(record.holder()) && !record.holder().is_empty() {
            tracing::info!(leader = record.holder(), "new leader");
        }
        if previous != Some(&record) {
            self.observed = Some((record, Instant::now()));
        }
    }

    fn unexpired(&self) -> Option<&Record> {
        let (record, since) = self.observed.as_ref()?;
        (since.elapsed() < record.duration()).then_some(record)
    }

    fn announce(&self, leading: bool) {
        self.leading.set(leading.into());
        let change = if leading { "became leader" } else { "stopped leading" };
        tracing::info!(identity = self.identity, "{change}");
        self.recorder.record(Occurrence::now(
            &self.identity.as_str().into(),
            self.lock.reference(),
            Severity::Normal,
            "LeaderElection",
            format!("{} {change}", self.identity),
        ));
    }
}

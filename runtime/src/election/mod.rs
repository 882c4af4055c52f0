//! Leader election on a Lease, compatible with client-go's.
//!
//! The Lease's timestamps are never read as times. A Lease expires when this process has seen it unchanged
//! for its duration, so the machines' clocks need not agree.

mod announcer;
mod claim;
mod fence;
mod handover;
mod leadership;
mod lease;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use prometheus::{
    IntCounter, Registry, register_int_counter_vec_with_registry as counter,
    register_int_gauge_vec_with_registry as gauge,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use watchkeep_client::{ApiError, Client, Key};

pub use self::leadership::Leadership;
pub(crate) use self::{
    announcer::Announcer,
    claim::is_sensible,
    fence::{Fence, unfenced},
    lease::Record,
};
use self::{claim::RivalClaim, handover::Offer, lease::Lock};
use crate::Settings;

/// A partly ready replica leaves a free Lease for this many retry periods, in which a ready one tries at least twice.
const HEAD_START: u32 = 5;
/// A replica keeps its work for this many retry periods after its caches began to fail, as that often passes.
pub(crate) const GRACE: u32 = 5;

/// This replica's role. Without leader election it is the leader from the start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It has seen no leader yet.
    Candidate,
    /// It has seen another replica lead.
    Standby,
    Leader,
}

/// How much of its work this replica could do if it led, judging by which of its caches are synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Readiness {
    Nothing,
    Part,
    All,
}

impl Readiness {
    /// Combines the readiness of independent parts, such as controllers or namespaces: `Part` unless they all agree.
    pub fn of_parts(parts: impl Iterator<Item = Self>) -> Self {
        parts.reduce(|a, b| if a == b { a } else { Self::Part }).unwrap_or(Self::All)
    }
}

enum Attempt {
    /// We hold the Lease, and may write until this time.
    Held(Instant),
    HeldByRival,
    Failed,
}

/// Why this replica cannot take part in the election, if it cannot.
pub(crate) type ElectionProblem = Arc<Mutex<Option<Problem>>>;

#[derive(Clone)]
pub(crate) enum Problem {
    Lease(String),
    /// It leaves the Lease to others until its caches have synced.
    Caches(String),
}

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
    settings: Arc<Settings>,
    fence: Fence,
    pub problem: ElectionProblem,
    pub announcer: Announcer,
    slow_path: IntCounter,
    rival: RivalClaim,
    /// The record that we wrote last, unless a read has shown another since.
    ours: Option<Record>,
    /// Whether a write that names us may have reached the server.
    may_hold: bool,
    /// Set while we lead with caches that keep failing. A standby that is readier than this may ask for the Lease.
    offered: Option<Readiness>,
    /// Fires when one has.
    pub outdone: CancellationToken,
}

impl Elector {
    pub fn new(
        client: Client,
        lease: Key,
        announcer: Announcer,
        settings: Arc<Settings>,
        fence: Fence,
        metrics: &ElectionMetrics,
    ) -> Self {
        Self {
            slow_path: metrics.slow_path.with_label_values(&[lease.name()]),
            problem: Arc::new(Mutex::new(Some(Problem::Lease(format!(
                "Lease {lease}: not read yet"
            ))))),
            lock: Lock::new(unfenced(client), lease, call_timeout(&settings)),
            rival: RivalClaim::new(
                announcer.identity.to_string(),
                settings.leader_elect_lease_duration,
            ),
            announcer,
            settings,
            fence,
            ours: None,
            may_hold: false,
            offered: None,
            outdone: CancellationToken::new(),
        }
    }

    /// Campaigns for the Lease, then renews it, and returns when leadership is lost. `readiness` is called before each
    /// attempt. When `synced` completes, the next one is made at once. `catch_up` is first polled when the Lease is won,
    /// and this replica acts as the leader once that has completed.
    pub async fn lead(
        &mut self,
        role: &watch::Sender<Role>,
        readiness: impl Fn() -> Readiness,
        synced: impl Future<Output = ()>,
        catch_up: impl Future<Output = ()>,
    ) {
        let retry = self.settings.leader_elect_retry_period;
        tracing::info!(lease = %self.lock.key, identity = self.identity(), "standing for election");
        let mut synced = pin!(synced.fuse());
        let deadline = loop {
            match self.attempt(readiness()).await {
                Attempt::Held(deadline) => break deadline,
                Attempt::HeldByRival => drop(role.send_replace(Role::Standby)),
                Attempt::Failed => {}
            }
            tokio::select! {
                () = sleep(retry.mul_f64(1.0 + 1.2 * fastrand::f64())) => {}
                () = &mut synced => {}
            }
        };
        self.announce(true);
        let take_up = async {
            catch_up.await;
            role.send_replace(Role::Leader);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.renew(deadline, readiness) => {}
            () = take_up => {}
        }
        self.fence.close();
        self.announce(false);
    }

    /// Returns when leadership is lost.
    async fn renew(&mut self, mut deadline: Instant, readiness: impl Fn() -> Readiness) {
        let (retry, mut well_at) = (self.settings.leader_elect_retry_period, Instant::now());
        loop {
            let round = async {
                sleep(retry).await;
                let readiness = readiness();
                if readiness == Readiness::All {
                    well_at = Instant::now();
                }
                self.offered = (well_at.elapsed() > retry * GRACE).then_some(readiness);
                self.attempt(Readiness::All).await
            };
            tokio::select! {
                // If the process was frozen, both branches are ready, and the deadline must win.
                biased;
                () = sleep_until(deadline) => break,
                attempt = round => match attempt {
                    Attempt::Held(renewed) => deadline = renewed,
                    Attempt::HeldByRival => break,
                    Attempt::Failed => {}
                },
            }
        }
    }

    /// Releases the Lease, if it is ours, so that a standby need not wait for it to expire.
    pub async fn release(&mut self) {
        self.fence.close();
        if !self.may_hold {
            return;
        }
        let deadline = self.settings.leader_elect_renew_deadline;
        let outcome = timeout(deadline, self.write_release()).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(ApiError::timed_out(deadline))) {
            tracing::warn!(error = error.to_string(), "failed to release the Lease");
        }
        self.announce(false);
    }

    async fn write_release(&mut self) -> Result<(), ApiError> {
        // Read the holder again each time, so that a successor's Lease is never cleared.
        while let Some(record) = self.lock.read().await?.filter(|r| r.holder() == self.identity()) {
            match self.lock.write(&record.released()).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
        Ok(())
    }

    async fn attempt(&mut self, readiness: Readiness) -> Attempt {
        let outcome = self.take_or_renew(readiness).await;
        let lost_a_race = |error: &&ApiError| error.code() == Some(409);
        let error = outcome.as_ref().err().filter(|error| !lost_a_race(error));
        let error = error.map(|error| format!("Lease {}: {error}", self.lock.key));
        *self.problem.lock() = if let Some(error) = error {
            tracing::warn!(error, "failed to take or renew the Lease");
            Some(Problem::Lease(error))
        } else {
            let defers = readiness != Readiness::All && matches!(outcome, Ok(Attempt::Failed));
            defers.then(|| {
                Problem::Caches(format!("Lease {}: left to a replica that is ready", self.lock.key))
            })
        };
        outcome.unwrap_or(Attempt::Failed)
    }

    async fn take_or_renew(&mut self, readiness: Readiness) -> Result<Attempt, ApiError> {
        if let Some(ours) = self.ours.clone()
            && let Ok(deadline) = self.claim(Some(ours)).await
        {
            return Ok(Attempt::Held(deadline));
        }
        let found = self.lock.read().await?;
        let record = found.clone().unwrap_or_default();
        if record.holder() == self.identity() {
            self.slow_path.inc();
        }
        self.ours = None;
        self.rival.observe(record.clone());
        let (now, free) = (Instant::now(), self.rival.ends());
        if now < free {
            self.accept_offer(&record, readiness).await?;
            return Ok(Attempt::HeldByRival);
        }
        let stands = match readiness {
            Readiness::All => true,
            Readiness::Part => now - free >= self.settings.leader_elect_retry_period * HEAD_START,
            Readiness::Nothing => false,
        };
        Ok(if stands { Attempt::Held(self.claim(found).await?) } else { Attempt::Failed })
    }

    /// Asks a leader that can do less than we could to stop.
    async fn accept_offer(
        &mut self,
        record: &Record,
        readiness: Readiness,
    ) -> Result<(), ApiError> {
        let Some(lease) = &mut self.lock.metadata else { return Ok(()) };
        let offer = Offer::read(lease, record.holder());
        let Some(offer) = offer.filter(|it| it.successor.is_none() && it.readiness < readiness)
        else {
            return Ok(());
        };
        let successor = Some(self.announcer.identity.to_string());
        Offer::write(Some(Offer { successor, ..offer }), lease);
        self.lock
            .write(record)
            .await
            .or_else(|error| error.is_conflict().then_some(()).ok_or(error))
    }

    /// Makes or withdraws our offer with the next write, unless a standby has accepted it.
    fn update_offer(&mut self) {
        let holder = self.announcer.identity.to_string();
        let Some(lease) = &mut self.lock.metadata else { return };
        let is_accepted = |offer: Offer| {
            offer.successor.is_some() && self.offered.is_some_and(|now| now <= offer.readiness)
        };
        if Offer::read(lease, &holder).is_some_and(is_accepted) {
            return self.outdone.cancel();
        }
        let offer = self.offered.map(|readiness| Offer { holder, readiness, successor: None });
        Offer::write(offer, lease);
    }

    async fn claim(&mut self, current: Option<Record>) -> Result<Instant, ApiError> {
        let record =
            Record::claim(current, self.identity(), self.settings.leader_elect_lease_duration);
        // Count from before the write is sent: no rival can see this record, and start its own timer, any earlier.
        let deadline = Instant::now() + self.settings.leader_elect_renew_deadline;
        self.may_hold = true;
        self.rival.note_our_claim();
        self.update_offer();
        self.lock.write(&record).await?;
        self.rival.observe(record.clone());
        self.ours = Some(record);
        self.fence.open_until(deadline);
        Ok(deadline)
    }

    fn identity(&self) -> &str {
        &self.announcer.identity
    }

    fn announce(&mut self, leading: bool) {
        self.announcer.announce(leading, || self.lock.reference());
    }
}

/// So that a call which hangs leaves time for another.
pub(crate) fn call_timeout(settings: &Settings) -> Duration {
    (settings.leader_elect_renew_deadline / 2).max(Duration::from_secs(1))
}

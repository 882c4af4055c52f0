//! The election of a single leader, compatible with client-go's.

mod handover;

use std::pin::pin;

use futures::FutureExt;
use prometheus::IntCounter;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use watchkeep_client::{ApiError, CallVerb};

use self::handover::Offer;
use crate::lease::{
    Candidate, ElectionMetrics, Leader, Lease, Lock, Problem, Readiness, Role, Swap, Swapped,
};

/// A partly ready replica leaves a free Lease for this many retry periods, in which a ready one tries at least twice.
const HEAD_START: u32 = 5;

/// The write with which a replica takes or renews the Lease now, if it should.
pub(crate) fn claim(lock: &mut Lock, now: Instant, readiness: Readiness) -> Option<Swap> {
    let record =
        Leader::Single { holder: lock.identity.clone(), duration: lock.timing.lease_duration };
    lock.expire(now);
    match readiness {
        _ if lock.leads() => lock.renew(now, record),
        Readiness::Nothing => None,
        Readiness::Part if now < lock.free_at() + lock.timing.retry_period * HEAD_START => None,
        _ => lock.take(now, record),
    }
}

pub(crate) struct Elector {
    pub us: Candidate,
    lock: Lock,
    /// As it was last read or written. A write replaces it whole, and must keep what others have put on it.
    lease: Lease,
    slow_path: IntCounter,
    /// Whether a write that names us may have reached the server.
    may_hold: bool,
}

impl Elector {
    pub fn new(us: Candidate, metrics: &ElectionMetrics) -> Self {
        let slow_path = metrics.slow_path(&us.key);
        let lock = Lock::new(Instant::now(), us.identity.clone(), us.timing);
        Self { us, lock, lease: Lease::default(), slow_path, may_hold: false }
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
        tracing::info!(lease = %self.us.key, identity = &*self.us.identity, "standing for election");
        let mut synced = pin!(synced.fuse());
        loop {
            let defers = self.stand(role, readiness()).await;
            if self.us.report(defers) == Some(true) {
                let reason = format!("Lease {}: left to a replica that is ready", self.us.key);
                *self.us.problem.lock() = Some(Problem::Caches(reason));
            }
            if self.lock.leads() {
                break;
            }
            tokio::select! {
                () = sleep(self.us.timing.retry_period.mul_f64(1.0 + 1.2 * fastrand::f64())) => {}
                () = &mut synced => {}
            }
        }
        let take_up = async {
            catch_up.await;
            role.send_replace(Role::Leader);
            std::future::pending().await
        };
        let fence = self.us.fence.clone();
        tokio::select! {
            // If the process was frozen, several branches are ready, and the deadline must win.
            biased;
            _ = fence.closed() => {}
            () = self.renew(readiness) => {}
            () = take_up => {}
        }
        self.lock.expire(Instant::now());
        self.lead_until(None);
    }

    /// Makes one attempt to take the Lease. Returns whether it leaves a free one to a readier replica.
    async fn stand(
        &mut self,
        role: &watch::Sender<Role>,
        readiness: Readiness,
    ) -> Result<bool, ApiError> {
        self.read().await?;
        let now = Instant::now();
        if now < self.lock.free_at() {
            role.send_replace(Role::Standby);
            if let Some(lease) = Offer::accept(&self.lease, &self.us.identity, readiness) {
                self.us.client.write(&self.us.key, CallVerb::Replace(&json!(lease))).await?;
            }
            return Ok(false);
        }
        let Some(swap) = claim(&mut self.lock, now, readiness) else {
            return Ok(readiness < Readiness::All);
        };
        Offer::write(None, &mut self.lease);
        self.send(swap).await.map(|()| false)
    }

    /// Returns when leadership is lost.
    async fn renew(&mut self, readiness: impl Fn() -> Readiness) {
        let mut well_at = Instant::now();
        while self.lock.leads() {
            sleep_until(self.lock.write_at()).await;
            let (now, readiness) = (Instant::now(), readiness());
            if readiness == Readiness::All {
                well_at = now;
            }
            let offered = (now - well_at > self.us.timing.grace()).then_some(readiness);
            if Offer::update(&mut self.lease, &self.us.identity, offered) {
                self.us.outdone.cancel();
            }
            if let Some(swap) = claim(&mut self.lock, now, readiness) {
                let outcome = self.send(swap).await;
                self.us.report(outcome);
            }
        }
    }

    /// Releases the Lease, if it is ours, so that a standby need not wait for it to expire.
    pub async fn release(&mut self) {
        self.lead_until(None);
        if !self.may_hold || self.lock.has_lost() {
            return;
        }
        let deadline = self.us.timing.renew_deadline;
        let release = async {
            if !self.lock.leads() {
                self.read().await?;
            }
            while self.lock.is_ours() {
                match self.lock.release(Instant::now(), Leader::Released) {
                    Some(swap) => self.send(swap).await?,
                    None => sleep_until(self.lock.write_at()).await,
                }
            }
            Ok(())
        };
        let outcome = timeout(deadline, release).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(ApiError::timed_out(deadline))) {
            tracing::warn!(error = error.to_string(), "failed to release the Lease");
        }
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        self.lease = self.us.client.get(&self.us.key).await?;
        self.lock.observe(Instant::now(), &self.lease.as_single(self.us.timing.lease_duration));
        Ok(())
    }

    async fn send(&mut self, Swap { over, record }: Swap) -> Result<(), ApiError> {
        let mut metadata = self.lease.metadata.clone();
        metadata.name = Some(self.us.key.name().into());
        metadata.resource_version = over.as_deref().map(Into::into);
        let lease = json!(Lease { metadata, spec: self.lease.spec_for(&record) });
        let verb =
            if over.is_some() { CallVerb::Replace(&lease) } else { CallVerb::Create(&lease) };
        self.may_hold = true;
        let Swapped { is_stored, lease } = self.us.client.swap(&self.us.key, verb).await?;
        let (now, found) = (Instant::now(), lease.as_single(self.us.timing.lease_duration));
        if is_stored {
            self.lock.stored(now, &record, found.version.clone());
        } else {
            self.lock.refused(now, &found);
            self.slow_path.inc_by((*lease.holder() == *self.us.identity).into());
        }
        self.lock.observe(now, &found);
        self.lease = lease;
        self.lead_until(self.lock.leads_until());
        Ok(())
    }

    fn lead_until(&self, until: Option<Instant>) {
        self.us.lead_until(until, || self.lease.metadata.uid.clone());
    }
}

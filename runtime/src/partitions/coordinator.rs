//! Runs the protocol against the API server, and puts its grants into effect.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use prometheus::Registry;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use watchkeep_informer::{Informers, Registration, untyped::AnyInformer};

use super::{
    Gate, SharedReport,
    leases::Leases,
    protocol::{Caches, Phase, Protocol, Write},
    report::Reporter,
};
use crate::{
    Connector,
    lease::{Candidate, Readiness, Role, Scheme},
};

/// How long a handover waits for the Events that its syncs have recorded.
const EVENT_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Coordinator {
    pub us: Candidate,
    protocol: Protocol,
    leases: Leases,
    changed: Arc<Notify>,
    _watch: Registration,
    relisted_at: Instant,
    gate: Gate,
    connector: Connector,
    reporter: Reporter,
    /// Each gives the time that the caches have then caught up with.
    catch_ups: FuturesOrdered<BoxFuture<'static, Instant>>,
    /// The time of the latest catch-up that has begun, and of the latest that has ended.
    asked_as_of: Option<Instant>,
    current_as_of: Option<Instant>,
}

impl Coordinator {
    pub fn new(
        us: Candidate,
        informers: &Informers,
        connector: &Connector,
        gate: Gate,
        scheme: Scheme,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let (now, leases) = (Instant::now(), Leases::new(&us, informers));
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        Ok(Self {
            reporter: Reporter::register(registry, us.identity.clone(), scheme.count)?,
            protocol: Protocol::new(now, us.identity.clone(), scheme, us.timing),
            _watch: leases.informer.on_event(move |_| notify.notify_one()),
            connector: connector.clone(),
            relisted_at: now,
            catch_ups: FuturesOrdered::new(),
            asked_as_of: None,
            current_as_of: None,
            leases,
            changed,
            gate,
            us,
        })
    }

    pub fn report(&self) -> SharedReport {
        self.reporter.report.clone()
    }

    /// The cache of Leases, without which it cannot work.
    pub fn needs(&self) -> Vec<AnyInformer> {
        vec![AnyInformer::of(&self.leases.informer)]
    }

    /// Takes part until leadership is lost. Once `stop` has fired, it hands each partition over as its syncs end.
    pub async fn run(
        &mut self,
        role: &watch::Sender<Role>,
        readiness: impl Fn() -> Readiness,
        stop: &CancellationToken,
    ) {
        tracing::info!(lease = %self.us.key, identity = &*self.us.identity, count = self.gate.count(), "joining");
        while !self.protocol.lock().has_lost() {
            let phase = if stop.is_cancelled() { Phase::Draining } else { Phase::Running };
            let has_written = self.step(readiness(), phase).await;
            let now = if self.us.fence.is_open() { Role::Leader } else { Role::Standby };
            role.send_if_modified(|role| {
                *role != Role::Leader && std::mem::replace(role, now) != now
            });
            if !has_written && !self.protocol.lock().has_lost() {
                tokio::select! {
                    () = self.wait() => {}
                    () = stop.cancelled(), if phase == Phase::Running => {}
                }
            }
        }
        self.step(Readiness::Nothing, Phase::Finished).await;
    }

    /// Gives up our Lease and the leader's, so that nobody need wait for them to expire. No sync may be running.
    pub async fn leave(&mut self) {
        let deadline = self.us.timing.renew_deadline;
        let leave = async {
            loop {
                match self.step(Readiness::Nothing, Phase::Finished).await {
                    true => {}
                    false if self.protocol.has_left() => return,
                    false => self.wait().await,
                }
            }
        };
        if timeout(deadline, leave).await.is_err() {
            tracing::warn!("failed to release the Leases");
        }
    }

    async fn wait(&mut self) {
        tokio::select! {
            Some(time) = self.catch_ups.next() => self.current_as_of = Some(time),
            () = sleep_until(self.protocol.wake_at(Instant::now())) => {}
            () = self.changed.notified() => {}
            () = self.gate.drains() => {}
        }
    }

    /// Returns whether it sent a write.
    async fn step(&mut self, readiness: Readiness, phase: Phase) -> bool {
        if let Some(view) = self.leases.view() {
            self.protocol.observe(Instant::now(), &view);
        }
        while let Some(Some(time)) = self.catch_ups.next().now_or_never() {
            self.current_as_of = Some(time);
        }
        let (now, caches) =
            (Instant::now(), Caches { readiness, current_as_of: self.current_as_of });
        let grant = self.protocol.grant(now, caches, phase);
        if grant.awaits > self.asked_as_of {
            self.asked_as_of = Some(now);
            self.catch_ups.push_back(self.connector.catch_up().map(move |()| now).boxed());
        }
        if self.protocol.is_outdone(now) {
            self.us.outdone.cancel();
        }
        self.reporter.acquisitions.inc_by(self.gate.apply(&grant.open, grant.until) as u64);
        self.us.lead_until(grant.leads_until, || self.leases.uid());
        self.reporter.update(now, &self.protocol, &grant.open);
        if self.protocol.is_behind(now)
            && now >= self.relisted_at + self.us.timing.lease_duration / 3
        {
            self.relisted_at = now;
            self.leases.informer.relist();
        }

        let drained = self.gate.drained();
        if !drained.is_empty() {
            let _ = timeout(EVENT_WAIT.min(self.us.timing.pause()), self.connector.flush_events())
                .await;
        }
        let in_use = self.gate.release(&drained);
        let Some(write) = self.protocol.write(Instant::now(), &in_use) else { return false };
        if let Some(outcome) = self.us.report(self.leases.send(&write).await) {
            if let Write::Member { identity, record, .. } = &write
                && record.is_gone
                && *identity != self.us.identity
            {
                let replica = &**identity;
                tracing::warn!(replica, "evicting a replica that has stopped renewing its Lease");
            }
            self.protocol.written(Instant::now(), write, outcome);
        }
        true
    }
}

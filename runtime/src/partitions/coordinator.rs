//! Runs the protocol against the API server, and puts its grants into effect.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use prometheus::Registry;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use watchkeep_client::Key;
use watchkeep_informer::{Registration, Source, diagnostics::Monitor};

use super::{
    Gate, Scheme, SharedReport,
    leases::Leases,
    protocol::{Caches, Phase, Protocol, Timing, Write},
    report::Reporter,
};
use crate::{
    Cluster, Connector,
    election::{
        Announcer, ElectionProblem, Fence, Problem, Readiness, Role, call_timeout, unfenced,
    },
};

/// How long a handover waits for the Events that its syncs have recorded.
const EVENT_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Coordinator {
    protocol: Protocol,
    scheme: Scheme,
    timing: Timing,
    leases: Leases,
    changed: Arc<Notify>,
    _watch: Registration,
    relisted_at: Instant,
    gate: Gate,
    connector: Connector,
    /// The leader's, for the work that is not split.
    fence: Fence,
    pub announcer: Announcer,
    reporter: Reporter,
    pub problem: ElectionProblem,
    /// Each gives the time that the caches have then caught up with.
    catch_ups: FuturesOrdered<BoxFuture<'static, Instant>>,
    /// The time of the latest catch-up that has begun, and of the latest that has ended.
    asked_as_of: Option<Instant>,
    current_as_of: Option<Instant>,
    /// Fires when this replica leads, and should stop so that a readier one does.
    pub outdone: CancellationToken,
}

impl Coordinator {
    pub fn new(
        cluster: &Cluster,
        connector: &Connector,
        lease: Key,
        gate: Gate,
        scheme: Scheme,
        announcer: Announcer,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let settings = &connector.settings;
        let timing = Timing {
            // As the Leases store it.
            lease_duration: Duration::from_secs(settings.leader_elect_lease_duration.as_secs()),
            renew_deadline: settings.leader_elect_renew_deadline,
            retry_period: settings.leader_elect_retry_period,
        };
        let (now, problem) =
            (Instant::now(), Problem::Lease(format!("Lease {lease}: not read yet")));
        let client = unfenced(cluster.0.client.clone());
        let leases = Leases::new(
            client,
            cluster.informers(),
            lease,
            timing.lease_duration,
            call_timeout(settings),
        );
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        Ok(Self {
            protocol: Protocol::new(now, announcer.identity.clone(), scheme.clone(), timing),
            reporter: Reporter::register(
                registry,
                announcer.identity.clone(),
                scheme.count,
                timing.lease_duration,
            )?,
            _watch: leases.informer.on_event(move |_| notify.notify_one()),
            problem: Arc::new(Some(problem).into()),
            fence: connector.fence.clone(),
            connector: connector.clone(),
            relisted_at: now,
            catch_ups: FuturesOrdered::new(),
            asked_as_of: None,
            current_as_of: None,
            outdone: CancellationToken::new(),
            scheme,
            timing,
            leases,
            changed,
            gate,
            announcer,
        })
    }

    pub fn report(&self) -> SharedReport {
        self.reporter.report.clone()
    }

    /// The cache of Leases, without which it cannot work.
    pub fn needs(&self) -> Vec<Monitor> {
        Vec::from_iter(Source::from(&self.leases.informer).required())
    }

    /// Takes part until leadership is lost. Once `stop` has fired, it hands each partition over as its syncs end.
    pub async fn run(
        &mut self,
        role: &watch::Sender<Role>,
        readiness: impl Fn() -> Readiness,
        stop: &CancellationToken,
    ) {
        tracing::info!(lease = %self.leases.leader, identity = &*self.announcer.identity, count = self.scheme.count, "joining");
        while !self.protocol.has_lost() {
            let phase = if stop.is_cancelled() { Phase::Draining } else { Phase::Running };
            let has_written = self.step(readiness(), phase).await;
            let now = if self.fence.is_open() { Role::Leader } else { Role::Standby };
            role.send_if_modified(|role| {
                *role != Role::Leader && std::mem::replace(role, now) != now
            });
            if !has_written && !self.protocol.has_lost() {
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
        let deadline = self.timing.renew_deadline;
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
            self.outdone.cancel();
        }
        self.reporter.acquisitions.inc_by(self.gate.apply(&grant.open, grant.until) as u64);
        grant.leads_until.map_or_else(|| self.fence.close(), |until| self.fence.open_until(until));
        self.announcer.announce(grant.leads_until.is_some(), || self.leases.reference());
        self.reporter.update(now, &self.protocol, &self.scheme, &grant.open);
        if self.protocol.is_behind(now) && now >= self.relisted_at + self.timing.lease_duration / 3
        {
            self.relisted_at = now;
            self.leases.informer.relist();
        }

        let drained = self.gate.drained();
        if !drained.is_empty() {
            let _ = timeout(
                EVENT_WAIT.min(self.timing.retry_period / 4),
                self.connector.flush_events(),
            )
            .await;
        }
        let in_use = self.gate.release(&drained);
        let Some(write) = self.protocol.write(Instant::now(), &in_use) else { return false };
        match self.leases.send(&write).await {
            Ok(outcome) => {
                if let Write::Member { identity, record, .. } = &write
                    && record.is_gone
                    && *identity != self.announcer.identity
                {
                    tracing::warn!(
                        replica = &**identity,
                        "evicting a replica that has stopped renewing its Lease"
                    );
                }
                *self.problem.lock() = None;
                self.protocol.written(Instant::now(), write, outcome);
            }
            Err(error) => {
                let error = format!("Lease {}: {error}", self.leases.leader);
                tracing::warn!(error, "failed to write a Lease");
                *self.problem.lock() = Some(Problem::Lease(error));
            }
        }
        true
    }
}

//! Puts an election's outcome into effect: the fence, readiness, the log, a metric and an Event.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    register_int_counter_vec_with_registry as counter,
    register_int_gauge_vec_with_registry as gauge,
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use watchkeep_client::{ApiError, Client, Key};

use super::{
    api::LeaseClient,
    fence::{Fence, unfenced},
    records::{Identity, Timing},
};
use crate::{
    Settings, Severity,
    events::{Occurrence, Recorder},
};

/// Why this replica cannot take part in the election, if it cannot.
pub(crate) type ElectionProblem = Arc<Mutex<Option<Problem>>>;

#[derive(Clone)]
pub(crate) enum Problem {
    Lease(String),
    /// It leaves the Lease to others until its caches have synced.
    Caches(String),
}

pub(crate) struct ElectionMetrics {
    leading: IntGaugeVec,
    slow_path: IntCounterVec,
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

    pub fn slow_path(&self, lease: &Key) -> IntCounter {
        self.slow_path.with_label_values(&[lease.name()])
    }
}

pub(crate) struct Candidate {
    pub identity: Identity,
    /// That of the leader's Lease.
    pub key: Key,
    pub timing: Timing,
    pub client: LeaseClient,
    /// The leader's, for the work that is not split.
    pub fence: Fence,
    pub problem: ElectionProblem,
    /// Fires when this replica leads, and should stop so that a readier one does.
    pub outdone: CancellationToken,
    leading: IntGauge,
    recorder: Recorder,
}

impl Candidate {
    pub fn new(
        identity: &str,
        key: Key,
        settings: &Settings,
        client: Client,
        recorder: &Recorder,
        fence: Fence,
        metrics: &ElectionMetrics,
    ) -> Self {
        let timing = Timing {
            // As a Lease stores it.
            lease_duration: Duration::from_secs(settings.leader_elect_lease_duration.as_secs()),
            renew_deadline: settings.leader_elect_renew_deadline,
            retry_period: settings.leader_elect_retry_period,
        };
        // A call that hangs must leave time for another.
        let timeout = (timing.renew_deadline / 2).max(Duration::from_secs(1));
        let client = unfenced(client);
        Self {
            identity: identity.into(),
            problem: Arc::new(Some(Problem::Lease(format!("Lease {key}: not read yet"))).into()),
            outdone: CancellationToken::new(),
            leading: metrics.leading.with_label_values(&[key.name()]),
            // It must be past the fence, or "stopped leading" would not be written.
            recorder: recorder.through(client.clone()),
            client: LeaseClient { client, timeout },
            key,
            timing,
            fence,
        }
    }

    /// Opens the fence until then, or closes it, and tells of a change. `uid` gives the Lease's, for the Event.
    pub fn lead_until(&self, until: Option<Instant>, uid: impl FnOnce() -> Option<String>) {
        until.map_or_else(|| self.fence.close(), |until| self.fence.open_until(until));
        if self.leading.get() == i64::from(until.is_some()) {
            return;
        }
        self.leading.set(until.is_some().into());
        let change = if until.is_some() { "became leader" } else { "stopped leading" };
        tracing::info!(identity = &*self.identity, "{change}");
        let lease = ObjectReference {
            api_version: Some("coordination.k8s.io/v1".into()),
            kind: Some("Lease".into()),
            namespace: self.key.namespace().map(Into::into),
            name: Some(self.key.name().into()),
            uid: uid(),
            ..ObjectReference::default()
        };
        let message = format!("{} {change}", self.identity);
        let event =
            Occurrence::now(&self.identity, lease, Severity::Normal, "LeaderElection", message);
        self.recorder.record(event, None);
    }

    /// Shows the outcome of the latest call on `/readyz`, and logs a failure.
    pub fn report<T>(&self, outcome: Result<T, ApiError>) -> Option<T> {
        let error = outcome.as_ref().err().map(|error| format!("Lease {}: {error}", self.key));
        error.iter().for_each(|error| tracing::warn!(error, "failed to take or renew the Lease"));
        *self.problem.lock() = error.map(Problem::Lease);
        outcome.ok()
    }

    /// Writes the Events.
    pub async fn flush(&self) {
        let _ = timeout(Duration::from_secs(1), self.recorder.flush()).await;
    }
}

//! Tells of a change of leadership in the log, a metric and an Event.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use prometheus::IntGauge;
use tokio::time::timeout;

use super::ElectionMetrics;
use crate::{
    Severity,
    events::{Occurrence, Recorder},
};

pub(crate) struct Announcer {
    pub identity: Arc<str>,
    is_leader: bool,
    leading: IntGauge,
    recorder: Recorder,
}

impl Announcer {
    /// `recorder` must be past the fence, or "stopped leading" would not be written.
    pub fn new(identity: &str, lease: &str, recorder: Recorder, metrics: &ElectionMetrics) -> Self {
        Self {
            identity: identity.into(),
            is_leader: false,
            leading: metrics.leading.with_label_values(&[lease]),
            recorder,
        }
    }

    /// Does nothing unless this is a change.
    pub fn announce(&mut self, leading: bool, lease: impl FnOnce() -> ObjectReference) {
        if std::mem::replace(&mut self.is_leader, leading) == leading {
            return;
        }
        self.leading.set(leading.into());
        let (identity, change) =
            (&self.identity, if leading { "became leader" } else { "stopped leading" });
        tracing::info!(identity = &**identity, "{change}");
        self.recorder.record(
            Occurrence::now(
                identity,
                lease(),
                Severity::Normal,
                "LeaderElection",
                format!("{identity} {change}"),
            ),
            None,
        );
    }

    pub async fn flush(&self) {
        let _ = timeout(Duration::from_secs(1), self.recorder.flush()).await;
    }
}

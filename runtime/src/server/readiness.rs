//! Whether a replica is ready, and why not.
//!
//! An unready replica leaves the webhooks' Service, and a controller's fault is usually every replica's. With the
//! Service empty, writes are refused across the cluster. So where there are webhooks, such a fault keeps a new
//! release out, which stalls a bad rollout, but takes none out that has been ready.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::watch;
use watchkeep_client::Kind;
use watchkeep_informer::{Status, untyped::AnyInformer};

/// What readiness must know of the webhooks that a replica serves.
pub(crate) struct WebhookReadiness {
    /// The caches that the closures read.
    pub needs: Vec<AnyInformer>,
    /// Their caches may need this replica's conversion, which gets no traffic until it is ready.
    pub converted: Vec<Kind>,
    /// Why it has no certificate that is trusted, if it has none.
    pub certificate: Arc<Mutex<Option<String>>>,
    /// What does not call it, and should. It counts as a controller's fault, so that deleting one configuration in an
    /// emergency stops no other.
    pub mismatch: Arc<Mutex<Option<String>>>,
    pub degraded: IntGauge,
    /// Whether this replica has, or an earlier one from the same Pod template.
    pub has_been_ready: watch::Sender<bool>,
}

/// The lines of `/readyz`, by what they mean for the webhooks.
#[derive(Default)]
pub(super) struct Problems {
    pub of_webhooks: Vec<String>,
    pub of_controllers: Vec<String>,
    /// These may end only after the replica has turned ready.
    pub of_conversion: Vec<String>,
}

impl Problems {
    /// Returns whether the replica is ready, and every line.
    pub fn judge(
        mut self,
        needs: &[(Arc<str>, Vec<AnyInformer>)],
        webhooks: Option<&WebhookReadiness>,
    ) -> (bool, Vec<String>) {
        let converted = webhooks.map_or(&[][..], |webhooks| &webhooks.converted);
        for (controller, caches) in needs {
            let lines = unsynced(controller, caches, converted, &mut self.of_conversion);
            self.of_controllers.extend(lines);
        }
        let Some(webhooks) = webhooks else {
            let lines = [self.of_webhooks, self.of_controllers].concat();
            return (lines.is_empty(), lines);
        };
        let lines = unsynced("webhooks", &webhooks.needs, converted, &mut self.of_conversion);
        let certificate = webhooks.certificate.lock().clone();
        let mismatch = webhooks.mismatch.lock().clone();
        self.of_controllers.extend(mismatch.map(|problem| format!("webhooks: {problem}")));
        self.of_webhooks.extend(lines);
        self.of_webhooks.extend(certificate.map(|problem| format!("webhooks: {problem}")));

        let is_ready = self.of_webhooks.is_empty()
            && (self.of_controllers.is_empty() || *webhooks.has_been_ready.borrow());
        webhooks.has_been_ready.send_if_modified(|was| is_ready && !std::mem::replace(was, true));
        let is_degraded = is_ready && !self.of_controllers.is_empty();
        if is_degraded && webhooks.degraded.get() == 0 {
            let error = self.of_controllers.join("; ");
            tracing::warn!(error, "this replica stays ready only to serve its webhooks");
        }
        webhooks.degraded.set(is_degraded.into());
        (is_ready, [self.of_webhooks, self.of_controllers, self.of_conversion].concat())
    }
}

/// The lines that `/readyz` would have for these caches.
pub(crate) fn waits_for(reader: &str, caches: &[AnyInformer]) -> Vec<String> {
    unsynced(reader, caches, &[], &mut Vec::new())
}

/// A line for each watch that is not current. Those that may be waiting for our conversion go to `of_conversion`.
fn unsynced(
    reader: &str,
    caches: &[AnyInformer],
    converted: &[Kind],
    of_conversion: &mut Vec<String>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for cache in caches {
        let is_converted = converted.iter().any(|kind| kind.same_objects(cache.kind()));
        for scope in cache.reports() {
            let code = scope.status.error().and_then(|error| error.code());
            let cause = match (scope.status, code) {
                (Status::Synced, _) => continue,
                (Status::Failing(error), Some(code)) => format!("{error} ({code})"),
                (Status::Failing(error), None) => error.to_string(),
                _ => "waiting for the first list".into(),
            };
            // No conversion mends a missing right or a missing CRD.
            let may_need_us = is_converted && !matches!(code, Some(403 | 404));
            let list = if may_need_us { &mut *of_conversion } else { &mut lines };
            list.push(format!("{reader}: {}: {cause}", scope.what));
        }
    }
    lines
}

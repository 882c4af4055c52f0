//! Writes core `v1` Events in the background.

mod correlator;
mod occurrence;

use std::{panic::AssertUnwindSafe, sync::OnceLock, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::core::ObjectMeta;
use prometheus::{IntCounter, Registry};
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use watchkeep_client::{ApiError, Call, CallVerb, Client, Key, Kind};

use self::correlator::Correlator;
pub(crate) use self::occurrence::Occurrence;
pub use self::occurrence::Severity;

const BUFFER: usize = 1000;
const TRIES: u32 = 12;
const BETWEEN_TRIES: Duration = Duration::from_secs(10);

/// Runs the write of an Event under the fence of the sync that recorded it.
pub(crate) type Guard = Box<dyn for<'a> FnOnce(BoxFuture<'a, bool>) -> BoxFuture<'a, bool> + Send>;

enum Job {
    Record(Box<Occurrence>, Option<Guard>),
    Flush(oneshot::Sender<()>),
}

/// Its task starts with the first Event, and ends when the recorder is gone and the buffer is empty.
pub(crate) struct Recorder {
    client: Client,
    dropped: IntCounter,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

pub(crate) fn register_dropped_events(registry: &Registry) -> prometheus::Result<IntCounter> {
    let help = "Events that were given up.";
    prometheus::register_int_counter_with_registry!(
        "watchkeep_events_dropped_total",
        help,
        registry
    )
}

pub(crate) fn reference_to(kind: &Kind, meta: &ObjectMeta) -> ObjectReference {
    ObjectReference {
        api_version: Some(kind.resource.api_version.clone()),
        kind: Some(kind.resource.kind.clone()),
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        uid: meta.uid.clone(),
        resource_version: meta.resource_version.clone(),
        field_path: None,
    }
}

impl Recorder {
    /// A recorder that writes through another client, and counts with this one.
    pub fn through(&self, client: Client) -> Self {
        Self::new(client, self.dropped.clone())
    }

    pub fn new(client: Client, dropped: IntCounter) -> Self {
        Self { client, dropped, jobs: OnceLock::new() }
    }

    pub fn record(&self, occurrence: Occurrence, guard: Option<Guard>) {
        let jobs = self.jobs.get_or_init(|| {
            let (jobs, inbox) = mpsc::channel(BUFFER);
            tokio::spawn(work(self.client.clone(), self.dropped.clone(), inbox));
            jobs
        });
        if jobs.try_send(Job::Record(Box::new(occurrence), guard)).is_err() {
            self.dropped.inc();
            if self.dropped.get().is_power_of_two() {
                tracing::warn!(
                    dropped = self.dropped.get(),
                    "dropped an Event: too many are waiting"
                );
            }
        }
    }

    /// Waits until all that was recorded so far has been dealt with. The caller sets the deadline.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if let Some(jobs) = self.jobs.get()
            && jobs.send(Job::Flush(done)).await.is_ok()
        {
            let _ = flushed.await;
        }
    }
}

async fn work(client: Client, dropped: IntCounter, mut inbox: mpsc::Receiver<Job>) {
    let mut correlator = Correlator::new();
    while let Some(job) = inbox.recv().await {
        match job {
            Job::Flush(done) => drop(done),
            Job::Record(occurrence, guard) => {
                if let Some(event) = correlator.correlate(*occurrence) {
                    let delivery = guard
                        .into_iter()
                        .fold(deliver(&client, &event).boxed(), |delivery, guard| guard(delivery));
                    // A panic, as in a log subscriber, must not cost every later Event.
                    let stored = AssertUnwindSafe(delivery).catch_unwind().await;
                    dropped.inc_by((!stored.unwrap_or(false)).into());
                }
            }
        }
    }
}

/// Returns whether the Event is stored.
async fn deliver(client: &Client, event: &Event) -> bool {
    for tried in 1..=TRIES {
        let Err(error) = write(client, event).await else { return true };
        // A repeated create collides with itself only if the first got through.
        if error.is_already_exists() {
            return true;
        }
        let is_busy = error.code() == Some(429) || error.retry_after().is_some();
        let is_unreachable = error.code().is_none() && error.is_ambiguous();
        if !(is_busy || is_unreachable) || tried == TRIES {
            let reason = event.reason.as_deref();
            tracing::warn!(error = error.to_string(), reason, "failed to record an Event");
            break;
        }
        // Random at first, so that many processes do not return to a server together.
        let pause = if tried == 1 { BETWEEN_TRIES.mul_f64(fastrand::f64()) } else { BETWEEN_TRIES };
        sleep(error.retry_after().unwrap_or(pause)).await;
    }
    false
}

async fn write(client: &Client, event: &Event) -> Result<(), ApiError> {
    let (kind, key) = (Kind::of::<Event>(&()), Key::of(event));
    if event.count > Some(1) {
        let Event { count, last_timestamp, message, .. } = event;
        let patch = json!({"count": count, "lastTimestamp": last_timestamp, "message": message});
        match client.call(Call::new(&kind, &key, CallVerb::MergePatch(&patch))).await {
            Err(error) if error.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    client.call(Call::new(&kind, &key, CallVerb::Create(&json!(event)))).await.map(drop)
}

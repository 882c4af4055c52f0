//! Writes core `v1` Events in the background.

mod correlator;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, ObjectReference};
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use watchkeep_informer::{ApiError, Key, internal::Kind};

use self::correlator::Correlator;
use crate::client::{Call, Caller};

const BUFFER: usize = 1000;
const LONGEST_MESSAGE: usize = 8192;
const TRIES: u32 = 12;
const BETWEEN_TRIES: Duration = Duration::from_secs(10);

/// How much attention an Event deserves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// Things are going as they should.
    Normal,
    /// Something may need a person.
    Warning,
}

#[derive(Clone)]
pub(crate) struct Occurrence {
    component: Arc<str>,
    about: ObjectReference,
    type_: Severity,
    reason: String,
    message: String,
    at: Timestamp,
}

impl Occurrence {
    pub fn now(
        component: &Arc<str>,
        about: ObjectReference,
        type_: Severity,
        reason: &str,
        mut message: String,
    ) -> Self {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let (component, reason) = (component.clone(), reason.into());
        Self { component, about, type_, reason, message, at: Timestamp::now() }
    }
}

enum Job {
    Record(Box<Occurrence>),
    Flush(oneshot::Sender<()>),
}

/// Its task starts with the first Event, and ends when the recorder is gone and the buffer is empty.
pub(crate) struct Recorder {
    caller: Caller,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

impl Recorder {
    pub fn new(caller: Caller) -> Self {
        Self { caller, jobs: OnceLock::new() }
    }

    pub fn record(&self, occurrence: Occurrence) {
        let jobs = self.jobs.get_or_init(|| {
            let (jobs, inbox) = mpsc::channel(BUFFER);
            tokio::spawn(work(self.caller.clone(), inbox));
            jobs
        });
        if jobs.try_send(Job::Record(Box::new(occurrence))).is_err() {
            tracing::debug!("dropped an Event: too many are waiting");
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

async fn work(caller: Caller, mut inbox: mpsc::Receiver<Job>) {
    let mut correlator = Correlator::new();
    while let Some(job) = inbox.recv().await {
        match job {
            Job::Flush(done) => drop(done),
            Job::Record(occurrence) => {
                if let Some(event) = correlator.correlate(*occurrence) {
                    deliver(&caller, &event).await;
                }
            }
        }
    }
}

async fn deliver(caller: &Caller, event: &Event) {
    for tried in 1..=TRIES {
        let Err(error) = write(caller, event).await else { return };
        // A repeated create collides with itself only if the first got through.
        if error.is_already_exists() {
            return;
        }
        if error.code().is_some() || !error.is_ambiguous() || tried == TRIES {
            let reason = event.reason.as_deref();
            return tracing::warn!(error = error.to_string(), reason, "failed to record an Event");
        }
        // Random at first, so that many processes do not return to a server together.
        sleep(if tried == 1 { BETWEEN_TRIES.mul_f64(fastrand::f64()) } else { BETWEEN_TRIES })
            .await;
    }
}

async fn write(caller: &Caller, event: &Event) -> Result<(), ApiError> {
    let (kind, key) = (Kind::of::<Event>(&()), Key::of(event));
    if event.count > Some(1) {
        let Event { count, last_timestamp, message, .. } = event;
        let patch = json!({"count": count, "lastTimestamp": last_timestamp, "message": message});
        match caller.call(Call::write(Method::PATCH, &kind, &key, &patch)).await {
            Err(error) if error.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    caller.call(Call::write(Method::POST, &kind, &key, &json!(event))).await.map(drop)
}

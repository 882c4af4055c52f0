//! Writes an object's status after its sync.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use kube::core::ObjectMeta;
use lru::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use watchkeep_client::{ApiError, Kind};

use super::context::{Draft, ObjectCx, Subject};
use crate::{
    Cx, Error, Result, Severity, Writable,
    conditions::Condition,
    controller::{retries::Attempt, sync::Report},
    edit::{carry_over, view},
    events::reference_to,
    status::{Progress, READY, Status, only_status},
};

/// A conflict is usually over after a retry or two, and should not make `Ready` flicker.
const QUIET_CONFLICTS: u32 = 4;
/// How often one run of failures may change its message in the status.
const MOST_REWORDINGS: u32 = 4;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A child's health can change with no event: with time alone, or where a predicate hides its status.
const BETWEEN_LOOKS_AT_CHILDREN: Duration = Duration::from_secs(30);

pub(super) struct Reporter {
    keeps_status: bool,
    /// By the UID of a failing object.
    rewordings: Mutex<LruCache<String, u32>>,
}

/// What is to be in the status, apart from the author's fields.
struct Wanted {
    progress: Option<Progress>,
    conditions: Vec<Condition>,
    generation: Option<i64>,
}

impl Wanted {
    fn show(&self, object: &mut Value) -> Result<(), ApiError> {
        if self.progress.is_none() && self.conditions.is_empty() {
            return Ok(());
        }
        let (mut status, now) = (status_of(object)?, Timestamp::now());
        for condition in &self.conditions {
            status.conditions.set(condition.clone().observed_generation(self.generation), now);
        }
        self.progress.iter().for_each(|progress| progress.show(&mut status, self.generation, now));
        object["status"]["conditions"] = json!(status.conditions);
        if let Some(generation) = status.observed_generation {
            object["status"]["observedGeneration"] = generation.into();
        }
        Ok(())
    }
}

fn status_of(object: &Value) -> Result<Status, ApiError> {
    let status = Option::deserialize(&object["status"]).map(Option::unwrap_or_default);
    status.map_err(|_| ApiError::not_sent("the status has conditions of an unusual form"))
}

/// The words of a message that have no digit. Times, counts, ports and request IDs differ at each try.
fn wording(message: &str) -> Vec<&str> {
    message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}

impl Reporter {
    pub fn new(keeps_status: bool) -> Self {
        Self { keeps_status, rewordings: Mutex::new(LruCache::sparse(REMEMBERED)) }
    }

    pub fn of<K: Writable<DynamicType = ()>>(self: &Arc<Self>, cx: &ObjectCx<K>) -> Report {
        let (reporter, ObjectCx { cx, draft }) = (self.clone(), cx.clone());
        Box::new(move |error, attempt| {
            let mut draft = std::mem::take(&mut *draft.lock());
            draft.progress = match error {
                Some(error) => failure(&cx, error, attempt),
                None => Some(success(&cx, draft.progress)),
            };
            draft.progress.take_if(|_| !reporter.keeps_status);
            let has_failed = error.is_some();
            async move {
                let written = reporter.write(&cx, draft, has_failed).await;
                written.map_err(|error| error.context("cannot write the status"))
            }
            .boxed()
        })
    }

    /// Returns the new resource version, if the sync has seen all that is in it.
    async fn write<K: Writable<DynamicType = ()>>(
        &self,
        cx: &Cx,
        Draft { subject, edited, conditions, mut progress }: Draft<K>,
        has_failed: bool,
    ) -> Result<Option<String>> {
        let is_empty = progress.is_none() && conditions.is_empty() && edited.is_none();
        let Some(subject) = subject.filter(|_| !is_empty) else { return Ok(None) };
        let kind = Kind::of::<K>(&());
        let (meta, mut before) = match &subject {
            Subject::Object(object) => (object.meta(), only_status(object)?),
            Subject::Unreadable(object) => match cx.stored_json(&kind, object.metadata()).await? {
                Some(stored) => (object.metadata(), stored),
                None => return Ok(None),
            },
        };
        let is_news = self.steady(&mut progress, &status_of(&before)?, meta, has_failed);
        let wanted = Wanted { progress, conditions, generation: meta.generation };
        if let Subject::Object(object) = &subject {
            // Most syncs change nothing, and the status alone shows that.
            let mut shown = edited.as_ref().map_or_else(|| Ok(before.clone()), only_status)?;
            wanted.show(&mut shown)?;
            if shown == before && !cx.has_written(&kind, meta) {
                return Ok(None);
            }
            before = serde_json::to_value(object)?;
        }

        let after = edited.map(serde_json::to_value).transpose()?.filter(|after| *after != before);
        let mut shown = after.clone().unwrap_or_else(|| before.clone());
        wanted.show(&mut shown)?;
        if shown != before && matches!(subject, Subject::Object(_)) {
            // The type need not model `observedGeneration`, but without the conditions every sync would write.
            let has_conditions = |object: &Value| !object["status"]["conditions"].is_null();
            let read =
                view::<K>(&shown).filter(|read| has_conditions(read) || !has_conditions(&shown));
            shown = read.ok_or_else(|| {
                Error::terminal(format!(
                    "the status type of {} needs `conditions`, and defaults for its other fields: \
                     see `watchkeep::status::Status`, or call `keeps_status(false)`",
                    kind.resource.kind
                ))
            })?;
        }
        if shown == before && !cx.has_written(&kind, meta) {
            return Ok(None);
        }
        let version = cx.rewrite_status(&kind, meta, |stored| {
            let mut body = match &after {
                Some(after) => carry_over(view::<K>, stored, &before, after)
                    .map_err(|unclear| ApiError::not_sent(unclear.to_string()))?,
                None => stored.clone(),
            };
            wanted.show(&mut body).map(|()| body)
        });
        let version = version.await;
        let alarming = wanted.progress.as_ref().filter(|progress| {
            is_news && (has_failed || matches!(progress, Progress::Stalled { .. }))
        });
        if let Some((reason, message)) = alarming.and_then(Progress::cause) {
            cx.record_about(reference_to(&kind, meta), Severity::Warning, reason, message.into());
        }
        // The author's own fields may be steps that the next sync goes on from.
        Ok(version?.filter(|_| after.is_none()))
    }

    /// Keeps the stored message of a failure that has only been reworded. Returns whether `progress` is news.
    fn steady(
        &self,
        progress: &mut Option<Progress>,
        stored: &Status,
        meta: &ObjectMeta,
        has_failed: bool,
    ) -> bool {
        let (uid, mut rewordings) =
            (meta.uid.as_deref().unwrap_or_default(), self.rewordings.lock());
        let Some(Progress::Reconciling { reason, message } | Progress::Stalled { reason, message }) =
            progress
        else {
            return false;
        };
        let same_cause = stored.conditions.get(READY).filter(|ready| {
            ready.reason.as_ref() == Some(reason) && ready.observed_generation == meta.generation
        });
        let Some(old) = same_cause.and_then(|ready| ready.message.as_ref()) else {
            rewordings.pop(uid);
            return true;
        };
        if has_failed && old != message {
            let count = rewordings.get_or_insert_mut(uid.into(), || 0);
            if wording(old) == wording(message) || *count == MOST_REWORDINGS {
                message.clone_from(old);
            } else {
                *count += 1;
            }
        }
        old != message
    }
}

fn success(cx: &Cx, said: Option<Progress>) -> Progress {
    let of_children = cx.progress_of_children();
    if of_children != Progress::Ready {
        cx.look_again_in(BETWEEN_LOOKS_AT_CHILDREN);
    }
    let progress = said.filter(|_| !matches!(of_children, Progress::Stalled { .. }));
    let progress = progress.unwrap_or(of_children);
    cx.note_wait(progress.cause().map(|(_, message)| message.into()));
    progress
}

fn failure(cx: &Cx, error: &Error, attempt: Attempt) -> Option<Progress> {
    let message = cx.disclosable(error);
    if error.is_terminal() {
        Some(Progress::stalled("TerminalError", &message))
    } else if attempt.is_last {
        Some(Progress::stalled("RetriesExhausted", &message))
    } else {
        let is_passing = error.is_conflict() && attempt.number <= QUIET_CONFLICTS;
        (!is_passing).then(|| Progress::reconciling("SyncFailed", &message))
    }
}

//! What one sync sent, for a test that steps.

use std::fmt;

use watchkeep_client::{Call, CallVerb, Key};

use crate::Severity;

#[derive(Default)]
pub(crate) struct Journal {
    pub writes: Vec<SentWrite>,
    pub events: Vec<RecordedEvent>,
}

impl Journal {
    pub(super) fn note_write(&mut self, call: &Call<'_>) {
        let verb = match call.verb {
            CallVerb::Create(_) | CallVerb::Evict(_) => "create",
            CallVerb::Replace(_) => "update",
            CallVerb::Apply(..) => "apply",
            CallVerb::Delete(_) => "delete",
            _ => "patch",
        };
        let resource = match call.subresource {
            Some(subresource) => format!("{}/{subresource}", call.kind.resource.plural),
            None => call.kind.resource.plural.clone(),
        };
        self.writes.push(SentWrite { verb, resource, key: call.kind.key(call.key) });
    }

    pub(super) fn note_event(&mut self, about: Key, type_: Severity, reason: &str, message: &str) {
        self.events.push(RecordedEvent {
            about,
            type_,
            reason: reason.into(),
            message: message.into(),
        });
    }
}

/// A write that a sync sent, whatever the answer. It prints as `update blogs/status news`, and equals that text.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("{:?}", self.to_string())]
#[non_exhaustive]
pub struct SentWrite {
    /// `create`, `update`, `patch`, `apply` or `delete`.
    pub verb: &'static str,
    /// The plural, and the subresource if there is one, as in a Role.
    pub resource: String,
    /// The object's key.
    pub key: Key,
}

impl fmt::Display for SentWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.verb, self.resource, self.key.name())
    }
}

impl PartialEq<&str> for SentWrite {
    fn eq(&self, text: &&str) -> bool {
        text.splitn(3, ' ').eq([self.verb, &self.resource, self.key.name()])
    }
}

/// An Event that a sync passed to [`Cx::record`](crate::Cx::record).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordedEvent {
    /// The object that it is about.
    pub about: Key,
    /// Normal or a warning.
    pub type_: Severity,
    /// Its reason.
    pub reason: String,
    /// Its message.
    pub message: String,
}

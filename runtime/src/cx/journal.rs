//! What one sync sent, for its key's history and for a test that steps.

use std::fmt;

use serde_json::Value;
use watchkeep_client::{ApiError, Call, CallVerb, Key, Kind, layers::changed_fields};

use crate::Severity;

const WRITES_KEPT: usize = 12;
const FIELDS_KEPT: usize = 12;

#[derive(Default)]
pub(crate) struct Journal {
    /// Set for a test. Otherwise it keeps only the latest writes, and no Events.
    is_whole: bool,
    pub writes: Vec<SentWrite>,
    /// How many writes came before those.
    pub earlier_writes: usize,
    pub events: Vec<RecordedEvent>,
    /// The children that it has replaced, if it is whole.
    pub replaced: Vec<Replacement>,
    /// Why the sync left its object not ready, unless it failed.
    pub waits_for: Option<String>,
}

/// A child that was deleted to be created again.
#[derive(Debug)]
pub(crate) struct Replacement {
    /// The plural and the group.
    pub resource: String,
    pub key: Key,
    /// Those that the server would not change.
    pub fields: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    NotYet,
    Accepted,
    Refused(u16),
    /// The write may or may not have taken effect.
    Lost,
}

impl Journal {
    pub fn whole() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Returns the write's number.
    pub(super) fn note_write(&mut self, call: &Call<'_>) -> usize {
        let (verb, fields) = match call.verb {
            CallVerb::Create(_) | CallVerb::Evict(_) => ("create", Vec::new()),
            CallVerb::Replace(_) => ("update", Vec::new()),
            CallVerb::Apply(..) => ("apply", Vec::new()),
            CallVerb::Delete(_) => ("delete", Vec::new()),
            CallVerb::MergePatch(patch) | CallVerb::StrategicPatch(patch) => {
                ("patch", changed_fields(&Value::Null, patch))
            }
            CallVerb::JsonPatch(Value::Array(steps)) => {
                let changes = steps.iter().filter(|step| step["op"] != "test");
                ("patch", changes.filter_map(|step| Some(step["path"].as_str()?.into())).collect())
            }
            _ => ("patch", Vec::new()),
        };
        let resource = match call.subresource {
            Some(subresource) => format!("{}/{subresource}", call.kind.resource.plural),
            None => call.kind.resource.plural.clone(),
        };
        if !self.is_whole && self.writes.len() == WRITES_KEPT {
            self.writes.remove(0);
            self.earlier_writes += 1;
        }
        let (key, fields) = (call.kind.key(call.key), shortened(fields));
        self.writes.push(SentWrite { verb, resource, key, fields, answer: Answer::NotYet });
        self.earlier_writes + self.writes.len() - 1
    }

    pub(super) fn note_answer(&mut self, number: usize, error: Option<&ApiError>) {
        let at = number.checked_sub(self.earlier_writes);
        if let Some(write) = at.and_then(|at| self.writes.get_mut(at)) {
            write.answer = match error {
                Some(error) => error.code().map_or(Answer::Lost, Answer::Refused),
                None => Answer::Accepted,
            };
        }
    }

    /// Says what the latest write to this object has changed. Only the caller knows how the object was before.
    pub(super) fn note_fields(&mut self, plural: &str, key: &Key, fields: Vec<String>) {
        let mut latest = self.writes.iter_mut().rev();
        let is_it = |write: &&mut SentWrite| {
            write.key == *key && write.resource.split('/').next() == Some(plural)
        };
        if let Some(write) = latest.find(is_it) {
            write.fields = shortened(fields);
        }
    }

    pub(super) fn note_replacement(&mut self, kind: &Kind, key: &Key, refusal: &ApiError) {
        if self.is_whole {
            let fields = refusal.causes().iter().map(|cause| cause.field.clone()).collect();
            self.replaced.push(Replacement {
                resource: kind.to_string(),
                key: key.clone(),
                fields,
            });
        }
    }

    pub(super) fn note_event(&mut self, about: Key, type_: Severity, reason: &str, message: &str) {
        if self.is_whole {
            let (reason, message) = (reason.into(), message.into());
            self.events.push(RecordedEvent { about, type_, reason, message });
        }
    }
}

fn shortened(fields: Vec<String>) -> Box<str> {
    const LONGEST: usize = 200;
    let shown = fields.iter().take(FIELDS_KEPT);
    let shown = shown.map(|path| &path[..path.floor_char_boundary(LONGEST)]);
    let shown = Vec::from_iter(shown).join(", ");
    match fields.len().saturating_sub(FIELDS_KEPT) {
        0 => shown.into(),
        more => format!("{shown}, and {more} more").into(),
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
    /// The paths that it changed. There are none for a new object.
    pub(crate) fields: Box<str>,
    pub(crate) answer: Answer,
}

impl SentWrite {
    /// With its namespace, fields and answer.
    pub(crate) fn describe(&self) -> String {
        let Self { verb, resource, key, fields, answer } = self;
        let answer = match answer {
            Answer::NotYet => " (no answer yet)".into(),
            Answer::Accepted => String::new(),
            Answer::Refused(code) => format!(" (refused with {code})"),
            Answer::Lost => " (no answer)".into(),
        };
        let colon = if fields.is_empty() { "" } else { ": " };
        format!("{verb} {resource} {key}{answer}{colon}{fields}")
    }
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

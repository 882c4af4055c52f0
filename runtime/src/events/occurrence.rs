//! Something that a controller has to report.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;

const LONGEST_MESSAGE: usize = 8192;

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
    pub(super) component: Arc<str>,
    pub(super) about: ObjectReference,
    pub(super) type_: Severity,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) at: Timestamp,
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

use std::sync::Arc;

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::response::StatusCause;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::Result;

/// What a request does to an object.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// The object is new.
    Create,
    /// It is replaced, patched or applied to. A write to a subresource, such as its status, is not shown.
    Update,
    /// It is to be deleted.
    Delete,
}

/// One request to an admission webhook, and the webhook's objections to it. With none, the request is allowed.
#[derive(derive_more::Debug)]
#[debug("Review({:?})", _0.operation)]
pub struct Review<K>(pub(super) Arc<Parts<K>>);

pub(super) struct Parts<K> {
    pub operation: Operation,
    pub user: UserInfo,
    pub is_dry_run: bool,
    pub old: Result<Option<K>, Failure>,
    pub verdict: Mutex<Verdict>,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub warnings: Vec<String>,
    pub refusals: Vec<StatusCause>,
    pub patch: json_patch::Patch,
}

impl<K> Review<K> {
    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.0.operation
    }

    /// The stored object, or `None` in a create.
    ///
    /// It fails if that cannot be decoded. So a webhook that does not ask lets such an object be repaired.
    pub fn old(&self) -> Result<Option<&K>> {
        Ok(self.0.old.as_ref().map_err(Failure::clone)?.as_ref())
    }

    /// Who made the request.
    pub fn user(&self) -> &UserInfo {
        &self.0.user
    }

    /// Whether nothing will be stored. The webhook must then change nothing either.
    pub fn is_dry_run(&self) -> bool {
        self.0.is_dry_run
    }

    /// Shows the user a warning, whether or not the request is refused.
    pub fn warn(&self, message: impl Into<String>) {
        // The API server drops a warning that has a line break.
        self.0.verdict.lock().warnings.push(message.into().replace(char::is_control, " "));
    }

    /// Refuses the request because of a field, such as `spec.ports[0].name`. The user is shown every such cause.
    pub fn refuse(&self, field: impl Into<String>, message: impl Into<String>) {
        let (reason, field, message) = ("FieldValueInvalid".into(), field.into(), message.into());
        self.0.verdict.lock().refusals.push(StatusCause { reason, field, message });
    }
}

impl<K> Clone for Review<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

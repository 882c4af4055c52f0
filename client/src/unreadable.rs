use std::{fmt, sync::Arc};

use kube::core::ObjectMeta;

use crate::{Key, Selector};

/// An object that exists but does not fit its Rust type.
#[derive(Clone, derive_more::Debug)]
// The metadata is not shown: an annotation can hold a copy of a Secret.
#[debug("Unreadable({:?})", self.to_string())]
pub struct Unreadable(Arc<Details>);

struct Details {
    kind: String,
    /// `Err` holds the identity alone, when the rest of the metadata cannot be read either.
    metadata: Result<ObjectMeta, ObjectMeta>,
    problem: String,
}

impl Unreadable {
    pub(crate) fn new(
        kind: String,
        metadata: Result<ObjectMeta, ObjectMeta>,
        problem: String,
    ) -> Self {
        Self(Arc::new(Details { kind, metadata, problem }))
    }

    /// The object's key.
    pub fn key(&self) -> Key {
        self.metadata().into()
    }

    /// The object's metadata, which stays readable when the rest is not.
    pub fn metadata(&self) -> &ObjectMeta {
        let (Ok(metadata) | Err(metadata)) = &self.0.metadata;
        metadata
    }

    /// Whether `selector` selects it, or might because not even its labels can be read.
    pub fn may_match(&self, selector: &Selector) -> bool {
        self.0.metadata.as_ref().ok().is_none_or(|metadata| selector.selects(metadata))
    }

    /// The path of the offending field and what was expected there. It never quotes the value.
    pub fn problem(&self) -> &str {
        &self.0.problem
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot decode {} {:?}: {}", self.0.kind, self.key(), self.problem())
    }
}

impl std::error::Error for Unreadable {}

//! What a sync's applies and prunes did.

use watchkeep_client::{Key, Kind};

use super::Cx;

/// What an apply or a prune did to one object. See [`Cx::outcomes`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Such as `Deployment`.
    pub kind: String,
    /// The object's key.
    pub key: Key,
    /// What was done or, in a dry run, would have been.
    pub action: Action,
}

/// See [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// It did not exist.
    Created,
    /// It was written in place.
    Changed,
    /// It was already as wanted.
    Skipped,
    /// It was deleted and created again.
    Replaced,
    /// It was pruned or removed.
    Deleted,
}

/// # What a sync has done
impl<D: Clone> Cx<D> {
    /// What this sync's applies and prunes have done so far, in order. One that failed is left out.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.pending().outcomes.clone()
    }

    pub(super) fn note_outcome(&self, kind: &Kind, key: &Key, action: Action) {
        let outcome = Outcome { kind: kind.resource.kind.clone(), key: key.clone(), action };
        self.pending().outcomes.push(outcome);
    }
}

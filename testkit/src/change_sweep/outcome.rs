//! What a change sweep checks, and what it tells.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::Error;

/// What a [`change_sweep`](crate::change_sweep()) checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Property {
    /// Changing the spec, or creating the object again, ends with the children and status that creating it anew does.
    Converges,
    /// A child that is edited or deleted comes back.
    RepairsChildren,
    /// A restore from a backup, with new UIDs and no owner references or statuses, changes nothing else.
    SurvivesRestore,
    /// A restart at rest sends no write to the object or its children.
    RestartsQuietly,
    /// The object is not Ready while a workload rolls out or a sync fails.
    ReadyIsTrue,
    /// A delete ends, and leaves nothing behind.
    DeletesCleanly,
    /// The operator's roles allow all its requests.
    HasRights,
    /// No sync, mapper, webhook or task panics.
    NeverPanics,
    /// The operator stops writing once nothing else changes.
    ComesToRest,
}

/// A bug that a [`change_sweep`](crate::change_sweep()) has found. It prints with the steps that show it.
#[derive(thiserror::Error)]
#[error(
    "the change sweep with seed {seed} found that {property:?} does not hold: {cause}\n\
     To see it again, add this to the sweep. It creates the sample, takes these steps and deletes it.\n\
     .replay(r##\"\n{}\"##)",
    String::from_iter(steps.iter().flat_map(|step| ["    ", step, "\n"]))
)]
#[non_exhaustive]
pub struct ChangeFailure {
    /// What does not hold.
    pub property: Property,
    /// What was seen.
    pub cause: String,
    /// The sweep's seed.
    pub seed: u64,
    /// The fewest steps that were found to show it, each as a line for [`replay`](crate::ChangeSweep::replay).
    pub steps: Vec<String>,
}

/// A test that returns an error prints it with `Debug`, which would escape the steps.
impl fmt::Debug for ChangeFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// What a [`change_sweep`](crate::change_sweep()) that found no bug has tested, and what it has not.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ChangeReport {
    /// How many steps it took, without those that the server refused.
    pub steps: usize,
    /// The fields of the spec of which a change was compared with a creation.
    pub changed: BTreeSet<String>,
    /// The other fields that it came upon. They need more [steps](crate::ChangeSweep::steps), or
    /// [values](crate::ChangeSweep::values) that work.
    pub unchanged: BTreeSet<String>,
    /// The changes of the spec that it could not compare, with the reason: the server refused them, or the operator
    /// fails on that spec, or is not Ready with it, even after a creation.
    pub rejected: BTreeMap<String, String>,
}

impl fmt::Display for ChangeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps changed {} fields", self.steps, self.changed.len())?;
        self.unchanged.iter().try_for_each(|field| write!(f, "\nnot changed: {field}"))?;
        self.rejected.iter().try_for_each(|(step, why)| write!(f, "\nrejected: {step}: {why}"))
    }
}

pub(super) struct Violation {
    pub property: Property,
    pub cause: String,
}

/// Why a trial cannot go on.
pub(super) enum Halt {
    Bug(Violation),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl super::ChangeSweep<'_> {
    /// Fails if there is a `cause` for which the property does not hold, unless the author skips it.
    pub(super) fn check(&self, property: Property, cause: Option<String>) -> Result<(), Halt> {
        let cause = cause.filter(|_| !self.skipped.contains(&property));
        cause.map_or(Ok(()), |cause| Err(Halt::Bug(Violation { property, cause })))
    }
}

//! What the Leases say, and what a replica may write to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    lease::{Identity, LeaderLease, Readiness, Scheme, Swap, Version},
    partitions::Partition,
};

/// A replica's own Lease. Serialized, it is the Lease's annotation, which is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Member {
    /// Counts the replica's writes, so that it can tell which one a view shows.
    pub serial: u64,
    /// This one is in the Lease's spec.
    #[serde(skip)]
    pub duration: Duration,
    #[serde(flatten)]
    pub scheme: Scheme,
    /// `Nothing` if it wants no partitions.
    pub readiness: Readiness,
    pub claims: BTreeSet<Partition>,
    /// It has left, or the leader has evicted it.
    #[serde(rename = "gone")]
    pub is_gone: bool,
    /// It counts on no more than three of its own lease durations, whatever the leader's Lease states.
    #[serde(default, rename = "capped")]
    pub is_capped: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub version: Version,
    pub record: Member,
}

/// The Leases as they all were at one moment. A replica gets its views in the server's order.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub leader: LeaderLease,
    pub members: BTreeMap<Identity, Stored>,
}

/// A compare-and-swap. With no version to write over, it creates the Lease.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Member { identity: Identity, over: Option<Version>, record: Member },
    Leader(Swap),
    Delete { identity: Identity, over: Version },
}

pub(crate) enum Outcome {
    Stored(Option<Version>),
    /// The view has that one Lease as it is now, if it exists.
    Conflict(View),
    /// The write may have landed, or may yet.
    Unknown,
}

impl Member {
    pub fn gone(&self) -> Self {
        Self {
            readiness: Readiness::Nothing,
            claims: BTreeSet::new(),
            is_gone: true,
            ..self.clone()
        }
    }

    /// Whether one of its claims may cover a key of this partition.
    pub fn overlaps(&self, scheme: &Scheme, partition: Partition) -> bool {
        self.claims.contains(&partition) || self.claims_outside(scheme)
    }

    pub fn claims_outside(&self, scheme: &Scheme) -> bool {
        self.scheme != *scheme && !self.claims.is_empty()
    }
}

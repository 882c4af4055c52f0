//! What the Leases say, and what a replica may write to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{election::Readiness, partitions::Partition};

pub(crate) type Identity = Arc<str>;
/// A resource version, which is only ever compared for equality.
pub(crate) type Version = Arc<str>;

/// How keys map to partitions. Claims under different schemes may cover the same key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scheme {
    pub count: u16,
    /// A digest of which controllers are split, and by what, and of the namespaces and the selector.
    pub layout: Arc<str>,
}

/// A replica's own Lease.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    /// Counts the replica's writes, so that it can tell which one a view shows.
    pub serial: u64,
    pub duration: Duration,
    pub scheme: Scheme,
    /// `Nothing` if it wants no partitions.
    pub readiness: Readiness,
    pub claims: BTreeSet<Partition>,
    /// It has left, or the leader has evicted it.
    pub is_gone: bool,
    /// It counts on no more than three of its own lease durations, whatever the leader's Lease states.
    pub is_capped: bool,
}

/// The leader's Lease.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Leader {
    /// Absent, or cleared by hand.
    Missing,
    Released,
    /// Its holder serves every key, as a program without partitions does.
    Single {
        holder: Identity,
        duration: Duration,
    },
    Partitioned(Term),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    pub holder: Identity,
    pub scheme: Scheme,
    /// How long a replica with partitions waits for it.
    pub duration: Duration,
    /// The longer time in the Lease's spec, which any other program waits.
    pub published: Duration,
    /// The holder has left. Only a replica with partitions may take over at once, as others still hold theirs.
    pub is_vacant: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored<T> {
    pub version: Version,
    pub record: T,
}

/// The Leases as they all were at one moment. A replica gets its views in the server's order.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub leader: Option<Stored<Leader>>,
    pub members: BTreeMap<Identity, Stored<Member>>,
}

/// A compare-and-swap. With no version to write over, it creates the Lease.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Member { identity: Identity, over: Option<Version>, record: Member },
    Leader { over: Option<Version>, record: Leader },
    Delete { identity: Identity, over: Version },
}

pub(crate) enum Outcome {
    Stored(Version),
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

impl Leader {
    pub fn term(&self) -> Option<&Term> {
        match self {
            Self::Partitioned(term) => Some(term),
            _ => None,
        }
    }

    pub fn holder(&self) -> Option<&Identity> {
        match self {
            Self::Single { holder, .. } | Self::Partitioned(Term { holder, .. }) => Some(holder),
            Self::Missing | Self::Released => None,
        }
    }

    /// For how long after its last write the holder may go on.
    pub fn duration(&self) -> Duration {
        match self {
            Self::Single { duration, .. }
            | Self::Partitioned(Term { duration, is_vacant: false, .. }) => *duration,
            _ => Duration::ZERO,
        }
    }
}

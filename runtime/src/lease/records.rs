//! What the leader's Lease says, and the terms on which replicas compete for it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A longer lease duration is treated as a mistake, unless our own is at least as long.
const LONGEST_SENSIBLE: Duration = Duration::from_secs(3600);

pub(crate) type Identity = Arc<str>;
/// A resource version, which is only ever compared for equality.
pub(crate) type Version = Arc<str>;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Timing {
    /// The time between looks at the clock, and after a write that failed.
    pub fn pause(self) -> Duration {
        self.retry_period / 4
    }

    /// A replica keeps its work for this long after its caches began to fail, as that often passes.
    pub fn grace(self) -> Duration {
        self.retry_period * 5
    }

    /// When to renew a Lease that has just been stored. On a slow server, renewals must leave room for other writes.
    pub fn next_renewal(self, sent_at: Instant, now: Instant) -> Instant {
        (sent_at + self.retry_period).max(now + self.pause())
    }

    /// How long to wait for a holder whose Lease is gone. So deleting a Lease ends the wait for an absurd duration.
    pub fn sensible(self, stated: Duration) -> Duration {
        if stated <= LONGEST_SENSIBLE.max(self.lease_duration) {
            stated
        } else {
            self.lease_duration
        }
    }
}

/// How much of its work this replica could do, judging by which of its caches are synced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Readiness {
    #[default]
    Nothing,
    Part,
    All,
}

impl Readiness {
    /// Combines the readiness of independent parts, such as controllers or namespaces: `Part` unless they all agree.
    pub fn of_parts(parts: impl Iterator<Item = Self>) -> Self {
        parts.reduce(|a, b| if a == b { a } else { Self::Part }).unwrap_or(Self::All)
    }
}

/// The leader's Lease at one moment. The default is one that does not exist.
#[derive(Clone, Debug, Default)]
pub(crate) struct LeaderLease {
    pub version: Option<Version>,
    pub record: Leader,
    /// The times in its spec, which are only ever compared for equality.
    pub acquired: Option<Arc<str>>,
    pub renewed: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Leader {
    /// Absent, or cleared by hand.
    #[default]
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

/// How keys map to partitions. Claims under different schemes may cover the same key.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Scheme {
    pub count: u16,
    /// A digest of which controllers are split, and by what, and of the namespaces and the selector.
    pub layout: Arc<str>,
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

    /// Whether it names this replica as a holder that has not left.
    pub fn is_held_by(&self, identity: &Identity) -> bool {
        self.holder() == Some(identity) && self.term().is_none_or(|term| !term.is_vacant)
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

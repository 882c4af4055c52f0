//! What the single leader and the partitions share: the leader's Lease, and the fence that stops a former holder's writes.

mod api;
mod candidate;
mod fence;
mod leadership;
mod lock;
mod records;

#[cfg(feature = "webhooks")]
pub(crate) use self::fence::unfenced;
pub use self::leadership::Leadership;
pub(crate) use self::{
    api::{Lease, LeaseClient, Spec, Swapped},
    candidate::{Candidate, ElectionMetrics, ElectionProblem, Problem},
    fence::Fence,
    leadership::Role,
    lock::{Lock, Swap},
    records::{Identity, Leader, LeaderLease, Readiness, Scheme, Term, Timing, Version},
};

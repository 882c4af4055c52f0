//! The guards that keep a key from being delivered twice.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::keys::Id;
use crate::shared::Shared;
use crate::state::Lane;

/// Exclusive ownership of a key, released on drop.
struct Claim<K> {
    shared: Arc<Shared<K>>,
    id: Id,
    key: K,
}

impl<K> Drop for Claim<K> {
    fn drop(&mut self) {
        self.shared.with(|state, now| state.release(self.id, now));
    }
}

/// A key that is being worked on. No other worker gets it until this is dropped, which is client-go's `Done`. If the
/// key was added again in the meantime, it then goes to the back of the queue.
#[must_use = "dropping it marks the key as done"]
pub struct Work<K> {
    claim: Claim<K>,
    lane: Lane,
}

impl<K> Work<K> {
    pub(crate) fn new(shared: Arc<Shared<K>>, key: K, id: Id, lane: Lane) -> Self {
        Self { claim: Claim { shared, id, key }, lane }
    }

    /// The key.
    pub fn key(&self) -> &K {
        &self.claim.key
    }

    /// The lane that the key came from. In a queue without lanes it is always [`Lane::Fast`].
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// Ends the work, but keeps the key from being delivered until the [`Hold`] is dropped.
    ///
    /// This frees the worker while the key waits, say for a cache. Metrics and drains count the work as done.
    pub fn hold(self) -> Hold<K> {
        let claim = self.claim;
        claim.shared.with(|state, now| state.end_work(claim.id, now));
        Hold { claim }
    }
}

impl<K> Deref for Work<K> {
    type Target = K;

    fn deref(&self) -> &K {
        self.key()
    }
}

impl<K: fmt::Debug> fmt::Debug for Work<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("key", self.key()).field("lane", &self.lane).finish()
    }
}

/// Keeps a key from being delivered. Any adds in the meantime cause one delivery after it is dropped.
#[must_use = "dropping it releases the key"]
pub struct Hold<K> {
    claim: Claim<K>,
}

impl<K> Hold<K> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.claim.key
    }
}

impl<K: fmt::Debug> fmt::Debug for Hold<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("key", self.key()).finish()
    }
}

//! Decides which objects stay decoded beside their compressed bytes.
//!
//! The latest few decodings stay, so handlers and the sync that follows them share one, and a small cache is decoded
//! only once. Any other object stays only while it is being read repeatedly, or while a caller holds it anyway.

use std::{
    collections::VecDeque,
    mem::take,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{task::consume_budget, time::sleep};

use super::version::{AnyObject, State, Version};

/// How much of the latest decodings stays, by their size on the wire. Unit tests fill it with tiny objects.
const RECENT_BYTES: usize = if cfg!(test) { 64 } else { 256 << 10 };
/// The two versions in an update stay, however large they are.
const LEAST_RECENT: usize = 2;
/// An object is hot once reads have had to decode it this often. The count halves in each period.
const HOT_MISSES: u8 = 4;
/// A hot object is freed after a whole period in which it was not used.
const PERIOD: Duration = Duration::from_secs(10);

/// It holds the versions weakly, so one that has been replaced is freed at once.
#[derive(Default)]
pub(crate) struct Retention(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Each version and its size, oldest first.
    recent: VecDeque<(Weak<Version>, usize)>,
    recent_bytes: usize,
    hot: Vec<Weak<Version>>,
    period: u32,
}

impl Kept {
    fn push_recent(&mut self, version: Weak<Version>, size: usize) {
        self.recent.push_back((version, size));
        self.recent_bytes += size;
    }
}

impl Retention {
    /// Whether an object of this size could stay decoded without evicting another.
    pub(super) fn has_room_for(&self, size: usize) -> bool {
        self.0.lock().recent_bytes + size <= RECENT_BYTES
    }

    /// Keeps an object that has just been decoded from `size` bytes. If another thread was quicker, returns that one's.
    pub(super) fn keep(
        &self,
        version: &Arc<Version>,
        (object, size): (Arc<AnyObject>, usize),
        is_for_a_read: bool,
    ) -> Arc<AnyObject> {
        {
            let (mut kept, mut slot) = (self.0.lock(), version.slot.lock());
            if let State::Decoded(first) = &slot.state {
                return first.clone();
            }
            let earlier = slot.misses.checked_shr(kept.period - slot.period).unwrap_or(0);
            slot.misses = earlier.saturating_add(is_for_a_read.into());
            (slot.state, slot.period) = (State::Decoded(object.clone()), kept.period);
            slot.is_used = slot.misses >= HOT_MISSES;
            match slot.is_used {
                true => kept.hot.push(Arc::downgrade(version)),
                false => kept.push_recent(Arc::downgrade(version), size),
            }
        }
        // A list holds all its objects, so the search ends at the second one that is held.
        for _ in 0..2 {
            let mut excess = std::iter::from_fn(|| self.pop_excess());
            let Some((held, size)) = excess.find(|(version, _)| !free(version)) else { break };
            self.0.lock().push_recent(held, size);
        }
        object
    }

    fn pop_excess(&self) -> Option<(Weak<Version>, usize)> {
        let mut kept = self.0.lock();
        let is_full = kept.recent_bytes > RECENT_BYTES && kept.recent.len() > LEAST_RECENT;
        let (version, size) = kept.recent.pop_front_if(|_| is_full)?;
        kept.recent_bytes -= size;
        Some((version, size))
    }

    /// Frees what is no longer used, once in each period. It never returns.
    pub async fn sweep(&self) {
        loop {
            sleep(PERIOD).await;
            let candidates = {
                let mut kept = self.0.lock();
                kept.period += 1;
                let mut candidates = take(&mut kept.hot);
                if kept.recent_bytes > RECENT_BYTES {
                    candidates
                        .extend(take(&mut kept.recent).into_iter().map(|(version, _)| version));
                    kept.recent_bytes = 0;
                }
                candidates
            };
            for version in candidates {
                let is_used = version.upgrade().is_some_and(|v| take(&mut v.slot.lock().is_used));
                if is_used || !free(&version) {
                    self.0.lock().hot.push(version);
                }
                consume_budget().await;
            }
        }
    }
}

/// Frees the decoded object, unless a caller holds it. That would save nothing, and the next read would make a copy.
fn free(version: &Weak<Version>) -> bool {
    let Some(version) = version.upgrade() else { return true };
    let mut slot = version.slot.lock();
    match &slot.state {
        State::Decoded(object) if Arc::strong_count(object) > 1 => return false,
        State::Decoded(_) => {
            let object = std::mem::replace(&mut slot.state, State::Freed);
            // The slot is unlocked first, as a reader may wait for it with the cache locked.
            drop((slot, object));
        }
        _ => {}
    }
    true
}

//! The latest syncs of the keys that were synced lately, for `explain`.

use std::{
    collections::{HashMap, VecDeque},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Next, QueueKey, retries::Verdict};
use crate::cx::Journal;

/// Of failing keys, and as many again of the others, so that a resync does not push a failure out.
const KEYS_KEPT: NonZeroUsize = NonZeroUsize::new(1000).unwrap();
const SYNCS_KEPT: usize = 5;
const LONGEST_ERROR: usize = 1024;

#[derive(Clone)]
pub(super) struct PastSync {
    pub began: Instant,
    pub attempt: u32,
    pub triggers: Box<str>,
    pub journal: Arc<Mutex<Journal>>,
    /// `None` while it runs.
    pub end: Option<(Duration, End)>,
}

#[derive(Clone)]
pub(super) enum End {
    Succeeded(Next),
    Paused,
    Failed(Verdict, Box<str>),
}

impl End {
    pub fn failed(verdict: Verdict, error: &str) -> Self {
        Self::Failed(verdict, error[..error.floor_char_boundary(LONGEST_ERROR)].into())
    }
}

impl PastSync {
    /// Whether both ended alike and wrote nothing. The later then stands for both, as for a run of resyncs or retries.
    fn repeats(&self, earlier: &Self) -> bool {
        let how = |sync: &Self| sync.end.as_ref().map(|(_, end)| std::mem::discriminant(end));
        how(self) == how(earlier)
            && [self, earlier].iter().all(|sync| sync.journal.lock().writes.is_empty())
    }
}

pub(super) struct History<Q>(Mutex<Syncs<Q>>);

struct Syncs<Q> {
    running: HashMap<Q, PastSync>,
    /// Newest first.
    failing: LruCache<Q, VecDeque<PastSync>>,
    others: LruCache<Q, VecDeque<PastSync>>,
}

impl<Q: QueueKey> History<Q> {
    pub fn new() -> Self {
        let (failing, others) = (LruCache::sparse(KEYS_KEPT), LruCache::sparse(KEYS_KEPT));
        Self(Mutex::new(Syncs { running: HashMap::new(), failing, others }))
    }

    pub fn began(&self, key: &Q, attempt: u32, triggers: &str) -> Arc<Mutex<Journal>> {
        let (began, triggers, journal) = (Instant::now(), triggers.into(), Arc::default());
        let sync = PastSync { began, attempt, triggers, journal: Arc::clone(&journal), end: None };
        self.0.lock().running.insert(key.clone(), sync);
        journal
    }

    pub fn ended(&self, key: &Q, end: End) {
        let Syncs { running, failing, others } = &mut *self.0.lock();
        let Some((key, mut sync)) = running.remove_entry(key) else { return };
        let mut syncs = others.pop(&key).or_else(|| failing.pop(&key)).unwrap_or_default();
        let place = if matches!(end, End::Failed(..)) { failing } else { others };
        sync.end = Some((sync.began.elapsed(), end));
        sync.journal.lock().writes.shrink_to_fit();
        syncs.pop_front_if(|last| sync.repeats(last));
        syncs.truncate(SYNCS_KEPT - 1);
        syncs.push_front(sync);
        place.put(key, syncs);
    }

    /// Newest first.
    pub fn of(&self, key: &Q) -> Vec<PastSync> {
        let Syncs { running, failing, others } = &*self.0.lock();
        let ended = failing.peek(key).or(others.peek(key)).into_iter().flatten();
        running.get(key).into_iter().chain(ended).cloned().collect()
    }

    pub fn keys(&self) -> Vec<Q> {
        let Syncs { running, failing, others } = &*self.0.lock();
        running.keys().chain(failing.iter().chain(others).map(|(key, _)| key)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_is_bounded_and_other_keys_push_out_neither_a_failure_nor_a_sync_that_hangs() {
        let history = History::new();
        history.began(&0, 1, "");
        for end in [End::Paused, End::failed(Verdict::Terminal, "bad")].iter().cycle().take(20) {
            history.began(&1, 1, "");
            history.ended(&1, end.clone());
        }
        for key in (2..5000).chain([4999; 3]) {
            history.began(&key, 1, "");
            history.ended(&key, End::Succeeded(Next::Done));
        }
        assert_eq!(history.keys().len(), KEYS_KEPT.get() + 2);
        assert_eq!([0, 1, 2, 4999].map(|key| history.of(&key).len()), [1, SYNCS_KEPT, 0, 1]);
    }
}

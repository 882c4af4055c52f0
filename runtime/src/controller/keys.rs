//! All that a controller knows of each key, apart from its place in the queue.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{
    QueueKey, readers::Tracked, retries::Failures, self_triggers::SelfTriggers, triggers::Triggers,
};

/// A map of this capacity is too small to be worth shrinking.
const SMALL: usize = 256;

/// Each key of a backlog has one, so what few keys need is boxed.
#[derive(Default)]
pub(super) struct KeyState {
    pub triggers: Triggers,
    pub self_triggers: SelfTriggers,
    pub failures: Failures,
    pub tracked: Option<Box<Tracked>>,
}

impl KeyState {
    fn is_empty(&self) -> bool {
        let Self { triggers, self_triggers, failures, tracked } = self;
        triggers.is_empty()
            && self_triggers.is_empty()
            && failures.is_empty()
            && tracked.as_deref().is_none_or(Tracked::is_empty)
    }
}

pub(super) struct Keys<Q>(Mutex<HashMap<Q, KeyState>>);

impl<Q: QueueKey> Keys<Q> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Changes a key's state, and drops it if nothing is left. `change` runs under the lock that every trigger takes.
    pub fn update<T>(&self, key: &Q, change: impl FnOnce(&mut KeyState) -> T) -> T {
        let mut all = self.0.lock();
        let Some(state) = all.get_mut(key) else {
            let mut state = KeyState::default();
            let result = change(&mut state);
            all.extend((!state.is_empty()).then(|| (key.clone(), state)));
            return result;
        };
        let result = change(state);
        if state.is_empty() {
            all.remove(key);
            if all.capacity() > SMALL.max(all.len() * 8) {
                all.shrink_to_fit();
            }
        }
        result
    }

    pub fn forget(&self, key: &Q) {
        self.update(key, |state| *state = KeyState::default());
    }

    pub fn all(&self) -> Vec<Q> {
        self.0.lock().keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::triggers::Trigger;

    #[tokio::test(start_paused = true)]
    async fn the_memory_of_a_backlog_goes_back_as_its_keys_are_synced_or_forgotten() {
        let keys = Keys::new();
        (0..10_000).for_each(|key| keys.update(&key, |state| state.triggers.add(Trigger::Start)));
        assert_eq!(keys.all().len(), 10_000);
        for key in 0..5_000 {
            assert_eq!(keys.update(&key, |state| state.triggers.began()), "start");
            keys.update(&key, |state| {
                state.triggers.ended(tokio::time::Instant::now(), None, None)
            });
        }
        (5_000..10_000).for_each(|key| keys.forget(&key));
        assert!(keys.all().is_empty() && keys.0.lock().capacity() <= SMALL);
    }
}

//! Detects keys that keep triggering themselves, because each of their syncs writes something new.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::QueueKey;

/// A key is slowed after this many syncs in a row that were each triggered only by the one before.
const MOST_SELF_TRIGGERS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(500);
const MOST_TRIGGERS: usize = 1024;

/// Tracks only the keys that are running, held or about to run again.
pub(super) struct SelfTriggers<Q>(Mutex<HashMap<Q, Triggers>>);

/// What has triggered a key since its sync began.
#[derive(Default)]
struct Triggers {
    /// For each triggering event, the object's new resource version, or its UID if it was deleted.
    versions: Vec<Box<str>>,
    /// Set by a trigger that has no version to compare, or that did not fit in `versions`.
    by_others: bool,
    /// Syncs in a row that triggered themselves.
    self_triggers: u32,
    /// Cancelled to end the key's pause early.
    pause: Option<CancellationToken>,
}

impl<Q> Default for SelfTriggers<Q> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: QueueKey> SelfTriggers<Q> {
    pub fn began(&self, key: &Q) {
        let mut all = self.0.lock();
        let triggers = all.entry(key.clone()).or_default();
        *triggers = Triggers { self_triggers: triggers.self_triggers, ..Triggers::default() };
    }

    pub fn forget(&self, key: &Q) {
        self.0
            .lock()
            .remove(key)
            .and_then(|triggers| triggers.pause)
            .inspect(CancellationToken::cancel);
    }

    pub fn triggered(&self, key: &Q, version: Option<&str>) {
        let mut all = self.0.lock();
        let Some(triggers) = all.get_mut(key) else { return };
        match version.filter(|_| triggers.versions.len() < MOST_TRIGGERS) {
            Some(version) => triggers.versions.push(version.into()),
            None => triggers.by_others = true,
        }
        triggers.pause.take().inspect(CancellationToken::cancel);
    }

    /// Returns a pause to await if the key keeps triggering itself. Any other trigger ends the pause at once. Call it
    /// after the caches have seen the sync's writes, so that the triggers from those writes have been recorded.
    pub fn settled(
        &self,
        key: &Q,
        written: &[String],
    ) -> Option<impl Future<Output = ()> + use<Q>> {
        let mut all = self.0.lock();
        let triggers = all.get_mut(key)?;
        let written: HashSet<&str> = written.iter().map(String::as_str).collect();
        let own = triggers.versions.iter().filter(|version| written.contains(&***version)).count();
        if own == 0 {
            all.remove(key);
            return None;
        }
        // Another writer's change is synced without a pause, but does not reset the count.
        if triggers.by_others || own < triggers.versions.len() {
            return None;
        }
        triggers.self_triggers = triggers.self_triggers.saturating_add(1);
        let syncs = triggers.self_triggers;
        let pause = (syncs >= MOST_SELF_TRIGGERS)
            .then(|| triggers.pause.insert(Default::default()).clone())?;
        drop(all);
        if syncs % MOST_SELF_TRIGGERS == 0 && (syncs / MOST_SELF_TRIGGERS).is_power_of_two() {
            tracing::warn!(
                syncs,
                "this key keeps triggering itself, and is slowed: each sync writes something new"
            );
        }
        Some(async move { pause.run_until_cancelled(sleep(PAUSE)).await.unwrap_or(()) })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Simulates a sync that writes version 1 and gets these triggers. Returns its pause.
    fn sync(
        self_triggers: &SelfTriggers<u8>,
        triggers: &[&str],
    ) -> Option<impl Future<Output = ()> + use<>> {
        self_triggers.began(&0);
        triggers.iter().for_each(|version| self_triggers.triggered(&0, Some(version)));
        self_triggers.settled(&0, &["1".into()])
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_quick_steps_and_the_changes_of_others_are_not_slowed() {
        let self_triggers = SelfTriggers::default();
        assert!((1..MOST_SELF_TRIGGERS).all(|_| sync(&self_triggers, &["1"]).is_none()));
        assert!(sync(&self_triggers, &["1"]).unwrap().now_or_never().is_none());

        assert!(sync(&self_triggers, &["1", "2"]).is_none());
        let pause = sync(&self_triggers, &["1"]).unwrap();
        self_triggers.triggered(&0, Some("3"));
        assert!(pause.now_or_never().is_some());

        assert!(sync(&self_triggers, &[]).is_none() && sync(&self_triggers, &["1"]).is_none());
    }
}

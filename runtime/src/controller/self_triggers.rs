//! Detects keys that keep triggering themselves, because each of their syncs writes something new.

use std::{collections::HashSet, time::Duration};

use tokio::{sync::oneshot, time::timeout};

/// A key is slowed after this many syncs in a row that were each triggered only by the one before.
const MOST_SELF_TRIGGERS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(500);
const MOST_TRIGGERS: usize = 1024;

/// It is empty unless the key is running, held or about to run again.
#[derive(Default)]
pub(super) struct SelfTriggers(Option<Box<Triggers>>);

/// What has triggered a key since its sync began.
#[derive(Default)]
struct Triggers {
    /// For each triggering event, the object's new resource version, or its UID if it was deleted.
    versions: Vec<Box<str>>,
    /// Set by a trigger that has no version to compare, or that did not fit in `versions`.
    by_others: bool,
    /// Set while the only trigger is the event of the status that was written after the last sync.
    by_its_report: bool,
    /// Syncs in a row that triggered themselves.
    self_triggers: u32,
    /// Dropping it ends the key's pause early.
    pause: Option<oneshot::Sender<()>>,
}

impl SelfTriggers {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether a sync would find nothing new. It would only repeat a failure, or bring back a key that was dropped.
    pub fn take_if_only_its_report(&mut self) -> bool {
        self.0.take_if(|triggers| triggers.by_its_report).is_some()
    }

    pub fn began(&mut self) {
        let triggers = self.0.get_or_insert_default();
        **triggers = Triggers { self_triggers: triggers.self_triggers, ..Triggers::default() };
    }

    pub fn triggered(&mut self, version: Option<&str>) {
        let Some(triggers) = &mut self.0 else { return };
        match version.filter(|_| triggers.versions.len() < MOST_TRIGGERS) {
            Some(version) => triggers.versions.push(version.into()),
            None => triggers.by_others = true,
        }
        (triggers.pause, triggers.by_its_report) = (None, false);
    }

    /// Returns a pause to await if the key keeps triggering itself. Any other trigger ends the pause at once. Call it
    /// after the caches have seen the sync's writes, so that the triggers from those writes have been recorded.
    ///
    /// `report` is the version that the write of the object's status produced.
    pub fn settled(
        &mut self,
        written: &[String],
        report: Option<&str>,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let triggers = self.0.as_mut()?;
        let written: HashSet<&str> = written.iter().map(String::as_str).collect();
        let own = triggers.versions.iter().filter(|version| written.contains(&***version)).count();
        if own == 0 {
            self.0 = None;
            return None;
        }
        // Another writer's change is synced without a pause, but does not reset the count.
        if triggers.by_others || own < triggers.versions.len() {
            return None;
        }
        if triggers.versions.iter().all(|version| Some(&**version) == report) {
            triggers.by_its_report = true;
            return None;
        }
        triggers.self_triggers = triggers.self_triggers.saturating_add(1);
        let syncs = triggers.self_triggers;
        if syncs < MOST_SELF_TRIGGERS {
            return None;
        }
        let (pause, interrupted) = oneshot::channel();
        triggers.pause = Some(pause);
        Some(async move {
            if syncs % MOST_SELF_TRIGGERS == 0 && (syncs / MOST_SELF_TRIGGERS).is_power_of_two() {
                tracing::warn!(
                    syncs,
                    "this key keeps triggering itself, and is slowed: each sync writes something new"
                );
            }
            let _ = timeout(PAUSE, interrupted).await;
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Simulates a sync that writes version 1 and gets these triggers. Returns its pause.
    fn sync(
        self_triggers: &mut SelfTriggers,
        triggers: &[&str],
    ) -> Option<impl Future<Output = ()> + use<>> {
        self_triggers.began();
        triggers.iter().for_each(|version| self_triggers.triggered(Some(version)));
        self_triggers.settled(&["1".into()], None)
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_quick_steps_and_the_changes_of_others_are_not_slowed() {
        let mut self_triggers = SelfTriggers::default();
        assert!((1..MOST_SELF_TRIGGERS).all(|_| sync(&mut self_triggers, &["1"]).is_none()));
        assert!(sync(&mut self_triggers, &["1"]).unwrap().now_or_never().is_none());

        assert!(sync(&mut self_triggers, &["1", "2"]).is_none());
        let pause = sync(&mut self_triggers, &["1"]).unwrap();
        self_triggers.triggered(Some("3"));
        assert!(pause.now_or_never().is_some());

        assert!(
            sync(&mut self_triggers, &[]).is_none() && sync(&mut self_triggers, &["1"]).is_none()
        );
    }
}

//! Why each key is synced, for the sync's span and `/debug/queues`.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use watchkeep_informer::{EventType, Key};

use super::QueueKey;

/// How many of a sync's latest triggers are kept.
const MOST_TRIGGERS: usize = 4;

#[derive(Clone, PartialEq)]
pub(super) enum Trigger {
    Event {
        kind: Arc<str>,
        key: Key,
        type_: EventType,
    },
    Timer,
    Retry,
    Resync,
    Start,
    /// A stream or a `Feed`.
    Feed,
    /// A cache has caught up without ever showing a child.
    ChildNotSeen,
    /// Its partition has come to this replica.
    Handover,
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Event { kind, key, type_ } => return write!(f, "{kind} {key} {type_}"),
            Self::Timer => "timer",
            Self::Retry => "retry",
            Self::Resync => "resync",
            Self::Start => "start",
            Self::Feed => "feed",
            Self::Handover => "handover",
            Self::ChildNotSeen => "a child never reached its cache",
        })
    }
}

/// Has only the keys that are in the queue.
pub(super) struct TriggerLog<Q>(Mutex<HashMap<Q, Triggers>>);

#[derive(Default)]
struct Triggers {
    /// Since the last sync began.
    waiting: Vec<Trigger>,
    of_last_sync: Vec<Trigger>,
    timer: Option<Instant>,
    retry: Option<Instant>,
}

impl Triggers {
    fn add(&mut self, trigger: Trigger) {
        self.waiting.retain(|other| *other != trigger);
        if self.waiting.len() == MOST_TRIGGERS {
            self.waiting.remove(0);
        }
        self.waiting.reserve_exact(1);
        self.waiting.push(trigger);
    }
}

impl<Q> Default for TriggerLog<Q> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: QueueKey> TriggerLog<Q> {
    pub fn add(&self, key: &Q, trigger: Trigger) {
        self.0.lock().entry(key.clone()).or_default().add(trigger);
    }

    /// Returns what has caused this sync, oldest first.
    pub fn began(&self, key: &Q) -> String {
        let (now, mut all) = (Instant::now(), self.0.lock());
        let triggers = all.entry(key.clone()).or_default();
        if triggers.timer.take_if(|due| *due <= now).is_some() {
            triggers.add(Trigger::Timer);
        }
        if triggers.retry.take().is_some_and(|due| due <= now) {
            triggers.add(Trigger::Retry);
        }
        triggers.of_last_sync = std::mem::take(&mut triggers.waiting);
        Vec::from_iter(triggers.of_last_sync.iter().map(Trigger::to_string)).join(", ")
    }

    /// Records the delays that the sync, which ended at `end`, has caused.
    pub fn ended(&self, key: &Q, end: Instant, timer: Option<Duration>, retry: Option<Duration>) {
        let mut all = self.0.lock();
        let Some(triggers) = all.get_mut(key) else { return };
        let due = |delay: Option<Duration>| end.checked_add(delay?);
        triggers.timer = [triggers.timer, due(timer)].into_iter().flatten().min();
        triggers.retry = due(retry);
        if triggers.waiting.is_empty() && triggers.timer.or(triggers.retry).is_none() {
            all.remove(key);
        }
    }

    pub fn forget(&self, key: &Q) {
        self.0.lock().remove(key);
    }

    /// For a queue that has given up the key's timer for a retry.
    pub fn forget_timer(&self, key: &Q) {
        if let Some(triggers) = self.0.lock().get_mut(key) {
            triggers.timer = None;
        }
    }

    /// The triggers of the key's last sync and those since, oldest first.
    pub fn latest(&self, key: &Q) -> Vec<String> {
        let all = self.0.lock();
        let of_key = all.get(key).into_iter().flat_map(|t| t.of_last_sync.iter().chain(&t.waiting));
        of_key.map(Trigger::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_keeps_its_latest_triggers_only_while_it_is_queued() {
        let (log, second) = (TriggerLog::default(), Some(Duration::from_secs(1)));
        for name in ["a", "b", "c", "d", "e", "c"] {
            let (kind, key) = ("Pod".into(), Key::named(name));
            log.add(&0, Trigger::Event { kind, key, type_: EventType::Added });
        }
        assert_eq!(log.began(&0), "Pod b added, Pod d added, Pod e added, Pod c added");
        log.ended(&0, Instant::now(), second, None);

        log.add(&0, Trigger::Feed);
        assert_eq!(log.began(&0), "feed");
        log.ended(&0, Instant::now(), None, second);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(log.began(&0), "timer, retry");
        log.ended(&0, Instant::now(), None, None);
        assert!(log.0.lock().is_empty());
    }
}

//! Why each key is synced, for the sync's span and `/debug/queues`.

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;
use watchkeep_informer::{EventType, Key};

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
    /// A kind that a sync may need has come or gone.
    KindServed,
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
            Self::KindServed => "a kind came or went",
            Self::ChildNotSeen => "a child never reached its cache",
        })
    }
}

#[derive(Default)]
pub(super) struct Triggers {
    /// Since the last sync began.
    waiting: Vec<Trigger>,
    of_last_sync: Vec<Trigger>,
    timer: Option<Instant>,
    retry: Option<Instant>,
}

impl Triggers {
    pub fn add(&mut self, trigger: Trigger) {
        self.waiting.retain(|other| *other != trigger);
        if self.waiting.len() == MOST_TRIGGERS {
            self.waiting.remove(0);
        }
        self.waiting.reserve_exact(1);
        self.waiting.push(trigger);
    }

    /// Returns what has caused this sync, oldest first.
    pub fn began(&mut self) -> String {
        let now = Instant::now();
        if self.timer.take_if(|due| *due <= now).is_some() {
            self.add(Trigger::Timer);
        }
        if self.retry.take().is_some_and(|due| due <= now) {
            self.add(Trigger::Retry);
        }
        self.of_last_sync = std::mem::take(&mut self.waiting);
        Vec::from_iter(self.of_last_sync.iter().map(Trigger::to_string)).join(", ")
    }

    /// Records the delays that the sync, which ended at `end`, has caused.
    pub fn ended(&mut self, end: Instant, timer: Option<Duration>, retry: Option<Duration>) {
        let due = |delay: Option<Duration>| end.checked_add(delay?);
        self.timer = [self.timer, due(timer)].into_iter().flatten().min();
        self.retry = due(retry);
        if self.waiting.is_empty() && self.timer.or(self.retry).is_none() {
            *self = Self::default();
        }
    }

    /// For a timer that the queue does not have. Tells whether there was one.
    pub fn forget_timer(&mut self) -> bool {
        self.timer.take().is_some()
    }

    pub fn is_any_due(&self) -> bool {
        [self.timer, self.retry].into_iter().flatten().any(|due| due <= Instant::now())
    }

    /// For triggers that are to cause no sync.
    pub fn discard_waiting(&mut self) {
        self.waiting = Vec::new();
        if self.timer.or(self.retry).is_none() {
            *self = Self::default();
        }
    }

    /// Those that no sync has followed yet.
    pub fn waiting(&self) -> impl Iterator<Item = &Trigger> {
        self.waiting.iter()
    }

    /// The triggers of the last sync and those since, oldest first.
    pub fn latest(&self) -> impl Iterator<Item = &Trigger> {
        self.of_last_sync.iter().chain(&self.waiting)
    }

    pub fn is_empty(&self) -> bool {
        self.latest().next().is_none() && self.timer.or(self.retry).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_keeps_its_latest_triggers_only_while_it_is_queued() {
        let (mut log, second) = (Triggers::default(), Some(Duration::from_secs(1)));
        for name in ["a", "b", "c", "d", "e", "c"] {
            let (kind, key) = ("Pod".into(), Key::named(name));
            log.add(Trigger::Event { kind, key, type_: EventType::Added });
        }
        assert_eq!(log.began(), "Pod b added, Pod d added, Pod e added, Pod c added");
        log.ended(Instant::now(), second, None);

        log.add(Trigger::Feed);
        assert_eq!(log.began(), "feed");
        log.ended(Instant::now(), None, second);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(log.began(), "timer, retry");
        log.ended(Instant::now(), None, None);
        assert!(log.is_empty());
    }
}

//! The queue's state machine, with no locking, waiting or clock. As in client-go, a key that needs work is "dirty".

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use crate::metrics::{Reading, Series};

/// A longer delay counts as this one, so that it can be added to an `Instant`.
const LONGEST_DELAY: Duration = Duration::from_secs(400 * 365 * 24 * 3600);

/// When the queue becomes empty, it keeps room for at most this many keys.
const RETAINED: usize = 1024;

/// One delivery in this many prefers the slow lane.
const SLOW_LANE_PERIOD: u8 = 10;

/// How urgent a key is, in a queue built with [`lanes`](crate::Builder::lanes).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Served first.
    #[default]
    Fast,
    /// Served when the fast lane is empty, and on every tenth delivery.
    Slow,
}

impl Lane {
    fn faster(self, other: Self) -> Self {
        if self == Self::Fast { self } else { other }
    }
}

/// The state of one key, as reported by [`Queue::snapshot`](crate::Queue::snapshot).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyState<K> {
    /// The key.
    pub key: K,
    /// How long it has been waiting for delivery. Also set for a running or held key that was added again.
    pub waiting: Option<Duration>,
    /// How long a worker has had it.
    pub running: Option<Duration>,
    /// Whether a [`Hold`](crate::Hold) is keeping it from being delivered.
    pub held: bool,
    /// The time left until a delayed add.
    pub due_in: Option<Duration>,
    /// The lane that it waits in, or else the one that it was delivered from, or else that of its delayed add.
    pub lane: Lane,
}

#[derive(Clone, Copy)]
struct Dirty {
    since: Instant,
    lane: Lane,
    /// Its place in the lane, once it can be delivered.
    serial: u64,
}

#[derive(Clone, Copy)]
struct Taken {
    /// `None` once the work has ended and only a hold remains.
    running_since: Option<Instant>,
    lane: Lane,
}

/// Ordered by time, then by order of request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Deadline {
    at: Instant,
    serial: u64,
}

/// An entry is removed when all its fields are `None`.
#[derive(Default)]
struct Entry {
    dirty: Option<Dirty>,
    taken: Option<Taken>,
    delayed: Option<(Deadline, Lane)>,
}

/// The tasks to wake once the lock is released.
#[derive(Default)]
pub(crate) struct Wake {
    /// How many keys became deliverable.
    pub getters: usize,
    /// The earliest deadline is now sooner.
    pub timer: bool,
    /// The last work ended during a shutdown.
    pub drains: bool,
}

pub(crate) struct State<K> {
    entries: HashMap<K, Entry>,
    /// The deliverable keys (dirty and not taken) of each lane, by their serials.
    lanes: [BTreeMap<u64, K>; 2],
    deadlines: BTreeMap<Deadline, K>,
    last_serial: u64,
    /// The number of keys that have a `running_since`.
    running: usize,
    /// Deliveries since the slow lane's last turn.
    turn: u8,
    shutting_down: bool,
    series: Option<Series>,
    wake: Wake,
}

impl<K: Clone + Eq + Hash> State<K> {
    pub fn new(series: Option<Series>) -> Self {
        Self {
            entries: HashMap::new(),
            lanes: Default::default(),
            deadlines: BTreeMap::new(),
            last_serial: 0,
            running: 0,
            turn: 0,
            shutting_down: false,
            series,
            wake: Wake::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    pub fn is_working(&self) -> bool {
        self.running > 0
    }

    pub fn shutting_down(&self) -> bool {
        self.shutting_down
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first_key_value().map(|(deadline, _)| deadline.at)
    }

    pub fn take_wake(&mut self) -> Wake {
        mem::take(&mut self.wake)
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn add(&mut self, key: K, lane: Lane, now: Instant) {
        if self.shutting_down {
            return;
        }
        let serial = self.next_serial();
        let entry = self.entries.entry(key.clone()).or_default();
        let is_free = entry.taken.is_none();
        match &mut entry.dirty {
            None => {
                entry.dirty = Some(Dirty { since: now, lane, serial });
                self.series.iter().for_each(|series| series.adds.inc());
                self.wake.getters += usize::from(is_free);
            }
            Some(dirty) if dirty.lane == Lane::Slow && lane == Lane::Fast => {
                self.lanes[Lane::Slow as usize].remove(&dirty.serial);
                (dirty.lane, dirty.serial) = (lane, serial);
            }
            Some(_) => return,
        }
        if is_free {
            self.lanes[lane as usize].insert(serial, key);
        }
    }

    pub fn add_after(&mut self, key: K, mut lane: Lane, delay: Duration, now: Instant) {
        if self.shutting_down {
            return;
        }
        self.series.iter().for_each(|series| series.retries.inc());
        if delay.is_zero() {
            return self.add(key, lane, now);
        }
        let deadline = Deadline { at: now + delay.min(LONGEST_DELAY), serial: self.next_serial() };
        self.wake.timer |= self.next_deadline().is_none_or(|first| deadline.at < first);
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some((earlier, earlier_lane)) = &mut entry.delayed {
            // One deadline serves both requests, so it gets the faster of their lanes.
            lane = lane.faster(*earlier_lane);
            *earlier_lane = lane;
            if earlier.at <= deadline.at {
                return;
            }
            self.deadlines.remove(earlier);
        }
        entry.delayed = Some((deadline, lane));
        self.deadlines.insert(deadline, key);
    }

    pub fn cancel_delay(&mut self, key: &K, now: Instant) -> Option<Duration> {
        let (deadline, _) = self.entries.get_mut(key)?.delayed.take()?;
        self.deadlines.remove(&deadline);
        self.remove_if_idle(key);
        Some(deadline.at - now)
    }

    /// Adds the keys that are due. Their waiting time counts from the deadline, not from `now`.
    pub fn add_due_keys(&mut self, now: Instant) {
        while let Some(first) = self.deadlines.first_entry().filter(|first| first.key().at <= now) {
            let key = first.remove();
            let delayed = self.entries.get_mut(&key).and_then(|entry| entry.delayed.take());
            if let Some((deadline, lane)) = delayed {
                self.add(key, lane, deadline.at);
            }
        }
    }

    pub fn take(&mut self, now: Instant) -> Option<(K, Lane)> {
        let turn = (self.turn + 1) % SLOW_LANE_PERIOD;
        let order = if turn == 0 { [Lane::Slow, Lane::Fast] } else { [Lane::Fast, Lane::Slow] };
        let first = |lane| Some((self.lanes[lane as usize].pop_first()?.1, lane));
        let (key, lane) = order.into_iter().find_map(first)?;
        let entry = self.entries.get_mut(&key)?;
        entry.taken = Some(Taken { running_since: Some(now), lane });
        if let Some((dirty, series)) = entry.dirty.take().zip(self.series.as_ref()) {
            series.queue_duration.observe((now - dirty.since).as_secs_f64());
        }
        self.turn = turn;
        self.running += 1;
        Some((key, lane))
    }

    /// Ends the work on a taken key, if it has not ended yet. With `release`, the key can also be delivered again.
    pub fn end_work(&mut self, key: &K, release: bool, now: Instant) {
        let serial = self.next_serial();
        let Some(entry) = self.entries.get_mut(key) else { return };
        if let Some(since) = entry.taken.as_mut().and_then(|taken| taken.running_since.take()) {
            let seconds = (now - since).as_secs_f64();
            self.series.iter().for_each(|series| series.work_duration.observe(seconds));
            self.running -= 1;
            self.wake.drains |= self.shutting_down && self.running == 0;
        }
        if !release {
            return;
        }
        entry.taken = None;
        match &mut entry.dirty {
            Some(dirty) => {
                dirty.serial = serial;
                self.lanes[dirty.lane as usize].insert(serial, key.clone());
                self.wake.getters += 1;
            }
            None => self.remove_if_idle(key),
        }
    }

    fn remove_if_idle(&mut self, key: &K) {
        if let Some(Entry { dirty: None, taken: None, delayed: None }) = self.entries.get(key) {
            self.entries.remove(key);
            if self.entries.is_empty() && self.entries.capacity() > RETAINED {
                self.entries = HashMap::new();
            }
        }
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        self.deadlines.clear();
        self.entries.retain(|_, entry| {
            entry.delayed = None;
            entry.dirty.is_some() || entry.taken.is_some()
        });
    }

    pub fn snapshot(&self, now: Instant) -> Vec<KeyState<K>> {
        let describe = |(key, Entry { dirty, taken, delayed }): (&K, &Entry)| KeyState {
            key: key.clone(),
            waiting: dirty.map(|dirty| now - dirty.since),
            running: taken.and_then(|taken| taken.running_since).map(|since| now - since),
            held: taken.is_some_and(|taken| taken.running_since.is_none()),
            due_in: delayed.map(|(deadline, _)| deadline.at - now),
            lane: (dirty.map(|dirty| dirty.lane))
                .or(taken.map(|taken| taken.lane))
                .or(delayed.map(|(_, lane)| lane))
                .unwrap_or_default(),
        };
        self.entries.iter().map(describe).collect()
    }

    pub fn reading(&self, has_lanes: bool, now: Instant) -> Reading {
        let (mut depth, mut running) = ([0; 2], Vec::new());
        for Entry { dirty, taken, .. } in self.entries.values() {
            dirty.iter().for_each(|dirty| depth[dirty.lane as usize] += 1);
            running.extend(taken.and_then(|taken| taken.running_since).map(|since| now - since));
        }
        let priorities: &[_] = if has_lanes { &["0", "-100"] } else { &[""] };
        Reading { depth: priorities.iter().copied().zip(depth).collect(), running }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_returned_after_a_burst() {
        let (mut state, now) = (State::new(None), Instant::now());
        (0..5000).for_each(|key| state.add(key, Lane::Fast, now));
        while let Some((key, _)) = state.take(now) {
            state.end_work(&key, true, now);
        }
        assert!(state.entries.capacity() <= RETAINED);
    }
}

//! The queue's state machine, with no locking, waiting or clock. As in client-go, a key that needs work is "dirty".

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use tokio::time::Instant;

use crate::keys::{Id, Keys, List};
use crate::metrics::{Reading, Series};

/// A longer delay counts as this one, so that it can be added to an `Instant`.
const LONGEST_DELAY: Duration = Duration::from_secs(400 * 365 * 24 * 3600);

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
    keys: Keys<K, Entry>,
    /// The deliverable keys (dirty and not taken) of each lane.
    lines: [List; 2],
    /// The keys that have a `running_since`.
    running: List,
    deadlines: BTreeMap<Deadline, Id>,
    next_serial: u64,
    /// The number of dirty keys in each lane, taken or not.
    depth: [usize; 2],
    /// Deliveries since the slow lane's last turn.
    turn: u8,
    shutting_down: bool,
    series: Option<Series>,
    wake: Wake,
}

impl<K> State<K> {
    pub fn new(series: Option<Series>) -> Self {
        Self {
            keys: Keys::new(),
            lines: Default::default(),
            running: List::default(),
            deadlines: BTreeMap::new(),
            next_serial: 0,
            depth: [0; 2],
            turn: 0,
            shutting_down: false,
            series,
            wake: Wake::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.lines.iter().map(List::len).sum()
    }

    pub fn is_working(&self) -> bool {
        self.running.len() > 0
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

    pub fn add(&mut self, key: K, hash: u64, lane: Lane, now: Instant)
    where
        K: Eq,
    {
        if !self.shutting_down {
            let id = self.keys.find_or_insert(key, hash);
            self.mark_dirty(id, lane, now);
        }
    }

    pub fn add_after(&mut self, key: K, hash: u64, lane: Lane, delay: Duration, now: Instant)
    where
        K: Eq,
    {
        if self.shutting_down {
            return;
        }
        self.series.iter().for_each(|series| series.retries.inc());
        if delay.is_zero() {
            return self.add(key, hash, lane, now);
        }
        let at = now + delay.min(LONGEST_DELAY);
        let id = self.keys.find_or_insert(key, hash);
        let mut lane = lane;
        if let Some((earlier, earlier_lane)) = &mut self.keys[id].delayed {
            // One deadline serves both requests, so it gets the faster of their lanes.
            lane = lane.faster(*earlier_lane);
            *earlier_lane = lane;
            if earlier.at <= at {
                return;
            }
            self.deadlines.remove(earlier);
        }
        self.wake.timer |= self.next_deadline().is_none_or(|first| at < first);
        let deadline = Deadline { at, serial: self.next_serial };
        self.next_serial += 1;
        self.keys[id].delayed = Some((deadline, lane));
        self.deadlines.insert(deadline, id);
    }

    pub fn cancel_delay(&mut self, key: &K, hash: u64, now: Instant) -> Option<Duration>
    where
        K: Eq,
    {
        let id = self.keys.find(key, hash)?;
        let (deadline, _) = self.keys[id].delayed.take()?;
        self.deadlines.remove(&deadline);
        self.remove_if_idle(id);
        Some(deadline.at - now)
    }

    /// Adds the keys that are due. Their waiting time counts from the deadline, not from `now`.
    pub fn add_due_keys(&mut self, now: Instant) {
        while let Some(first) = self.deadlines.first_entry().filter(|first| first.key().at <= now) {
            let id = first.remove();
            if let Some((deadline, lane)) = self.keys[id].delayed.take() {
                self.mark_dirty(id, lane, deadline.at);
            }
        }
    }

    fn mark_dirty(&mut self, id: Id, lane: Lane, now: Instant) {
        let entry = &mut self.keys[id];
        let free = entry.taken.is_none();
        match &mut entry.dirty {
            None => {
                entry.dirty = Some(Dirty { since: now, lane });
                self.series.iter().for_each(|series| series.adds.inc());
                self.depth[lane as usize] += 1;
                if free {
                    self.enqueue(id, lane);
                }
            }
            Some(dirty) if dirty.lane == Lane::Slow && lane == Lane::Fast => {
                dirty.lane = Lane::Fast;
                self.depth[Lane::Slow as usize] -= 1;
                self.depth[Lane::Fast as usize] += 1;
                if free {
                    self.keys.unlink(&mut self.lines[Lane::Slow as usize], id);
                    self.keys.push_back(&mut self.lines[Lane::Fast as usize], id);
                }
            }
            Some(_) => {}
        }
    }

    fn enqueue(&mut self, id: Id, lane: Lane) {
        self.keys.push_back(&mut self.lines[lane as usize], id);
        self.wake.getters += 1;
    }

    pub fn take(&mut self, now: Instant) -> Option<(K, Id, Lane)>
    where
        K: Clone,
    {
        let turn = (self.turn + 1) % SLOW_LANE_PERIOD;
        let order = if turn == 0 { [Lane::Slow, Lane::Fast] } else { [Lane::Fast, Lane::Slow] };
        let (id, lane) =
            order.into_iter().find_map(|lane| Some((self.lines[lane as usize].front()?, lane)))?;
        // Clone before changing anything, so that a panicking `Clone` leaves the queue intact.
        let key = self.keys.key(id).clone();
        self.turn = turn;
        self.keys.unlink(&mut self.lines[lane as usize], id);
        self.keys.push_back(&mut self.running, id);
        self.depth[lane as usize] -= 1;
        let entry = &mut self.keys[id];
        entry.taken = Some(Taken { running_since: Some(now), lane });
        if let Some((dirty, series)) = entry.dirty.take().zip(self.series.as_ref()) {
            series.queue_duration.observe((now - dirty.since).as_secs_f64());
        }
        Some((key, id, lane))
    }

    /// Ends the work on a taken key, if it has not ended yet. The key stays taken.
    pub fn end_work(&mut self, id: Id, now: Instant) {
        if let Some(since) =
            self.keys[id].taken.as_mut().and_then(|taken| taken.running_since.take())
        {
            let seconds = (now - since).as_secs_f64();
            self.series.iter().for_each(|series| series.work_duration.observe(seconds));
            self.keys.unlink(&mut self.running, id);
            self.wake.drains |= self.shutting_down && !self.is_working();
        }
    }

    /// Makes a taken key deliverable again.
    pub fn release(&mut self, id: Id, now: Instant) {
        self.end_work(id, now);
        self.keys[id].taken = None;
        match self.keys[id].dirty {
            Some(dirty) => self.enqueue(id, dirty.lane),
            None => self.remove_if_idle(id),
        }
    }

    fn remove_if_idle(&mut self, id: Id) {
        if let Entry { dirty: None, taken: None, delayed: None } = self.keys[id] {
            self.keys.remove(id);
        }
    }

    pub fn shut_down(&mut self) {
        self.shutting_down = true;
        for id in mem::take(&mut self.deadlines).into_values() {
            self.keys[id].delayed = None;
            self.remove_if_idle(id);
        }
    }

    pub fn snapshot(&self, now: Instant) -> Vec<KeyState<K>>
    where
        K: Clone,
    {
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
        self.keys.iter().map(describe).collect()
    }

    pub fn reading(&self, has_lanes: bool, now: Instant) -> Reading {
        let priorities: &[_] = if has_lanes { &["0", "-100"] } else { &[""] };
        let age = |entry: &Entry| Some(now - entry.taken?.running_since?);
        Reading {
            depth: priorities.iter().copied().zip(self.depth).collect(),
            running: self.keys.values_in(&self.running).filter_map(age).collect(),
        }
    }
}

//! An API server and replicas in virtual time. Every tick checks the invariant, and that no write undoes a later one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::data::{Cache, Written};
use crate::partitions::{Partition, protocol::*};

pub const TICK: Duration = Duration::from_millis(50);
pub const TIMING: Timing = Timing {
    lease_duration: Duration::from_secs(6),
    renew_deadline: Duration::from_secs(4),
    retry_period: Duration::from_secs(1),
};
/// Keys are the numbers below this, each in the partition of its remainder. A set of them is a bit mask.
const KEYS: u16 = 40;
pub const ALL_KEYS: u64 = (1 << KEYS) - 1;
/// Stands for the work that is not split.
const LEADERS_KEY: u64 = 1 << KEYS;

/// How unkind the network is: delays in ticks, and chances in a hundred.
#[derive(Clone, Copy, Default)]
pub struct Network {
    pub longest_delay: u32,
    /// Each write takes this much longer.
    pub slowness: u32,
    pub lost: u8,
    /// A write that its sender has given up on lands all the same.
    pub late: u8,
    pub longest_sync: u32,
}

#[derive(Default)]
pub struct Server {
    pub view: Rc<View>,
    revision: u64,
    /// The Lease of each write that was stored: a member's identity, or nothing for the leader's.
    pub written: Vec<Option<Identity>>,
    /// Stores each member's Lease without `is_capped`.
    pub drops_capped: bool,
}

impl Server {
    fn apply(&mut self, write: &Write) -> Outcome {
        let member = |identity| self.view.members.get(identity).map(|stored| &stored.version);
        let (found, over, lease) = match write {
            Write::Member { identity, over, .. } => {
                (member(identity), over.as_ref(), Some(identity))
            }
            Write::Delete { identity, over } => (member(identity), Some(over), Some(identity)),
            Write::Leader { over, .. } => {
                (self.view.leader.as_ref().map(|stored| &stored.version), over.as_ref(), None)
            }
        };
        if found != over {
            return Outcome::Conflict(View::clone(&self.view));
        }
        self.revision += 1;
        self.written.push(lease.cloned());
        let (view, version) =
            (Rc::make_mut(&mut self.view), Version::from(self.revision.to_string()));
        match write.clone() {
            Write::Member { identity, mut record, .. } => {
                record.is_capped &= !self.drops_capped;
                drop(view.members.insert(identity, Stored { version: version.clone(), record }))
            }
            Write::Leader { record, .. } => {
                view.leader = Some(Stored { version: version.clone(), record })
            }
            Write::Delete { identity, .. } => drop(view.members.remove(&identity)),
        }
        Outcome::Stored(version)
    }
}

/// A replica of a release without partitions: client-go's election, which reads only the Lease's spec.
struct Single {
    seen: (Option<Version>, Instant),
    /// The version that it wrote, if it leads.
    version: Option<Version>,
    sent_at: Instant,
}

enum Program {
    Partitioned(Box<Protocol>),
    Single(Single),
}

pub struct Replica {
    pub identity: Identity,
    /// Its number of partitions.
    pub count: Option<u16>,
    program: Program,
    /// Its clock, and how far that moves in a tick.
    now: Instant,
    pace: Duration,
    pub is_stopping: bool,
    pub has_exited: bool,
    /// The ticks until which it is frozen, cut off, or gets no views.
    pub frozen: u32,
    pub cut_off: u32,
    pub stalled: u32,
    pub cache: Cache,
    views: VecDeque<(u32, Rc<View>)>,
    view: Option<Rc<View>>,
    /// The write in flight, the tick at which it ends, and its outcome once the server has had it.
    sending: Option<(Write, u32, Option<Outcome>)>,
    wake_at: Instant,
    /// Each partition in use, and for a closed one the tick at which its syncs end.
    in_use: BTreeMap<Partition, Option<u32>>,
    keys: u64,
    pub open_keys: u64,
    until: Instant,
    leads_until: Option<Instant>,
}

impl Replica {
    pub fn leads(&self) -> bool {
        !self.has_exited && self.leads_until.is_some_and(|until| self.now < until)
    }

    /// The keys that it may be syncing. A frozen one counts, as it may wake at any moment.
    fn syncs(&self) -> u64 {
        if !self.has_exited && self.now < self.until { self.keys } else { 0 }
    }

    /// Whether its syncs can run, and reach the server.
    fn is_working(&self, tick: u32) -> bool {
        tick >= self.frozen.max(self.cut_off).max(self.cache.failing)
    }

    pub fn held(&self) -> usize {
        self.in_use.values().filter(|ends| ends.is_none()).count()
    }

    fn keys_of(&self, is_chosen: impl Fn(&Option<u32>) -> bool) -> u64 {
        let (count, chosen) =
            (self.count.unwrap_or(1), self.in_use.iter().filter(|(_, ends)| is_chosen(ends)));
        chosen
            .flat_map(|(partition, _)| (*partition..KEYS).step_by(count.into()))
            .map(|key| 1 << key)
            .sum()
    }

    /// As the coordinator and the gate do.
    fn step(&mut self, tick: u32, rng: &mut Rng, network: Network) -> Option<Write> {
        let Program::Partitioned(protocol) = &mut self.program else { return None };
        let phase = match self.is_stopping {
            false => Phase::Running,
            true if self.in_use.is_empty() => Phase::Finished,
            true => Phase::Draining,
        };
        let grant = protocol.grant(self.now, self.cache.state(tick), phase);
        self.cache.catch_up(tick, self.now, grant.awaits);
        self.is_stopping |= protocol.is_outdone(self.now);
        if self.now >= self.until.min(grant.until) {
            self.in_use.clear();
        }
        for (partition, ends) in &mut self.in_use {
            if !grant.open.contains(partition) {
                ends.get_or_insert_with(|| tick + rng.u32(..=network.longest_sync));
            }
        }
        self.in_use.extend(grant.open.iter().map(|partition| (*partition, None)));
        self.in_use.retain(|_, ends| ends.is_none_or(|ends| tick < ends));
        (self.until, self.leads_until) = (grant.until, grant.leads_until);
        let write = protocol.write(self.now, &BTreeSet::from_iter(self.in_use.keys().copied()));
        self.has_exited = protocol.has_lost()
            || (phase == Phase::Finished && write.is_none() && protocol.has_left());
        self.wake_at = if self.is_stopping { self.now } else { protocol.wake_at(self.now) };
        (self.keys, self.open_keys) = (self.keys_of(|_| true), self.keys_of(Option::is_none));
        write
    }

    fn step_single(&mut self, leader: Option<&Stored<Leader>>) -> Option<Write> {
        let Program::Single(single) = &mut self.program else { return None };
        let (now, version) = (self.now, leader.map(|stored| stored.version.clone()));
        self.wake_at = now + TIMING.retry_period;
        if self.is_stopping || (single.version.is_some() && now >= self.until) {
            (self.keys, self.open_keys, self.leads_until) = (0, 0, None);
            let over = single.version.take().filter(|_| self.is_stopping);
            self.has_exited = over.is_none();
            return over.map(|over| Write::Leader { over: Some(over), record: Leader::Released });
        }
        if single.seen.0 != version {
            single.seen = (version.clone(), now);
        }
        let wait = match leader.map(|stored| &stored.record) {
            Some(Leader::Partitioned(term)) => term.published,
            Some(Leader::Single { holder, duration }) if *holder != self.identity => *duration,
            _ => Duration::ZERO,
        };
        single.sent_at = now;
        let record =
            Leader::Single { holder: self.identity.clone(), duration: TIMING.lease_duration };
        (now >= single.seen.1 + wait).then_some(Write::Leader { over: version, record })
    }

    fn written(&mut self, write: Write, outcome: Outcome) {
        match (&mut self.program, outcome) {
            (Program::Partitioned(protocol), outcome) => {
                protocol.written(self.now, write, outcome);
                self.wake_at = self.now;
            }
            (Program::Single(single), Outcome::Stored(version))
                if !matches!(write, Write::Leader { record: Leader::Released, .. }) =>
            {
                (single.version, self.until) =
                    (Some(version), single.sent_at + TIMING.renew_deadline);
                (self.keys, self.open_keys, self.leads_until) =
                    (ALL_KEYS, ALL_KEYS, Some(self.until));
            }
            _ => {}
        }
    }
}

pub struct Cluster {
    pub rng: Rng,
    pub network: Network,
    pub server: Server,
    pub replicas: Vec<Replica>,
    pub tick: u32,
    pub late: Vec<(u32, Write)>,
    /// That of the replicas with partitions that start from now on.
    pub timing: Timing,
    written: Written,
    seed: u64,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        let (network, server, replicas, late, written) = Default::default();
        let (rng, timing) = (Rng::with_seed(seed), TIMING);
        Self { rng, network, server, replicas, tick: 0, late, timing, written, seed }
    }

    /// Its clock starts anywhere, and runs up to `drift` percent fast or slow.
    pub fn start(&mut self, count: Option<u16>, drift: u32) {
        let identity = Identity::from(format!("{:08x}", self.rng.u32(..)));
        let now = Instant::now() + Duration::from_secs(self.rng.u64(100..1_000_000));
        let program = match count {
            Some(count) => Program::Partitioned(Box::new(Protocol::new(
                now,
                identity.clone(),
                Scheme { count, ..Scheme::default() },
                self.timing,
            ))),
            None => Program::Single(Single { seen: (None, now), version: None, sent_at: now }),
        };
        self.replicas.push(Replica {
            pace: TICK * self.rng.u32(100 - drift..=100 + drift) / 100,
            views: [(self.tick, self.server.view.clone())].into(),
            view: None,
            identity,
            count,
            program,
            now,
            is_stopping: false,
            has_exited: false,
            frozen: 0,
            cut_off: 0,
            stalled: 0,
            cache: Cache::default(),
            sending: None,
            wake_at: now,
            in_use: BTreeMap::new(),
            keys: 0,
            open_keys: 0,
            until: now,
            leads_until: None,
        });
    }

    /// The keys for which a sync could start now.
    pub fn served(&self) -> u64 {
        let working = self.replicas.iter().filter(|it| it.is_working(self.tick) && !it.is_stopping);
        working.fold(0, |keys, replica| keys | (replica.open_keys & replica.syncs()))
    }

    pub fn run_for(&mut self, time: Duration) {
        (0..ticks(time)).for_each(|_| self.advance());
    }

    pub fn advance(&mut self) {
        self.tick += 1;
        self.replicas.retain(|replica| !replica.has_exited);
        self.replicas.iter_mut().for_each(|replica| replica.now += replica.pace);
        for (_, write) in Vec::from_iter(self.late.extract_if(.., |(at, _)| *at <= self.tick)) {
            self.store(&write);
        }
        for at in 0..self.replicas.len() {
            self.turn(at);
            self.check();
            self.sync(at);
        }
    }

    /// Writes each key that the replica may, from the version in its cache.
    fn sync(&mut self, at: usize) {
        let (replica, tick, seed) = (&self.replicas[at], self.tick, self.seed);
        let keys =
            (replica.open_keys & replica.syncs()) | (LEADERS_KEY * u64::from(replica.leads()));
        // A leader without partitions reads from the server, which sets the highest bar for the next holder.
        let version = if replica.count.is_some() { replica.cache.version } else { tick };
        assert!(
            !replica.is_working(tick) || !self.written.reverts(keys, version),
            "a write is from a state older than the last holder's at tick {tick} of seed {seed}"
        );
    }

    fn check(&self) {
        let (mut synced, mut leaders, seed) = (0, 0, self.seed);
        for replica in &self.replicas {
            assert_eq!(
                synced & replica.syncs(),
                0,
                "two replicas have a key at tick {} of seed {seed}",
                self.tick
            );
            synced |= replica.syncs();
            leaders += u8::from(replica.leads());
        }
        assert!(leaders <= 1, "two replicas lead at tick {} of seed {seed}", self.tick);
    }

    fn store(&mut self, write: &Write) -> Outcome {
        let outcome = self.server.apply(write);
        if let Outcome::Stored(_) = outcome {
            for replica in self.replicas.iter_mut().filter(|replica| replica.count.is_some()) {
                replica.views.push_back((
                    self.tick + self.rng.u32(..=self.network.longest_delay),
                    self.server.view.clone(),
                ));
            }
        }
        outcome
    }

    fn turn(&mut self, at: usize) {
        let (tick, network) = (self.tick, self.network);
        // The server gets a write even if its sender is frozen by then.
        if let Some((write, _, None)) =
            self.replicas[at].sending.take_if(|(_, due, outcome)| *due <= tick && outcome.is_none())
        {
            let is_lost = |cluster: &mut Self| {
                tick < cluster.replicas[at].cut_off || cluster.rng.u8(..100) < network.lost
            };
            let outcome = if is_lost(self) {
                self.late.extend(
                    (self.rng.u8(..100) < network.late)
                        .then(|| (tick + self.rng.u32(1..400), write.clone())),
                );
                None
            } else {
                Some(self.store(&write)).filter(|_| !is_lost(self))
            };
            let wait = if outcome.is_some() {
                self.rng.u32(..=network.longest_delay)
            } else {
                ticks(TIMING.renew_deadline / 2)
            };
            self.replicas[at].sending =
                Some((write, tick + wait, Some(outcome.unwrap_or(Outcome::Unknown))));
        }
        let replica = &mut self.replicas[at];
        let is_reachable = tick >= replica.frozen.max(replica.cut_off);
        if replica.cache.advance(tick, is_reachable, network.longest_delay) {
            replica.wake_at = replica.now;
        }
        if tick < replica.frozen {
            return;
        }
        if let Some((write, _, Some(outcome))) = replica.sending.take_if(|(_, due, _)| *due <= tick)
        {
            replica.written(write, outcome);
        }
        if replica.sending.is_some() {
            return;
        }
        // Like a cache, it shows only the latest view.
        let is_connected = tick >= replica.cut_off.max(replica.stalled);
        let arrived = std::iter::from_fn(|| {
            replica.views.pop_front_if(|(due, _)| is_connected && *due <= tick)
        })
        .last();
        let has_drained = replica.in_use.values().any(|ends| ends.is_some_and(|ends| ends <= tick));
        let is_told_to_stop = replica.is_stopping && replica.open_keys != 0;
        if arrived.is_none() && !has_drained && !is_told_to_stop && replica.now < replica.wake_at {
            return;
        }
        replica.view = arrived.map(|(_, view)| view).or(replica.view.take());
        let write = match &mut replica.program {
            Program::Partitioned(protocol) => {
                replica.view.iter().for_each(|view| protocol.observe(replica.now, view));
                replica.step(tick, &mut self.rng, network)
            }
            Program::Single(_) => replica.step_single(self.server.view.leader.as_ref()),
        };
        replica.sending = write.map(|write| {
            (write, tick + network.slowness + self.rng.u32(..=network.longest_delay), None)
        });
    }
}

pub fn ticks(time: Duration) -> u32 {
    (time.as_millis() / TICK.as_millis()) as u32
}

//! An API server and replicas in virtual time. Every tick checks the invariant, and that no write undoes a later one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::data::{Cache, Written};
use crate::{
    election,
    lease::*,
    partitions::{Partition, protocol::*},
};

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
            Write::Leader(Swap { over, .. }) => {
                (self.view.leader.version.as_ref(), over.as_ref(), None)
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
            Write::Leader(Swap { record, .. }) => {
                // The version also stands for the time of the write.
                let (now, before) = (Some(version.clone()), &view.leader);
                let is_kept =
                    record.holder().is_some() && record.holder() == before.record.holder();
                let acquired = if is_kept { before.acquired.clone() } else { now.clone() };
                view.leader = LeaderLease { version: now.clone(), record, acquired, renewed: now }
            }
            Write::Delete { identity, .. } => drop(view.members.remove(&identity)),
        }
        Outcome::Stored(Some(version))
    }
}

/// The leader's Lease to a program that reads only its spec.
fn spec_of(lease: &LeaderLease) -> LeaderLease {
    let single =
        |term: &Term| Leader::Single { holder: term.holder.clone(), duration: term.published };
    LeaderLease {
        record: lease.record.term().map_or(lease.record.clone(), single),
        ..lease.clone()
    }
}

/// A model of client-go's election.
struct ClientGo {
    /// The Lease's renew time, and when that was first seen.
    seen: (Option<Version>, Instant),
    /// The version that it wrote, if it leads.
    version: Option<Version>,
    sent_at: Instant,
}

enum Program {
    Partitioned(Box<Protocol>),
    Single(Box<Lock>),
    ClientGo(ClientGo),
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
        self.view.iter().for_each(|view| protocol.observe(self.now, view));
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
        self.has_exited = protocol.lock().has_lost()
            || (phase == Phase::Finished && write.is_none() && protocol.has_left());
        self.wake_at = if self.is_stopping { self.now } else { protocol.wake_at(self.now) };
        (self.keys, self.open_keys) = (self.keys_of(|_| true), self.keys_of(Option::is_none));
        write
    }

    /// As the elector does. A view stands for a read, which may have been slow.
    fn step_single(&mut self, tick: u32) -> Option<Swap> {
        let (Program::Single(lock), now) = (&mut self.program, self.now) else { return None };
        lock.observe(now, &spec_of(&self.view.as_ref()?.leader));
        let swap = match self.is_stopping {
            true => lock.is_ours().then(|| lock.release(now, Leader::Released)).flatten(),
            false => election::claim(lock, now, self.cache.state(tick).readiness),
        };
        self.has_exited =
            lock.has_lost() || (self.is_stopping && swap.is_none() && !lock.is_ours());
        self.wake_at = if lock.leads() { lock.write_at() } else { now + lock.timing.retry_period };
        let until = lock.leads_until();
        self.serve_all(until);
        swap
    }

    fn step_client_go(&mut self, lease: &LeaderLease) -> Option<Swap> {
        let (Program::ClientGo(go), now) = (&mut self.program, self.now) else { return None };
        self.wake_at = now + TIMING.retry_period;
        if self.is_stopping || (go.version.is_some() && now >= self.until) {
            let over = go.version.take().filter(|_| self.is_stopping);
            self.has_exited = over.is_none();
            self.serve_all(None);
            return over.map(|over| Swap { over: Some(over), record: Leader::Released });
        }
        if go.seen.0 != lease.renewed {
            go.seen = (lease.renewed.clone(), now);
        }
        let is_ours = lease.record.holder() == Some(&self.identity);
        let wait = if is_ours { Duration::ZERO } else { spec_of(lease).record.duration() };
        go.sent_at = now;
        let record =
            Leader::Single { holder: self.identity.clone(), duration: TIMING.lease_duration };
        (now >= go.seen.1 + wait).then(|| Swap { over: lease.version.clone(), record })
    }

    /// A leader without partitions has every key.
    fn serve_all(&mut self, until: Option<Instant>) {
        let keys = if until.is_some() { ALL_KEYS } else { 0 };
        (self.keys, self.open_keys) = (keys, keys);
        (self.until, self.leads_until) = (until.unwrap_or(self.now), until);
    }

    fn written(&mut self, write: Write, outcome: Outcome) {
        match (&mut self.program, write, outcome) {
            (Program::Partitioned(protocol), write, outcome) => {
                protocol.written(self.now, write, outcome);
                self.wake_at = self.now;
            }
            (Program::Single(lock), Write::Leader(Swap { record, .. }), outcome) => {
                match outcome {
                    Outcome::Stored(version) => lock.stored(self.now, &record, version),
                    Outcome::Conflict(view) => lock.refused(self.now, &spec_of(&view.leader)),
                    Outcome::Unknown => {}
                }
                self.wake_at = self.now;
            }
            (Program::ClientGo(go), Write::Leader(swap), Outcome::Stored(version))
                if swap.record != Leader::Released =>
            {
                go.version = version;
                let until = go.sent_at + TIMING.renew_deadline;
                self.serve_all(Some(until));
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
    /// That of our replicas that start from now on.
    pub timing: Timing,
    /// The chance in a hundred that a replica without partitions is client-go's.
    pub client_go: u8,
    written: Written,
    seed: u64,
}

impl Cluster {
    pub fn new(seed: u64) -> Self {
        let (network, server, replicas, late, written) = Default::default();
        let (rng, timing) = (Rng::with_seed(seed), TIMING);
        Self { rng, network, server, replicas, tick: 0, late, timing, client_go: 50, written, seed }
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
            None if self.rng.u8(..100) < self.client_go => {
                Program::ClientGo(ClientGo { seen: (None, now), version: None, sent_at: now })
            }
            None => Program::Single(Box::new(Lock::new(now, identity.clone(), self.timing))),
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
            self.publish();
        }
        outcome
    }

    /// Changes the leader's Lease by hand.
    pub fn edit(&mut self, edit: impl FnOnce(&mut LeaderLease)) {
        self.server.revision += 1;
        let lease = &mut Rc::make_mut(&mut self.server.view).leader;
        lease.version = lease.version.as_ref().map(|_| self.server.revision.to_string().into());
        edit(lease);
        self.publish();
    }

    fn publish(&mut self) {
        for replica in &mut self.replicas {
            let due = self.tick + self.rng.u32(..=self.network.longest_delay);
            replica.views.push_back((due, self.server.view.clone()));
        }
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
        // Only a replica with partitions has a watch to wake it.
        let has_news = arrived.is_some() && replica.count.is_some();
        replica.view = arrived.map(|(_, view)| view).or(replica.view.take());
        if !has_news && !has_drained && !is_told_to_stop && replica.now < replica.wake_at {
            return;
        }
        let write = match replica.program {
            Program::Partitioned(_) => replica.step(tick, &mut self.rng, network),
            Program::Single(_) => replica.step_single(tick).map(Write::Leader),
            Program::ClientGo(_) => {
                replica.step_client_go(&self.server.view.leader).map(Write::Leader)
            }
        };
        replica.sending = write.map(|write| {
            (write, tick + network.slowness + self.rng.u32(..=network.longest_delay), None)
        });
    }
}

pub fn ticks(time: Duration) -> u32 {
    (time.as_millis() / TICK.as_millis()) as u32
}

//! One replica's part in the protocol, as a state machine with no clock and no I/O.
//!
//! **Invariant:** at no moment do two replicas both have a grant that covers one key and has not run out, and at most
//! one has the grant to lead. A leader without partitions counts as having both, for every key.
//! [`Lock`] sees to the leader, and these rules to the keys.
//!
//! 1. A replica writes a claim to its own Lease, and uses it once a view shows that write and no overlapping claim.
//!    Of two rivals, the later writer sees the earlier one. It drops a claim only after its syncs have ended.
//! 2. A grant runs out the renew deadline after a successful write was sent. The leader evicts a member only after
//!    seeing its Lease unchanged for the longer lease duration, and by compare-and-swap, so a late renewal fails.
//! 3. A grant also runs out before a program without partitions could take the leader's Lease. That Lease is released
//!    only after it was marked vacant, which stops new claims, and a view has shown that none is left.
//! 4. A grant begins only once the caches have caught up with the moment at which a view confirmed it. So no sync starts
//!    from a state older than the last holder's.

mod assignment;
mod observed;
mod records;
#[cfg(test)]
mod simulation;
mod standing;
mod writes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokio::time::Instant;

pub(crate) use self::records::{Member, Outcome, Stored, View, Write};
use self::{assignment::assign, observed::Observed};
use super::Partition;
use crate::lease::{Identity, Leader, Lock, Readiness, Scheme, Term, Timing, Version};

/// The leader's Lease states this many lease durations, so that members work on while a new leader is elected.
const PUBLISHED_DURATIONS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Running,
    /// It has been told to stop, and syncs may still run.
    Draining,
    Finished,
}

/// The state of the caches that the syncs read.
#[derive(Clone, Copy)]
pub(crate) struct Caches {
    pub readiness: Readiness,
    /// Each holds all that the server had at this time, or is failing and holds its own readers back. It never falls.
    pub current_as_of: Option<Instant>,
}

/// What this replica may do.
#[derive(Debug)]
pub(crate) struct Grant {
    /// The partitions in which syncs may start.
    pub open: BTreeSet<Partition>,
    /// When every partition's syncs must have stopped.
    pub until: Instant,
    /// Until when it may do the work that is not split.
    pub leads_until: Option<Instant>,
    /// The time that the caches must catch up with for the grant to be complete.
    pub awaits: Option<Instant>,
}

pub(crate) struct Protocol {
    identity: Identity,
    pub scheme: Scheme,
    timing: Timing,
    phase: Phase,
    standing: Standing,
    observed: Option<Observed>,
    claims: BTreeMap<Partition, Claim>,
    target: BTreeSet<Partition>,
    own: OwnLease,
    lock: Lock,
    /// Our own Lease has been written while we lead. An earlier leader's eviction then fails, so the leader's is enough.
    stands_for_own: bool,
    /// When a view first showed us as the leader, and no claim under another scheme.
    alone_since: Option<Instant>,
    /// When the write in flight was sent.
    sent_at: Instant,
    /// The limit of rule 2.
    alive_until: Instant,
    /// The limit of rule 3.
    guarded_until: Instant,
    /// The last view is known to be from after this time, as it shows a write that was sent then.
    view_is_after: Option<Instant>,
}

#[derive(Default)]
struct Standing {
    /// That of the caches now.
    actual: Readiness,
    /// It follows a fall only after the grace, as a watch that fails for a moment must not move partitions.
    settled: Readiness,
    worse_since: Option<Instant>,
    ready_since: Option<Instant>,
    /// It has asked for partitions, so its probation is over.
    has_joined: bool,
    /// Since when it has led beside a readier member.
    outdone_since: Option<Instant>,
}

enum Claim {
    /// It is in every write from this serial on.
    Written(u64),
    Confirmed(Instant),
}

struct OwnLease {
    version: Option<Version>,
    /// What the Lease holds, if that is known.
    stored: Option<Member>,
    /// The serials of the latest writes, and when they were sent.
    sent: VecDeque<(u64, Instant)>,
    renew_at: Instant,
    not_before: Instant,
}

impl OwnLease {
    fn next_serial(&self) -> u64 {
        self.sent.back().map_or(1, |(serial, _)| serial + 1)
    }
}

impl Protocol {
    pub fn new(now: Instant, identity: Identity, scheme: Scheme, timing: Timing) -> Self {
        Self {
            lock: Lock::new(now, identity.clone(), timing),
            identity,
            scheme,
            timing,
            phase: Phase::Running,
            standing: Standing::default(),
            observed: None,
            claims: BTreeMap::new(),
            target: BTreeSet::new(),
            own: OwnLease {
                version: None,
                stored: None,
                sent: VecDeque::new(),
                renew_at: now,
                not_before: now,
            },
            stands_for_own: false,
            alone_since: None,
            sent_at: now,
            alive_until: now,
            guarded_until: now,
            view_is_after: None,
        }
    }

    pub fn observe(&mut self, now: Instant, view: &View) {
        self.expire_claims(now);
        let leads = self.lock.leads();
        let observed = self.observed.get_or_insert_default();
        if observed.update(now, view, &mut self.lock) {
            match (self.lock.leader(), self.view_is_after) {
                // The last view had an older version, so this one was written later still.
                (Leader::Partitioned(term), Some(earlier)) => {
                    let until = guard(earlier, term, self.timing);
                    // It falls with the leader's duration, as that leader may go on to state less.
                    self.guarded_until = if leads { self.guarded_until.max(until) } else { until };
                }
                (Leader::Partitioned(_) | Leader::Missing, _) => {}
                // A view may be behind our own takeover.
                _ if leads => {}
                _ => self.guarded_until = now,
            }
        }
        let ours = view.members.get(&self.identity).map(|stored| &stored.record);
        let sent =
            self.own.sent.iter().find(|(serial, _)| Some(*serial) == ours.map(|ours| ours.serial));
        self.view_is_after = self.view_is_after.max(sent.map(|(_, at)| *at));

        let Some(term) =
            self.lock.leader().term().filter(|term| !term.is_vacant && term.scheme == self.scheme)
        else {
            return;
        };
        let others = observed.others(&self.identity).map(|seen| &seen.record);
        if leads
            && term.holder == self.identity
            && !others.clone().any(|other| other.claims_outside(&self.scheme))
        {
            self.alone_since.get_or_insert(now);
        }
        let Some(ours) = ours.filter(|ours| !ours.is_gone) else { return };
        for (partition, claim) in &mut self.claims {
            if matches!(claim, Claim::Written(since) if ours.serial >= *since)
                && !others.clone().any(|other| other.overlaps(&self.scheme, *partition))
            {
                *claim = Claim::Confirmed(now);
            }
        }
    }

    /// Put the grant into effect before asking for the next [`write`](Self::write).
    pub fn grant(&mut self, now: Instant, caches: Caches, phase: Phase) -> Grant {
        // A write that was cancelled by the shutdown must not delay the handover.
        if phase != self.phase {
            self.own.not_before = now;
        }
        self.phase = phase;
        self.lock.expire(now);
        self.expire_claims(now);
        self.observed.iter_mut().for_each(|observed| observed.forget_deleted(now));
        self.judge(now, caches.readiness);
        self.target = self.work_out_target(now);
        let until = if self.lock.has_lost() { now } else { self.until() };
        let mut awaits = None;
        let mut is_caught_up = |since| {
            awaits = awaits.max(Some(since).filter(|_| caches.current_as_of < Some(since)));
            caches.current_as_of >= Some(since)
        };
        let leads_until = (self.lock.leads_until()).filter(|_| {
            phase != Phase::Finished && self.alone_since.is_some_and(&mut is_caught_up)
        });
        let is_open = |partition: &Partition| match self.claims.get(partition) {
            Some(Claim::Confirmed(since)) => now < until && is_caught_up(*since),
            _ => false,
        };
        let open = self.target.iter().copied().filter(is_open).collect();
        Grant { open, until, leads_until, awaits }
    }

    fn until(&self) -> Instant {
        self.alive_until.min(self.guarded_until)
    }

    /// Another replica may have had the keys of a claim that ran out, so it must be written and confirmed again.
    fn expire_claims(&mut self, now: Instant) {
        if now >= self.until() {
            let serial = self.own.next_serial();
            self.claims.values_mut().for_each(|claim| *claim = Claim::Written(serial));
        }
    }

    fn work_out_target(&self, now: Instant) -> BTreeSet<Partition> {
        let in_force = self
            .observed
            .as_ref()
            .filter(|observed| observed.scheme.as_ref() == Some(&self.scheme));
        let (Some(observed), offered) = (in_force, self.offered(now)) else {
            return BTreeSet::new();
        };
        let peers = (observed.members.iter()).filter(|(identity, seen)| {
            **identity != self.identity && seen.record.scheme == self.scheme
        });
        // A replica that can do only part of its work gets partitions only if none can do all.
        if offered == Readiness::Nothing
            || peers.clone().any(|(_, seen)| seen.record.readiness > offered)
        {
            return BTreeSet::new();
        }
        let peers = peers.filter(|(_, seen)| seen.record.readiness == offered);
        let place = peers.clone().filter(|(identity, _)| **identity < self.identity).count();
        let (ours, mut claims) = (
            self.claims.keys().copied().collect(),
            Vec::from_iter(peers.map(|(_, seen)| &seen.record.claims)),
        );
        claims.insert(place, &ours);
        assign(self.scheme.count, &claims).swap_remove(place)
    }

    /// The latest time at which to ask for a grant and a write again.
    pub fn wake_at(&self, now: Instant) -> Instant {
        let leading = self.lock.leads().then(|| self.lock.write_at());
        let renewals = leading.into_iter().chain([self.own.renew_at]).filter(|at| *at > now);
        renewals.fold(now + self.timing.pause(), Instant::min)
    }

    /// Whether the last view lacks one of our writes that was sent over a retry period ago.
    pub fn is_behind(&self, now: Instant) -> bool {
        let Some(observed) = &self.observed else { return false };
        let is_old = |at: Instant| now >= at + self.timing.retry_period;
        let own = self.own.stored.is_some()
            && self.own.sent.iter().any(|(_, at)| Some(*at) > self.view_is_after && is_old(*at));
        let as_leader = self.lock.leads()
            && observed
                .members
                .get(&self.identity)
                .is_some_and(|seen| now >= seen.expires_at - self.timing.lease_duration / 2);
        own || as_leader
    }

    pub fn lock(&self) -> &Lock {
        &self.lock
    }

    pub fn observed(&self) -> Option<&Observed> {
        self.observed.as_ref()
    }
}

/// The end of rule 3's limit, for a write of the leader's Lease after `written`. A third is left for clocks that drift.
///
/// It counts on no more than this leader and this replica would state, so that the stated duration can fall.
fn guard(written: Instant, term: &Term, own: Timing) -> Instant {
    let needed = term.duration.min(own.lease_duration) * PUBLISHED_DURATIONS;
    written + term.published.min(needed) * 2 / 3
}

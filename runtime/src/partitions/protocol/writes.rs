//! Which write is due, and what follows from its outcome. One is in flight at a time.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{
    Claim, Member, Outcome, PUBLISHED_DURATIONS, Phase, Protocol, View, Write, guard,
    observed::Seen,
};
use crate::{
    lease::{Leader, Readiness, Swap, Term},
    partitions::Partition,
};

/// For how many writes a view may be behind, and still be dated.
const DATED_WRITES: usize = 64;

impl Protocol {
    /// The write to send now. `in_use` are the partitions in which a sync runs or may start.
    ///
    /// Until [`written`](Self::written) says otherwise, its outcome counts as unknown. So it may be cancelled.
    pub fn write(&mut self, now: Instant, in_use: &BTreeSet<Partition>) -> Option<Write> {
        if self.lock.has_lost() || self.observed.is_none() {
            return None;
        }
        self.sent_at = now;
        (self.renew_leadership(now).map(Write::Leader))
            .or_else(|| self.write_own(now, in_use))
            .or_else(|| {
                self.take_over(now).or_else(|| self.leave_leadership(now)).map(Write::Leader)
            })
            .or_else(|| self.tidy(now))
    }

    /// Whether a finished replica has nothing more to write.
    pub fn has_left(&self) -> bool {
        let Some(observed) = self.observed.as_ref().filter(|_| !self.own.sent.is_empty()) else {
            return true;
        };
        // After the release, a peer may delete our Lease before a view has shown our last write.
        let is_shown = observed.members.get(&self.identity).is_none_or(|seen| {
            seen.record.is_gone || (seen.version.is_none() && self.lock.leader().term().is_none())
        });
        // A write that is due may be waiting out the pause after a conflict.
        self.lock.has_lost() || (self.is_gone() && is_shown && self.leaving_record().is_none())
    }

    fn is_gone(&self) -> bool {
        self.own.stored.as_ref().is_some_and(|stored| stored.is_gone)
    }

    fn is_alone(&self) -> bool {
        self.lock.leads() && self.alone_since.is_some()
    }

    /// The duration that the leader's Lease states, if that has partitions.
    fn published(&self) -> Option<Duration> {
        Some(self.lock.leader().term()?.published)
    }

    fn term(&self, is_vacant: bool) -> Leader {
        let (duration, before) = (self.timing.lease_duration, self.published().unwrap_or_default());
        // It never falls below what a member may have counted on. One that joins after our term began sees that term.
        let counted_on = |seen: &Seen| match &seen.record {
            Member { is_gone: true, .. } => Duration::ZERO,
            Member { is_capped: true, duration, .. } => before.min(*duration * PUBLISHED_DURATIONS),
            _ => before,
        };
        let kept = match self.is_alone() {
            true => self.others().map(counted_on).max().unwrap_or_default(),
            false => before,
        };
        let published = kept.max(duration * PUBLISHED_DURATIONS);
        Leader::Partitioned(Term {
            holder: self.identity.clone(),
            scheme: self.scheme.clone(),
            duration,
            published,
            is_vacant,
        })
    }

    fn renew_leadership(&mut self, now: Instant) -> Option<Swap> {
        if self.is_gone() { None } else { self.lock.renew(now, self.term(false)) }
    }

    fn write_own(&mut self, now: Instant, in_use: &BTreeSet<Partition>) -> Option<Write> {
        let observed = self.observed.as_ref().filter(|_| now >= self.own.not_before)?;
        let serial = self.own.next_serial();
        let (target, others) = (&self.target, observed.others(&self.identity));
        self.claims.retain(|partition, _| target.contains(partition) || in_use.contains(partition));
        for &partition in target {
            if !self.claims.contains_key(&partition)
                && !others.clone().any(|seen| seen.record.overlaps(&self.scheme, partition))
            {
                self.claims.insert(partition, Claim::Written(serial));
            }
        }
        let record = Member {
            serial,
            duration: self.timing.lease_duration,
            scheme: self.scheme.clone(),
            readiness: self.offered(now),
            claims: self.claims.keys().copied().collect(),
            is_gone: self.phase == Phase::Finished && self.claims.is_empty(),
            is_capped: true,
        };
        let is_same = self.own.stored.as_ref().is_some_and(|stored| {
            (stored.readiness, &stored.claims, stored.is_gone)
                == (record.readiness, &record.claims, record.is_gone)
        });
        let is_shown = observed
            .members
            .get(&self.identity)
            .is_some_and(|seen| seen.version == self.own.version);
        let has_new_claim =
            self.claims.values().any(|it| matches!(it, Claim::Written(at) if *at == serial));
        let must_renew = match self.lock.leads() {
            true if !self.stands_for_own => true,
            true if is_shown => false,
            _ => now >= self.own.renew_at,
        };
        let is_due = !record.is_gone && (has_new_claim || must_renew);
        if (is_same && !is_due) || (record.is_gone && self.own.sent.is_empty()) {
            return None;
        }
        self.own.sent.drain(..self.own.sent.len().saturating_sub(DATED_WRITES));
        self.own.sent.push_back((serial, now));
        (self.own.stored, self.own.not_before) = (None, now + self.timing.pause());
        Some(Write::Member {
            identity: self.identity.clone(),
            over: self.own.version.clone(),
            record,
        })
    }

    fn take_over(&mut self, now: Instant) -> Option<Swap> {
        let readiness = self.standing.actual;
        let is_better = |seen: &Seen| {
            seen.is_alive(now, self.timing.lease_duration) && seen.record.readiness > readiness
        };
        let stands = self.phase == Phase::Running
            && readiness > Readiness::Nothing
            && !self.is_on_probation(now)
            && !self.others().any(is_better);
        if stands { self.lock.take(now, self.term(false)) } else { None }
    }

    fn leave_leadership(&mut self, now: Instant) -> Option<Swap> {
        let record = self.is_gone().then(|| self.leaving_record())??;
        self.lock.release(now, record)
    }

    /// What a replica that leaves must still write to the leader's Lease.
    fn leaving_record(&self) -> Option<Leader> {
        if self.lock.is_ours() {
            return Some(self.term(true));
        }
        let is_needed = |seen: &Seen| {
            !seen.record.claims.is_empty() || seen.record.readiness > Readiness::Nothing
        };
        (self.lock.leader().term()?.is_vacant && !self.others().any(is_needed))
            .then_some(Leader::Released)
    }

    /// Evicts a member that has expired, or deletes a Lease that no longer matters.
    fn tidy(&mut self, now: Instant) -> Option<Write> {
        let (leads, is_gone) = (self.lock.leads(), self.is_gone());
        // By rule 3, a member's claims run out before this time has passed since its last write, whatever it states.
        let longest = self.published().filter(|_| self.is_alone());
        let observed = self.observed.as_mut()?;
        // Not before the release: whoever must write it would wait for a member that it never saw go.
        let is_last = is_gone
            && self.lock.leader().term().is_none()
            && observed.members.values().all(|seen| seen.record.is_gone);
        let is_unled = matches!(self.lock.leader(), Leader::Single { .. });
        observed.members.iter_mut().find_map(|(identity, seen)| {
            let is_overdue = longest.is_some_and(|longest| now >= seen.renewed_at + longest);
            let has_expired = (now >= seen.expires_at || is_overdue) && *identity != self.identity;
            let over = seen
                .version
                .clone()
                .filter(|_| now >= seen.not_before && (has_expired || is_last))?;
            let identity = identity.clone();
            // An evicted member's Lease stays for a while, as the others would wait for one that just vanished.
            let write = if leads && !seen.record.is_gone {
                Write::Member { identity, over: Some(over), record: seen.record.gone() }
            } else if seen.record.claims.is_empty() && (leads || is_unled || is_last) {
                Write::Delete { identity, over }
            } else {
                return None;
            };
            seen.not_before = now + self.timing.retry_period;
            Some(write)
        })
    }

    /// Takes the outcome of the last [`write`](Self::write).
    pub fn written(&mut self, now: Instant, write: Write, outcome: Outcome) {
        self.lock.expire(now);
        self.expire_claims(now);
        match (write, outcome) {
            (Write::Member { identity, record, .. }, Outcome::Stored(version))
                if identity == self.identity =>
            {
                (self.own.version, self.own.stored) = (version, Some(record));
                (self.own.renew_at, self.own.not_before) =
                    (self.timing.next_renewal(self.sent_at, now), now);
                self.alive_until = self.sent_at + self.timing.renew_deadline;
                self.stands_for_own |= self.lock.leads();
            }
            (Write::Member { identity, .. }, Outcome::Conflict(View { mut members, .. }))
                if identity == self.identity =>
            {
                let found = members.remove(&identity);
                if found.as_ref().is_none_or(|found| found.record.is_gone) {
                    self.claims.clear();
                    self.alive_until = now;
                }
                (self.own.version, self.own.not_before) = (found.map(|found| found.version), now);
            }
            (Write::Leader(Swap { record, .. }), Outcome::Stored(version)) => {
                self.lock.stored(now, &record, version);
                let Some((term, until)) = record.term().zip(self.lock.leads_until()) else {
                    return;
                };
                self.guarded_until = self.guarded_until.max(guard(self.sent_at, term, self.timing));
                if self.stands_for_own {
                    self.alive_until = until;
                }
            }
            (Write::Leader(_), Outcome::Conflict(view)) => self.lock.refused(now, &view.leader),
            _ => {}
        }
    }
}

//! Which write is due, and what follows from its outcome. One is in flight at a time.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{
    Claim, Leader, Leadership, Leading, Member, Outcome, PUBLISHED_DURATIONS, Phase, Protocol,
    Term, View, Write, guard, observed::Seen,
};
use crate::{election::Readiness, partitions::Partition};

/// For how many writes a view may be behind, and still be dated.
const DATED_WRITES: usize = 64;

impl Protocol {
    /// The write to send now. `in_use` are the partitions in which a sync runs or may start.
    ///
    /// Until [`written`](Self::written) says otherwise, its outcome counts as unknown. So it may be cancelled.
    pub fn write(&mut self, now: Instant, in_use: &BTreeSet<Partition>) -> Option<Write> {
        if self.has_lost() || self.observed.is_none() {
            return None;
        }
        self.sent_at = now;
        (self.renew_leadership(now))
            .or_else(|| self.write_own(now, in_use))
            .or_else(|| self.take_over(now))
            .or_else(|| self.leave_leadership(now))
            .or_else(|| self.tidy(now))
    }

    /// Whether a finished replica has nothing more to write.
    pub fn has_left(&self) -> bool {
        let Some(observed) = self.observed.as_ref().filter(|_| !self.own.sent.is_empty()) else {
            return true;
        };
        // After the release, a peer may delete our Lease before a view has shown our last write.
        let is_shown = observed.members.get(&self.identity).is_none_or(|seen| {
            seen.record.is_gone || (seen.version.is_none() && observed.leader.term().is_none())
        });
        // A write that is due may be waiting out the pause after a conflict.
        let owes_write =
            matches!(self.leadership, Leadership::Leading(_)) || self.leaving_record().is_some();
        self.has_lost() || (self.is_gone() && is_shown && !owes_write)
    }

    fn is_gone(&self) -> bool {
        self.own.stored.as_ref().is_some_and(|stored| stored.is_gone)
    }

    fn is_alone(&self) -> bool {
        matches!(self.leadership, Leadership::Leading(Leading { alone_since: Some(_), .. }))
    }

    /// The duration that the leader's Lease states, if that has partitions.
    fn published(&self) -> Option<Duration> {
        Some(self.observed.as_ref()?.leader.term()?.published)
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

    fn renew_leadership(&mut self, now: Instant) -> Option<Write> {
        let (record, pause, is_gone) = (self.term(false), self.pause(), self.is_gone());
        let Leadership::Leading(leading) = &mut self.leadership else { return None };
        (now >= leading.renew_at && !is_gone).then(|| {
            leading.renew_at = now + pause;
            Write::Leader { over: leading.version.clone(), record }
        })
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
        let is_due = match &self.leadership {
            _ if record.is_gone => false,
            _ if self
                .claims
                .values()
                .any(|it| matches!(it, Claim::Written(at) if *at == serial)) =>
            {
                true
            }
            Leadership::Leading(leading) if !leading.stands_for_own => true,
            Leadership::Leading(_) if is_shown => false,
            _ => now >= self.own.renew_at,
        };
        if (is_same && !is_due) || (record.is_gone && self.own.sent.is_empty()) {
            return None;
        }
        self.own.sent.drain(..self.own.sent.len().saturating_sub(DATED_WRITES));
        self.own.sent.push_back((serial, now));
        (self.own.stored, self.own.not_before) = (None, now + self.pause());
        Some(Write::Member {
            identity: self.identity.clone(),
            over: self.own.version.clone(),
            record,
        })
    }

    fn take_over(&mut self, now: Instant) -> Option<Write> {
        let observed = self.observed.as_ref()?;
        let readiness = self.standing.actual;
        let is_better = |seen: &Seen| {
            seen.is_alive(now, self.timing.lease_duration) && seen.record.readiness > readiness
        };
        let stands = self.phase == Phase::Running
            && now >= observed.leader_free_at
            && readiness > Readiness::Nothing
            && !self.is_on_probation(now)
            && !self.others().any(is_better);
        if stands { self.write_as_follower(now, self.term(false)) } else { None }
    }

    fn write_as_follower(&mut self, now: Instant, record: Leader) -> Option<Write> {
        let (over, pause) = (self.observed.as_ref()?.leader_version.clone(), self.pause());
        let Leadership::Follower { not_before } = &mut self.leadership else { return None };
        (now >= *not_before).then(|| {
            *not_before = now + pause;
            Write::Leader { over, record }
        })
    }

    fn leave_leadership(&mut self, now: Instant) -> Option<Write> {
        if !self.is_gone() {
            return None;
        }
        if let Leadership::Leading(leading) = &self.leadership {
            let over = leading.version.clone();
            self.leadership = Leadership::Follower { not_before: now };
            return Some(Write::Leader { over, record: self.term(true) });
        }
        self.write_as_follower(now, self.leaving_record()?)
    }

    /// What a replica that leaves must still write to the leader's Lease, by the last view.
    fn leaving_record(&self) -> Option<Leader> {
        let observed = self.observed.as_ref()?;
        let is_needed =
            |member: &Member| !member.claims.is_empty() || member.readiness > Readiness::Nothing;
        match observed.leader.term()? {
            Term { is_vacant: true, .. }
                if !observed.others(&self.identity).any(|seen| is_needed(&seen.record)) =>
            {
                Some(Leader::Released)
            }
            Term { is_vacant: false, holder, .. } if *holder == self.identity => {
                Some(self.term(true))
            }
            _ => None,
        }
    }

    /// Evicts a member that has expired, or deletes a Lease that no longer matters.
    fn tidy(&mut self, now: Instant) -> Option<Write> {
        let (leads, is_gone) = (matches!(self.leadership, Leadership::Leading(_)), self.is_gone());
        // By rule 3, a member's claims run out before this time has passed since its last write, whatever it states.
        let longest = self.published().filter(|_| self.is_alone());
        let observed = self.observed.as_mut()?;
        // Not before the release: whoever must write it would wait for a member that it never saw go.
        let is_last = is_gone
            && observed.leader.term().is_none()
            && observed.members.values().all(|seen| seen.record.is_gone);
        let is_unled = matches!(observed.leader, Leader::Single { .. });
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
        self.expire_leadership(now);
        self.expire_claims(now);
        // On a slow server, one renewal after another must not keep all other writes waiting.
        let renew_at = (self.sent_at + self.timing.retry_period).max(now + self.pause());
        match (write, outcome) {
            (Write::Member { identity, record, .. }, Outcome::Stored(version))
                if identity == self.identity =>
            {
                (self.own.version, self.own.stored) = (Some(version), Some(record));
                (self.own.renew_at, self.own.not_before) = (renew_at, now);
                self.alive_until = self.sent_at + self.timing.renew_deadline;
                if let Leadership::Leading(leading) = &mut self.leadership {
                    leading.stands_for_own = true;
                }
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
            (Write::Leader { record: Leader::Partitioned(term), .. }, Outcome::Stored(version))
                if !term.is_vacant && !self.has_lost() =>
            {
                let until = self.sent_at + self.timing.renew_deadline;
                let (stands_for_own, alone_since) = match &self.leadership {
                    Leadership::Leading(leading) => (leading.stands_for_own, leading.alone_since),
                    _ => (false, None),
                };
                self.leadership = Leadership::Leading(Leading {
                    version: Some(version),
                    until,
                    renew_at,
                    stands_for_own,
                    alone_since,
                });
                self.guarded_until =
                    self.guarded_until.max(guard(self.sent_at, &term, self.timing));
                if stands_for_own {
                    self.alive_until = until;
                }
            }
            (Write::Leader { .. }, Outcome::Conflict(View { leader, .. })) => {
                let Leadership::Leading(leading) = &mut self.leadership else { return };
                // A lost reply, or an edit by hand that named no other holder.
                match leader.as_ref().map(|found| &found.record) {
                    None | Some(Leader::Missing) => {}
                    Some(record) if record.holder() == Some(&self.identity) => {}
                    Some(_) => return self.leadership = Leadership::Lost,
                }
                (leading.version, leading.renew_at) = (leader.map(|found| found.version), now);
            }
            _ => {}
        }
    }
}

//! What a replica has seen of the members' Leases, and since when by its own clock.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::records::{Member, View};
use crate::lease::{Identity, Leader, Lock, Scheme, Version};

#[derive(Default)]
pub(crate) struct Observed {
    /// That of the last leader with partitions, until one without follows it.
    pub scheme: Option<Scheme>,
    pub members: BTreeMap<Identity, Seen>,
    has_looked: bool,
}

pub(crate) struct Seen {
    pub record: Member,
    /// `None` if the Lease was deleted while it was live. Its holder may not know yet, so it counts until it expires.
    pub version: Option<Version>,
    pub renewed_at: Instant,
    /// False while we know it only from a Lease that was there when we began to look.
    pub was_seen_alive: bool,
    pub expires_at: Instant,
    /// We leave this version alone until then, having just tried to write over it.
    pub not_before: Instant,
}

impl Seen {
    /// Whether it has been seen to renew within `time`. It may state any duration, so that is no sign of life.
    pub fn is_alive(&self, now: Instant, time: Duration) -> bool {
        !self.record.is_gone && now < self.expires_at.min(self.renewed_at + time)
    }
}

impl Observed {
    /// Also shows the leader's Lease to `lock`, and returns whether that has changed.
    pub fn update(&mut self, now: Instant, view: &View, lock: &mut Lock) -> bool {
        let was_seen_alive = std::mem::replace(&mut self.has_looked, true);
        for (identity, seen) in &mut self.members {
            if seen.version.take_if(|_| !view.members.contains_key(identity)).is_some() {
                seen.expires_at =
                    seen.expires_at.min(now + lock.timing.sensible(seen.record.duration));
            }
        }
        for (identity, stored) in &view.members {
            if self
                .members
                .get(identity)
                .is_none_or(|seen| seen.version.as_ref() != Some(&stored.version))
            {
                let (record, version) = (stored.record.clone(), Some(stored.version.clone()));
                let expires_at = now + record.duration;
                let seen = Seen {
                    renewed_at: now,
                    was_seen_alive,
                    expires_at,
                    not_before: now,
                    record,
                    version,
                };
                self.members.insert(identity.clone(), seen);
            }
        }
        self.forget_deleted(now);

        if !lock.observe(now, &view.leader) {
            return false;
        }
        if *lock.leader() != Leader::Missing {
            self.scheme = lock.leader().term().map(|term| term.scheme.clone());
        }
        // The leader renews only this Lease, which then stands for its own.
        if let Some(seen) = lock.leader().term().and_then(|term| self.members.get_mut(&term.holder))
        {
            (seen.renewed_at, seen.expires_at) = (now, now + seen.record.duration);
            seen.was_seen_alive |= was_seen_alive;
        }
        true
    }

    pub fn forget_deleted(&mut self, now: Instant) {
        self.members.retain(|_, seen| {
            seen.version.is_some() || (!seen.record.is_gone && now < seen.expires_at)
        });
    }

    pub fn others<'a>(&'a self, us: &'a Identity) -> impl Iterator<Item = &'a Seen> + Clone {
        self.members.iter().filter(move |(identity, _)| *identity != us).map(|(_, seen)| seen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        lease::{LeaderLease, Timing},
        partitions::protocol::Stored,
    };

    #[test]
    fn a_deleted_lease_counts_for_its_duration_unless_that_is_absurd() {
        let (now, own) = (Instant::now(), Duration::from_secs(15));
        let timing = Timing { lease_duration: own, renew_deadline: own / 2, retry_period: own / 8 };
        for (seconds, waited) in [(40, 40), (i32::MAX as u64, 15)] {
            let duration = Duration::from_secs(seconds);
            let record = Leader::Single { holder: "a".into(), duration };
            let leader = LeaderLease { record, ..LeaderLease::default() };
            let record = Member { duration, claims: [0].into(), ..Member::default() };
            let members = [("b".into(), Stored { version: "1".into(), record })].into();
            let (mut observed, mut lock) =
                (Observed::default(), Lock::new(now, "us".into(), timing));
            observed.update(now, &View { leader, members }, &mut lock);
            observed.update(now, &View::default(), &mut lock);
            let end = now + Duration::from_secs(waited);
            assert_eq!((lock.free_at(), observed.members["b"].expires_at), (end, end));
            observed.forget_deleted(end);
            assert!(observed.members.is_empty());
        }
    }
}

//! What a replica has seen of the Leases, and since when by its own clock.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{Identity, Leader, Member, Scheme, Version, View};
use crate::election::is_sensible;

pub(crate) struct Observed {
    pub leader: Leader,
    pub leader_version: Option<Version>,
    pub leader_changed_at: Instant,
    /// From then on, no holder that we have seen can still be leading.
    pub leader_free_at: Instant,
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
    pub fn new(now: Instant) -> Self {
        Self {
            leader: Leader::Missing,
            leader_version: None,
            leader_changed_at: now,
            leader_free_at: now,
            scheme: None,
            members: BTreeMap::new(),
            has_looked: false,
        }
    }

    /// Returns whether the leader's Lease has changed. `own` is our lease duration.
    pub fn update(&mut self, now: Instant, view: &View, us: &Identity, own: Duration) -> bool {
        let was_seen_alive = std::mem::replace(&mut self.has_looked, true);
        // Deleting or mending a Lease ends the wait for a duration that was a mistake.
        let sensible = |duration| if is_sensible(duration, own) { duration } else { own };
        for (identity, seen) in &mut self.members {
            if seen.version.take_if(|_| !view.members.contains_key(identity)).is_some() {
                seen.expires_at = seen.expires_at.min(now + sensible(seen.record.duration));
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

        let version = view.leader.as_ref().map(|stored| stored.version.clone());
        if version == self.leader_version {
            return false;
        }
        (self.leader_version, self.leader_changed_at) = (version, now);
        let record = view.leader.as_ref().map_or(Leader::Missing, |stored| stored.record.clone());
        let before = std::mem::replace(&mut self.leader, record);
        let is_rival = |leader: &Leader| leader.holder().is_some_and(|holder| holder != us);
        // The former holder may have renewed just before an edit by hand, and goes on until it notices.
        let former =
            if is_rival(&before) { now + sensible(before.duration()) } else { self.leader_free_at };
        self.leader_free_at = match &self.leader {
            Leader::Released => now,
            Leader::Partitioned(term) if term.holder == *us => self.leader_free_at.min(former),
            Leader::Partitioned(_) => now + self.leader.duration(),
            Leader::Single { holder, duration } if before.holder() == Some(holder) => {
                now + *duration
            }
            Leader::Single { duration, .. } => former.max(now + *duration),
            Leader::Missing => former,
        };
        if self.leader != Leader::Missing {
            self.scheme = self.leader.term().map(|term| term.scheme.clone());
        }
        // The leader renews only this Lease, which then stands for its own.
        if let Some(seen) = self.leader.term().and_then(|term| self.members.get_mut(&term.holder)) {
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
    use crate::{election::Readiness, partitions::protocol::Stored};

    #[test]
    fn a_deleted_lease_counts_for_its_duration_unless_that_is_absurd() {
        let (now, us, own) = (Instant::now(), Identity::from("us"), Duration::from_secs(15));
        for (seconds, waited) in [(40, 40), (i32::MAX as u64, 15)] {
            let (duration, version) = (Duration::from_secs(seconds), Version::from("1"));
            let (scheme, claims) = (Scheme::default(), [0].into());
            let member = Member {
                serial: 1,
                duration,
                scheme,
                readiness: Readiness::All,
                claims,
                is_gone: false,
                is_capped: true,
            };
            let leader = Stored {
                version: version.clone(),
                record: Leader::Single { holder: "a".into(), duration },
            };
            let view = View {
                leader: Some(leader),
                members: [("b".into(), Stored { version, record: member })].into(),
            };
            let mut observed = Observed::new(now);
            observed.update(now, &view, &us, own);
            observed.update(now, &View::default(), &us, own);
            let end = now + Duration::from_secs(waited);
            assert_eq!((observed.leader_free_at, observed.members["b"].expires_at), (end, end));
            observed.forget_deleted(end);
            assert!(observed.members.is_empty());
        }
    }
}

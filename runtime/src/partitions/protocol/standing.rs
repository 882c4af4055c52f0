//! How much work a replica asks for, given the state of its caches and how long it has been up.

use tokio::time::Instant;

use super::{Phase, Protocol, Standing, observed::Seen};
use crate::lease::Readiness;

/// A member that has not renewed for this many retry periods has probably crashed.
const OVERDUE: u32 = 2;

impl Protocol {
    pub(super) fn judge(&mut self, now: Instant, actual: Readiness) {
        let (standing, grace) = (&mut self.standing, self.timing.grace());
        standing.actual = actual;
        if actual >= standing.settled
            || self.claims.is_empty()
            || now >= *standing.worse_since.get_or_insert(now) + grace
        {
            (standing.settled, standing.worse_since) = (actual, None);
        }
        if actual > Readiness::Nothing && self.observed.is_some() {
            standing.ready_since.get_or_insert(now);
        }
        self.standing.has_joined |= self.offered(now) > Readiness::Nothing;
        let is_outdone = self.lock.leads()
            && self.renewing(now).any(|seen| seen.record.readiness > self.standing.settled);
        self.standing.outdone_since =
            is_outdone.then(|| self.standing.outdone_since.unwrap_or(now));
    }

    /// What our Lease tells the others of our readiness.
    pub(super) fn offered(&self, now: Instant) -> Readiness {
        match self.phase == Phase::Running && now < self.guarded_until && !self.is_on_probation(now)
        {
            true => self.standing.settled,
            false => Readiness::Nothing,
        }
    }

    /// A replica that crashes soon after each start must not take partitions that then wait for its eviction. So while
    /// others can do the work, a new one waits two retry periods, and up to a lease duration while a member that may be its
    /// predecessor has yet to renew.
    pub(super) fn is_on_probation(&self, now: Instant) -> bool {
        let Standing { has_joined: false, ready_since: Some(since), actual, .. } = self.standing
        else {
            return false;
        };
        let time = match self.others().any(|seen| !seen.record.is_gone && !seen.was_seen_alive) {
            true => self.timing.lease_duration,
            false => self.timing.retry_period * OVERDUE,
        };
        let can_serve =
            |seen: &Seen| seen.record.scheme == self.scheme && seen.record.readiness >= actual;
        now < since + time && self.renewing(now).any(can_serve)
    }

    /// Whether it leads, and should stop so that a readier member does.
    pub fn is_outdone(&self, now: Instant) -> bool {
        self.standing.outdone_since.is_some_and(|since| now >= since + self.timing.grace())
    }

    pub(super) fn others(&self) -> impl Iterator<Item = &Seen> {
        self.observed.iter().flat_map(|observed| observed.others(&self.identity))
    }

    fn renewing(&self, now: Instant) -> impl Iterator<Item = &Seen> {
        self.others().filter(move |seen| seen.is_alive(now, self.timing.retry_period * OVERDUE))
    }
}

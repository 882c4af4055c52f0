//! One replica's hold on the leader's Lease, as a state machine with no clock and no I/O.
//!
//! **Invariant:** at most one replica leads. A leader stops the renew deadline after it sent its last successful write. A
//! rival takes the Lease only after seeing it unchanged for the longer lease duration, and by compare-and-swap, so a late
//! renewal fails. The Lease's timestamps are never read as times, so the machines' clocks need not agree.

use tokio::time::Instant;

use super::records::{Identity, Leader, LeaderLease, Timing, Version};

pub(crate) struct Lock {
    pub identity: Identity,
    pub timing: Timing,
    state: State,
    seen: LeaderLease,
    changed_at: Instant,
    free_at: Instant,
    /// Whether we have tried to take the Lease since it last changed.
    has_claimed: bool,
    /// When the write in flight was sent. There is one at a time.
    sent_at: Instant,
    /// When the next write is due, or allowed.
    write_at: Instant,
}

enum State {
    Follower,
    /// `version` is that of our own last write, which a view may not show yet.
    Leading {
        version: Option<Version>,
        until: Instant,
    },
    /// It has led, and no longer does. The process then exits.
    Lost,
}

/// A compare-and-swap of the leader's Lease. With no version to write over, it creates the Lease.
///
/// Until [`Lock::stored`] or [`Lock::refused`] says otherwise, its outcome counts as unknown. So it may be cancelled.
#[derive(Clone, Debug)]
pub(crate) struct Swap {
    pub over: Option<Version>,
    pub record: Leader,
}

impl Lock {
    pub fn new(now: Instant, identity: Identity, timing: Timing) -> Self {
        Self {
            identity,
            timing,
            state: State::Follower,
            seen: LeaderLease::default(),
            changed_at: now,
            free_at: now,
            has_claimed: false,
            sent_at: now,
            write_at: now,
        }
    }

    /// What the Lease said when it was last observed.
    pub fn leader(&self) -> &Leader {
        &self.seen.record
    }

    pub fn changed_at(&self) -> Instant {
        self.changed_at
    }

    /// From then on, no rival that we have seen can still be leading.
    pub fn free_at(&self) -> Instant {
        self.free_at
    }

    pub fn write_at(&self) -> Instant {
        self.write_at
    }

    pub fn leads_until(&self) -> Option<Instant> {
        if let State::Leading { until, .. } = self.state { Some(until) } else { None }
    }

    pub fn leads(&self) -> bool {
        self.leads_until().is_some()
    }

    pub fn has_lost(&self) -> bool {
        matches!(self.state, State::Lost)
    }

    /// Takes the Lease's states in the server's order. Returns whether it has changed, which a new label is not.
    pub fn observe(&mut self, now: Instant, found: &LeaderLease) -> bool {
        let found = LeaderLease { record: self.judge(found), ..found.clone() };
        let before = std::mem::replace(&mut self.seen, found);
        let LeaderLease { record, acquired, renewed, .. } = &self.seen;
        if (record, acquired, renewed) == (&before.record, &before.acquired, &before.renewed) {
            return false;
        }
        let (before, us) = (&before.record, Some(&self.identity));
        let is_our_claim = std::mem::take(&mut self.has_claimed) && record.holder() == us;
        // The former holder may have renewed just before an edit by hand, and goes on until it notices.
        let former = match before.holder() {
            holder @ Some(_) if holder != us => now + self.timing.sensible(before.duration()),
            _ => self.free_at,
        };
        self.changed_at = now;
        self.free_at = match record {
            Leader::Released => now,
            _ if is_our_claim => self.free_at,
            _ if record.holder().is_none() || record.holder() == us => former,
            // No edit by hand makes a term, so its writer has already waited for the former holder.
            Leader::Partitioned(_) => now + record.duration(),
            _ if record.holder() == before.holder() => now + record.duration(),
            _ => former.max(now + record.duration()),
        };
        self.log_change(before);
        true
    }

    /// A release, ours or client-go's, also changes the acquire time. Clearing the holder by hand does not.
    fn judge(&self, found: &LeaderLease) -> Leader {
        match &found.record {
            Leader::Released
                if found.acquired == self.seen.acquired && *self.leader() != Leader::Released =>
            {
                Leader::Missing
            }
            record => record.clone(),
        }
    }

    fn log_change(&self, before: &Leader) {
        let (duration, has_moved) =
            (self.leader().duration(), self.leader().holder() != before.holder());
        if let Some(leader) = self.leader().holder().map(|holder| &**holder) {
            if has_moved {
                tracing::info!(leader, "new leader");
            }
            if (has_moved || duration != before.duration())
                && self.timing.sensible(duration) != duration
            {
                tracing::warn!(leader, ?duration, "the Lease's duration is absurd");
            }
        } else if let (Some(leader), Leader::Missing) = (before.holder(), self.leader()) {
            tracing::warn!(leader = &**leader, "the Lease was taken from its holder");
        }
    }

    /// Ends a leadership that has not been renewed in time.
    pub fn expire(&mut self, now: Instant) {
        if self.leads_until().is_some_and(|until| now >= until) {
            self.state = State::Lost;
        }
    }

    /// The write that takes the Lease, if that is free.
    pub fn take(&mut self, now: Instant, record: Leader) -> Option<Swap> {
        let swap = (!self.leads() && now >= self.free_at).then(|| self.write(now, record))??;
        self.has_claimed = true;
        Some(swap)
    }

    /// The write that renews the Lease, if that is due.
    pub fn renew(&mut self, now: Instant, record: Leader) -> Option<Swap> {
        self.leads().then(|| self.write(now, record))?
    }

    /// Whether the Lease is ours to release. One that names us after an edit by hand may still have another leader.
    pub fn is_ours(&self) -> bool {
        let is_named = self.leader().is_held_by(&self.identity);
        self.leads() || (is_named && !self.has_lost() && self.free_at <= self.changed_at)
    }

    /// Stops leading, and returns the write that leaves `record` in the Lease. The fence must be closed by now.
    pub fn release(&mut self, now: Instant, record: Leader) -> Option<Swap> {
        let State::Leading { version, .. } = &mut self.state else {
            return self.write(now, record);
        };
        let swap = Swap { over: version.take(), record };
        (self.state, self.write_at) = (State::Follower, now);
        Some(swap)
    }

    fn write(&mut self, now: Instant, record: Leader) -> Option<Swap> {
        let over = match &self.state {
            _ if now < self.write_at => return None,
            State::Lost => return None,
            State::Follower => self.seen.version.clone(),
            State::Leading { version, .. } => version.clone(),
        };
        (self.sent_at, self.write_at) = (now, now + self.timing.pause());
        Some(Swap { over, record })
    }

    /// The last write, of `record`, was stored as `version`.
    pub fn stored(&mut self, now: Instant, record: &Leader, version: Option<Version>) {
        self.expire(now);
        if !self.has_lost() && record.is_held_by(&self.identity) {
            // No rival can have seen this write, and started its own timer, before it was sent.
            let until = self.sent_at + self.timing.renew_deadline;
            self.state = State::Leading { version, until };
            self.write_at = self.timing.next_renewal(self.sent_at, now);
        }
    }

    /// The last write was refused, because the Lease is now as `found`.
    pub fn refused(&mut self, now: Instant, found: &LeaderLease) {
        self.expire(now);
        let record = self.judge(found);
        let State::Leading { version, .. } = &mut self.state else { return };
        // The leader goes on after a lost reply, or an edit by hand that named no other holder.
        if record != Leader::Missing && record.holder() != Some(&self.identity) {
            self.state = State::Lost;
        } else if *version != found.version {
            (*version, self.write_at) = (found.version.clone(), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::lease::Lease;

    const SECOND: Duration = Duration::from_secs(1);

    fn held(holder: &str, seconds: i32) -> Value {
        json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": "then"})
    }

    /// Our lock after it has seen these specs, ten seconds apart, and the time of the last.
    fn after(specs: &[Value]) -> (Lock, Instant) {
        let timing = Timing {
            lease_duration: SECOND * 15,
            renew_deadline: SECOND * 10,
            retry_period: SECOND * 2,
        };
        let mut now = Instant::now();
        let mut lock = Lock::new(now, "us".into(), timing);
        for spec in specs {
            now += SECOND * 10;
            let lease: Lease =
                serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            lock.observe(now, &lease.as_single(timing.lease_duration));
        }
        (lock, now)
    }

    /// The seconds that we must still wait.
    fn wait_after(specs: &[Value]) -> u64 {
        let (lock, now) = after(specs);
        (lock.free_at() - now).as_secs()
    }

    #[test]
    fn only_the_holders_own_release_frees_the_lease_at_once() {
        let released =
            json!({"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": "now"});
        assert_eq!(wait_after(&[held("a", 40), released]), 0);
        for tampered in [json!({}), held("", 40), held("", 1), held("b", 1), held("us", 40)] {
            assert!(!after(&[held("a", 40), tampered.clone()]).0.is_ours());
            assert_eq!(wait_after(&[held("a", 40), tampered]), 40);
        }
        assert_eq!(wait_after(&[held("a", 40), held("", 40), json!({})]), 30);
        assert_eq!(wait_after(&[held("a", 40), held("a", 40)]), 30);
        assert_eq!(wait_after(&[held("us", 40), json!({})]), 0);
    }

    #[test]
    fn an_absurd_duration_is_obeyed_only_until_the_lease_is_deleted_or_mended() {
        assert_eq!(wait_after(&[held("a", i32::MAX)]), i32::MAX as u64);
        assert_eq!(wait_after(&[held("a", i32::MAX), json!({})]), 15);
        assert_eq!(wait_after(&[held("a", i32::MAX), held("a", 20)]), 20);
        assert_eq!(wait_after(&[held("a", 0)]), 15);
    }
}

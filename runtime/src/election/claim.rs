//! Works out, from successive reads of the Lease, until when another replica may still believe that it leads.

use std::time::Duration;

use tokio::time::Instant;

use super::lease::Record;

/// A longer lease duration is treated as a mistake, unless our own is at least as long.
const LONGEST_SENSIBLE: Duration = Duration::from_secs(3600);

pub(crate) fn is_sensible(duration: Duration, own: Duration) -> bool {
    duration <= LONGEST_SENSIBLE.max(own)
}

pub(super) struct RivalClaim {
    identity: String,
    own_duration: Duration,
    /// A missing Lease counts as an empty record.
    seen: Record,
    ends: Instant,
    /// Whether we have tried to take the Lease since it last changed.
    claimed: bool,
}

impl RivalClaim {
    pub fn new(identity: String, own_duration: Duration) -> Self {
        Self {
            identity,
            own_duration,
            seen: Record::default(),
            ends: Instant::now(),
            claimed: false,
        }
    }

    /// The time from which no rival can still be writing. It may be in the future.
    pub fn ends(&self) -> Instant {
        self.ends
    }

    fn is_rival(&self, record: &Record) -> bool {
        !record.holder().is_empty() && record.holder() != self.identity
    }

    pub fn note_our_claim(&mut self) {
        self.claimed = true;
    }

    pub fn observe(&mut self, record: Record) {
        if record == self.seen {
            return;
        }
        let (now, before) = (Instant::now(), std::mem::replace(&mut self.seen, record));
        let record = &self.seen;
        let has_moved = record.holder() != before.holder();
        if has_moved && !record.holder().is_empty() {
            tracing::info!(leader = record.holder(), "new leader");
        }
        if std::mem::take(&mut self.claimed) && record.holder() == self.identity {
            return;
        }
        if self.is_rival(record) {
            let is_news = has_moved || record.duration() != before.duration();
            if is_news && self.sensible_duration(record).is_none() {
                let (leader, duration) = (record.holder(), record.duration());
                tracing::warn!(leader, ?duration, "the Lease's duration is absurd");
            }
            self.ends = now + record.duration().unwrap_or(self.own_duration);
        } else if record.is_released_since(&before) {
            self.ends = now;
            return;
        } else if self.is_rival(&before) {
            self.ends = now;
            tracing::warn!(leader = before.holder(), "the Lease was taken from its holder");
        }
        // The former holder may have renewed just before the change, and keeps writing until it notices.
        if has_moved && self.is_rival(&before) {
            let duration = self.sensible_duration(&before).unwrap_or(self.own_duration);
            self.ends = self.ends.max(now + duration);
        }
    }

    fn sensible_duration(&self, record: &Record) -> Option<Duration> {
        record.duration().filter(|duration| is_sensible(*duration, self.own_duration))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::time::advance;

    use super::*;

    fn held(holder: &str, seconds: i32) -> Value {
        json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": "then"})
    }

    /// The seconds that we must still wait after seeing these records, ten seconds apart.
    async fn wait_after(records: &[Value]) -> u64 {
        let mut claim = RivalClaim::new("us".into(), Duration::from_secs(15));
        for record in records {
            advance(Duration::from_secs(10)).await;
            claim.observe(serde_json::from_value(record.clone()).unwrap());
        }
        (claim.ends() - Instant::now()).as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_holders_own_release_frees_the_lease_at_once() {
        let released =
            json!({"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": "now"});
        assert_eq!(wait_after(&[held("a", 40), released]).await, 0);
        for tampered in [json!({}), held("", 40), held("", 1), held("b", 1), held("us", 40)] {
            assert_eq!(wait_after(&[held("a", 40), tampered]).await, 40);
        }
        assert_eq!(wait_after(&[held("a", 40), held("", 40), json!({})]).await, 30);
        assert_eq!(wait_after(&[held("a", 40), held("a", 40)]).await, 30);
        assert_eq!(wait_after(&[held("us", 40), json!({})]).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn an_absurd_duration_is_obeyed_only_until_the_lease_is_deleted_or_mended() {
        assert_eq!(wait_after(&[held("a", i32::MAX)]).await, i32::MAX as u64);
        assert_eq!(wait_after(&[held("a", i32::MAX), json!({})]).await, 15);
        assert_eq!(wait_after(&[held("a", i32::MAX), held("a", 20)]).await, 20);
        assert_eq!(wait_after(&[held("a", 0)]).await, 15);
    }
}

use std::time::Duration;

use futures::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

const FIRST: Duration = Duration::from_millis(800);
/// A cap of zero would make a busy loop.
const LEAST_CAP: Duration = Duration::from_millis(10);
const RESET_AFTER: Duration = Duration::from_secs(120);
/// A server that has answered nobody for this long is down, and a watch that has lasted this long has worked.
const TELLING: Duration = Duration::from_secs(5);

/// The reflector's waits. Only two minutes without a failure or the end of an outage reset them, so a flapping server
/// is not hammered.
pub(super) struct Backoff {
    base: Duration,
    cap: Duration,
    working_since: Option<Instant>,
    /// The server has answered others while this reflector kept failing, so their successes say nothing.
    fails_alone: bool,
}

impl Backoff {
    pub fn new(cap: Duration) -> Self {
        Self { base: FIRST, cap: cap.max(LEAST_CAP), working_since: None, fails_alone: false }
    }

    pub fn note_success(&mut self) {
        self.working_since.get_or_insert_with(Instant::now);
    }

    /// Waits for the next attempt. With `successes`, the failure may be an outage, which ends when any request succeeds.
    pub async fn wait(&mut self, successes: Option<watch::Receiver<()>>) {
        self.fails_alone &= self.working_since.is_none_or(|since| since.elapsed() < TELLING);
        let wait = self.next();
        let Some(mut successes) = successes else { return sleep(wait).await };
        if self.fails_alone {
            sleep(wait).await;
            self.fails_alone = wait < TELLING || successes.has_changed().unwrap_or(true);
            return;
        }
        // The jitter spreads the requests of many informers.
        let jitter = FIRST.mul_f64(fastrand::f64());
        if timeout(wait, successes.changed().then(|_| sleep(jitter))).await.is_ok() {
            (self.base, self.fails_alone) = (FIRST, true);
        }
    }

    pub fn next(&mut self) -> Duration {
        if self.working_since.take().is_some_and(|since| since.elapsed() > RESET_AFTER) {
            self.base = FIRST;
        }
        let base = self.base.min(self.cap);
        self.base = base.saturating_mul(2);
        base.mul_f64(1.0 + fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_double_up_to_the_cap_and_reset_after_two_quiet_minutes() {
        let mut backoff = Backoff::new(Duration::from_secs(30));
        for base in [0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30.0, 30.0] {
            let wait = backoff.next();
            assert!((base..2.0 * base).contains(&wait.as_secs_f64()), "{wait:?} at {base}");
            tokio::time::advance(wait).await;
        }
        backoff.note_success();
        tokio::time::advance(RESET_AFTER + FIRST).await;
        assert!(backoff.next() < 2 * FIRST);
    }

    #[test]
    fn a_cap_of_zero_still_waits() {
        assert!(Backoff::new(Duration::ZERO).next() >= LEAST_CAP);
    }
}

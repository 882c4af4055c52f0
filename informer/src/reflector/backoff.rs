use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(800);
/// A cap of zero would make a busy loop.
const LEAST_CAP: Duration = Duration::from_millis(10);
const RESET_AFTER: Duration = Duration::from_secs(120);

/// The reflector's waits. Only two minutes without a failure reset them, so a flapping server is not hammered.
pub(super) struct Backoff {
    base: Duration,
    cap: Duration,
    working_since: Option<Instant>,
}

impl Backoff {
    pub fn new(cap: Duration) -> Self {
        Self { base: FIRST, cap: cap.max(LEAST_CAP), working_since: None }
    }

    pub fn note_success(&mut self) {
        self.working_since.get_or_insert_with(Instant::now);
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

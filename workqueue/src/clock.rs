//! Timestamps on tokio's clock that take only eight bytes, because the queue stores several for each key.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

/// Well above zero, because a paused runtime's clock may be behind that of the thread which created the queue.
const START: Moment = Moment(NonZeroU64::new(1 << 62).unwrap());

/// A time on one [`Clock`], in nanoseconds. It saturates some 400 years after the clock's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(NonZeroU64);

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Moment {
    pub fn plus(self, delay: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(delay)))
    }

    fn minus(self, time: Duration) -> Self {
        Self(
            NonZeroU64::new(self.0.get().saturating_sub(nanoseconds(time)))
                .unwrap_or(NonZeroU64::MIN),
        )
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanoseconds_since(earlier))
    }

    pub fn nanoseconds_since(self, earlier: Self) -> u64 {
        self.0.get().saturating_sub(earlier.0.get())
    }
}

pub(crate) struct Clock {
    start: Instant,
}

impl Clock {
    pub fn new() -> Self {
        Self { start: Instant::now() }
    }

    pub fn now(&self) -> Moment {
        let now = Instant::now();
        match now.checked_duration_since(self.start) {
            Some(passed) => START.plus(passed),
            None => START.minus(self.start - now),
        }
    }

    /// Returns `None` for a time too far away for an `Instant` to hold.
    pub fn instant(&self, moment: Moment) -> Option<Instant> {
        self.start.checked_add(moment.since(START))?.checked_sub(START.since(moment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn times_on_either_side_of_the_start_read_back() {
        let clock = Clock { start: Instant::now() + Duration::from_secs(1) };
        for _ in 0..3 {
            let before = clock.now();
            assert_eq!(clock.instant(before), Some(Instant::now()));
            tokio::time::advance(Duration::from_millis(700)).await;
            assert_eq!(clock.now().since(before), Duration::from_millis(700));
        }
    }
}

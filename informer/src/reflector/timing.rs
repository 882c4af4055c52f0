//! How long a watch is asked to last.

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;
use watchkeep_client::{Limits, OpenWatch};

/// In seconds.
const LONGEST_WATCH: u64 = 600;

/// When a watch was asked for, for how long, and how much longer to wait for the server to end it.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub started: Instant,
    pub planned: Duration,
    pub grace: Duration,
}

impl Timing {
    pub fn pinged() -> Self {
        Self::from_now(LONGEST_WATCH / 2..=LONGEST_WATCH - 1, Duration::from_secs(5))
    }

    /// Without pings, the end of a watch is its only sign of life, so it must come within the silence timeout.
    pub fn unpinged(limits: &Limits) -> Self {
        let silence = limits.silence_timeout.min(Duration::from_secs(LONGEST_WATCH));
        let longest = limits.response_timeout().as_secs().clamp(1, LONGEST_WATCH);
        Self::from_now((longest * 3 / 4).max(1)..=longest, silence.mul_f64(0.16))
    }

    /// For catching up. A second is the least that a server can be asked for.
    pub fn short() -> Self {
        Self::from_now(1..=1, Duration::from_secs(5))
    }

    fn from_now(seconds: RangeInclusive<u64>, grace: Duration) -> Self {
        Self {
            started: Instant::now(),
            planned: Duration::from_secs(fastrand::u64(seconds)),
            grace,
        }
    }
}

pub(super) struct Opened {
    pub watch: OpenWatch,
    pub timing: Timing,
}

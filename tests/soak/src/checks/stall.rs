//! Finds lost triggers: objects that stay wrong while the leader has nothing to do.
//!
//! Only a resync or a timer would repair them, so waiting for that must not count as converging.

use std::time::Duration;

use tokio::time::Instant;

/// The most that the time between two looks counts for, so that a starved machine is no stall.
const LONGEST_STEP: Duration = Duration::from_secs(2);

/// A run of looks that each found the leader idle and an object wrong.
#[derive(Default)]
pub struct Stall {
    last_look: Option<Instant>,
    length: Duration,
}

impl Stall {
    /// Notes one more such look, and tells how long the stall has lasted.
    pub fn extend(&mut self) -> Duration {
        let step = self.last_look.replace(Instant::now()).map(|last| last.elapsed());
        self.length += step.unwrap_or_default().min(LONGEST_STEP);
        self.length
    }
}

//! `for_each`: the life of a scope, and its sources. Its partitions are tested with the others.

mod clusters;
mod failures;
mod items;
mod kinds;

use watchkeep_testkit::{ensure_eq, eventually};

use crate::support::{Running, Tally};

/// Notes the start and the end of a task or a sync, also of one that is cancelled.
pub struct Life(Tally<String>, String);

impl Life {
    pub fn begin(lives: &Tally<String>, name: String) -> Self {
        lives.push(format!("+{name}"));
        Self(lives.clone(), name)
    }

    pub async fn last(self) {
        std::future::pending().await
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.0.push(format!("-{}", self.1));
    }
}

/// Waits until this many scopes are starting, waiting, running and failed.
pub async fn in_states(running: &Running, counts: [u32; 4]) {
    eventually("the scopes are in these states", async || {
        let metrics = running.metrics();
        let count = |state| metrics.sum("watchkeep_scopes", &[("state", state)]) as u32;
        ensure_eq!(["starting", "waiting", "running", "failed"].map(count), counts);
        Ok(())
    })
    .await;
}

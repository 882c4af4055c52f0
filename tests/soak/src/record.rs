//! All that a run has seen, for the verdict and the report.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    checks::{audit::Audit, leaks::Usage},
    program::Program,
    schedule::{Fault, PartitionFault},
};

#[derive(Default)]
pub enum Verdict {
    Passed,
    Failed(String),
    #[default]
    Interrupted,
}

impl From<anyhow::Result<()>> for Verdict {
    fn from(outcome: anyhow::Result<()>) -> Self {
        outcome.map_or_else(|error| Self::Failed(format!("{error:#}")), |()| Self::Passed)
    }
}

/// One reading of both replicas' metrics. Times are since the run began.
#[derive(Clone, Default)]
pub struct Sample {
    pub at: Duration,
    pub depth: f64,
    /// Since the run began, over all processes.
    pub retries: f64,
    pub drops: f64,
    pub leader_memory: Option<f64>,
    pub standby_memory: Option<f64>,
}

pub struct Span {
    pub fault: Fault,
    pub name: String,
    pub from: Duration,
    pub to: Duration,
}

#[derive(Default)]
pub struct Facts {
    pub seed: u32,
    pub verdict: Verdict,
    pub length: Duration,
    pub changes: u64,
    pub syncs: u64,
    pub failed_syncs: u64,
    /// The controller and key of the latest sync that was not a heartbeat.
    pub last_sync: Option<String>,
    pub drops: u64,
    pub lost_leases: u64,
    pub audited_writes: u64,
    pub streamed_lists: u64,
    pub paged_lists: u64,
    pub faults: Vec<Span>,
    pub partition_faults: Vec<PartitionFault>,
    pub partition_writes: u64,
    /// Changes of a key's writer among the partitions.
    pub handovers: u64,
    pub samples: Vec<Sample>,
    /// When each bout was healed, and how long the controllers then took.
    pub convergences: Vec<(Duration, Duration)>,
    /// One replica's of each program, each time that only the fixtures were there.
    pub usage: BTreeMap<Program, Vec<(Duration, Usage)>>,
    /// What the leak check found, if it passed.
    pub leaks: BTreeMap<Program, String>,
    pub not_run: Vec<&'static str>,
    /// The replicas' last warnings and errors.
    pub log_tail: VecDeque<String>,
}

pub struct Record {
    began: Mutex<Instant>,
    facts: Mutex<Facts>,
    /// Held while the audit logs are read, which must happen in order.
    pub audit: tokio::sync::Mutex<Audit>,
}

impl Record {
    pub fn new(seed: u32) -> Self {
        let facts = Facts { seed, ..Facts::default() }.into();
        Self { began: Instant::now().into(), facts, audit: Default::default() }
    }

    pub fn begin(&self) {
        *self.began.lock() = Instant::now();
    }

    pub fn end(&self, verdict: Verdict) {
        let mut facts = self.facts();
        (facts.verdict, facts.length) = (verdict, self.now());
    }

    pub fn now(&self) -> Duration {
        self.began.lock().elapsed()
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock()
    }
}

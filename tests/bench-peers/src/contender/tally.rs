//! The sync function of every contender: it counts, times and sums the objects that it is shown.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Delays, Sample};
use crate::{
    checksum::{Checksum, Summed},
    usage::Meter,
};

/// The annotation in which an update carries the time it was sent, as [`now`] gives it.
pub const SENT: &str = "bench-peers/sent";
/// Printed when a contender has synced every Pod once, and the updates may start.
pub const READY: &str = "ready";

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub struct Tally {
    /// Older stamps are left from earlier runs.
    began: u64,
    pods: usize,
    updates: usize,
    seen: Mutex<Seen>,
    ready: Notify,
    finished: Notify,
}

#[derive(Default)]
struct Seen {
    initial: usize,
    delays: Vec<Duration>,
    checksum: Checksum,
}

impl Tally {
    pub fn new(pods: usize, updates: usize) -> Arc<Self> {
        let (ready, finished) = (Notify::new(), Notify::new());
        Arc::new(Self { began: now(), pods, updates, seen: Mutex::default(), ready, finished })
    }

    pub fn sync(&self, object: &(impl Resource + Summed)) {
        let stamp = object.meta().annotations.as_ref().and_then(|all| all.get(SENT));
        match stamp.and_then(|stamp| stamp.parse().ok()).filter(|sent| *sent > self.began) {
            Some(sent) => self.updated(sent, object.checksum()),
            None => self.listed(1),
        }
    }

    pub fn listed(&self, pods: usize) {
        let mut seen = self.seen.lock();
        seen.initial += pods;
        if seen.initial == self.pods {
            self.ready.notify_one();
        }
    }

    pub fn updated(&self, sent: u64, checksum: Checksum) {
        let mut seen = self.seen.lock();
        seen.delays.push(Duration::from_nanos(now().saturating_sub(sent)));
        seen.checksum = seen.checksum.plus(checksum);
        if seen.delays.len() == self.updates {
            self.finished.notify_one();
        }
    }

    /// Measures from the end of the first syncs to the last update.
    pub async fn measure(&self) -> Result<Sample> {
        self.ready.notified().await;
        println!("{READY}");
        let meter = Meter::start(None)?;
        self.finished.notified().await;
        let cost = meter.stop()?;
        let mut seen = self.seen.lock();
        seen.delays.sort();
        let percentile = |rank: usize| seen.delays[seen.delays.len() * rank / 100].as_secs_f64();
        let delays = Some(Delays { p50: percentile(50), p99: percentile(99) });
        Ok(Sample { cost, checksum: seen.checksum, delays, ..Sample::default() })
    }
}

//! Watches the replicas all through the run.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    checks::leaks::MEMORY,
    record::{Record, Sample},
    rig::{Rig, leads},
};

/// However long the run, so that the report stays small.
const MOST_SAMPLES: u32 = 1800;
/// A frozen replica never answers.
const SCRAPE_DEADLINE: Duration = Duration::from_secs(2);

/// Returns only when a replica has done something wrong.
pub async fn watch(rig: &impl Rig, record: &Record, duration: Duration) -> Result<()> {
    let supervise = async {
        loop {
            rig.supervise().await?;
            sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        outcome = supervise => outcome,
        outcome = sample(rig, record, (duration / MOST_SAMPLES).max(Duration::from_secs(1))) => outcome,
    }
}

async fn sample(rig: &impl Rig, record: &Record, period: Duration) -> Result<()> {
    // Each process counts from zero, so the last reading of each is kept.
    let mut counters = HashMap::new();
    loop {
        let replicas = rig.replicas();
        let scrapes = replicas.iter().map(|replica| timeout(SCRAPE_DEADLINE, rig.metrics(replica)));
        let mut sample = Sample { at: record.now(), ..Sample::default() };
        for (replica, scraped) in replicas.iter().zip(join_all(scrapes).await) {
            let Ok(Ok(metrics)) = scraped else { continue };
            let sum = |name| metrics.sum(name, &[]);
            sample.depth += sum("workqueue_depth");
            let counts = (sum("workqueue_retries_total"), sum("workqueue_drops_total"));
            counters.insert(replica.clone(), counts);
            let memory = match leads(&metrics) {
                true => &mut sample.leader_memory,
                false => &mut sample.standby_memory,
            };
            *memory = metrics.value(MEMORY, &[]);
        }
        sample.retries = counters.values().map(|counts| counts.0).sum();
        sample.drops = counters.values().map(|counts| counts.1).sum();
        record.facts().samples.push(sample);
        sleep(period).await;
    }
}

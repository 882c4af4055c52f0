//! Watches the replicas all through the run.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::sleep;
use watchkeep::{Query, informer::Informers};

use crate::{
    checks::leaks::MEMORY,
    program::{NAMESPACE, Program},
    record::{Record, Sample},
    replicas::{Replicas, leads},
    rig::Rig,
};

/// However long the run, so that the report stays small.
const MOST_SAMPLES: u32 = 1800;

/// Catches up on the logs, the exits and the audit logs, and fails if a replica has done something wrong.
pub async fn supervise(rig: &impl Rig, record: &Record) -> Result<()> {
    for replicas in Program::ALL.into_iter().filter_map(|program| rig.replicas(program)) {
        replicas.supervise().await?;
    }
    let mut audit = record.audit.lock().await;
    let requests = rig.poll().await?;
    audit.note(requests, &mut record.facts())
}

/// Returns only when a replica has done something wrong.
pub async fn watch(rig: &impl Rig, record: &Record, duration: Duration) -> Result<()> {
    let informers = Informers::new(rig.clusters().local.0.clone());
    let leases = informers.of::<Lease>().matching(Query::all().namespace(NAMESPACE)).start();
    let leadership = record.audit.lock().await.leadership.clone();
    let _history = leases.on_event(move |event| {
        let latest = event.objects().last().and_then(|lease| lease.spec.as_ref());
        latest.inspect(|spec| leadership.lock().lease(spec));
    });
    let supervision = async {
        loop {
            supervise(rig, record).await?;
            sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        outcome = supervision => outcome,
        outcome = sample(rig, record, (duration / MOST_SAMPLES).max(Duration::from_secs(1))) => outcome,
    }
}

async fn sample(rig: &impl Rig, record: &Record, period: Duration) -> Result<()> {
    // Each process counts from zero, so the last reading of each is kept.
    let mut counters = HashMap::new();
    loop {
        let replicas = rig.controllers().names();
        let scrapes = join_all(replicas.iter().map(|replica| rig.scraped(replica)));
        let mut sample = Sample { at: record.now(), ..Sample::default() };
        for metrics in scrapes.await.into_iter().flatten() {
            let sum = |name| metrics.sum(name, &[]);
            sample.depth += sum("workqueue_depth");
            let counts = (sum("workqueue_retries_total"), sum("workqueue_drops_total"));
            let process = metrics.value("process_start_time_seconds", &[]);
            let Some(process) = process.map(f64::to_bits) else { continue };
            let last = counters.entry(process).or_insert(counts);
            // Two that start in one second have the same key, and only one of them leads.
            *last = (counts.0.max(last.0), counts.1.max(last.1));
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

//! Runs the contenders in turns, and checks each one's checksum.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use watchkeep_testkit::Process;

use crate::{
    contender::{
        Contender::{ClientGo, Kube, Watchkeep},
        Job, Sample,
        tally::{self, READY, SENT},
    },
    data::{Data, Set},
    go,
    plan::{Heat, Plan, Work},
    queue::{self, Trip},
    results::{Results, Trial},
    server::Server,
    usage,
};

const RUN_DEADLINE: Duration = Duration::from_secs(600);
const PARALLEL_UPDATES: usize = 16;
/// Updates in a second, which is about as many as a small server can take.
const FLOOD: u32 = 250;

impl Plan {
    pub async fn run_on(&self, server: &Server, results: &mut Results) -> Result<()> {
        server.require(&self.sets(server.pods))?;
        results.pods = server.pods;
        for heat in self.heats(server.pods) {
            self.hold(heat, server, results).await?;
        }
        Ok(())
    }

    pub async fn run_queues(&self, results: &mut Results) -> Result<()> {
        for _ in 0..self.runs {
            for trip in Trip::ALL {
                for who in
                    [ClientGo, Watchkeep].into_iter().filter(|&who| self.enters(Work::Queue, who))
                {
                    let mut command = Command::new(if who.is_go() {
                        go::peers()?.into()
                    } else {
                        std::env::current_exe()?
                    });
                    command.args([trip.command(), &format!("--objects={}", queue::TRIPS)]);
                    let sample = finish(&Process::spawn(&mut command)?)
                        .await
                        .with_context(|| format!("{who}'s queue"))?;
                    let keys = sample.checksum.objects;
                    ensure!(
                        keys == queue::TRIPS,
                        "{who}'s queue gave {keys} of {} keys",
                        queue::TRIPS
                    );
                    results
                        .trips
                        .entry((trip, who))
                        .or_default()
                        .push(sample.cost.wall / keys as f64);
                }
            }
        }
        Ok(())
    }

    async fn hold(&self, heat: Heat, server: &Server, all: &mut Results) -> Result<()> {
        let Heat { trial, set, mut field } = heat;
        let updates = matches!(trial, Trial::Updates | Trial::Latency)
            .then(|| set.size.min(self.updates as usize));
        let (names, file) = (set.names(), NamedTempFile::new()?);
        fs::write(&file, names.join("\n"))?;
        let loaded = set.checksum(updates.unwrap_or(set.size))?;
        for round in 0..self.runs {
            for &who in &field {
                let job = Job {
                    contender: who,
                    kubeconfig: server.kubeconfig.clone(),
                    namespace: set.namespace(),
                    objects: set.size,
                    names: file.path().into(),
                    reads: trial == Trial::Reads,
                    // kube-runtime's relist is slow, and no target depends on it.
                    relist: trial == Trial::Large
                        && self.enters(Work::Relist, who)
                        && (who != Kube || round == 0),
                    updates,
                    apps: set.data == Data::Apps,
                    revision: (trial == Trial::Controller).then(|| tally::now().to_string()),
                    server_pid: Some(server.pid),
                };
                let mut expected = who.sees(loaded);
                if let Some(revision) = &job.revision {
                    expected = set.converged_checksum(revision)?;
                    server.delete_children(set).await?;
                }
                if !matches!(trial, Trial::Reads | Trial::Updates) {
                    server.collect_garbage().await?;
                }
                let what = format!("{trial:?} on {}, {who}", set.namespace());
                let sample =
                    self.once(&job, server, (trial, set), &names).await.context(what.clone())?;
                let Sample { cost, checksum, .. } = sample;
                ensure!(checksum == expected, "{what}: it has {checksum:?}, and not {expected:?}");
                eprintln!(
                    "{what}: {:.2} s, {:.3} s of CPU, {:.0} MiB",
                    cost.wall, cost.cpu, cost.memory_peak
                );
                all.samples.entry((trial, set.data, who)).or_default().push(sample);
                all.loads.push(usage::load()?);
            }
            // So that nobody always follows the same contender.
            field.reverse();
        }
        Ok(())
    }

    async fn once(
        &self,
        job: &Job,
        server: &Server,
        (trial, set): (Trial, Set),
        names: &[String],
    ) -> Result<Sample> {
        let process = Process::spawn(&mut job.command()?)?;
        if let Some(updates) = job.updates {
            let ready = async {
                while !process.output().lines().any(|line| line == READY) {
                    process.ensure_running()?;
                    sleep(Duration::from_millis(50)).await;
                }
                anyhow::Ok(())
            };
            timeout(RUN_DEADLINE, ready).await.context("it never got ready")??;
            let rate = if trial == Trial::Latency { self.rate } else { FLOOD };
            let overrun = send_updates(server, set, &names[..updates], rate).await?;
            ensure!(
                trial != Trial::Latency || overrun < Duration::from_secs(1),
                "the server fell {overrun:.1?} behind: give a lower --rate"
            );
        }
        finish(&process).await
    }
}

/// Stamps these Pods with the time, at a steady rate. Returns how much longer that took than planned.
async fn send_updates(server: &Server, set: Set, names: &[String], rate: u32) -> Result<Duration> {
    let (client, requests) = (server.client().await?, Request::new(set.path()));
    let began = Instant::now();
    let due = |index: usize| began + Duration::from_secs(index as u64) / rate;
    let update = async |index: usize| {
        sleep_until(due(index)).await;
        let patch = json!({"metadata": {"annotations": {SENT: tally::now().to_string()}}});
        let request =
            requests.patch(&names[index], &PatchParams::default(), &Patch::Merge(patch))?;
        client.request_text(request).await?;
        anyhow::Ok(())
    };
    stream::iter(0..names.len()).map(Ok).try_for_each_concurrent(PARALLEL_UPDATES, &update).await?;
    Ok(due(names.len()).elapsed())
}

async fn finish(process: &Process) -> Result<Sample> {
    let (status, output) = (process.wait(RUN_DEADLINE).await?, process.output());
    ensure!(status.success(), "it ended with {status}: {output}");
    // A log line may follow it.
    let sample = output.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    sample.with_context(|| format!("it printed no sample: {output}"))
}

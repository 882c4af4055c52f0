//! Runs the contenders in turns, and checks each one's checksum.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use watchkeep_testkit::Process;

use crate::{
    contender::{
        Contender::{ClientGo, Kube, Typed},
        Job, Sample,
        tally::{self, READY, SENT},
    },
    data::{Data, Set},
    go,
    plan::{Heat, Plan, Work},
    queue::{self, Backlog, Trip},
    results::{Results, Trial},
    server::Server,
    usage,
};

const RUN_DEADLINE: Duration = Duration::from_secs(600);
const PARALLEL_UPDATES: usize = 16;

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
                    [ClientGo, Typed].into_iter().filter(|&who| self.enters(Work::Queue, who))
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
            for backlog in Backlog::ALL.into_iter().filter(|_| self.enters(Work::Queue, Typed)) {
                for size in queue::SIZES {
                    let cost = backlog.cost(size).await?;
                    results.queue.entry((backlog, size)).or_default().push(cost);
                }
            }
        }
        Ok(())
    }

    async fn hold(&self, heat: Heat, server: &Server, all: &mut Results) -> Result<()> {
        let Heat { trial, set, mut field } = heat;
        let updates = (trial == Trial::Updates).then(|| set.size.min(self.updates as usize));
        let loaded = set.checksum(updates.unwrap_or(set.size))?;
        for round in 0..self.runs {
            for &who in &field {
                let job = Job {
                    contender: who,
                    kubeconfig: server.kubeconfig.clone(),
                    namespace: set.namespace(),
                    objects: set.size,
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
                if !matches!(trial, Trial::Small | Trial::Updates) {
                    server.collect_garbage().await?;
                }
                let what = format!("{trial:?} on {}, {who}", set.namespace());
                let sample = self.once(&job, server, set).await.context(what.clone())?;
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

    async fn once(&self, job: &Job, server: &Server, set: Set) -> Result<Sample> {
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
            self.send_updates(server, set, updates).await?;
        }
        finish(&process).await
    }

    /// Stamps the first `count` Pods with the time, at a steady rate.
    async fn send_updates(&self, server: &Server, set: Set, count: usize) -> Result<()> {
        let client = server.client().await?;
        let requests = Request::new(set.path());
        let names =
            Vec::from_iter((0..count).map(|index| set.object(index)["metadata"]["name"].take()));
        let began = Instant::now();
        let update = async |index: usize| {
            sleep_until(began + Duration::from_secs(index as u64) / self.rate).await;
            let patch = json!({"metadata": {"annotations": {SENT: tally::now().to_string()}}});
            let name = names[index].as_str().unwrap_or_default();
            let request = requests.patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
            client.request_text(request).await?;
            anyhow::Ok(())
        };
        stream::iter(0..count).map(Ok).try_for_each_concurrent(PARALLEL_UPDATES, &update).await
    }
}

async fn finish(process: &Process) -> Result<Sample> {
    let (status, output) = (process.wait(RUN_DEADLINE).await?, process.output());
    ensure!(status.success(), "it ended with {status}: {output}");
    // A log line may follow it.
    let sample = output.lines().rev().find_map(|line| serde_json::from_str(line).ok());
    sample.with_context(|| format!("it printed no sample: {output}"))
}

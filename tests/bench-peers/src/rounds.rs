//! Runs the contenders in turns, and checks each one's checksum.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Resource,
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use watchkeep_testkit::Process;

use crate::{
    contender::{
        Contender::{self, Compact, Floor, Kube, KubeTuned, Typed},
        Sample,
        tally::{self, READY, SENT},
    },
    data::{Data, Set},
    queue::{self, Backlog},
    results::{Results, Trial},
    server::Server,
    usage,
};

const RUN_DEADLINE: Duration = Duration::from_secs(600);
const PARALLEL_UPDATES: usize = 16;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Work {
    FirstSync,
    Relist,
    Scale,
    Updates,
}

#[derive(Args)]
pub struct Plan {
    /// How often each contender does each piece of work.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Updates in a run. No Pod of the small set gets more than one.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    updates: u32,
    /// Updates sent in a second, if the server keeps up.
    #[arg(long, default_value_t = 250, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Only this work. Default: all.
    #[arg(long, value_delimiter = ',')]
    work: Vec<Work>,
    /// Only these contenders. Default: all.
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Only this data set. Default: both.
    #[arg(long)]
    data: Option<Data>,
}

impl Plan {
    fn has(&self, work: Work) -> bool {
        self.work.is_empty() || self.work.contains(&work)
    }

    fn relists(&self, trial: Trial, who: Contender) -> bool {
        trial == Trial::Large && self.has(Work::Relist) && matches!(who, Kube | Typed | Compact)
    }

    fn enters(&self, trial: Trial, who: Contender) -> bool {
        let scales = self.has(Work::Scale) && matches!(who, Typed | Compact);
        let wanted = match trial {
            Trial::Large => self.has(Work::FirstSync) || self.relists(trial, who) || scales,
            Trial::Small => scales,
            Trial::Updates => {
                self.has(Work::Updates) && matches!(who, Kube | KubeTuned | Typed | Compact | Floor)
            }
        };
        wanted && (self.contenders.is_empty() || self.contenders.contains(&who))
    }

    pub async fn run(&self, server: &Server) -> Result<Results> {
        let mut results = Results { pods: server.pods, ..Results::default() };
        for &data in Data::value_variants() {
            if self.data.is_none_or(|only| only == data) {
                for trial in [Trial::Large, Trial::Small, Trial::Updates] {
                    self.hold(trial, data, server, &mut results).await?;
                }
            }
        }
        for _ in (0..self.runs).filter(|_| self.has(Work::Scale)) {
            for backlog in Backlog::ALL {
                for size in queue::SIZES {
                    let cost = backlog.cost(size).await?;
                    results.queue.entry((backlog, size)).or_default().push(cost);
                }
            }
        }
        Ok(results)
    }

    async fn hold(
        &self,
        trial: Trial,
        data: Data,
        server: &Server,
        all: &mut Results,
    ) -> Result<()> {
        let mut field = Contender::value_variants().to_vec();
        field.retain(|who| self.enters(trial, *who));
        if field.is_empty() {
            return Ok(());
        }
        let set = if trial == Trial::Large { server.large(data) } else { server.small(data) };
        let updates = (trial == Trial::Updates).then(|| set.pods.min(self.updates as usize));
        let expected = set.checksum(updates.unwrap_or(set.pods))?;
        for _ in 0..self.runs {
            for &who in &field {
                let run = self.once(who, server, set, self.relists(trial, who), updates);
                let sample = run.await.with_context(|| format!("{who} on {}", set.namespace()))?;
                let (found, expected) = (sample.checksum, who.sees(expected));
                ensure!(found == expected, "{who} has {found:?}, and not {expected:?}");
                let cost = sample.cost;
                let (namespace, what) = (set.namespace(), updates.map_or("sync", |_| "updates"));
                eprintln!(
                    "{namespace} {what}, {who}: {:.2} s, {:.3} s of CPU, {:.0} MiB",
                    cost.wall, cost.cpu, cost.memory_peak
                );
                all.samples.entry((trial, data, who)).or_default().push(sample);
                all.loads.push(usage::load()?);
            }
            // So that nobody always follows the same contender.
            field.reverse();
        }
        Ok(())
    }

    async fn once(
        &self,
        who: Contender,
        server: &Server,
        set: Set,
        relist: bool,
        updates: Option<usize>,
    ) -> Result<Sample> {
        let name = who.to_possible_value().context("a contender has no name")?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["contend", name.get_name(), "--namespace", &set.namespace()])
            .args([format!("--objects={}", set.pods), "--kubeconfig".into()])
            .arg(&server.kubeconfig)
            .args(relist.then_some("--relist"))
            .args(updates.map(|updates| format!("--updates={updates}")));
        if set.pods == server.pods {
            server.collect_garbage().await?;
        }
        let process = Process::spawn(&mut command)?;
        if let Some(updates) = updates {
            let ready = async {
                while !process.output().contains(READY) {
                    process.ensure_running()?;
                    sleep(Duration::from_millis(50)).await;
                }
                anyhow::Ok(())
            };
            timeout(RUN_DEADLINE, ready).await.context("it never got ready")??;
            self.send_updates(server, set, updates).await?;
        }
        let (status, output) = (process.wait(RUN_DEADLINE).await?, process.output());
        ensure!(status.success(), "it ended with {status}: {output}");
        serde_json::from_str(output.lines().last().unwrap_or_default())
            .with_context(|| format!("it printed no sample: {output}"))
    }

    /// Stamps the first `count` Pods with the time, at a steady rate.
    async fn send_updates(&self, server: &Server, set: Set, count: usize) -> Result<()> {
        let client = server.client().await?;
        let requests = Request::new(Pod::url_path(&(), Some(&set.namespace())));
        let names =
            Vec::from_iter((0..count).map(|index| set.pod(index)["metadata"]["name"].take()));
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

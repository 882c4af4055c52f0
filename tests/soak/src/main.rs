//! `cargo soak`: runs the real binary through seeded churn and faults, and says whether anything went wrong.

mod api;
mod binary;
mod checks;
mod monitor;
mod node;
mod partitions;
mod program;
mod record;
mod replicas;
mod report;
mod rig;
mod run;
mod schedule;
mod world;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use watchkeep::flags;

use crate::{
    binary::Binaries,
    program::Program,
    record::{Record, Verdict},
    rig::{Cluster, KindSetup, Local, Rig},
    run::Run,
    world::World,
};

/// Runs watchkeep through seeded churn and faults, and says whether anything went wrong
#[derive(Parser)]
#[command(bin_name = "cargo soak")]
struct Options {
    /// How long to go on. The last bout is finished first
    #[arg(long, default_value = "2m", value_parser = flags::period)]
    duration: Duration,
    /// Chooses the changes and the faults. Default: a random one
    #[arg(long, default_value_t = fastrand::u32(..), hide_default_value = true)]
    seed: u32,
    /// Where to write report.html. Default: target/soak
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// How long the controllers may take to settle after a bout
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = flags::period)]
    settle_timeout: Duration,
    /// Judge leaks even in a run of less than 30 minutes, where warming up can look like one
    #[arg(long)]
    judge_leaks: bool,
    /// Use this watchkeep binary instead of making a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Use this build of the example soak-operators instead of making one
    #[arg(long, value_name = "FILE")]
    examples: Option<PathBuf>,
    /// How many partitions the replicas that have them share
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(3..=1024))]
    partitions: u16,
    /// The binary that those replicas are rolled back to. Default: the same one, without partitions
    #[arg(long, value_name = "FILE", conflicts_with = "kubeconfig")]
    released: Option<PathBuf>,
    /// Start nothing, and soak the Deployment that deploy/soak/install put in this cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The agent's admin cluster. The file is handed to the agent as it is, so it must work from a Pod
    #[arg(long, value_name = "FILE", requires = "kubeconfig")]
    admin_kubeconfig: Option<PathBuf>,
    /// Accept a context not named kind-*. The soak writes cluster-wide objects and deletes Pods
    #[arg(long, requires = "kubeconfig")]
    any_context: bool,
    /// For `cargo kind`: what it has set up, as JSON.
    #[arg(long, hide = true, requires = "admin_kubeconfig", value_parser = |text: &str| serde_json::from_str::<KindSetup>(text))]
    kind: Option<KindSetup>,
}

/// A path in the repository.
fn repository(path: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).expect("the package is in tests/").join(path)
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    soak(&Options::parse()).await.unwrap_or_else(|error| {
        println!("soak: could not run: {error:#}");
        ExitCode::from(2)
    })
}

async fn soak(options: &Options) -> Result<ExitCode> {
    let folder = options.report.clone().unwrap_or_else(|| repository("target/soak"));
    let file = folder.join("report.html");
    // Found out now, not after hours.
    (fs::create_dir_all(&folder).and_then(|()| fs::write(&file, "")))
        .with_context(|| format!("cannot write {}", file.display()))?;

    let record = Arc::new(Record::new(options.seed));
    if let Some(local) = &options.kubeconfig {
        drive(Cluster::attach(local, options, record.clone()).await?, options, &record).await?;
    } else {
        let rig = Local::start(Binaries::gather(options)?, record.clone()).await?;
        drive(rig, options, &record).await?;
    }

    let facts = record.facts();
    fs::write(&file, report::html(&facts)).with_context(|| file.display().to_string())?;
    report::figures(&facts).iter().for_each(|(name, value)| println!("{name}: {value}"));
    facts.not_run.iter().for_each(|what| println!("not run: {what}"));
    println!("report: {}\nsoak: {}", file.display(), report::verdict(&facts));
    Ok(ExitCode::from(match facts.verdict {
        Verdict::Passed => 0,
        Verdict::Failed(_) => 1,
        Verdict::Interrupted => 130,
    }))
}

async fn drive<R: Rig>(rig: R, options: &Options, record: &Record) -> Result<()> {
    // Until here a signal just ends the process, and the testkit removes the servers.
    let (mut int, mut term) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut world = World::new(rig.clusters().clone(), rig.replicas(Program::Examples).is_some());
    let outcome = world.claim().await;
    if outcome.is_ok() {
        record.begin();
        let verdict = tokio::select! {
            outcome = Run::new(&rig, &mut world, record, options).go() => outcome.into(),
            outcome = monitor::watch(&rig, record, options.duration) => outcome.into(),
            _ = int.recv() => Verdict::Interrupted,
            _ = term.recv() => Verdict::Interrupted,
        };
        record.end(verdict);
    }
    if let Err(error) = rig.clean_up(&mut world).await {
        println!("could not clean up: {error:#}");
    }
    outcome
}

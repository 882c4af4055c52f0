//! `cargo bench-peers`: watchkeep, client-go, controller-runtime and kube-runtime, side by side on a real API server.

mod chart;
mod checksum;
mod contender;
mod data;
mod go;
mod plan;
mod queue;
mod report;
mod results;
mod rounds;
mod server;
mod targets;
mod usage;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::{contender::Sample, plan::Plan, queue::Trip, results::Results, server::Server};

/// Measures watchkeep against client-go, controller-runtime and kube-runtime, on a local API server of its own.
#[derive(Parser)]
#[command(name = "cargo bench-peers", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    plan: Plan,
    /// Exit with 1 if a target of the chosen work is missed, or was not measured.
    #[arg(long)]
    check: bool,
    /// Draw the first sync as an SVG in this file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Pods in each large set, and custom resources. The small sets have a tenth as many, and the controller a quarter.
    #[arg(long, default_value_t = 20_000, global = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(10..))]
    pods: u32,
    /// Use the server that `serve` described in this file.
    #[arg(long, value_name = "FILE", conflicts_with = "pods")]
    server: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Load a server and keep it until Ctrl-C, so that many runs share one loading.
    Serve {
        /// Where to describe it, for `--server`.
        file: PathBuf,
    },
    /// Be one contender for one run, and print its sample. Useful under a profiler.
    Contend(contender::Job),
    /// Pass keys through a queue on one thread, and print the sample.
    QueueAlone {
        #[arg(long, default_value_t = queue::TRIPS)]
        objects: usize,
    },
    /// The same, with several producers and workers.
    QueueContended {
        #[arg(long, default_value_t = queue::TRIPS)]
        objects: usize,
    },
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let (plan, pods) = (&arguments.plan, arguments.pods as usize);
    match arguments.command {
        // On a worker, as a controller's tasks are.
        Some(Command::Contend(job)) => exit_with(&tokio::spawn(job.run()).await??)?,
        Some(Command::QueueAlone { objects }) => {
            exit_with(&tokio::spawn(Trip::Alone.run(objects)).await??)?
        }
        // Not on a worker, which would be blocked while the producers run.
        Some(Command::QueueContended { objects }) => {
            exit_with(&Trip::Contended.run(objects).await?)?
        }
        Some(Command::Serve { file }) => {
            let server = Server::start(pods, plan.sets(pods)).await?;
            server.describe(&file)?;
            eprintln!("serving; run with --server {}", file.display());
            tokio::signal::ctrl_c().await?;
            std::fs::remove_file(&file)?;
        }
        None => {
            if plan.needs_go() {
                go::peers()?;
            }
            let mut results = Results::default();
            let outcome = measure(&arguments, &mut results).await;
            // Also after a failure, so that a long run is not lost.
            let targets = targets::of(plan, &results);
            if outcome.is_ok() || !results.samples.is_empty() {
                report::print(&results, &targets);
            }
            outcome?;
            if let Some(file) = &arguments.chart {
                std::fs::write(file, chart::draw(&results)?)
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
            if arguments.check && !targets.iter().all(targets::Target::is_met) {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn measure(arguments: &Arguments, results: &mut Results) -> Result<()> {
    let (plan, pods) = (&arguments.plan, arguments.pods as usize);
    if !plan.heats(pods).is_empty() {
        let server = match &arguments.server {
            Some(file) => Server::described(file).await?,
            None => Server::start(pods, plan.sets(pods)).await?,
        };
        plan.run_on(&server, results).await?;
    }
    plan.run_queues(results).await
}

/// Does not drop the runtime, under which a controller that is still running may panic.
fn exit_with(sample: &Sample) -> Result<()> {
    println!("{}", serde_json::to_string(sample)?);
    std::process::exit(0)
}

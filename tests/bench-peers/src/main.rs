//! `cargo bench-peers`: watchkeep's caches and kube-runtime's, side by side on a real API server.

mod chart;
mod checksum;
mod contender;
mod data;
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

use crate::{rounds::Plan, server::Server};

/// Measures watchkeep's caches against kube-runtime's, on a local API server of its own.
#[derive(Parser)]
#[command(name = "cargo bench-peers", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    plan: Plan,
    /// Exit with 1 if a target is missed, or was not measured.
    #[arg(long)]
    check: bool,
    /// Draw the first sync as an SVG in this file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Pods in each large set. The small sets have a tenth as many.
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
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let pods = arguments.pods as usize;
    match arguments.command {
        Some(Command::Contend(job)) => {
            // On a worker, as a controller's tasks are.
            let sample = tokio::spawn(job.run()).await??;
            println!("{}", serde_json::to_string(&sample)?);
            // Without dropping the runtime, under which a controller that is still running may panic.
            std::process::exit(0);
        }
        Some(Command::Serve { file }) => {
            let server = Server::start(pods).await?;
            server.describe(&file)?;
            eprintln!("serving; run with --server {}", file.display());
            tokio::signal::ctrl_c().await?;
            std::fs::remove_file(&file)?;
        }
        None => {
            let server = match &arguments.server {
                Some(file) => Server::described(file)?,
                None => Server::start(pods).await?,
            };
            let results = arguments.plan.run(&server).await?;
            let targets = targets::all(&results);
            report::print(&results, &targets);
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

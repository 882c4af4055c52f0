//! The measured side: one contender doing one piece of work, in a process of its own.

mod controller;
mod ours;
mod peer;
pub mod tally;

use std::{env, fmt, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use serde::{Deserialize, Serialize};

use crate::{
    checksum::{Checksum, SlimPod},
    data::app::App,
    go,
    usage::{Cost, Meter},
};

/// The variable with which client-go's informers are made to list instead of stream.
const STREAMING_GATE: &str = "KUBE_FEATURE_WatchListClient";

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Contender {
    ClientGo,
    ClientGoList,
    ControllerRuntime,
    Kube,
    KubeTuned,
    Watchkeep,
    /// With a transform that changes nothing, so that every object stays decoded.
    Decoded,
    Slim,
    Metadata,
}

impl Contender {
    pub fn is_go(self) -> bool {
        matches!(self, Self::ClientGo | Self::ClientGoList | Self::ControllerRuntime)
    }

    /// The part of a whole Pod's checksum that it can know.
    pub fn sees(self, whole: Checksum) -> Checksum {
        match self {
            Self::Slim => Checksum { content: 0, ..whole },
            Self::Metadata => Checksum { content: 0, state: 0, ..whole },
            _ => whole,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ClientGo => "client-go",
            Self::ClientGoList => "client-go, LIST",
            Self::ControllerRuntime => "controller-runtime",
            Self::Kube => "kube-runtime",
            Self::KubeTuned => "kube-runtime, tuned",
            Self::Watchkeep => "watchkeep",
            Self::Decoded => "watchkeep, kept decoded",
            Self::Slim => "watchkeep, slim type",
            Self::Metadata => "watchkeep, metadata",
        })
    }
}

#[derive(Args)]
pub struct Job {
    pub contender: Contender,
    #[arg(long)]
    pub kubeconfig: PathBuf,
    #[arg(long)]
    pub namespace: String,
    /// How many objects the namespace has.
    #[arg(long)]
    pub objects: usize,
    /// A file with their names, one on each line.
    #[arg(long)]
    pub names: PathBuf,
    /// Time repeated lists and gets after the first sync.
    #[arg(long, conflicts_with_all = ["relist", "updates"])]
    pub reads: bool,
    /// List again after the first sync.
    #[arg(long, conflicts_with = "updates")]
    pub relist: bool,
    /// Run a controller, and measure it over this many updates in place of the first sync.
    #[arg(long)]
    pub updates: Option<usize>,
    /// The objects are Apps, not Pods.
    #[arg(long)]
    pub apps: bool,
    /// Run the Apps' controller until each has its children, and this in its status.
    #[arg(long, requires = "apps", conflicts_with_all = ["relist", "updates"])]
    pub revision: Option<String>,
    /// The API server's process, to measure its CPU time.
    #[arg(long)]
    pub server_pid: Option<i32>,
}

/// What one run measured.
#[derive(Default, Deserialize, Serialize)]
pub struct Sample {
    /// Of the first sync and one read of each object, the updates, or the way to convergence.
    pub cost: Cost,
    pub checksum: Checksum,
    pub relist: Option<Cost>,
    /// CPU seconds for the first `get` of one object.
    pub first_get: Option<f64>,
    pub reads: Option<Reads>,
    pub delays: Option<Delays>,
    /// All that a whole controller sent, by its `rest_client_requests_total`.
    pub requests: Option<f64>,
}

/// CPU seconds for one read of objects that are read again and again.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Reads {
    pub list: f64,
    pub get: f64,
}

/// Seconds from sending a write to the sync that sees it.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Delays {
    pub p50: f64,
    pub p99: f64,
}

impl Job {
    /// The process that does this job.
    pub fn command(&self) -> Result<Command> {
        let mut command;
        if self.contender.is_go() {
            command = Command::new(go::peers()?);
            command.arg(match self {
                Self { revision: Some(_), .. } => "controller",
                Self { updates: Some(_), .. } => "updates",
                Self { apps: true, .. } => "apps",
                Self { contender: Contender::ControllerRuntime, .. } => "cache",
                _ => "pods",
            });
            match self.contender {
                Contender::ClientGoList => command.env(STREAMING_GATE, "false"),
                _ => command.env_remove(STREAMING_GATE),
            };
        } else {
            let name = self.contender.to_possible_value().context("a contender has no name")?;
            command = Command::new(env::current_exe()?);
            command
                .args(["contend", name.get_name()])
                .args(self.relist.then_some("--relist"))
                .args(self.reads.then_some("--reads"))
                .args(self.apps.then_some("--apps"));
        }
        command
            .args([
                "--namespace",
                &self.namespace,
                &format!("--objects={}", self.objects),
                "--kubeconfig",
            ])
            .arg(&self.kubeconfig)
            .arg("--names")
            .arg(&self.names)
            .args(self.updates.map(|updates| format!("--updates={updates}")))
            .args(self.revision.as_ref().map(|revision| format!("--revision={revision}")))
            .args(self.server_pid.map(|pid| format!("--server-pid={pid}")));
        Ok(command)
    }

    pub async fn run(self) -> Result<Sample> {
        use Contender::{Decoded, Kube, KubeTuned, Metadata, Slim, Watchkeep};

        let config = watchkeep::kubeconfig::load(Some(&self.kubeconfig), None).await?;
        match (self.contender, self.apps, &self.revision) {
            (Watchkeep, _, Some(revision)) => {
                controller::run(&self, config, revision.clone()).await
            }
            (Watchkeep, true, None) => ours::run::<App>(&self, config).await,
            (Watchkeep | Decoded, false, _) => ours::run::<Pod>(&self, config).await,
            (Kube | KubeTuned, false, _) => peer::run(&self, config).await,
            (Slim, false, _) => ours::run::<SlimPod>(&self, config).await,
            (Metadata, false, _) => ours::run::<PartialObjectMeta<Pod>>(&self, config).await,
            (who, ..) if who.is_go() => {
                bail!("{who} is in the Go program: run {}", go::peers()?.display())
            }
            (who, ..) => bail!("{who} does not do this work"),
        }
    }

    fn names(&self) -> Result<String> {
        fs::read_to_string(&self.names)
            .with_context(|| format!("cannot read {}", self.names.display()))
    }

    /// Every contender starts it once its client is built, and before that has connected.
    fn meter(&self) -> Result<Meter> {
        Meter::start(self.server_pid)
    }
}

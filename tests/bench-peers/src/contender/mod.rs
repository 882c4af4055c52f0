//! The measured side: one contender doing one piece of work, in a process of its own.

mod floor;
mod ours;
mod peer;
pub mod tally;

use std::{fmt, path::PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use k8s_openapi::api::core::v1::Pod;
use kube::core::PartialObjectMeta;
use serde::{Deserialize, Serialize};

use crate::{
    checksum::{Checksum, SlimPod},
    usage::Cost,
};

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Contender {
    Kube,
    KubeTuned,
    Typed,
    Compact,
    Slim,
    Metadata,
    Floor,
}

impl Contender {
    /// The part of a whole Pod's checksum that it can know.
    pub fn sees(self, whole: Checksum) -> Checksum {
        match self {
            Self::Slim => Checksum { containers: 0, ..whole },
            Self::Metadata => Checksum { containers: 0, placement: 0, ..whole },
            _ => whole,
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kube => "kube-runtime",
            Self::KubeTuned => "kube-runtime, tuned",
            Self::Typed => "watchkeep",
            Self::Compact => "watchkeep, compact",
            Self::Slim => "watchkeep, slim type",
            Self::Metadata => "watchkeep, metadata",
            Self::Floor => "undecoded bytes",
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
    /// How many Pods the namespace has.
    #[arg(long)]
    pub objects: usize,
    /// List again after the first sync.
    #[arg(long, conflicts_with = "updates")]
    pub relist: bool,
    /// Run a controller, and measure it over this many updates in place of the first sync.
    #[arg(long)]
    pub updates: Option<usize>,
}

/// What one run measured.
#[derive(Default, Deserialize, Serialize)]
pub struct Sample {
    /// Of the first sync, or of the updates.
    pub cost: Cost,
    pub checksum: Checksum,
    pub relist: Option<Relist>,
    /// CPU seconds for one `get`.
    pub read: Option<f64>,
    pub delays: Option<Delays>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Relist {
    pub cost: Cost,
    pub decoded: usize,
}

/// Seconds from sending a write to the sync that sees it.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Delays {
    pub p50: f64,
    pub p99: f64,
}

impl Job {
    pub async fn run(self) -> Result<Sample> {
        let config = watchkeep::kubeconfig::load(Some(&self.kubeconfig), None).await?;
        match self.contender {
            Contender::Kube | Contender::KubeTuned => peer::run(&self, config).await,
            Contender::Typed | Contender::Compact => ours::run::<Pod>(&self, config).await,
            Contender::Slim => ours::run::<SlimPod>(&self, config).await,
            Contender::Metadata => ours::run::<PartialObjectMeta<Pod>>(&self, config).await,
            Contender::Floor => floor::run(&self, config).await,
        }
    }
}

//! The Pods that the server is loaded with. They are the same on every run.

mod status;
mod words;
mod workload;

use std::{fmt, sync::LazyLock};

use anyhow::Result;
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::checksum::{Checksum, Summed};

static POD: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../vectors/pod.json")).expect("the vector is JSON")
});

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Data {
    /// Copies of one Pod, which has never run.
    Copies,
    /// The Pods of 400 different workloads, with a kubelet's statuses.
    Varied,
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Copies => "copies",
            Self::Varied => "varied",
        })
    }
}

/// The Pods of one namespace.
#[derive(Clone, Copy)]
pub struct Set {
    pub data: Data,
    pub pods: usize,
}

impl Set {
    pub fn namespace(self) -> String {
        format!("{}-{}", self.data, self.pods)
    }

    pub fn pod(self, index: usize) -> Value {
        let mut pod = match self.data {
            Data::Copies => {
                let mut pod = POD.clone();
                pod["metadata"]["name"] = json!(format!("checkout-{index:05}"));
                pod["status"] = json!({"phase": "Pending"});
                pod
            }
            Data::Varied => workload::pod(index),
        };
        pod["metadata"]["namespace"] = json!(self.namespace());
        pod
    }

    /// Of the first `count` Pods, from the generator and not from the server.
    pub fn checksum(self, count: usize) -> Result<Checksum> {
        let read =
            |index| Ok(serde_json::from_slice::<Pod>(self.pod(index).to_string().as_bytes())?);
        (0..count).map(|index| read(index).map(|pod| pod.checksum())).sum()
    }
}

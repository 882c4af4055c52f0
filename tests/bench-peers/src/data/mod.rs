//! The objects that the server is loaded with. They are the same on every run.

pub mod app;
mod status;
mod words;
mod workload;

use std::{fmt, sync::LazyLock};

use anyhow::Result;
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::app::App;
use crate::checksum::{Checksum, Summed};

static POD: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../vectors/pod.json")).expect("the vector is JSON")
});

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ValueEnum)]
pub enum Data {
    /// Copies of one Pod, which has never run.
    Copies,
    /// The Pods of 400 different workloads, with a kubelet's statuses.
    Varied,
    /// Custom resources.
    #[value(skip)]
    Apps,
}

impl Data {
    pub const PODS: [Self; 2] = [Self::Copies, Self::Varied];
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Copies => "copies",
            Self::Varied => "varied",
            Self::Apps => "apps",
        })
    }
}

/// The objects of one namespace.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct Set {
    pub data: Data,
    pub size: usize,
}

impl Set {
    pub fn namespace(self) -> String {
        format!("{}-{}", self.data, self.size)
    }

    pub fn path(self) -> String {
        let path = if self.data == Data::Apps { App::url_path } else { Pod::url_path };
        path(&(), Some(&self.namespace()))
    }

    pub fn object(self, index: usize) -> Value {
        let mut object = match self.data {
            Data::Copies => {
                let mut pod = POD.clone();
                pod["metadata"]["name"] = json!(format!("checkout-{index:05}"));
                pod["status"] = json!({"phase": "Pending"});
                pod
            }
            Data::Varied => workload::pod(index),
            Data::Apps => app::generate(index),
        };
        object["metadata"]["namespace"] = json!(self.namespace());
        object
    }

    pub fn names(self) -> Vec<String> {
        let name = |index| Some(self.object(index)["metadata"]["name"].as_str()?.to_owned());
        (0..self.size).filter_map(name).collect()
    }

    fn typed<K: DeserializeOwned>(self, index: usize) -> Result<K> {
        Ok(serde_json::from_slice(self.object(index).to_string().as_bytes())?)
    }

    /// Of the first `count` objects, from the generator and not from the server.
    pub fn checksum(self, count: usize) -> Result<Checksum> {
        let of = |index| match self.data {
            Data::Apps => Ok(self.typed::<App>(index)?.checksum()),
            _ => Ok(self.typed::<Pod>(index)?.checksum()),
        };
        (0..count).map(of).sum()
    }

    /// Of all Apps and their children, once a controller has brought them to `revision`.
    pub fn converged_checksum(self, revision: &str) -> Result<Checksum> {
        let of = |index| {
            let mut app = self.typed::<App>(index)?;
            // Without a UID, its children would name no owner.
            app.metadata.uid = Some(index.to_string());
            // No Pods run here, so no Deployment becomes ready.
            let (name, replicas) = (app.name_any(), app.spec.replicas);
            let message = format!("Deployment {name}: 0 of {replicas} replicas exist");
            let conditions = [("Ready", "False"), ("Reconciling", "True")].map(|(type_, status)| {
                json!({"type": type_, "status": status, "reason": "ChildNotReady", "message": message})
            });
            let status = json!({"revision": revision, "conditions": conditions});
            app.status = Some(serde_json::from_value(status)?);
            let (mut map, mut deployment) = (app.config_map(), app.deployment());
            map.owner_references_mut().extend(app.controller_owner_ref(&()));
            deployment.owner_references_mut().extend(app.controller_owner_ref(&()));
            Ok(app.checksum().plus(map.checksum()).plus(deployment.checksum()))
        };
        (0..self.size).map(of).sum()
    }
}

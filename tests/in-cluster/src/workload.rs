//! One controller's Deployment, as seen from outside.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    kind::{Cluster, eventually},
    process::Run,
};

/// Not the shipped one, so that whatever fails to follow a `namespace:` shows.
pub const NAMESPACE: &str = "operators";

pub struct Workload<'a> {
    cluster: &'a Cluster<'a>,
    controller: String,
    /// Of the Deployment, the Service, the Lease and the ServiceAccount.
    pub name: String,
}

/// The names of the two Pods.
pub struct Pair {
    pub leader: String,
    pub standby: String,
}

#[derive(Deserialize)]
struct Pods {
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize)]
struct PodStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
pub struct Condition {
    r#type: String,
    status: String,
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == kind && condition.status == "True")
}

impl<'a> Workload<'a> {
    pub fn new(cluster: &'a Cluster, controller: &str) -> Self {
        Self { cluster, controller: controller.into(), name: format!("watchkeep-{controller}") }
    }

    /// Waits until any rollout is over, two Pods are Ready, and one of them holds the Lease.
    pub fn settled(&self) -> Result<Pair> {
        let Self { cluster, controller, name } = self;
        eventually(&format!("{name} has a leader and a standby"), || {
            let rollout = format!("-n {NAMESPACE} rollout status deployment/{name} --timeout=30s");
            cluster.kubectl(&rollout).run()?;
            let selector = format!("app.kubernetes.io/component={controller}");
            let pods: Pods = cluster.get(&format!("-n {NAMESPACE} pods --selector={selector}"))?;
            let ready = |pod: Pod| (pod.metadata.name, is_true(&pod.status.conditions, "Ready"));
            let mut pods = HashMap::<_, _>::from_iter(pods.items.into_iter().map(ready));
            ensure!(pods.len() == 2 && pods.values().all(|&ready| ready), "Ready: {pods:?}");

            let lease: Value = cluster.get(&format!("-n {NAMESPACE} lease {name}"))?;
            let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
            // An identity is the host's name, an underscore and a UUID.
            let leader = holder.split_once('_').and_then(|(host, _)| pods.remove_entry(host));
            let (leader, _) = leader.with_context(|| format!("the holder is {holder:?}"))?;
            Ok(Pair { leader, standby: pods.into_keys().next().expect("there were two") })
        })
    }

    /// Waits until both Pods have exited 2, with a message that names `setting`.
    pub fn refuses_to_start(&self, setting: &str) -> Result<()> {
        let Self { cluster, controller, name } = self;
        eventually(&format!("{name} refuses to start"), || {
            let selector = format!("app.kubernetes.io/component={controller}");
            let pods: Value = cluster.get(&format!("-n {NAMESPACE} pods --selector={selector}"))?;
            for pod in [&pods["items"][0], &pods["items"][1]] {
                let end = &pod["status"]["containerStatuses"][0]["lastState"]["terminated"];
                let message = end["message"].as_str().unwrap_or_default();
                ensure!(end["exitCode"] == 2 && message.contains(setting), "{}", pod["status"]);
            }
            Ok(())
        })
    }

    /// Starts a rollout with variables, given as `NAME=value` with spaces between.
    pub fn set_env(&self, variables: &str) -> Result<()> {
        let line = format!("-n {NAMESPACE} set env deployment/{} {variables}", self.name);
        self.cluster.kubectl(&line).run().map(drop)
    }
}

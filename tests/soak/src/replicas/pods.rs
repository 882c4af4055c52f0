//! Replicas as the Pods of a Deployment, which is alone in its namespace.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use watchkeep_testkit::Signal;

use super::{PAGE_DEADLINE, Replicas, pod_log::PodLog};
use crate::{
    api::{self, Api, Kind, Target},
    checks::log::{Endpoint, Log},
    node::{Block, Node},
    program::Program,
    record::Record,
};

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
const POD: Kind = Kind::new("v1", "Pod", "pods");
const ROLLOUT: &str = "soak.watchkeep/rollout";
/// The exit code of a process that SIGTERM found before it could catch it.
const TERMINATED: i32 = 143;

pub struct Pods {
    program: Program,
    api: Api,
    deployment: Target,
    /// Its spec as it was found, to be put back.
    found: Value,
    node: Option<Node>,
    state: Mutex<State>,
    /// Held while the Pods are read, so that an old list cannot replace a newer one.
    reading: tokio::sync::Mutex<()>,
    began: Timestamp,
    record: Arc<Record>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    pods: Vec<Pod>,
    /// By Pod.
    logs: HashMap<String, PodLog>,
    wanted: usize,
    rollout: String,
    /// The ids of the containers whose end has been ordered or counted.
    accounted: HashSet<String>,
}

fn container(pod: &Pod) -> ContainerStatus {
    let mut all = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    all.next().cloned().unwrap_or_default()
}

fn replica_name(pod: &Pod) -> String {
    format!("{} #{}", pod.name_any(), container(pod).restart_count)
}

impl Pods {
    pub async fn attach(
        program: Program,
        (api, node): (&Api, Option<&Node>),
        (namespace, name): (&str, &str),
        record: Arc<Record>,
    ) -> Result<Self> {
        let deployment = DEPLOYMENT.at(namespace, name);
        let found = api.get(&deployment.path()).await?;
        let mut found =
            found.with_context(|| format!("{deployment} is missing: run deploy/soak/install"))?;
        Ok(Self {
            found: found["spec"].take(),
            api: api.clone(),
            node: node.cloned(),
            state: Mutex::default(),
            reading: Default::default(),
            began: Timestamp::now(),
            program,
            deployment,
            record,
        })
    }

    pub fn image(&self) -> &str {
        self.found["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
    }

    pub fn pod_name(&self, replica: &str) -> Result<String> {
        Ok(self.pod(replica).with_context(|| format!("{replica} has gone"))?.name_any())
    }

    /// Changes each Pod, which makes the kubelet refresh its mounted ConfigMaps. Else it waits for a minute.
    pub async fn nudge(&self) -> Result<()> {
        let nudge =
            json!({"metadata": {"annotations": {"soak.watchkeep/nudge": Timestamp::now()}}});
        let paths = Vec::from_iter(self.state.lock().pods.iter().map(|pod| self.path(pod)));
        for path in paths {
            self.api.merge(&path, &nudge).await?;
        }
        Ok(())
    }

    pub async fn restore(&self) -> Result<()> {
        self.replace("/spec", &self.found).await
    }

    fn pod(&self, replica: &str) -> Option<Pod> {
        self.state.lock().pods.iter().find(|pod| replica_name(pod) == replica).cloned()
    }

    fn path(&self, pod: &Pod) -> String {
        POD.at(&self.deployment.namespace, &pod.name_any()).path()
    }

    fn node(&self) -> Result<&Node> {
        self.node.as_ref().context("it needs the cluster's node")
    }

    async fn replace(&self, field: &str, value: &Value) -> Result<()> {
        let patch = json!([{"op": "replace", "path": field, "value": value}]);
        self.api.json_patch(&self.deployment.path(), &patch).await?.required(&self.deployment)
    }

    /// Fails if the container has ended during the run, other than by the soak's doing or a lost Lease.
    fn check_exits(&self, pod: &Pod, accounted: &mut HashSet<String>) -> Result<()> {
        let status = container(pod);
        let states = status.state.iter().chain(&status.last_state);
        for exit in states.filter_map(|state| state.terminated.as_ref()) {
            let is_recent = exit.finished_at.as_ref().is_some_and(|at| at.0 > self.began);
            if !is_recent || !accounted.insert(exit.container_id.clone().unwrap_or_default()) {
                continue;
            }
            let [reason, message] =
                [&exit.reason, &exit.message].map(|text| text.as_deref().unwrap_or_default());
            let lost_lease = exit.exit_code == 1 && message.contains("leader election lost");
            let deleted = matches!(exit.exit_code, 0 | TERMINATED)
                && pod.metadata.deletion_timestamp.is_some();
            self.record.facts().lost_leases += u64::from(lost_lease);
            let (name, last) = (pod.name_any(), message.lines().last().unwrap_or_default());
            ensure!(lost_lease || deleted, "{name} ended with {} {reason}: {last}", exit.exit_code);
        }
        Ok(())
    }
}

impl Replicas for Pods {
    fn names(&self) -> Vec<String> {
        self.state.lock().pods.iter().map(replica_name).collect()
    }

    fn ensure_complete(&self) -> Result<()> {
        let State { pods, wanted, rollout, accounted, .. } = &*self.state.lock();
        let stays = |pod: &Pod| {
            pod.annotations().get(ROLLOUT) == Some(rollout)
                && pod.metadata.deletion_timestamp.is_none()
                && container(pod).container_id.is_some_and(|id| !accounted.contains(&id))
        };
        let is_complete = pods.len() == *wanted && pods.iter().all(stays);
        ensure!(is_complete, "the {} are being replaced", self.program);
        Ok(())
    }

    async fn page(&self, replica: &str, endpoint: Endpoint, path: &str) -> Result<String> {
        let port = match endpoint {
            Endpoint::Metrics => 8080,
            Endpoint::Probes => 8081,
            Endpoint::Debug => 8082,
        };
        let pod = self.pod(replica).with_context(|| format!("{replica} has gone"))?;
        let url = format!("{}:{port}/proxy{path}", self.path(&pod));
        let page = async { api::text(self.api.open(&url).await?).await };
        // The API server would try a Pod's former address for 30 s.
        let gone = async {
            while self.pod(replica).is_some() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            page = timeout(PAGE_DEADLINE, page) => page.with_context(|| url.clone())?,
            () = gone => bail!("{replica} has gone"),
        }
    }

    async fn supervise(&self) -> Result<()> {
        let _alone = self.reading.lock().await;
        let pods = self.api.list(&POD.path(&self.deployment.namespace)).await?;
        let mut pods: Vec<Pod> = serde_json::from_value(pods.into())?;
        pods.sort_by_key(ResourceExt::creation_timestamp);

        let mut state = self.state.lock();
        let mut logs = std::mem::take(&mut state.logs);
        logs.values_mut().try_for_each(PodLog::check)?;
        for pod in &pods {
            self.check_exits(pod, &mut state.accounted)?;
            let log = logs.remove(&pod.name_any()).unwrap_or_else(|| {
                let (api, log) = (self.api.clone(), Log::midway(self.program));
                PodLog::follow(api, self.path(pod), log, self.began, self.record.clone())
            });
            state.logs.insert(pod.name_any(), log);
        }
        state.pods = pods;
        Ok(())
    }

    async fn roll_out(&self, arguments: &str) -> Result<()> {
        let (mut template, rollout) = (self.found["template"].clone(), Timestamp::now());
        template["metadata"]["annotations"][ROLLOUT] = json!(rollout);
        template["spec"]["containers"][0]["args"] =
            arguments.split_whitespace().chain(["--debug-bind-address=:8082"]).collect();
        self.state.lock().rollout = rollout.to_string();
        self.replace("/spec/template", &template).await
    }

    async fn scale(&self, count: usize) -> Result<()> {
        self.state.lock().wanted = count;
        self.replace("/spec/replicas", &count.into()).await
    }

    async fn signal(&self, replica: &str, signal: Signal) -> Result<()> {
        let Some(pod) = self.pod(replica) else { return Ok(()) };
        if signal == Signal::Term {
            self.api.delete(&self.path(&pod)).await?;
            return self.supervise().await;
        }
        let Some(id) = container(&pod).container_id else { return Ok(()) };
        if signal == Signal::Kill {
            self.state.lock().accounted.insert(id.clone());
        }
        self.node()?.signal(&id, signal).await
    }

    async fn cut_off(&self, replica: &str, length: Duration) -> Result<()> {
        if let Some(address) = self.pod(replica).and_then(|pod| pod.status?.pod_ip) {
            self.node()?.block(&address, Block::Reset).await?;
            sleep(length).await;
            self.node()?.unblock(&address, Block::Reset).await?;
        }
        Ok(())
    }
}

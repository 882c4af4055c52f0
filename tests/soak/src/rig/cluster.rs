//! The Deployment of `deploy/soak`, in a cluster that someone else runs.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use http_body_util::BodyExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{
    ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use watchkeep_testkit::DEADLINE;

use super::{NAMESPACE, Pace, Rig};
use crate::{
    api::{self, Api, Clusters, Kind, Side},
    checks::log::{Endpoint, Log},
    record::Record,
    schedule::Fault,
    world::World,
};

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
const POD: Kind = Kind::new("v1", "Pod", "pods");
const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap", "configmaps");
const ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
/// `deploy/soak/install` gives it to the roles.
const ROLE_PREFIX: &str = "watchkeep-soak-";
/// For how long after a change of version the Pods are nudged.
const NUDGING: Duration = Duration::from_secs(2);
const NOT_RUN: [&str; 5] = [
    "cut, silent and slow connections",
    "429, 500, 503, 410 and API server restarts",
    "SIGKILL and SIGSTOP",
    "the checks by audit log, for writes after settling and writes by a standby",
    "the check for timers that could hide a lost trigger",
];

pub struct Cluster {
    clusters: Clusters,
    /// As they were found, to be put back: the Pod template, and each role's path and rules.
    template: Value,
    roles: Vec<(String, Value)>,
    /// By replica, which is a Pod's name and its number of restarts.
    replicas: Mutex<HashMap<String, Follower>>,
    version_changed: Mutex<Option<Instant>>,
    began: Timestamp,
    record: Arc<Record>,
}

struct Follower {
    pod: String,
    log: Option<JoinHandle<Result<()>>>,
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.log.iter().for_each(JoinHandle::abort);
    }
}

async fn connect(file: &Path, any_context: bool) -> Result<Api> {
    let kubeconfig = Kubeconfig::read_from(file).with_context(|| file.display().to_string())?;
    let context = kubeconfig.current_context.as_deref().unwrap_or_default();
    ensure!(
        any_context || context.starts_with("kind-"),
        "the context {context:?} of {} is not named kind-*; the soak writes cluster-wide objects \
         and deletes Pods, so confirm with --any-context",
        file.display()
    );
    let current = KubeConfigOptions::default();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &current).await;
    let mut config = config.with_context(|| file.display().to_string())?;
    config.default_retry = false;
    let api = Api(config.try_into()?);
    api.open("/version").await.with_context(|| format!("cannot use {}", file.display()))?;
    Ok(api)
}

fn deployment() -> String {
    DEPLOYMENT.at(NAMESPACE, "watchkeep").path()
}

impl Cluster {
    pub async fn attach(
        local: &Path,
        admin: Option<&Path>,
        any_context: bool,
        record: Arc<Record>,
    ) -> Result<Self> {
        let api = connect(local, any_context).await?;
        let admin = match admin {
            Some(file) => Some((connect(file, any_context).await?, std::fs::read_to_string(file)?)),
            None => None,
        };
        let found = api.get(&deployment()).await?;
        let found = found.context("the soak's Deployment is missing: run deploy/soak/install")?;
        let roles = api.list(&ROLE.path("")).await?.into_iter().filter_map(|role| {
            let name = role["metadata"]["name"].as_str().filter(|n| n.starts_with(ROLE_PREFIX))?;
            Some((ROLE.at("", name).path(), role["rules"].clone()))
        });
        let no_agent = admin.is_none().then_some("the agent, which needs --admin-kubeconfig");
        record.facts().not_run = NOT_RUN.into_iter().chain(no_agent).collect();
        Ok(Self {
            template: found["spec"]["template"].clone(),
            roles: roles.collect(),
            clusters: Clusters { local: api, admin },
            replicas: Mutex::default(),
            version_changed: Mutex::default(),
            began: Timestamp::now(),
            record,
        })
    }

    fn api(&self) -> &Api {
        &self.clusters.local
    }

    fn pod_of(&self, replica: &str) -> Result<String> {
        let pod = self.replicas.lock().get(replica).map(|follower| follower.pod.clone());
        pod.with_context(|| format!("{replica} has gone"))
    }

    async fn set_template(&self, template: &Value) -> Result<()> {
        let replace = json!([{"op": "replace", "path": "/spec/template", "value": template}]);
        self.api().json_patch(&deployment(), &replace).await?.required("the Deployment")
    }

    async fn roll_out(&self, pace: Pace) -> Result<()> {
        let mut template = self.template.clone();
        template["metadata"]["annotations"]["soak.watchkeep/rollout"] = json!(Timestamp::now());
        let variables = template["spec"]["containers"][0]["env"].as_array_mut();
        let added = pace.variables().map(|(name, value)| json!({"name": name, "value": value}));
        variables.context("the Deployment has no variables")?.extend(added);
        self.set_template(&template).await
    }

    async fn keep_rules(&self, mut keep: impl FnMut(&Value) -> bool) -> Result<()> {
        for (path, rules) in &self.roles {
            let kept = Vec::from_iter(rules.as_array().into_iter().flatten().filter(|r| keep(r)));
            self.api().merge(path, &json!({"rules": kept})).await?.required(path)?;
        }
        Ok(())
    }

    /// The kubelet refreshes a mounted ConfigMap once a minute, or when its Pod changes.
    async fn nudge(&self, pods: &[Pod]) -> Result<()> {
        let Some(changed) = self.version_changed.lock().take() else { return Ok(()) };
        if changed.elapsed() < NUDGING {
            self.version_changed.lock().get_or_insert(changed);
        }
        let nudge =
            json!({"metadata": {"annotations": {"soak.watchkeep/nudge": Timestamp::now()}}});
        for pod in pods {
            self.api().merge(&POD.at(NAMESPACE, &pod.name_any()).path(), &nudge).await?;
        }
        Ok(())
    }

    /// Fails if the container has ended during the run other than by deletion or a lost Lease.
    fn check_exits(&self, pod: &Pod, status: &ContainerStatus, is_new: bool) -> Result<()> {
        let states = status.state.iter().chain(&status.last_state);
        for exit in states.filter_map(|state| state.terminated.as_ref()) {
            let message = exit.message.as_deref().unwrap_or_default();
            let lost_lease = exit.exit_code == 1 && message.contains("leader election lost");
            let deleted = exit.exit_code == 0 && pod.metadata.deletion_timestamp.is_some();
            if exit.finished_at.as_ref().is_some_and(|at| at.0 > self.began) {
                self.record.facts().lost_leases += u64::from(lost_lease && is_new);
                let (name, last) = (pod.name_any(), message.lines().last().unwrap_or_default());
                ensure!(lost_lease || deleted, "{name} ended with {}: {last}", exit.exit_code);
            }
        }
        Ok(())
    }

    /// Ends well if the stream just breaks off, and is then started again.
    fn follow(&self, pod: String, midway: bool) -> JoinHandle<Result<()>> {
        let (api, record) = (self.api().clone(), self.record.clone());
        tokio::spawn(async move {
            let (mut log, tail) =
                if midway { (Log::midway(), "&tailLines=0") } else { Default::default() };
            let path = format!("{}/log?follow=true{tail}", POD.at(NAMESPACE, &pod).path());
            let began = Instant::now();
            let mut body = loop {
                match api.open(&path).await {
                    Err(_) if began.elapsed() < DEADLINE => sleep(Duration::from_secs(1)).await,
                    outcome => break outcome.context("cannot read a replica's log")?,
                }
            };
            while let Some(Ok(frame)) = body.frame().await {
                let bytes = frame.into_data().unwrap_or_default();
                log.read(&bytes, &mut record.facts()).with_context(|| pod.clone())?;
            }
            Ok(())
        })
    }
}

impl Rig for Cluster {
    const FAULTS: &[Fault] = &[Fault::DeletePod, Fault::Rollout, Fault::Drop, Fault::Rights];
    /// The version comes through the kubelet.
    const LONGEST_LAG: Duration = Duration::from_secs(90);
    const ISOLATED: bool = false;

    fn describe(fault: Fault, _: Side) -> String {
        fault.to_string()
    }

    fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    fn replicas(&self) -> Vec<String> {
        self.replicas.lock().keys().cloned().collect()
    }

    async fn page(&self, replica: &str, endpoint: Endpoint, path: &str) -> Result<String> {
        let port = match endpoint {
            Endpoint::Metrics => 8080,
            Endpoint::Probes => 8081,
            Endpoint::Debug => 8082,
        };
        let pod = POD.at(NAMESPACE, &self.pod_of(replica)?).path();
        api::text(self.api().open(&format!("{pod}:{port}/proxy{path}")).await?).await
    }

    async fn start_replicas(&self) -> Result<()> {
        Ok(())
    }

    async fn supervise(&self) -> Result<()> {
        let pods = Value::from(self.api().list(&POD.path(NAMESPACE)).await?);
        let pods: Vec<Pod> = serde_json::from_value(pods)?;
        self.nudge(&pods).await?;

        let mut replicas = self.replicas.lock();
        let mut before = std::mem::take(&mut *replicas);
        for pod in &pods {
            let status = pod.status.iter().flat_map(|s| &s.container_statuses).flatten().next();
            let status = status.cloned().unwrap_or_default();
            let name = format!("{} #{}", pod.name_any(), status.restart_count);
            self.check_exits(pod, &status, !before.contains_key(&name))?;
            let new = || Follower { pod: pod.name_any(), log: None };
            let mut follower = before.remove(&name).unwrap_or_else(new);
            let ended = follower.log.as_mut().and_then(futures::FutureExt::now_or_never);
            let broke_off = ended.transpose()?.transpose()?.is_some();
            let started = status.state.and_then(|state| state.running?.started_at);
            if broke_off || follower.log.is_none() {
                let follow = |midway| self.follow(pod.name_any(), midway);
                follower.log = started.map(|at| follow(broke_off || at.0 < self.began));
            }
            replicas.insert(name, follower);
        }
        Ok(())
    }

    fn take_writes(&self) -> Option<String> {
        None
    }

    async fn set_version(&self, version: &str) -> Result<()> {
        let map = CONFIG_MAP.at(NAMESPACE, "version");
        self.api()
            .merge(&map.path(), &json!({"data": {"version": version}}))
            .await?
            .required(map)?;
        *self.version_changed.lock() = Some(Instant::now());
        Ok(())
    }

    async fn steady(&self) -> Result<()> {
        self.roll_out(Pace::Steady).await
    }

    async fn begin(&self, fault: Fault, _: Side, leader: &str, rng: &mut Rng) -> Result<()> {
        match fault {
            // If it has just been restarted, its Pod is still there.
            Fault::DeletePod => {
                let pod = leader.split(' ').next().unwrap_or(leader);
                self.api().delete(&POD.at(NAMESPACE, pod).path()).await.map(drop)
            }
            Fault::Rollout => self.roll_out(Pace::Quick).await,
            Fault::Drop => {
                self.keep_rules(|rule| rule["resources"][0] != "clusteroperators/status").await
            }
            Fault::Rights => self.keep_rules(|_| rng.bool()).await,
            _ => bail!("it needs the soak's own servers"),
        }
    }

    async fn end(&self, _: Fault, _: Side, _: &World) -> Result<()> {
        self.keep_rules(|_| true).await
    }

    async fn clean_up(self, world: &mut World) -> Result<()> {
        self.keep_rules(|_| true).await?;
        self.set_template(&self.template).await?;
        world.tear_down().await
    }
}

//! The Deployment of `deploy/soak`, in a real cluster. On kind it has [more](Kind).

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use watchkeep_testkit::{Metrics, Request};

use super::{Rig, kind::Kind};
use crate::{
    Options,
    api::{self, Api, Clusters, Side},
    node::Node,
    program::{NAMESPACE, Program},
    record::Record,
    replicas::{Pods, Replicas},
    schedule::Fault::{self, *},
    world::World,
};

const CONFIG_MAP: api::Kind = api::Kind::new("v1", "ConfigMap", "configmaps");
const ROLE: api::Kind =
    api::Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
/// `deploy/soak/install` gives it to the roles.
const ROLE_PREFIX: &str = "watchkeep-soak-";
/// For how long after a change of version the Pods are nudged.
const NUDGING: Duration = Duration::from_secs(2);
const NOT_IN_A_CLUSTER: [&str; 2] = [
    "slow connections, 429, 500, 503 and a held-back watch, which need a proxy",
    "the check for timers that could hide a lost trigger",
];
const ONLY_ON_KIND: [&str; 3] = [
    "cut and silent connections, 410, restarts of the servers, SIGKILL and SIGSTOP",
    "the checks by audit log, for writes after settling and writes by a standby",
    "the examples, the webhooks and the partitions",
];

pub struct Cluster {
    clusters: Clusters,
    controllers: Pods,
    kind: Option<Kind>,
    /// Each role's path and rules as they were found, to be put back.
    roles: Vec<(String, Value)>,
    version_changed: Mutex<Option<Instant>>,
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

impl Cluster {
    pub async fn attach(local: &Path, options: &Options, record: Arc<Record>) -> Result<Self> {
        let local = connect(local, options.any_context).await?;
        let admin = match &options.admin_kubeconfig {
            Some(file) => {
                Some((connect(file, options.any_context).await?, std::fs::read_to_string(file)?))
            }
            None => None,
        };
        let roles = local.list(&ROLE.path("")).await?.into_iter().filter_map(|role| {
            let name = role["metadata"]["name"].as_str().filter(|n| n.starts_with(ROLE_PREFIX))?;
            Some((ROLE.at("", name).path(), role["rules"].clone()))
        });
        let roles = roles.collect();
        let node = options.kind.as_ref().map(|kind| Node(kind.node.clone()));
        let (place, name) = ((&local, node.as_ref()), (NAMESPACE, "watchkeep"));
        let controllers = Pods::attach(Program::Controllers, place, name, record.clone()).await?;

        let mut not_run = NOT_IN_A_CLUSTER.to_vec();
        not_run.extend(ONLY_ON_KIND.into_iter().filter(|_| node.is_none()));
        not_run.extend(admin.is_none().then_some("the agent, which needs --admin-kubeconfig"));
        record.facts().not_run = not_run;
        let clusters = Clusters { local, admin };
        let kind = match &options.kind {
            Some(kind) => {
                Some(Kind::install(kind, options, &clusters, controllers.image(), record).await?)
            }
            None => None,
        };
        Ok(Self { clusters, controllers, kind, roles, version_changed: Mutex::default() })
    }

    async fn keep_rules(&self, mut keep: impl FnMut(&Value) -> bool) -> Result<()> {
        for (path, rules) in &self.roles {
            let kept = Vec::from_iter(rules.as_array().into_iter().flatten().filter(|r| keep(r)));
            self.clusters.local.merge(path, &json!({"rules": kept})).await?.required(path)?;
        }
        Ok(())
    }

    fn kind(&self) -> Result<&Kind> {
        self.kind.as_ref().context("it needs kind")
    }
}

impl Rig for Cluster {
    type Replicas = Pods;

    /// The version comes through the kubelet.
    const LONGEST_LAG: Duration = Duration::from_secs(90);
    const ISOLATED: bool = false;

    fn owns_servers(&self) -> bool {
        self.kind.is_some()
    }

    #[rustfmt::skip]
    fn faults(&self) -> &'static [Fault] {
        match self.kind {
            Some(_) => &[
                Terminate, Kill, Freeze, Rollout, Drop, Rights, Cut, Silence, Expire, Restart,
                RestartEtcd,
            ],
            None => &[Terminate, Rollout, Drop, Rights],
        }
    }

    fn side_of(&self, fault: Fault, drawn: Side) -> Side {
        // The agent has the admin cluster's own kubeconfig.
        if fault == Rights { Side::Local } else { drawn }
    }

    fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    fn replicas(&self, program: Program) -> Option<&Pods> {
        match program {
            Program::Controllers => Some(&self.controllers),
            Program::Examples => self.kind.as_ref().map(|kind| &kind.examples),
            Program::Partitions => self.kind.as_ref().map(|kind| &kind.partitions),
        }
    }

    async fn scraped(&self, replica: &str) -> Result<Metrics> {
        match &self.kind {
            Some(kind) => kind.scraped(&self.controllers.pod_name(replica)?).await,
            None => self.controllers.metrics(replica).await,
        }
    }

    async fn grant_rights(&self) -> Result<()> {
        self.keep_rules(|_| true).await
    }

    async fn poll(&self) -> Result<Vec<(Program, Request)>> {
        let changed = *self.version_changed.lock();
        if let Some(changed) = changed {
            self.controllers.nudge().await?;
            self.version_changed.lock().take_if(|at| *at == changed && at.elapsed() > NUDGING);
        }
        self.kind.as_ref().map_or(Ok(Vec::new()), Kind::take_requests)
    }

    async fn force_resync(&self, world: &World) -> Result<()> {
        if let Some(kind) = &self.kind {
            kind.expire_watches(Side::Local, world).await?;
            kind.expire_watches(Side::Admin, world).await?;
        }
        Ok(())
    }

    async fn set_version(&self, version: &str) -> Result<()> {
        let (map, patch) =
            (CONFIG_MAP.at(NAMESPACE, "version"), json!({"data": {"version": version}}));
        self.clusters.local.merge(&map.path(), &patch).await?.required(map)?;
        *self.version_changed.lock() = Some(Instant::now());
        Ok(())
    }

    async fn begin(&self, fault: Fault, side: Side, rng: &mut Rng) -> Result<()> {
        match fault {
            Drop => self.keep_rules(|rule| rule["resources"][0] != "clusteroperators/status").await,
            Rights => self.keep_rules(|_| rng.bool()).await,
            _ => self.kind()?.begin(fault, side).await,
        }
    }

    async fn end(&self, fault: Fault, side: Side, world: &World, rng: &mut Rng) -> Result<()> {
        match fault {
            Drop | Rights => self.grant_rights().await,
            _ => self.kind()?.end(fault, side, world, rng).await,
        }
    }

    async fn clean_up(self, world: &mut World) -> Result<()> {
        // kind's clusters are about to be deleted, and a failure's logs must stay as they are.
        if self.kind.is_none() {
            self.grant_rights().await?;
            self.controllers.restore().await?;
            world.tear_down().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_context_that_is_not_kinds_is_refused() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, "current-context: production")?;
        let refusal = connect(file.path(), false).await.err().context("it was accepted")?;
        assert!(refusal.to_string().contains("--any-context"), "{refusal}");
        Ok(())
    }
}

//! What the soak can do when it has the clusters' nodes and a Prometheus.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;
use watchkeep_testkit::{Metrics, Request, http_get, parse_yaml, wait_for};

use crate::{
    Options,
    api::{self, Api, Clusters, Side},
    binary::Binaries,
    node::{AuditLog, Block, Node},
    program::{EXAMPLES, NAMESPACE, Program},
    record::Record,
    replicas::Pods,
    schedule::Fault,
    world::{World, bundle},
};

const CRD: api::Kind = api::Kind::new(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
);
/// kind's default.
const POD_NETWORK: &str = "10.244.0.0/16";
const SERVER_DEADLINE: Duration = Duration::from_secs(180);

/// What `cargo kind` tells the soak.
#[derive(Clone, Deserialize)]
pub struct Setup {
    /// The names of the nodes' containers.
    pub node: String,
    admin_node: String,
    /// What the admin cluster sees as the address of the other's Pods.
    node_address: String,
    prometheus: SocketAddr,
    examples_image: String,
}

pub struct Kind {
    pub examples: Pods,
    pub partitions: Pods,
    clusters: Clusters,
    setup: Setup,
    /// By [`Side`].
    nodes: [Node; 2],
    audit_logs: [AuditLog; 2],
}

impl Kind {
    /// Installs the examples and the partitions, with no replicas yet. `image` is the binary's.
    pub async fn install(
        setup: &Setup,
        options: &Options,
        clusters: &Clusters,
        image: &str,
        record: Arc<Record>,
    ) -> Result<Self> {
        let (admin, kubeconfig) = clusters.admin.as_ref().context("it needs an admin cluster")?;
        let (local, binaries) = (&clusters.local, Binaries::gather(options)?);
        let nodes = [&setup.node, &setup.admin_node].map(|name| Node(name.clone()));

        let examples = Program::Examples.manifests(&setup.examples_image);
        apply(local, EXAMPLES, &binaries.examples.printed(&examples)?).await?;
        bundle::admit_tenant(clusters, kubeconfig).await?;
        for line in ["crds klusterlet".into(), Program::Partitions.manifests(image)] {
            apply(admin, NAMESPACE, &binaries.watchkeep.printed(&line)?).await?;
        }
        let pods = async |program, side: Side, name| {
            let place = (clusters.on(side), Some(&nodes[side as usize]));
            Pods::attach(program, place, name, record.clone()).await
        };
        Ok(Self {
            examples: pods(Program::Examples, Side::Local, (EXAMPLES, EXAMPLES)).await?,
            partitions: pods(Program::Partitions, Side::Admin, (NAMESPACE, "watchkeep")).await?,
            audit_logs: [nodes[0].audit_log()?, nodes[1].audit_log()?],
            clusters: clusters.clone(),
            setup: setup.clone(),
            nodes,
        })
    }

    /// The latest that Prometheus has scraped from a Pod.
    pub async fn scraped(&self, pod: &str) -> Result<Metrics> {
        let path = format!("/federate?match%5B%5D=%7Bpod%3D%22{pod}%22%7D");
        let reply = http_get(self.setup.prometheus, &path).await?;
        ensure!(reply.code == 200, "Prometheus: {}", reply.body.trim());
        Ok(Metrics::parse(&reply.body)?)
    }

    pub fn take_requests(&self) -> Result<Vec<(Program, Request)>> {
        let (mut all, account) = (Vec::new(), format!("system:serviceaccount:{NAMESPACE}:"));
        for side in [Side::Admin, Side::Local] {
            for (user, request) in self.audit_logs[side as usize].take()? {
                let program = match request.user_agent.split('/').next() {
                    Some(EXAMPLES) => Program::Examples,
                    _ if side == Side::Admin && user.starts_with(&account) => Program::Partitions,
                    Some("watchkeep") => Program::Controllers,
                    _ => continue,
                };
                all.push((program, request));
            }
        }
        Ok(all)
    }

    /// A change to a CRD's schema starts its watch cache anew, which ends each watch in a 410.
    pub async fn expire_watches(&self, side: Side, world: &World) -> Result<()> {
        let path = "/spec/versions/0/schema/openAPIV3Schema/description";
        let patch = json!([{"op": "add", "path": path, "value": Timestamp::now()}]);
        for name in world.kinds(side).into_iter().filter_map(api::Kind::crd_name) {
            let crd = CRD.at("", &name);
            self.clusters.on(side).json_patch(&crd.path(), &patch).await?.required(crd)?;
        }
        Ok(())
    }

    /// The source of the controllers' packets, as this side's node sees it, and what the fault does to them.
    fn block_of(&self, fault: Fault, side: Side) -> (&str, Block) {
        let source = if side == Side::Local { POD_NETWORK } else { &self.setup.node_address };
        (source, if fault == Fault::Silence { Block::Drop } else { Block::Reset })
    }

    pub async fn begin(&self, fault: Fault, side: Side) -> Result<()> {
        let (node, (source, how)) = (&self.nodes[side as usize], self.block_of(fault, side));
        match fault {
            Fault::Cut | Fault::Silence | Fault::Expire => node.block(source, how).await,
            Fault::Restart => node.kill("kube-apiserver").await,
            Fault::RestartEtcd => node.kill("etcd").await,
            _ => bail!("it needs a proxy"),
        }
    }

    pub async fn end(&self, fault: Fault, side: Side, world: &World, rng: &mut Rng) -> Result<()> {
        match fault {
            // Sometimes past the Lease, and past the time in which silence is noticed.
            Fault::Cut | Fault::Silence => sleep(Duration::from_millis(rng.u64(..10_000))).await,
            Fault::Expire => self.expire_watches(side, world).await?,
            _ => {
                let ready = async || Ok(self.clusters.on(side).open("/readyz").await.map(drop)?);
                return Ok(wait_for(SERVER_DEADLINE, "the API server is back", ready).await?);
            }
        }
        let (source, how) = self.block_of(fault, side);
        self.nodes[side as usize].unblock(source, how).await
    }
}

/// Applies what `manifests` prints, with no replicas, and waits until its CRDs are served.
async fn apply(api: &Api, namespace: &str, manifests: &str) -> Result<()> {
    api.create(&api::NAMESPACE.at("", namespace), json!({})).await?;
    for mut object in parse_yaml(manifests)? {
        if object["kind"] == "Deployment" {
            object["spec"]["replicas"] = 0.into();
        }
        api.apply(&object).await?;
        if object["kind"] == CRD.name {
            let spec = &object["spec"];
            let [group, version, plural] =
                [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]]
                    .map(|text| text.as_str().unwrap_or_default());
            let path = format!("/apis/{group}/{version}/{plural}");
            wait_for(SERVER_DEADLINE, &path, async || Ok(api.list(&path).await?)).await?;
        }
    }
    Ok(())
}

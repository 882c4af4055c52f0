//! Processes on two control planes of the soak's own.

use std::{fs, sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use tempfile::TempDir;
use watchkeep_testkit::{Identity, Installation, Request, parse_yaml};

use super::{Rig, plane::Plane};
use crate::{
    api::{Clusters, Side},
    binary::Binaries,
    program::{NAMESPACE, Program},
    record::Record,
    replicas::{Processes, Route},
    schedule::Fault::{self, *},
    world::{World, bundle},
};

pub struct Local {
    /// By [`Program`]. First, so that the processes go before their servers.
    replicas: [Processes; 3],
    examples: Installation,
    examples_on_admin: Identity,
    partitions: Installation,
    planes: [Plane; 2],
    clusters: Clusters,
    folder: TempDir,
}

impl Local {
    pub async fn start(binaries: Binaries, record: Arc<Record>) -> Result<Self> {
        let Binaries { watchkeep, examples: operators, released } = binaries;
        let (folder, binary) = (tempfile::tempdir()?, watchkeep.with_settings()?);
        let controllers = binary.variable("WATCHKEEP_CONTROLLERS")?;
        let rbac =
            |flag| binary.printed(&format!("rbac {controllers} --namespace {NAMESPACE} {flag}"));
        let (local_crds, local_roles) = (binary.printed("crds")?, rbac("--leader-elect")?);
        let (admin_crds, admin_roles) =
            (binary.printed("crds multicluster-agent,klusterlet")?, rbac("--admin")?);
        println!("starting two control planes");
        let (local, admin) = tokio::try_join!(
            Plane::start(&local_crds, &local_roles, false),
            Plane::start(&admin_crds, &admin_roles, true),
        )?;
        let admin_side = (admin.api()?, admin.replicas_access().kubeconfig());
        let clusters = Clusters { local: local.api()?, admin: Some(admin_side) };

        let manifests = operators.printed(&Program::Examples.manifests("none"))?;
        let examples = local.servers.install_operator(&manifests).await?;
        let examples_on_admin = admin.servers.identity(cluster_rules(&manifests)?).await?;
        bundle::admit_tenant(&clusters, &examples_on_admin.via(&admin.tcp).kubeconfig()).await?;
        let manifests = watchkeep.printed(&Program::Partitions.manifests("none"))?;
        let partitions = admin.servers.install_operator(&manifests).await?;

        let of = |program, binary, route| Processes::new(program, binary, route, record.clone());
        let [by_controllers, by_examples] =
            [local.replicas_access(), examples.access().via(&local.tcp)]
                .map(|access| access.kubeconfig_file().map(Route::Shared));
        let by_partitions = Route::Own(admin.servers.clone(), partitions.access());
        let version = folder.path().join("version");
        let replicas = [
            of(Program::Controllers, binary, by_controllers?)
                .with_argument(format!("--release-version-file={}", version.display())),
            of(Program::Examples, operators, by_examples?)
                .with_argument(format!("--webhook-bind-address={}", examples.webhook_addr())),
            of(Program::Partitions, watchkeep, by_partitions).with_released(released),
        ];
        let planes = [local, admin];
        Ok(Self { replicas, examples, examples_on_admin, partitions, planes, clusters, folder })
    }

    fn plane(&self, side: Side) -> &Plane {
        &self.planes[side as usize]
    }
}

fn cluster_rules(manifests: &str) -> Result<Vec<PolicyRule>> {
    let roles = parse_yaml(manifests)?.into_iter().filter(|role| role["kind"] == "ClusterRole");
    let rules = roles.map(|role| Vec::deserialize(&role["rules"]));
    Ok(rules.collect::<Result<Vec<Vec<PolicyRule>>, _>>()?.concat())
}

impl Rig for Local {
    type Replicas = Processes;

    /// Four times what the replicas take to notice a silent connection.
    const LONGEST_LAG: Duration = Duration::from_secs(20);
    const ISOLATED: bool = true;

    fn owns_servers(&self) -> bool {
        true
    }

    #[rustfmt::skip]
    fn faults(&self) -> &'static [Fault] {
        &[
            Terminate, Kill, Freeze, Rollout, Drop, Rights, Answer(429), Answer(500), Answer(503),
            Slow, Cut, Silence, Expire, Restart,
        ]
    }

    fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    fn replicas(&self, program: Program) -> Option<&Processes> {
        Some(&self.replicas[program as usize])
    }

    async fn grant_rights(&self) -> Result<()> {
        tokio::try_join!(self.planes[0].grant_all(), self.planes[1].grant_all()).map(drop)
    }

    async fn poll(&self) -> Result<Vec<(Program, Request)>> {
        self.planes.iter().for_each(Plane::forget_requests);
        let mut all = Vec::new();
        for (program, identity) in [
            (Program::Controllers, &self.plane(Side::Admin).identity),
            (Program::Controllers, &self.plane(Side::Local).identity),
            (Program::Examples, self.examples.identity()),
            (Program::Examples, &self.examples_on_admin),
            (Program::Partitions, self.partitions.identity()),
        ] {
            let requests = identity.take_requests().await?;
            all.extend(requests.into_iter().map(|request| (program, request)));
        }
        Ok(all)
    }

    async fn force_resync(&self, _: &World) -> Result<()> {
        tokio::join!(self.planes[0].force_relist(), self.planes[1].force_relist());
        Ok(())
    }

    async fn set_version(&self, version: &str) -> Result<()> {
        let [draft, file] = ["draft", "version"].map(|name| self.folder.path().join(name));
        fs::write(&draft, version)?;
        Ok(fs::rename(draft, file)?)
    }

    async fn begin(&self, fault: Fault, side: Side, rng: &mut Rng) -> Result<()> {
        self.plane(side).begin(fault, rng).await
    }

    fn go_on(&self, fault: Fault, side: Side, rng: &mut Rng) {
        self.plane(side).go_on(fault, rng);
    }

    async fn end(&self, fault: Fault, side: Side, world: &World, _: &mut Rng) -> Result<()> {
        self.plane(side).end(fault, world.kinds(side).into_iter()).await
    }

    async fn clean_up(self, _: &mut World) -> Result<()> {
        // Dropping ends the processes and removes the servers' data.
        Ok(())
    }
}

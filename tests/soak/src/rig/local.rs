//! Two processes on two control planes of the soak's own.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;
use watchkeep_testkit::{Request, Signal, http_get};

use super::{
    NAMESPACE, Pace, Rig,
    examples::Examples,
    plane::Plane,
    replica::{Binary, Replica, controllers},
};
use crate::{
    api::{Clusters, Side},
    checks::{leadership::Leadership, log::Endpoint},
    record::Record,
    schedule::Fault::{self, *},
    world::World,
};

pub struct Local {
    /// First, so that the processes go before their servers.
    crew: Mutex<Crew>,
    examples: Examples,
    planes: [Plane; 2],
    clusters: Clusters,
    /// Held while the audit logs are read, which must happen in order.
    leadership: tokio::sync::Mutex<Leadership>,
    last_write: Mutex<Option<String>>,
    binary: Binary,
    kubeconfig: PathBuf,
    folder: TempDir,
    record: Arc<Record>,
}

#[derive(Default)]
struct Crew {
    replicas: Vec<Replica>,
    /// How many there should be.
    wanted: usize,
    started: u32,
    steady: bool,
}

impl Local {
    pub async fn start(binary: Option<&Path>, record: Arc<Record>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let binary = Binary::copied(binary, folder.path())?;
        let rbac = |flag| binary.printed(&["rbac", controllers(), "--namespace", NAMESPACE, flag]);
        let (local_crds, local_roles) = (binary.printed(&["crds"])?, rbac("--leader-elect")?);
        let (admin_crds, admin_roles) =
            (binary.printed(&["crds", "multicluster-agent"])?, rbac("--admin")?);
        println!("starting two control planes");
        let (local, admin) = tokio::try_join!(
            Plane::start(&local_crds, &local_roles, false),
            Plane::start(&admin_crds, &admin_roles, true),
        )?;
        let admin_side = (admin.api()?, admin.replicas_access().kubeconfig());
        record.facts().audited_writes = Some(0);
        Ok(Self {
            crew: Mutex::default(),
            examples: Examples::install(&local, &admin).await?,
            clusters: Clusters { local: local.api()?, admin: Some(admin_side) },
            kubeconfig: local.replicas_access().kubeconfig_file()?,
            planes: [local, admin],
            leadership: Default::default(),
            last_write: Mutex::default(),
            binary,
            folder,
            record,
        })
    }

    fn plane(&self, side: Side) -> &Plane {
        &self.planes[side as usize]
    }

    fn version_file(&self) -> PathBuf {
        self.folder.path().join("version")
    }

    fn signal(&self, signal: Signal, chosen: impl Fn(&Replica) -> bool) {
        let mut crew = self.crew.lock();
        crew.replicas.iter_mut().filter(|replica| chosen(replica)).for_each(|r| r.signal(signal));
    }

    fn keep_replicas_running(&self) -> Result<()> {
        let mut crew = self.crew.lock();
        for mut replica in std::mem::take(&mut crew.replicas) {
            if replica.check(&mut self.record.facts())? {
                crew.replicas.push(replica);
            }
        }
        while crew.replicas.len() < crew.wanted {
            crew.started += 1;
            let pace = if crew.steady { Pace::Steady } else { Pace::Quick };
            let mut command = self.binary.command();
            command
                .envs(pace.variables())
                .args(["run", "--leader-elect", "--kubeconfig"])
                .args([&self.kubeconfig, Path::new("--release-version-file"), &self.version_file()])
                .args(
                    ["metrics", "health-probe", "debug"]
                        .map(|e| format!("--{e}-bind-address=127.0.0.1:0")),
                );
            let replica = Replica::spawn(format!("replica {}", crew.started), &mut command)?;
            crew.replicas.push(replica);
        }
        Ok(())
    }

    async fn audit(&self) -> Result<()> {
        let mut leadership = self.leadership.lock().await;
        // The admin side first, so that the Lease's history covers all of its writes.
        let on_admin = self.plane(Side::Admin).take_writes().await?;
        let on_local = self.plane(Side::Local).take_writes().await?;
        let is_lease = |write: &Request| write.resource == "leases";
        let (claims, writes): (Vec<_>, Vec<_>) =
            on_local.into_iter().chain(on_admin).partition(is_lease);
        claims
            .iter()
            .for_each(|claim| leadership.claim(&claim.user_agent, claim.received, claim.code));
        // The Events in the Lease's namespace are the election's.
        for write in writes.iter().filter(|write| write.namespace != NAMESPACE) {
            *self.record.facts().audited_writes.get_or_insert(0) += 1;
            leadership.write(
                &write.user_agent,
                write.received,
                format!("{write:?} ({})", write.name),
            )?;
            if write.resource != "verrazzanomanagedclusters" {
                *self.last_write.lock() = Some(format!("{write:?}"));
            }
        }
        if let Some(write) = self.examples.take_write().await? {
            *self.last_write.lock() = Some(format!("{write:?}"));
        }
        Ok(())
    }
}

impl Rig for Local {
    #[rustfmt::skip]
    const FAULTS: &[Fault] = &[
        Terminate, Kill, Freeze, Drop, Rights, Answer(429), Answer(500), Answer(503), Slow, Cut,
        Silence, Expire, Restart,
    ];
    /// Four times what the replicas take to notice a silent connection.
    const LONGEST_LAG: Duration = Duration::from_secs(20);
    const ISOLATED: bool = true;

    fn describe(fault: Fault, side: Side) -> String {
        format!("{fault}{}", if side == Side::Admin { " (admin)" } else { "" })
    }

    fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    fn replicas(&self) -> Vec<String> {
        self.crew.lock().replicas.iter().map(|replica| replica.name.clone()).collect()
    }

    async fn page(&self, replica: &str, endpoint: Endpoint, path: &str) -> Result<String> {
        let address = (self.crew.lock().replicas.iter().find(|one| one.name == replica))
            .and_then(|replica| replica.log.endpoints.get(&endpoint).copied());
        let reply =
            http_get(address.with_context(|| format!("{replica} does not listen"))?, path).await?;
        ensure!(reply.code == 200, "{replica}: {path}: {}", reply.body.trim());
        Ok(reply.body)
    }

    async fn start_replicas(&self) -> Result<()> {
        tokio::try_join!(self.planes[0].grant_all(), self.planes[1].grant_all())?;
        self.crew.lock().wanted = 2;
        self.examples.restart().await
    }

    async fn example_is_idle(&self) -> Result<()> {
        self.examples.idle().await
    }

    async fn supervise(&self) -> Result<()> {
        self.keep_replicas_running()?;
        self.audit().await
    }

    fn take_writes(&self) -> Option<String> {
        self.last_write.lock().take()
    }

    async fn force_resync(&self) {
        tokio::join!(self.planes[0].force_relist(), self.planes[1].force_relist());
    }

    async fn set_version(&self, version: &str) -> Result<()> {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, version)?;
        Ok(fs::rename(draft, self.version_file())?)
    }

    async fn steady(&self) -> Result<()> {
        self.crew.lock().steady = true;
        self.signal(Signal::Term, |_| true);
        Ok(())
    }

    async fn begin(&self, fault: Fault, side: Side, leader: &str, rng: &mut Rng) -> Result<()> {
        let signal = match fault {
            Terminate => Signal::Term,
            Freeze => Signal::Stop,
            Kill => Signal::Kill,
            _ => return self.plane(side).begin(fault, rng).await,
        };
        self.signal(signal, |replica| replica.name == leader);
        self.examples.restart().await
    }

    fn go_on(&self, fault: Fault, side: Side, rng: &mut Rng) {
        self.plane(side).go_on(fault, rng);
    }

    async fn end(&self, fault: Fault, side: Side, world: &World) -> Result<()> {
        if fault.ends_a_replica() {
            self.signal(Signal::Cont, Replica::is_frozen);
            return Ok(());
        }
        let kinds = world.kinds().into_iter().filter(|(on, _)| *on == side);
        self.plane(side).end(fault, kinds.map(|(_, kind)| kind)).await
    }

    async fn clean_up(self, _: &mut World) -> Result<()> {
        // Dropping ends the processes and removes the servers' data.
        Ok(())
    }
}

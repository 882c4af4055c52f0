//! `--partitions` on a real API server, with the rights of the manifests. The protocol's simulation is in the library.

mod caches;
mod handover;
mod keys;
mod leases;
mod scopes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use watchkeep::{Controller, Key, Manager, Next, QueueKey, Runnable, Settings};
use watchkeep_testkit::{Access, Check, Installation, Kind, ensure, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, Running, World, settings};

const NAME: &str = "shop";
const LEASE: Kind = ("coordination.k8s.io/v1", "Lease");
const COUNT: u16 = 8;
const KEYS: usize = 24;

/// So long that only an orderly handover ends within a test.
fn patient(partitions: Option<u16>) -> Settings {
    let mut settings = settings();
    (settings.leader_elect, settings.partitions) = (true, partitions);
    settings.leader_elect_lease_duration = Duration::from_secs(600);
    settings.leader_elect_renew_deadline = Duration::from_secs(500);
    settings.leader_elect_retry_period = Duration::from_millis(250);
    settings
}

fn quick() -> Settings {
    let mut settings = patient(Some(COUNT));
    settings.leader_elect_lease_duration = Duration::from_secs(8);
    settings.leader_elect_renew_deadline = Duration::from_secs(6);
    settings
}

/// Which replica has synced which key. Clones share it.
#[derive(Clone, Default)]
struct Syncs(Arc<Mutex<Noted>>);

#[derive(Default)]
struct Noted {
    running: HashMap<String, &'static str>,
    overlaps: Vec<String>,
    /// The replica that began each key's latest sync.
    latest: BTreeMap<String, &'static str>,
}

/// Notes the end of a sync, also of one that is cancelled.
struct Ongoing(Syncs, String);

impl Drop for Ongoing {
    fn drop(&mut self) {
        self.0.0.lock().running.remove(&self.1);
    }
}

impl Syncs {
    fn begin(&self, replica: &'static str, key: String) -> Ongoing {
        let mut noted = self.0.lock();
        if let Some(other) = noted.running.insert(key.clone(), replica) {
            noted.overlaps.push(format!("{key} on {other} and {replica}"));
        }
        noted.latest.insert(key.clone(), replica);
        Ongoing(self.clone(), key)
    }

    /// Finishes a controller with a sync that takes a moment. With a `period`, each key comes back after that.
    fn sync<Q: QueueKey, P>(
        &self,
        replica: &'static str,
        controller: Controller<Q, P>,
        period: Duration,
    ) -> Runnable {
        let syncs = self.clone();
        controller.workers(KEYS).sync(async move |key, _| {
            let _ongoing = syncs.begin(replica, key.to_string());
            tokio::time::sleep(Duration::from_millis(30)).await;
            Ok(Next::After(period))
        })
    }

    fn take(&self) -> BTreeMap<String, &'static str> {
        std::mem::take(&mut self.0.lock().latest)
    }

    /// Waits until this many keys have been synced since the last call.
    async fn of(&self, keys: usize) -> BTreeMap<String, &'static str> {
        eventually("the keys are synced", async || {
            let latest = self.0.lock().latest.clone();
            ensure!(latest.len() >= keys, "{latest:?}");
            Ok(())
        })
        .await;
        assert_eq!(self.0.lock().overlaps, [""; 0]);
        self.take()
    }
}

struct Rig {
    world: World,
    installation: Installation,
    syncs: Syncs,
}

impl Rig {
    /// With [`KEYS`] ConfigMaps.
    async fn new() -> Check<Self> {
        let world = World::new().await?;
        let maps = (0..KEYS).map(|n| world.manifest(CONFIG_MAP, &format!("map-{n}"), json!({})));
        world.plane.create_all(maps).await?;
        let mut in_pod = Settings::default();
        (in_pod.leader_elect, in_pod.partitions) = (true, Some(COUNT));
        let mut offline = Manager::builder(in_pod).name(NAME).build_offline()?;
        let (maps, gadgets) = (
            world.informer::<ConfigMap>(&offline),
            world.informer::<crate::support::Gadget>(&offline),
        );
        offline.add(
            Controller::named("maps")
                .reconciles(&maps)
                .owns(&gadgets)
                .sync(async |_, _| Ok(Next::Done)),
        );
        let installation =
            world.plane.install_operator(&offline.manifests(&world.namespace, "image")?).await?;
        Ok(Self { world, installation, syncs: Syncs::default() })
    }

    async fn manager(&self, access: Access, settings: Settings) -> Check<Manager> {
        Ok(Manager::builder(settings).name(NAME).config(access.config()).build().await?)
    }

    fn maps(&self, manager: &Manager) -> Controller<Key, watchkeep::Primary<ConfigMap>> {
        Controller::named("maps").reconciles(&self.world.informer::<ConfigMap>(manager))
    }

    /// A replica that syncs each of its ConfigMaps again after `period`, or only once.
    async fn replica(
        &self,
        name: &'static str,
        settings: Settings,
        period: Duration,
    ) -> Check<Running> {
        let manager = self.manager(self.installation.access(), settings).await?;
        let controller = self.syncs.sync(name, self.maps(&manager), period);
        let running = Running::with(manager, controller);
        running.ready().await;
        Ok(running)
    }
}

/// Waits until these replicas hold all partitions evenly, and returns each one's.
async fn shares(replicas: &[&Running]) -> Vec<BTreeSet<u64>> {
    eventually("the partitions are spread", async || {
        let mut shares = Vec::<BTreeSet<u64>>::new();
        for replica in replicas {
            let mut page = replica.json("/debug/partitions").await?;
            ensure_eq!(page["unserved"], json!([]));
            shares.push(serde_json::from_value(page["held"].take())?);
        }
        let (count, sizes) =
            (replicas[0].total("watchkeep_partitions") as usize, shares.iter().map(BTreeSet::len));
        ensure!(
            sizes.clone().sum::<usize>() == count && sizes.min() >= Some(count / replicas.len()),
            "{shares:?}"
        );
        ensure!(
            shares.iter().all(|share| share.len() <= count.div_ceil(replicas.len())),
            "{shares:?}"
        );
        Ok(shares)
    })
    .await
}

fn note(lease: &Value) -> Value {
    let text = lease["metadata"]["annotations"]["watchkeep/partitions"].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

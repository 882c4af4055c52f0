//! The template's operator, judged on every version that its Sites ever had.

#[path = "../../../../template/src/lib.rs"]
#[rustfmt::skip]
mod template;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::timeout};
use watchkeep::{
    Manager, Settings,
    status::{Health, health},
};
use watchkeep_testkit::{Check, DEADLINE, Fault, HttpProxy, Kind, Match, ensure};

use crate::support::{DEPLOYMENT, POOL, World};

const SITE: Kind = ("my-operator.example.com/v1", "Site");
const SITES: u64 = 25;
const ROLLOUTS_OF_EACH: u64 = 40;

/// Every version of each object of one kind, oldest first.
#[derive(Default)]
struct Versions {
    by_name: Mutex<HashMap<String, Vec<Arc<Value>>>>,
    changed: Notify,
}

impl Versions {
    async fn record(&self, world: &World, (api_version, kind): Kind<'_>) -> Check {
        let (group, version) = api_version.split_once('/').ok_or("no group")?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = Api::<DynamicObject>::namespaced_with(
            world.plane.client()?,
            &world.namespace,
            &resource,
        );
        let mut last =
            api.list(&Default::default()).await?.metadata.resource_version.unwrap_or_default();
        loop {
            let mut events = api.watch(&WatchParams::default(), &last).await?.boxed();
            while let Some(event) = events.try_next().await? {
                if let WatchEvent::Added(object) | WatchEvent::Modified(object) = event {
                    last = object.metadata.resource_version.clone().unwrap_or_default();
                    let name = object.metadata.name.clone().unwrap_or_default();
                    self.by_name.lock().entry(name).or_default().push(json!(object).into());
                    self.changed.notify_waiters();
                }
            }
        }
    }

    async fn latest(&self, name: &str, is_awaited: impl Fn(&Value) -> bool) -> Check<Arc<Value>> {
        let latest = || self.by_name.lock().get(name).and_then(|all| all.last().cloned());
        let wait = async {
            loop {
                let changed = self.changed.notified();
                match latest().filter(|object| is_awaited(object)) {
                    Some(object) => return object,
                    None => changed.await,
                }
            }
        };
        Ok(timeout(2 * DEADLINE, wait)
            .await
            .map_err(|_| format!("{name} is stuck at {:?}", latest()))?)
    }
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn runs(deployment: &Value, site: &Value) -> bool {
    let spec = &deployment["spec"];
    spec["template"]["spec"]["containers"][0]["image"] == site["spec"]["image"]
        && spec["replicas"] == site["spec"]["replicas"]
}

/// Plays the user and the Deployment's controller.
async fn roll_out(
    world: &World,
    seed: u64,
    sites: &Versions,
    deployments: &Versions,
    ended: &Notify,
) -> Check {
    let (mut random, name) = (fastrand::Rng::with_seed(seed), &format!("site-{seed}"));
    let (key, mut image) = (world.key(name).to_string(), 0);
    for rollout in 0..ROLLOUTS_OF_EACH {
        let mut site = Value::Null;
        // With few images, a second change often goes back to what was ready before.
        for _ in 0..random.u8(1..=2) {
            image = (image + random.u8(1..3)) % 3;
            let spec = json!({"spec": {"image": format!("web:{image}"), "replicas": 2}});
            site = match rollout == 0 && site.is_null() {
                true => world.create(SITE, name, spec).await?,
                false => world.patch(SITE, name, spec).await?,
            };
        }
        let generation = &site["metadata"]["generation"];
        let seen = sites.latest(name, |now| {
            now["status"]["observedGeneration"] == *generation
                && now["status"]["conditions"][0]["reason"] != "SyncFailed"
        });
        seen.await?;
        let deployment = deployments.latest(name, |now| runs(now, &site)).await?;
        if deployment["status"]["observedGeneration"] != deployment["metadata"]["generation"]
            && random.bool()
        {
            let status = json!({"observedGeneration": deployment["metadata"]["generation"], "replicas": 3, "updatedReplicas": random.u8(1..=2)});
            world.plane.patch_status(DEPLOYMENT, &key, &json!({"status": status})).await?;
        }
        world.plane.finish_rollout(&key).await?;
        sites
            .latest(name, |now| {
                now["metadata"]["generation"] == *generation && health(now) == Health::Current
            })
            .await?;
        ended.notify_one();
    }
    Ok(())
}

/// Kills the operator now and then. Each time, another of its caches is late.
async fn operate(world: &World, ended: &Notify, crashes: &mut u32) -> Check {
    let mut random = fastrand::Rng::with_seed(1);
    loop {
        let proxy = HttpProxy::start(&world.plane).await?;
        let late = ["sites", "deployments", "services"][random.usize(..3)];
        proxy.add(
            Match::path(late).watches(),
            Fault::DelayEvents(Duration::from_millis(random.u64(20..200))),
        );
        let mut settings = Settings::without_endpoints();
        (settings.kube_api_qps, settings.namespaces) = (10_000.0, vec![world.namespace.clone()]);
        let manager = Manager::builder(settings).config(world.plane.access().via(&proxy).config());
        let _operator = template::operator(manager.build().await?).spawn();
        for _ in 0..random.u8(10..50) {
            ended.notified().await;
        }
        *crashes += 1;
    }
}

#[tokio::test]
async fn in_1000_rollouts_with_late_caches_and_crashes_a_site_is_never_current_early_and_always_in_the_end()
-> Check {
    let plane = POOL.lease().await?;
    let world = World::on((*plane).clone()).await?;
    let offline = Manager::builder(Settings::default()).name(template::NAME).build_offline()?;
    world.plane.install_crds(template::operator(offline).crd_manifests()?.as_str()).await?;
    let (sites, deployments, ended, mut crashes) =
        (Versions::default(), Versions::default(), Notify::new(), 0);
    let users = async {
        // The watches must not miss a version.
        world.create(SITE, "first", json!({"spec": {"image": "web:0", "replicas": 1}})).await?;
        for (kind, versions) in [(SITE, &sites), (DEPLOYMENT, &deployments)] {
            watchkeep_testkit::eventually("the watch is open", async || {
                world.touch(kind, "first").await?;
                ensure!(!versions.by_name.lock().is_empty());
                Ok(())
            })
            .await;
        }
        try_join_all((0..SITES).map(|seed| roll_out(&world, seed, &sites, &deployments, &ended)))
            .await
            .map(drop)
    };
    tokio::select! {
        outcome = users => outcome?,
        outcome = sites.record(&world, SITE) => outcome?,
        outcome = deployments.record(&world, DEPLOYMENT) => outcome?,
        outcome = operate(&world, &ended, &mut crashes) => outcome?,
    }
    ensure!(crashes >= 10, "{crashes}");

    // Both kinds are in one etcd, so their versions tell what came first.
    let deployments = deployments.by_name.into_inner();
    let (mut current, sites) = (0, sites.by_name.into_inner());
    for (name, all) in &sites {
        for site in all.iter().filter(|site| health(site) == Health::Current) {
            let then =
                deployments[name].iter().rfind(|deployment| version(deployment) < version(site));
            let has_rolled_out = |it: &Value| {
                let status = &it["status"];
                status["observedGeneration"] == it["metadata"]["generation"]
                    && status["replicas"] == 2
                    && status["updatedReplicas"] == 2
            };
            ensure!(
                then.is_some_and(|it| runs(it, site) && has_rolled_out(it)),
                "{site} beside {then:?}"
            );
            current += 1;
        }
    }
    ensure!(current >= SITES * ROLLOUTS_OF_EACH, "{current}");
    Ok(())
}

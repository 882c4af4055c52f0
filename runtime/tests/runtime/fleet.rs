//! The `fleet` example, through a crash after each write and with each cache behind.

#[path = "../../examples/fleet.rs"]
#[expect(dead_code, reason = "its `main` would take over this process's logging and signals")]
pub mod example;

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{
    Api, CustomResourceExt,
    api::{Patch, PatchParams},
    core::{ApiResource, DynamicObject},
};
use serde_json::{Value, json};
use watchkeep::{Controller, Key, Next, Settings};
use watchkeep_testkit::{
    Check, ControlPlane, Error, Kind, SweepRun, crash_sweep, ensure, ensure_eq, eventually,
    lag_sweep,
};

use crate::support::{CONFIG_MAP, POOL, SERVICE, World, manager_on};

const FLEET: Kind = ("example.com/v1", "Fleet");

/// Waits until the fleet has this reason, and exactly these children, which a forced dry-run apply would not change.
async fn has(world: &World, name: &str, reason: &str, members: &[&str]) {
    eventually(&format!("{name} has {members:?}"), async || {
        let fleet = world.get(FLEET, name).await?;
        let ready = &fleet["status"]["conditions"][0];
        ensure!(ready["reason"] == reason && ready["observedGeneration"] == fleet["metadata"]["generation"], "{ready}");
        let port = &fleet["spec"]["port"];
        for resource in [ApiResource::erase::<ConfigMap>(&()), ApiResource::erase::<Service>(&())] {
            let mut children = world.list(("v1", &resource.kind)).await?;
            children.retain(|child| child["metadata"]["ownerReferences"][0]["name"] == name);
            ensure_eq!(Vec::from_iter(children.iter().map(|child| child["metadata"]["name"].clone())), members);
            let api = Api::<DynamicObject>::namespaced_with(world.plane.client()?, &world.namespace, &resource);
            for (child, member) in children.iter().zip(members) {
                let (field, wanted) = match &*resource.kind {
                    "Service" => ("spec", json!({"selector": {"member": member}, "ports": [{"name": "main", "port": port}]})),
                    _ => ("data", json!({"port": port.to_string()})),
                };
                let manifest = Patch::Apply(world.manifest(("v1", &resource.kind), member, json!({field: wanted})));
                let applied = api.patch(member, &PatchParams::apply("fleet").force().dry_run(), &manifest).await?;
                ensure_eq!(applied.data[field], child[field]);
            }
        }
        Ok(())
    })
    .await;
}

/// A rival for a name, drift, a deleted child, and a member that is handed over.
async fn script(world: &World) -> Check {
    let spec = |members: &[&str]| json!({"spec": {"members": members, "port": 80}});
    world.create(FLEET, "north", spec(&["a"])).await?;
    has(world, "north", "Synced", &["a"]).await;
    world.create(FLEET, "south", spec(&["a"])).await?;
    has(world, "south", "Taken", &[]).await;
    world.patch(SERVICE, "a", json!({"spec": {"selector": {"extra": "key"}}})).await?;
    world.delete(CONFIG_MAP, "a").await?;
    // Either may win the ConfigMap now, until one of them lets go.
    world.patch(FLEET, "south", spec(&[])).await?;
    has(world, "south", "Synced", &[]).await;
    has(world, "north", "Synced", &["a"]).await;
    world.patch(FLEET, "south", spec(&["a"])).await?;
    world.patch(FLEET, "north", spec(&[])).await?;
    has(world, "south", "Synced", &["a"]).await;
    has(world, "north", "Synced", &[]).await;
    Ok(())
}

async fn scenario(plane: &ControlPlane, run: &SweepRun) -> Check<usize> {
    plane.purge(FLEET).await?;
    let world = World::on(plane.clone()).await?;
    let access = plane.access().via(run.proxy(plane).await?);
    let start = || Ok(example::operator(watchkeep::Manager::new(access.client()?)).spawn());
    let _running = run.drive(start, script(&world)).await?;
    Ok(world.list(CONFIG_MAP).await?.len() + world.list(SERVICE).await?.len())
}

#[tokio::test]
async fn no_crash_and_no_lagging_cache_leaves_a_child_wrong() -> Check {
    let plane = POOL.lease().await?;
    plane.install_crds(example::Fleet::crd()).await?;
    let crashes = crash_sweep(async |run| scenario(&plane, run).await).await?;
    assert!(crashes.iter().any(|write| write.starts_with("DELETE")), "{crashes:?}");
    let held =
        lag_sweep(Duration::from_millis(300), async |run| scenario(&plane, run).await).await?;
    assert_eq!(held, ["configmaps", "fleets", "services"]);
    Ok(())
}

#[tokio::test]
async fn a_lag_sweep_names_the_cache_that_a_sync_wrongly_trusts() -> Check {
    let outcome = lag_sweep(Duration::from_secs(2), async |run| -> Check<Value> {
        let world = World::new().await?;
        world.map("a").await?;
        let access = world.plane.access().via(run.proxy(&world.plane).await?);
        let mut manager = manager_on(access, Settings::without_endpoints()).await?;
        let (maps, services) =
            (world.informer::<ConfigMap>(&manager), world.informer::<Service>(&manager));
        let (lagging, key) = (services.clone(), world.key("a"));
        // The bug: it takes the order of events in two caches for the order of the changes.
        let controller = Controller::named("c").reconciles(&maps).reads(&services);
        manager.add(controller.sync(async move |key: Key, cx| {
            if let Some(map) = maps
                .get(&key)?
                .filter(|map| map.metadata.annotations.is_some() && map.data.is_none())
            {
                cx.patch(
                    &map,
                    &json!({"data": {"found": services.get(&key)?.is_some().to_string()}}),
                )
                .await?;
            }
            Ok(Next::Done)
        }));
        let _running = manager.spawn();
        lagging.synced().await;
        world.create(SERVICE, "a", json!({"spec": {"ports": [{"port": 80}]}})).await?;
        let arrives =
            eventually("the Service is cached", async || Ok(lagging.get(&key)?.ok_or("absent")?));
        let _ = tokio::time::timeout(Duration::from_secs(1), arrives).await;
        world.touch(CONFIG_MAP, "a").await?;
        let found =
            async || Ok(world.get(CONFIG_MAP, "a").await?.get("data").ok_or("not yet")?.clone());
        Ok(eventually("the sync has looked", found).await)
    });
    assert!(matches!(outcome.await, Err(Error::Lag { resource, .. }) if resource == "services"));
    Ok(())
}

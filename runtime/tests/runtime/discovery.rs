//! Kinds that come and go: discovery, and optional informers.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::DynamicObject;
use serde_json::json;
use tracing::Level;
use watchkeep::{Controller, Key, Next};
use watchkeep_client::Client;
use watchkeep_testkit::{Check, Match, ensure, ensure_eq, eventually};

use crate::{
    logs::Logs,
    support::{
        CONFIG_MAP, GADGET, Gadget, POOL, Running, Tally, World, install, kind_of, manager_on,
        settings,
    },
};

const FAILING: &str = "watchkeep_informer_failing_watches";

#[tokio::test]
async fn discovery_is_cached_notices_a_new_crd_and_survives_a_broken_aggregated_api() -> Check {
    // A broken API would hold up the deletes of other tests' namespaces.
    let plane = POOL.lease().await?;
    let world = World::on((*plane).clone()).await?;
    let client = Client::builder(Default::default()).connect(world.access().config())?;
    let (widgets, broken) = (world.own_kind(), "broken.example.com");
    let service = json!({"namespace": world.namespace, "name": "missing"});
    let spec = json!({
        "group": broken, "version": "v1", "service": service, "insecureSkipTLSVerify": true,
        "groupPriorityMinimum": 1, "versionPriority": 1,
    });
    let (api_service, name) = (("apiregistration.k8s.io/v1", "APIService"), format!("v1.{broken}"));
    plane.create(&json!({"apiVersion": api_service.0, "kind": api_service.1, "metadata": {"name": name}, "spec": spec})).await?;
    eventually("its kinds are unknown, and not absent", async || {
        let error = client.find_kind(broken, None, "Thing").await.err().ok_or("no error")?;
        ensure!(error.to_string().contains("does not answer"), "{error}");
        Ok(())
    })
    .await;

    let find = async |group, kind| client.find_kind(group, Some("v1"), kind).await;
    assert!(find("", "Namespace").await?.ok_or("no Namespace")?.is_cluster_scoped());
    assert_eq!(find(&widgets.group, "Widget").await?, None);
    world.proxy.clear_seen();
    let policies = find("networking.k8s.io", "NetworkPolicy").await?.ok_or("no NetworkPolicy")?;
    assert!(!policies.is_cluster_scoped() && policies.resource.plural == "networkpolicies");
    assert!(world.proxy.seen(Match::any()).is_empty());
    eventually("an unchanged answer is not sent again", async || {
        client.served_kinds().await?;
        ensure!(world.proxy.seen(Match::path("/apis")).iter().any(|seen| seen.code == Some(304)));
        Ok(())
    })
    .await;

    let installed = async { install(&plane, &widgets, "Cluster").await.map(|()| Instant::now()) };
    let (installed, ()) =
        tokio::join!(installed, client.until_served(&widgets.group, None, "Widget"));
    assert!(installed?.elapsed() < Duration::from_secs(2));
    let all = client.served_kinds().await?;
    let named = |name| all.iter().filter(|kind| kind.resource.kind == name).count();
    assert_eq!((named("HorizontalPodAutoscaler"), named("TokenReview")), (1, 0));
    assert!(all.iter().any(|kind| kind.resource == widgets && kind.is_cluster_scoped()));
    plane.delete(api_service, &name).await?;
    Ok(())
}

#[tokio::test]
async fn an_optional_kind_is_missing_in_silence_and_its_crd_brings_back_every_owner() -> Check {
    let (world, logs) = (World::new().await?, Logs::capture(Level::WARN));
    let resource = world.own_kind();
    // With the default backoff, which alone would be too slow.
    let manager = manager_on(world.access(), watchkeep::Settings::without_endpoints()).await?;
    let (gadgets, maps) =
        (world.informer::<Gadget>(&manager), world.informer::<ConfigMap>(&manager));
    let (widgets, kind) = (manager.informers().dynamic(&resource).start(), resource.clone());
    let controller =
        Controller::named("c").reconciles(&gadgets).owns(&maps).owns(widgets.optional());
    let controller = controller.sync(async move |key, cx| {
        let Some(gadget) = gadgets.get(&key)? else { return Ok(Next::Done) };
        let children = cx.children_of(&gadget);
        let widget = DynamicObject::new("monitor", &kind).within(key.namespace().unwrap());
        if widgets.is_served().await? {
            children.apply_dynamic(&kind, &widget).await?;
        } else if gadget.spec.size == 0 {
            assert!(children.apply_dynamic(&kind, &widget).await.is_err());
        }
        for part in &gadget.spec.parts {
            let map = json!({"metadata": {"name": part.name}});
            children.apply(&serde_json::from_value::<ConfigMap>(map)?).await?;
        }
        children.prune(&widgets).await?;
        children.prune(&maps).await?;
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    let has = async |kind, count| {
        eventually("the children are as wanted", async || {
            ensure_eq!(world.list(kind).await?.len(), count);
            Ok(())
        })
        .await
    };
    world
        .create(GADGET, "g", json!({"spec": {"size": 1, "parts": [{"name": "a", "count": 1}]}}))
        .await?;
    has(CONFIG_MAP, 1).await;
    world.patch(GADGET, "g", json!({"spec": {"size": 0, "parts": []}})).await?;
    has(CONFIG_MAP, 0).await;
    world.patch(GADGET, "g", json!({"spec": {"size": 1}})).await?;
    assert_eq!((running.total(FAILING), logs.lines("WARN")), (0.0, vec![]));

    install(&world.plane, &resource, "Namespaced").await?;
    has(kind_of(&resource), 1).await;
    Ok(())
}

#[tokio::test]
async fn a_missing_kind_is_a_fault_if_any_controller_needs_it() -> Check {
    let world = World::new().await?;
    let (mut manager, synced) = (world.manager().await?, Tally::new());
    let widgets = manager.informers().dynamic(&world.own_kind()).start();
    manager.add(synced.sync(Controller::named("needy").reads(&widgets)));
    let running =
        Running::with(manager, synced.sync(Controller::named("c").reads(widgets.optional())));
    assert!(!widgets.is_served().await?);
    assert_eq!(running.total(FAILING), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_sync_that_waits_for_a_forbidden_kind_says_why() -> Check {
    let (world, logs) = (World::new().await?, Logs::capture(Level::WARN));
    let manager = manager_on(world.plane.identity([]).await?.access(), settings()).await?;
    let secrets = world.informer::<Secret>(&manager);
    let refusal = watchkeep::Error::from(secrets.is_served().await.unwrap_err()).to_string();
    assert!(refusal.contains("cannot list"), "{refusal}");
    let controller = Controller::named("c").at_start(Key::named("stuck")).reads(secrets.optional());
    let controller = controller.sync(async move |_, _| {
        secrets.synced().await;
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    eventually("the log names the key and the cause", async || {
        let lines = logs.lines("waiting for a cache");
        ensure!(lines.iter().any(|line| line.contains("stuck") && line.contains("cannot list")));
        Ok(())
    })
    .await;
    assert_eq!(running.total(FAILING), 1.0);
    let answer = running.json("/debug/explain/c/default/stuck").await?;
    assert!(answer["explanations"][0]["waitsFor"].to_string().contains("cannot list"), "{answer}");
    Ok(())
}

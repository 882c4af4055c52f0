//! Deletes with options, the other patches, eviction, scale and dry runs.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use watchkeep::{Controller, Next, Severity};
use watchkeep_testkit::{Check, Fault, Kind, Match};

use crate::support::{CONFIG_MAP, DEPLOYMENT, Running, Tally, World, deployment};

const POD: Kind = ("v1", "Pod");

/// On a node, so that it has a grace period.
fn pod() -> Value {
    let spec = json!({"nodeName": "node", "containers": [{"name": "main", "image": "a"}]});
    json!({"metadata": {"labels": {"app": "a"}}, "spec": spec})
}

#[tokio::test]
async fn a_delete_takes_a_propagation_policy_and_a_grace_period() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    cx.delete_with(&world.map("a").await?, DeleteParams::foreground()).await?;
    assert_eq!(
        world.get(CONFIG_MAP, "a").await?["metadata"]["finalizers"],
        json!(["foregroundDeletion"])
    );
    let pod: Pod = world.create_as("a", pod()).await?;
    cx.delete_with(&pod, DeleteParams::default().grace_period(7)).await?;
    assert_eq!(world.get(POD, "a").await?["metadata"]["deletionGracePeriodSeconds"], 7);
    Ok(())
}

#[tokio::test]
async fn patches_and_scale_change_what_they_name() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let web: Deployment = world.create_as("web", deployment(&["A", "B"])).await?;
    let remove = json!([{"op": "remove", "path": "/spec/template/spec/containers/0/env/0"}]);
    cx.json_patch(&web, &remove).await?;
    let image =
        json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "b"}]}}}});
    cx.strategic_patch(&web, &image).await?;
    cx.scale(&web, 5).await?;
    // The Scale that came back last must not be taken for the Deployment.
    let latest: Deployment = serde_json::from_value(world.get(DEPLOYMENT, "web").await?)?;
    let spec = json!(
        cx.update(&latest, |web| drop(web.labels_mut().insert("a".into(), "b".into()))).await?.spec
    );
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(
        json!([spec["replicas"], container["image"], container["env"]]),
        json!([5, "b", [{"name": "B", "value": "1"}]])
    );

    world.delete(DEPLOYMENT, "web").await?;
    world.create(DEPLOYMENT, "web", deployment(&[])).await?;
    assert!(cx.scale(&web, 2).await.unwrap_err().is_conflict());
    Ok(())
}

#[tokio::test]
async fn an_eviction_obeys_the_budget_and_the_uid() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let old: Pod = world.create_as("a", pod()).await?;
    cx.delete_with(&old, DeleteParams::default().grace_period(0)).await?;
    cx.evict(&old).await?;
    let new: Pod = world.create_as("a", pod()).await?;
    assert!(cx.evict(&old).await.unwrap_err().is_conflict());

    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    world.plane.patch_status(POD, &world.key("a").to_string(), &running).await?;
    let budget = ("policy/v1", "PodDisruptionBudget");
    world.create(budget, "all", json!({"spec": {"minAvailable": 1, "selector": {}}})).await?;
    assert_eq!(cx.evict(&new).await.unwrap_err().code(), Some(429));
    world.delete(budget, "all").await?;
    cx.dry_run().evict(&new).await?;
    assert!(world.get(POD, "a").await?["metadata"]["deletionTimestamp"].is_null());
    cx.evict(&new).await?;
    assert!(world.get(POD, "a").await?["metadata"]["deletionTimestamp"].is_string());
    Ok(())
}

#[tokio::test]
async fn a_dry_run_is_answered_and_stores_nothing() -> Check {
    let world = World::new().await?;
    let (map, (cx, running)) = (world.map("a").await?, world.context().await?);
    let (before, dry) = (world.list(CONFIG_MAP).await?, cx.dry_run());
    let data = json!({"data": {"a": "1"}});
    assert!(dry.patch(&map, &data).await?.data.is_some());
    assert!(dry.update(&map, |map| map.immutable = Some(true)).await?.immutable.is_some());
    dry.create(&world.draft::<ConfigMap>("b", json!({}))).await?;
    dry.apply_if_changed(&world.draft::<ConfigMap>("a", data)).await?;
    dry.delete(&map).await?;
    cx.delete_with(&map, DeleteParams::default().dry_run()).await?;
    dry.record(&map, Severity::Normal, "Tried", "");
    assert_eq!(
        dry.create(&world.draft::<ConfigMap>("B", json!({}))).await.unwrap_err().code(),
        Some(422)
    );
    running.stop().await?;
    assert_eq!(world.list(CONFIG_MAP).await?, before);
    assert!(world.list(("v1", "Event")).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn the_next_sync_sees_a_scale_and_an_eviction() -> Check {
    let world = World::new().await?;
    world.create(DEPLOYMENT, "a", deployment(&[])).await?;
    world.create(POD, "a", pod()).await?;
    world.proxy.add(Match::any(), Fault::DelayEvents(std::time::Duration::from_millis(200)));
    let (manager, seen) = (world.manager().await?, Tally::new());
    let (webs, pods) = (world.informer::<Deployment>(&manager), world.informer::<Pod>(&manager));
    let controller = Controller::named("c").at_start(world.key("a")).reads(&webs).reads(&pods);
    let (feed, noted) = (controller.feed(), seen.clone());
    let controller = controller.sync(async move |key, cx| {
        let (web, pod) = (webs.get(&key)?.ok_or("gone")?, pods.get(&key)?.ok_or("gone")?);
        let replicas = web.spec.as_ref().and_then(|spec| spec.replicas);
        match noted.push((replicas, pod.metadata.deletion_timestamp.is_some())) {
            1 => cx.scale(&web, 3).await?,
            2 => cx.evict(&pod).await?,
            _ => return Ok(Next::Done),
        }
        feed.add(key);
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    assert_eq!(seen.reaches(3).await, [(Some(1), false), (Some(3), false), (Some(3), true)]);
    Ok(())
}

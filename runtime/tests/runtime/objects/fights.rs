use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use tracing::Level;
use watchkeep::Next;
use watchkeep_testkit::{Check, Match, consistently, ensure, ensure_eq, eventually};

use super::{SHOP, controller, reports, warns, world};
use crate::{
    logs::Logs,
    support::{DEPLOYMENT, Running, deployment},
};

#[tokio::test]
async fn a_fight_over_a_field_is_slowed_and_named_and_its_last_edit_is_still_undone() -> Check {
    let (world, logs) = (world().await?, Logs::capture(Level::WARN));
    let mut manager = world.manager().await?;
    let deployments = world.informer::<Deployment>(&manager);
    let child: Deployment = world.draft("web", deployment(&[]));
    let controller =
        controller(&world, &mut manager).owns(&deployments).sync_object(async move |shop, cx| {
            let mut child = child.clone();
            child.spec.get_or_insert_default().replicas = Some(2);
            child.metadata.labels = Some([("mode".into(), shop.spec.mode.clone())].into());
            cx.children_of(&shop).apply(&child).await?;
            Ok(Next::Done)
        });
    let running = Running::with(manager, controller);
    world.create(SHOP, "a", json!({"spec": {"mode": "old"}})).await?;
    reports(&world, "a", "ChildNotReady", "").await;

    let api = Api::<Deployment>::namespaced(world.plane.client()?, &world.namespace);
    let edit = async move || {
        let as_rival =
            PatchParams { field_manager: Some("rival".into()), ..PatchParams::default() };
        api.patch("web", &as_rival, &Patch::Merge(json!({"spec": {"replicas": 5}}))).await
    };
    let (again, mut events) = (edit.clone(), deployments.subscribe());
    let rival = AbortOnDropHandle::new(tokio::spawn(async move {
        while futures::StreamExt::next(&mut events).await.is_some() {
            again().await.unwrap();
        }
    }));

    let event = warns(&world, "FieldFight").await;
    let message = event["message"].to_string();
    ensure!(
        ["Deployment web", "spec.replicas", "rival"].iter().all(|part| message.contains(part)),
        "{message}"
    );
    let lines = logs.lines("keeps undoing");
    ensure!(
        lines.iter().any(|line| line.contains("spec.replicas") && line.contains("rival")),
        "{lines:?}"
    );
    let labels = [("kind", "Deployment"), ("field", "spec.replicas"), ("manager", "rival")];
    ensure!(running.metrics().sum("watchkeep_fight_repairs_total", &labels) >= 1.0);
    reports(&world, "a", "ChildNotReady", "the manager rival keeps changing spec.replicas").await;
    world.proxy.clear_seen();
    consistently(Duration::from_secs(4), "there is at most one repair in 2 s", async || {
        ensure!(world.proxy.seen(Match::path("/deployments/").writes()).len() <= 2);
        Ok(())
    })
    .await;

    world.patch(SHOP, "a", json!({"spec": {"mode": "new"}})).await?;
    reports(&world, "a", "ChildNotReady", "").await;
    ensure_eq!(world.get(DEPLOYMENT, "web").await?["metadata"]["labels"]["mode"], "new");

    drop(rival);
    edit().await?;
    eventually("the last edit is undone", async || {
        ensure_eq!(world.get(DEPLOYMENT, "web").await?["spec"]["replicas"], 2);
        Ok(())
    })
    .await;
    Ok(())
}

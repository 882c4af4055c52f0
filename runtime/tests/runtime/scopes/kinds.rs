//! Scopes of served kinds.

use kube::core::ApiResource;
use serde_json::json;
use tracing::Level;
use watchkeep::{Controller, Items};
use watchkeep_testkit::{Answer, Check, Fault, Match, ensure, ensure_eq, eventually};

use super::{Life, in_states};
use crate::{
    logs::Logs,
    support::{Running, Tally, World, install, manager_on, settings},
};

#[tokio::test]
async fn a_kinds_scope_follows_its_crd_and_its_version_and_outlasts_a_failing_discovery() -> Check {
    let (world, logs) = (World::new().await?, Logs::capture(Level::WARN));
    let (widgets, mut confined) = (world.own_kind(), settings());
    confined.namespaces = vec![world.namespace.clone()];
    let mut manager = manager_on(world.access(), confined).await?;
    let (lives, synced, group) = (Tally::new(), Tally::new(), widgets.group.clone());
    let (noted, names) = (lives.clone(), synced.clone());
    let ours = Items::kinds(manager.cluster(), move |kind: &ApiResource| kind.group == group);
    manager.for_each("kinds", ours, async move |kind, scope| {
        let objects = kind.start();
        scope.add_task(Life::begin(&noted, objects.resource().version.clone()).last());
        scope.add(names.sync(Controller::named(scope.name()).reconciles(&objects)));
        Ok(())
    });
    let running = Running::start(manager);
    running.ready().await;

    // It has no namespace, so `--namespace` must not confine its informer.
    install(&world.plane, &widgets, "Cluster").await?;
    let widget =
        json!({"apiVersion": widgets.api_version, "kind": "Widget", "metadata": {"name": "w"}});
    world.plane.create(&widget).await?;
    synced.expect(&["w"]).await;

    let is_discovery = Match::path("/api").reads();
    let outage = world.proxy.add(is_discovery, Fault::Answer(Answer::status(500)));
    eventually("it asks again and says why", async || {
        ensure!(logs.lines("discovery failed").len() > 1);
        Ok(())
    })
    .await;
    outage.remove();
    ensure_eq!(lives.all(), ["+v1"]);

    let (crd, name) = (
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        format!("widgets.{}", widgets.group),
    );
    let first = world.plane.get(crd, &name).await?.ok_or("no CRD")?["spec"]["versions"][0].take();
    let mut second = first.clone();
    (second["name"], second["storage"]) = (json!("v2"), json!(false));
    world.plane.patch(crd, &name, &json!({"spec": {"versions": [first, second]}})).await?;
    lives.reaches(3).await;
    synced.expect(&["w"]).await;
    world.plane.remove_crd(&name).await?;
    ensure_eq!(lives.reaches(4).await, ["+v1", "-v1", "+v2", "-v2"]);
    in_states(&running, [0; 4]).await;
    Ok(())
}

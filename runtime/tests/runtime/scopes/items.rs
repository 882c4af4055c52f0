//! Scopes that follow objects, and what their wiring means for roles and stepped tests.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret, Service};
use serde_json::json;
use tokio::sync::Notify;
use watchkeep::{Controller, Items, Manager, Next, Settings};
use watchkeep_testkit::{Check, Match, ensure, ensure_eq, eventually};

use super::{Life, in_states};
use crate::support::{CONFIG_MAP, GADGET, Gadget, Running, Tally, World};

/// The size of each Gadget that has one.
fn sizes(world: &World, manager: &Manager) -> Items<u32> {
    let size = |gadget: &Gadget| Some(gadget.spec.size).filter(|size| *size > 0);
    Items::objects(&world.informer(manager), size)
}

#[tokio::test]
async fn a_scope_starts_with_its_object_restarts_when_its_item_changes_and_ends_with_it() -> Check {
    let world = World::new().await?;
    world.map("map").await?;
    let (mut manager, lives) = (world.manager().await?, Tally::new());
    let (noted, informers, here) = (lives.clone(), manager.informers().clone(), world.here());
    manager.for_each("gadgets", sizes(&world, &manager), async move |size, scope| {
        let maps = informers.of::<ConfigMap>().matching(here).start();
        let name = format!("{}={size}", scope.name().rsplit('/').next().ok_or("no name")?);
        let controller = Controller::named("hung").reconciles(&maps).workers(2);
        scope.add(controller.sync(async move |_, _| {
            Life::begin(&noted, name.clone()).last().await;
            Ok(Next::Done)
        }));
        Ok(())
    });
    let running = Running::start(manager);
    let resize = async |size| world.patch(GADGET, "a", json!({"spec": {"size": size}})).await;
    let workers = || {
        ["active_workers", "max_concurrent_reconciles"]
            .map(|name| running.total(&format!("controller_runtime_{name}")))
    };

    world.create(GADGET, "a", json!({"spec": {"size": 1}})).await?;
    lives.reaches(1).await;
    world.touch(GADGET, "a").await?;
    lives.stays_at(1).await;
    let reads = || world.proxy.seen(Match::path("/configmaps")).len();
    let before = reads();
    resize(2).await?;
    lives.reaches(3).await;
    ensure_eq!(reads(), before);
    world.create(GADGET, "b", json!({"spec": {"size": 1}})).await?;
    lives.reaches(4).await;
    ensure_eq!(workers(), [2.0, 4.0]);
    resize(0).await?;
    lives.reaches(5).await;
    in_states(&running, [0, 0, 1, 0]).await;
    ensure_eq!(workers(), [1.0, 2.0]);
    world.delete(GADGET, "b").await?;
    ensure_eq!(lives.reaches(6).await, ["+a=1", "-a=1", "+a=2", "+b=1", "-a=2", "-b=1"]);

    eventually("nothing is left of them", async || {
        let metrics = running.metrics();
        let theirs = |line: &&str| line.contains("hung") || line.contains("configmaps");
        ensure_eq!(metrics.text().lines().find(theirs), None::<&str>);
        ensure_eq!(world.proxy.open_watches(Match::path("/configmaps")), 0);
        ensure_eq!(running.json("/debug/queues").await?, json!([]));
        ensure_eq!(running.json("/debug/scopes").await?, json!([]));
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_scope_outlasts_an_unreadable_or_terminating_object() -> Check {
    let world = World::new().await?;
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {"size": 1}});
    world.create(GADGET, "a", held).await?;
    let (mut manager, lives) = (world.manager().await?, Tally::new());
    let noted = lives.clone();
    manager.for_each("gadgets", sizes(&world, &manager), async move |size, scope| {
        scope.add_task(Life::begin(&noted, size.to_string()).last());
        Ok(())
    });
    let _running = Running::start(manager);
    lives.reaches(1).await;
    world.patch(GADGET, "a", json!({"spec": {"size": "large"}})).await?;
    world.delete(GADGET, "a").await?;
    lives.stays_at(1).await;
    world.patch(GADGET, "a", json!({"spec": {"size": 2}})).await?;
    lives.reaches(3).await;
    world.patch(GADGET, "a", json!({"metadata": {"finalizers": null}})).await?;
    ensure_eq!(lives.reaches(4).await, ["+1", "-1", "+2", "-2"]);
    Ok(())
}

#[tokio::test]
async fn a_stop_lets_its_own_and_the_managers_syncs_finish_before_a_scope_ends() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "a", json!({"spec": {"size": 1}})).await?;
    let (mut manager, lives, go) = (world.manager().await?, Tally::new(), Arc::new(Notify::new()));
    let (noted, wait, map) =
        (lives.clone(), go.clone(), world.draft::<ConfigMap>("late", json!({})));
    manager.for_each("gadgets", sizes(&world, &manager), async move |_, scope| {
        scope.add_task(Life::begin(&noted, "task".into()).last());
        scope.add(Controller::keyed("slow").at_start(0).sync(async move |_, cx| {
            let _life = Life::begin(&noted, "sync".into());
            wait.notified().await;
            cx.create(&map).await?;
            Ok(Next::Done)
        }));
        Ok(())
    });
    let (outer, outer_go) = (Tally::new(), Arc::new(Notify::new()));
    let (noted, wait) = (outer.clone(), outer_go.clone());
    manager.add(Controller::keyed("outer").at_start(0).sync(async move |_, _| {
        noted.push(());
        wait.notified().await;
        Ok(Next::Done)
    }));
    let mut running = Running::start(manager);
    lives.reaches(2).await;
    outer.reaches(1).await;
    running.begin_to_stop();
    running.unready(&["shutting down"]).await;
    go.notify_one();
    lives.reaches(3).await;
    lives.stays_at(3).await;
    outer_go.notify_one();
    running.stop().await?;
    ensure_eq!(lives.all(), ["+task", "+sync", "-sync", "-task"]);
    world.get(CONFIG_MAP, "late").await.map(drop)
}

#[tokio::test]
async fn a_stepper_settles_the_scopes_that_the_server_calls_for() -> Check {
    let world = World::new().await?;
    world.map("map").await?;
    let mut manager = world.manager().await?;
    let (informers, here) = (manager.informers().clone(), world.here());
    manager.for_each("gadgets", sizes(&world, &manager), async move |size, scope| {
        let maps = informers.of::<ConfigMap>().matching(here).start();
        let controller = Controller::named(&format!("size-{size}")).reconciles(&maps);
        scope.add(controller.sync(async |_, _| Ok(Next::Done)));
        Ok(())
    });
    let mut stepper = manager.stepped().await?;
    let mut settle = async || -> Check<Vec<String>> {
        Ok(stepper.settle().await?.into_iter().map(|step| step.controller).collect())
    };
    ensure!(settle().await?.is_empty());
    world.create(GADGET, "a", json!({"spec": {"size": 1}})).await?;
    ensure_eq!(settle().await?, ["size-1"]);
    world.patch(GADGET, "a", json!({"spec": {"size": 2}})).await?;
    ensure_eq!(settle().await?, ["size-2"]);
    world.delete(GADGET, "a").await?;
    world.touch(CONFIG_MAP, "map").await?;
    ensure!(settle().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn roles_cover_what_scopes_wire_in_this_cluster_and_nothing_in_others() -> Check {
    let mut manager = Manager::builder(Settings::default()).build_offline()?;
    let hub = manager.informers().clone();
    manager.for_each("clusters", Items::cluster_api(&hub), async move |cluster, scope| {
        let (gadgets, there) = (hub.of::<Gadget>().start(), cluster.informers());
        let (nodes, pods) = (there.of::<Node>().start(), there.of::<Pod>().start());
        let controller = Controller::named("c").reconciles(&gadgets).owns(&pods).reads(&nodes);
        scope.add(controller.sync(async |_, _| Ok(Next::Done)));
        Ok(())
    });
    let (hub, names) = (manager.informers().clone(), manager.informer::<Secret>());
    let items = Items::objects(&names, |_| Some(())).example(|| ());
    manager.for_each("secrets", items, async move |(), scope| {
        let (maps, services) = (hub.of::<ConfigMap>().start(), hub.of::<Service>().start());
        let controller = Controller::named("c").reconciles(&maps).owns(&services);
        scope.add(controller.sync(async |_, _| Ok(Next::Done)));
        Ok(())
    });
    let rules = manager.roles("home")?.into_iter().flat_map(|role| role.rules);
    let lines = rules.map(|rule| {
        format!("{}: {}", rule.resources.unwrap_or_default().join(" "), rule.verbs.join(" "))
    });
    let expected = [
        "configmaps/finalizers: update",
        "configmaps: get list watch",
        "events: create patch",
        "gadgets/finalizers: update",
        "gadgets: get list watch",
        "secrets: list watch",
        "services: get list watch create patch delete",
    ];
    ensure_eq!(Vec::from_iter(BTreeSet::from_iter(lines)), expected);

    let waiting = Items::cluster_api(manager.informers());
    manager.for_each("waiting", waiting, async |cluster, _| {
        cluster.informers().of::<Node>().start().synced().await;
        Ok(())
    });
    let error = manager.roles("home").err().ok_or("it has roles")?.to_string();
    ensure!(error.contains("\"waiting\" fails for an example: it waits"), "{error}");
    Ok(())
}

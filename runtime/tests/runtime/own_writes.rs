//! A key waits for the caches to show what its last sync wrote.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use serde_json::json;
use watchkeep::{Controller, Cx, Key, Next, Query, Result, Settings};
use watchkeep_testkit::{Answer, Check, Fault, Match, ensure_eq, eventually};

use crate::support::{
    CONFIG_MAP, GADGET, Gadget, GadgetSpec, Running, Tally, World, manager_on, settings,
};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const AT_ONCE: Next = Next::After(Duration::from_millis(1));

/// Each ConfigMap gets a Gadget with a generated name if the cache has none, and is then synced again.
/// The tally has, for each sync, whether it saw a Gadget, and when.
async fn parent(world: &World, settings: Settings) -> Check<(Running, Tally<(bool, Instant)>)> {
    let (manager, syncs) = (manager_on(world.access(), settings).await?, Tally::new());
    let (maps, gadgets) =
        (world.informer::<ConfigMap>(&manager), world.informer::<Gadget>(&manager));
    let noted = syncs.clone();
    let controller =
        Controller::named("c").reconciles(&maps).owns(&gadgets).sync(async move |key, cx| {
            let has_child = !gadgets.list().complete()?.is_empty();
            noted.push((has_child, Instant::now()));
            let Some(owner) = maps.get(&key)?.filter(|_| !has_child) else { return Ok(Next::Done) };
            let mut child = Gadget::new("", GadgetSpec::default());
            child.metadata.name = None;
            child.metadata.generate_name = Some("child-".into());
            child.metadata.namespace = owner.metadata.namespace.clone();
            child.metadata.owner_references = Some(Vec::from_iter(owner.controller_owner_ref(&())));
            cx.create(&child).await?;
            Ok(AT_ONCE)
        });
    let running = Running::with(manager, controller);
    running.ready().await;
    Ok((running, syncs))
}

#[tokio::test]
async fn with_lagging_events_a_generated_child_is_created_once() -> Check {
    let world = World::new().await?;
    world.proxy.add(Match::path("/gadgets"), Fault::DelayEvents(Duration::from_secs(1)));
    let (_running, syncs) = parent(&world, settings()).await?;
    world.map("owner").await?;
    assert!(syncs.reaches(2).await[1].0);
    assert_eq!(world.list(GADGET).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn if_the_event_never_comes_the_cache_catches_up_and_a_generated_child_is_created_once()
-> Check {
    let watches = || Match::path("/gadgets").watches();
    let stuck = || (watches().times(1), Fault::Stall(0));
    let lost_reply = (Match::any().method("POST"), Fault::AnswerAfter(Answer::status(503)));
    for (faults, errors) in [
        (vec![stuck()], 0.0),
        (vec![(watches(), Fault::HoldEvents)], 0.0),
        (vec![stuck(), lost_reply], 1.0),
    ] {
        let world = World::new().await?.plain();
        faults.into_iter().for_each(|(requests, fault)| drop(world.proxy.add(requests, fault)));
        let (running, syncs) = parent(&world, settings()).await?;
        world.map("owner").await?;
        assert!(syncs.reaches(2).await[1].0);
        assert_eq!(world.list(GADGET).await?.len(), 1);
        assert_eq!(running.total("controller_runtime_reconcile_errors_total"), errors);
    }
    Ok(())
}

#[tokio::test]
async fn a_create_that_is_performed_but_answered_with_503_is_not_sent_again() -> Check {
    let world = World::new().await?;
    world.proxy.add(Match::any().method("POST"), Fault::AnswerAfter(Answer::status(503)));
    world.proxy.add(Match::path("/gadgets"), Fault::DelayEvents(Duration::from_millis(300)));
    let (running, syncs) = parent(&world, settings()).await?;
    world.map("owner").await?;
    assert!(syncs.reaches(2).await[1].0);
    assert_eq!((world.writes(), world.list(GADGET).await?.len()), (1, 1));
    assert_eq!(running.total("controller_runtime_reconcile_errors_total"), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_create_that_is_cut_off_by_the_sync_timeout_gets_time_to_show_up() -> Check {
    let world = World::new().await?;
    world.proxy.add(Match::any().method("POST"), Fault::Hang);
    let mut settings = settings();
    settings.sync_timeout = Duration::from_millis(100);
    let (_running, syncs) = parent(&world, settings).await?;
    world.map("owner").await?;
    let syncs = syncs.reaches(2).await;
    assert!(syncs[1].1 - syncs[0].1 >= LONGEST_WAIT);
    Ok(())
}

/// Whether the key is held after its sync has done `write` to the Gadget `a`, while no event arrives.
/// The Gadgets' informer watches `query`. One worker must meanwhile be free to serve another key.
async fn is_held_after<F: Future<Output = Result<()>> + Send + 'static>(
    world: &World,
    query: Query,
    write: fn(Cx, Gadget) -> F,
) -> Check<bool> {
    let (manager, synced, key) = (world.manager().await?, Tally::new(), world.key("a"));
    let hold = world.proxy.add(Match::any(), Fault::HoldEvents);
    let gadgets = manager.informers().of::<Gadget>().matching(query).start();
    let (controller, noted) = (Controller::keyed("c").reads(&gadgets), synced.clone());
    let feed = controller.feed();
    let controller = controller.at_start("writer").sync(async move |name, cx| {
        if noted.push(name) == 1 {
            write(cx.clone(), cx.get(&key).await?.ok_or("absent")?).await?;
            feed.add("writer");
            feed.add("other");
        } else if name == "other" {
            // A key that is not held has lined up by now, ahead of this one.
            feed.add("last");
        }
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    let held = synced.reaches(3).await[2] == "last";
    hold.remove();
    synced.reaches(4).await;
    assert_eq!(running.total("workqueue_retries_total"), 0.0);
    Ok(held)
}

async fn grow(cx: Cx, gadget: Gadget) -> Result<()> {
    Ok(cx.update(&gadget, |gadget| gadget.spec.size += 1).await.map(drop)?)
}

#[tokio::test]
async fn the_wait_holds_no_worker_and_is_only_for_informers_that_will_see_the_write() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "a", json!({"metadata": {"labels": {"in": "yes"}}, "spec": {}})).await?;
    let labelled = |selector: &str| world.here().labels(selector.parse().unwrap());
    assert!(is_held_after(&world, labelled("in=yes"), grow).await?);
    assert!(!is_held_after(&world, labelled("in=no"), grow).await?);
    assert!(!is_held_after(&world, world.here().name("b"), grow).await?);
    assert!(!is_held_after(&world, Query::all().namespace("default"), grow).await?);

    let nothing =
        |cx: Cx, gadget| async move { Ok(cx.patch(&gadget, &json!({})).await.map(drop)?) };
    assert!(!is_held_after(&world, world.here(), nothing).await?);
    let leave = |cx: Cx, gadget| async move {
        Ok(cx.patch(&gadget, &json!({"metadata": {"labels": null}})).await.map(drop)?)
    };
    assert!(is_held_after(&world, labelled("in=yes"), leave).await?);
    Ok(())
}

#[tokio::test]
async fn a_delete_and_the_removal_of_the_last_finalizer_are_waited_for() -> Check {
    let world = World::new().await?;
    let delete = |cx: Cx, gadget| async move { Ok(cx.delete(&gadget).await?) };
    world.create(GADGET, "a", json!({"spec": {}})).await?;
    assert!(is_held_after(&world, world.here(), delete).await?);

    world.create(GADGET, "a", json!({"metadata": {"finalizers": ["x.io/y"]}, "spec": {}})).await?;
    assert!(is_held_after(&world, world.here(), delete).await?);
    let release = |cx: Cx, gadget| async move { Ok(cx.remove_finalizer(&gadget, "x.io/y").await?) };
    assert!(is_held_after(&world, world.here(), release).await?);
    assert!(world.list(GADGET).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn the_wait_ends_as_soon_as_the_cache_has_the_write() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let logs = crate::logs::Logs::capture(tracing::Level::DEBUG);
    let manager = world.manager().await?;
    let maps = world.informer::<ConfigMap>(&manager);
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key: Key, cx| {
        let Some(map) = maps.get(&key)? else { return Ok(Next::Done) };
        match map.data.as_ref().map_or(0, |data| data.len()) {
            5 => cx.delete(&map).await?,
            n => drop(cx.patch(&map, &json!({"data": {n.to_string(): ""}})).await?),
        }
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    eventually("all steps are done", async || {
        ensure_eq!(running.total("controller_runtime_reconcile_total"), 7.0);
        Ok(())
    })
    .await;
    assert_eq!((world.writes(), world.list(CONFIG_MAP).await?.len()), (6, 0));
    assert_eq!(logs.lines("the caches have not seen"), [""; 0]);
    Ok(())
}

//! Real changes against the backlog of the first list.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::sleep;
use watchkeep::{Controller, Key, Next};
use watchkeep_testkit::{Check, ensure, eventually};

use crate::support::{CONFIG_MAP, Running, Tally, World, manager_on, offline, settings};

const SYNC_TIME: Duration = Duration::from_millis(20);

async fn fill(world: &World, count: usize) -> Check {
    let maps = (0..count).map(|n| world.manifest(CONFIG_MAP, &format!("old-{n:05}"), json!({})));
    Ok(world.plane.create_all(maps).await?)
}

#[tokio::test]
async fn an_edit_overtakes_a_backlog_of_ten_thousand() -> Check {
    let world = World::new().await?;
    fill(&world, 10_000).await?;
    let manager = manager_on(world.plane.access(), settings()).await?;
    let (maps, synced) = (world.informer::<ConfigMap>(&manager), Tally::new());
    let noted = synced.clone();
    let controller =
        Controller::named("c").reconciles(&maps).workers(8).sync(async move |key, _| {
            noted.push(key);
            sleep(SYNC_TIME).await;
            Ok(Next::Done)
        });
    let running = Running::with(manager, controller);
    synced.reaches(1).await;

    // Counted in syncs from the moment the edit arrives, so that a slow machine changes nothing.
    let (arrival, progress) = (Tally::new(), synced.clone());
    let noted = arrival.clone();
    let _arrivals = maps.on_event(move |event| {
        if event.is_change() {
            noted.push(progress.len());
        }
    });
    world.touch(CONFIG_MAP, "old-09999").await?;
    let arrived = arrival.reaches(1).await[0];
    let next_two = &synced.reaches(arrived + 2).await[arrived..arrived + 2];
    assert!(next_two.contains(&world.key("old-09999")), "{next_two:?}");
    assert!(running.metrics().sum("workqueue_depth", &[("priority", "-100")]) > 0.0);
    Ok(())
}

#[tokio::test]
async fn under_a_flood_of_changes_the_first_list_gets_every_tenth_sync() -> Check {
    let world = World::new().await?;
    fill(&world, 100).await?;
    let maps = world.informer::<ConfigMap>(&world.manager().await?);
    eventually("the cache is filled", async || {
        ensure!(maps.has_synced());
        Ok(())
    })
    .await;

    tokio::time::pause();
    let (mut controller, synced) =
        (Controller::named("c").reconciles(&maps).workers(8), Tally::new());
    for n in 0..100 {
        controller = controller.at_start(Key::named(&format!("busy-{n}")));
    }
    let (feed, noted) = (controller.feed(), synced.clone());
    let controller = controller.sync(async move |key, _| {
        let is_old = key.namespace().is_some();
        noted.push(is_old);
        if !is_old {
            feed.add(key);
        }
        sleep(SYNC_TIME).await;
        Ok(Next::Done)
    });
    let _running = Running::with(offline(settings()).await, controller);
    let synced = synced.reaches(1100).await;
    let turns = (1..=1100).filter(|turn| synced[turn - 1]);
    assert_eq!(Vec::from_iter(turns), Vec::from_iter((1..=100).map(|n| n * 10)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_key_fed_as_a_change_overtakes_one_fed_as_a_resync() {
    let controller = Controller::keyed("c").at_start("first");
    let (feed, synced) = (controller.feed(), Tally::new());
    let noted = synced.clone();
    let controller = controller.sync(async move |key, _| {
        if noted.push(key) == 1 {
            feed.resync("resync");
            feed.add("change");
        }
        Ok(Next::Done)
    });
    let _running = Running::with(offline(settings()).await, controller);
    assert_eq!(synced.reaches(3).await, ["first", "change", "resync"]);
}

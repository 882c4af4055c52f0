//! Which keys a replica syncs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use watchkeep::{Controller, Key, Next};
use watchkeep_testkit::{Check, ensure, ensure_eq, eventually};

use super::{COUNT, KEYS, Rig, patient, shares};
use crate::support::{CONFIG_MAP, GADGET, Gadget, Running, Tally, child_of};

#[tokio::test]
async fn the_new_holder_syncs_each_of_a_partitions_keys_in_the_slow_lane() -> Check {
    let rig = Rig::new().await?;
    let (world, go) = (&rig.world, CancellationToken::new());
    let (parent, _) = tokio::try_join!(world.map("deleted-with-a-child"), world.map("deleted"))?;
    world.create(GADGET, "child", child_of(&parent)).await?;
    // The old holder is stuck in its first sync, so it never gets to the deleted objects.
    let mut hasty = patient(Some(1));
    hasty.graceful_shutdown_timeout = Duration::ZERO;
    let (manager, is_stuck) = (rig.manager(rig.installation.access(), hasty).await?, Tally::new());
    let noted = is_stuck.clone();
    let controller = rig.maps(&manager).sync(async move |_, _| {
        noted.push(());
        std::future::pending().await
    });
    let old = Running::with(manager, controller);
    is_stuck.reaches(1).await;
    world.delete(CONFIG_MAP, "deleted-with-a-child").await?;

    let manager = rig.manager(rig.installation.access(), patient(Some(1))).await?;
    let (synced, maps) = (Tally::new(), world.informer::<ConfigMap>(&manager));
    let (noted, told) = (synced.clone(), go.clone());
    let controller = (rig.maps(&manager).owns(&world.informer::<Gadget>(&manager)))
        .triggered_by(stream::iter([Key::named("streamed")]).chain(stream::pending()))
        .every(Duration::from_secs(3600), Key::named("timed"))
        .at_start(Key::named("start"))
        .sync(async move |key, _| {
            noted.push(key.name().to_owned());
            told.cancelled().await;
            Ok(Next::Done)
        });
    let new = Running::with(manager, controller);
    new.ready().await;
    world.delete(CONFIG_MAP, "deleted").await?;
    eventually("the new replica has seen the delete", async || {
        ensure!(maps.get(&world.key("deleted"))?.is_none());
        Ok(())
    })
    .await;
    ensure_eq!(synced.len(), 0);

    old.stop().await?;
    eventually("every key waits in the slow lane", async || {
        let page = new.json("/debug/queues").await?;
        let keys = page[0]["keys"].as_array().ok_or("no keys")?;
        ensure!(
            keys.len() == KEYS + 5
                && keys
                    .iter()
                    .all(|key| key["slowLane"] == true && key["triggers"] == json!(["handover"])),
            "{page}"
        );
        Ok(())
    })
    .await;
    go.cancel();
    let others =
        synced.reaches(KEYS + 5).await.into_iter().filter(|name| !name.starts_with("map-"));
    ensure_eq!(
        Vec::from_iter(BTreeSet::from_iter(others)),
        ["deleted", "deleted-with-a-child", "start", "streamed", "timed"]
    );
    Ok(())
}

#[tokio::test]
async fn leader_tasks_and_controllers_that_are_not_split_run_on_exactly_one_replica() -> Check {
    let (rig, tasks) = (Rig::new().await?, Tally::new());
    let mut replicas = BTreeMap::new();
    for name in ["a", "b", "c"] {
        let mut manager = rig.manager(rig.installation.access(), patient(Some(COUNT))).await?;
        let numbers = (0..10).fold(Controller::keyed("numbers"), Controller::at_start);
        manager.add(rig.syncs.sync(name, numbers, Duration::from_millis(10)));
        manager.add(rig.syncs.sync(
            name,
            rig.maps(&manager).leader_only(),
            Duration::from_millis(10),
        ));
        let noted = tasks.clone();
        manager.add_leader_task("census", async move |_| {
            noted.push(name);
            Ok(())
        });
        replicas.insert(name, Running::start(manager));
    }
    for term in 1..=2 {
        shares(&Vec::from_iter(replicas.values())).await;
        let leader = tasks.reaches(term).await[term - 1];
        rig.syncs.take();
        ensure!(rig.syncs.of(KEYS + 10).await.values().all(|replica| *replica == leader));
        ensure_eq!(tasks.len(), term);
        replicas.remove(leader).ok_or("it led twice")?.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn keys_of_one_namespace_or_one_group_stay_together() -> Check {
    let rig = Rig::new().await?;
    let mut replicas = Vec::new();
    for name in ["a", "b", "c"] {
        let mut manager = rig.manager(rig.installation.access(), patient(Some(COUNT))).await?;
        let keys = (0..60).map(|n| Key::new(&format!("group-{}", n % 12), &n.to_string()));
        let by_namespace =
            keys.fold(Controller::named("keys").partition_by_namespace(), Controller::at_start);
        let by_function =
            Controller::keyed("numbers").partition_by(|n: &u32| format!("group-{}", n % 12));
        manager.add(rig.syncs.sync(name, by_namespace, Duration::from_millis(10)));
        manager.add(rig.syncs.sync(
            name,
            (0..60).fold(by_function, Controller::at_start),
            Duration::from_millis(10),
        ));
        replicas.push(Running::start(manager));
    }
    shares(&Vec::from_iter(&replicas)).await;
    rig.syncs.take();
    let mut groups = BTreeMap::<u32, BTreeSet<_>>::new();
    for (key, replica) in rig.syncs.of(120).await {
        groups.entry(Key::from(&*key).name().parse::<u32>()? % 12).or_default().insert(replica);
    }
    ensure!(groups.values().all(|replicas| replicas.len() == 1), "{groups:?}");
    ensure!(BTreeSet::from_iter(groups.values()).len() > 1, "{groups:?}");
    Ok(())
}

#[tokio::test]
async fn a_sync_that_feeds_another_replicas_key_is_counted() -> Check {
    let rig = Rig::new().await?;
    let other = rig.replica("other", patient(Some(COUNT)), Duration::ZERO).await?;
    shares(&[&other]).await;
    let manager = rig.manager(rig.installation.access(), patient(Some(COUNT))).await?;
    let controller = rig.maps(&manager);
    let feed = controller.feed();
    let feeding = Running::with(
        manager,
        controller.sync(async move |key, _| {
            (0..20)
                .filter(|_| key.namespace().is_some())
                .for_each(|n| feed.add(Key::named(&n.to_string())));
            Ok(Next::Done)
        }),
    );
    eventually("it is counted", async || {
        ensure!(feeding.total("watchkeep_misdirected_keys_total") > 0.0);
        Ok(())
    })
    .await;
    Ok(())
}

//! Streams, timers, signals and predicates.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::PartialObjectMeta;
use serde_json::json;
use tokio::time::{Instant, sleep};
use watchkeep::{Controller, Cx, Key, Next, Result, Syncer, Versions, predicate};
use watchkeep_testkit::{Check, Fault, Match};

use crate::support::{CONFIG_MAP, GADGET, Gadget, Running, Tally, World, offline, settings};

const SECOND: Duration = Duration::from_secs(1);

/// Notes the version that each sync sees, and then takes a second.
struct Reader(Versions, Tally<Option<String>>);

impl Syncer<&'static str> for Reader {
    async fn sync(&self, _: &'static str, _: Cx) -> Result<Next> {
        self.1.push(self.0.get("operator"));
        sleep(SECOND).await;
        Ok(Next::Done)
    }
}

#[tokio::test(start_paused = true)]
async fn a_signal_before_the_start_or_during_a_sync_is_followed_by_a_sync_that_sees_it() {
    let (versions, seen) = (Versions::new(), Tally::new());
    let controller =
        Controller::keyed("c").workers(4).triggered_by(versions.changes().map(|()| "key"));
    versions.set("operator", "1");
    let reader = Reader(versions.clone(), seen.clone());
    let _running = Running::with(offline(settings()).await, controller.sync_with(reader));
    sleep(SECOND / 2).await;
    (2..=1000).for_each(|version| versions.set("operator", &version.to_string()));
    sleep(10 * SECOND).await;
    assert_eq!(seen.all(), [Some("1".into()), Some("1000".into())]);
}

#[tokio::test(start_paused = true)]
async fn timers_and_streams_feed_the_queue() {
    let (synced, start) = (Tally::new(), Instant::now());
    let noted = synced.clone();
    let late = stream::once(sleep(3 * SECOND)).map(|()| "stream");
    let controller = Controller::keyed("c")
        .every(2 * SECOND, "timer")
        .every(Duration::ZERO, "never")
        .triggered_by(late);
    let controller = controller.sync(async move |key, _| {
        noted.push((start.elapsed().as_secs(), key));
        Ok(Next::Done)
    });
    let _running = Running::with(offline(settings()).await, controller);
    sleep(7 * SECOND).await;
    assert_eq!(synced.all(), [(2, "timer"), (3, "stream"), (4, "timer"), (6, "timer")]);
}

#[tokio::test]
async fn a_stream_that_never_pauses_holds_up_neither_the_start_nor_the_stop() -> Check {
    let synced = Tally::new();
    let controller = Controller::named("c").triggered_by(stream::repeat(Key::named("a")));
    let running = Running::with(offline(settings()).await, synced.sync(controller));
    synced.reaches(3).await;
    running.stop().await
}

#[tokio::test]
async fn triggers_pending_at_the_start_make_one_sync() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let first_list = world.proxy.add(Match::any(), Fault::Hang);
    let manager = world.manager().await?;
    let (versions, synced, key) = (Versions::new(), Tally::new(), world.key("a"));
    let controller = Controller::named("c")
        .reconciles(&world.informer::<ConfigMap>(&manager))
        .workers(4)
        .at_start(key.clone())
        .triggered_by(stream::iter(vec![key.clone(); 1000]))
        .triggered_by(versions.changes().map(move |()| key.clone()));
    controller.feed().add(world.key("a"));
    let running = Running::with(manager, synced.sync(controller));
    running.unready(&["c: configmaps", "waiting for the first list"]).await;
    versions.set("operator", "2");
    synced.stays_at(0).await;

    first_list.remove();
    synced.reaches(1).await;
    synced.stays_at(1).await;
    Ok(())
}

#[tokio::test]
async fn predicates_filter_updates_and_nothing_else() -> Check {
    let world = World::new().await?;
    let mut manager = world.manager().await?;
    let gadgets = world.informer::<Gadget>(&manager);
    let tallies = [
        ("generation", gadgets.when(predicate::generation_changed)),
        ("labels", gadgets.when(predicate::labels_changed)),
        ("annotations", gadgets.when(predicate::annotations_changed)),
        ("custom", gadgets.when(|old, new| new.spec.size < old.spec.size)),
        ("either", gadgets.when(predicate::labels_changed).when(predicate::annotations_changed)),
    ]
    .map(|(name, source)| {
        let synced = Tally::new();
        manager.add(synced.sync(Controller::named(name).reconciles(source)));
        synced
    });
    let _running = Running::start(manager);
    let all = ["annotated", "deleted", "grown", "labelled", "shrunk"];
    for name in all {
        world.create(GADGET, name, json!({"spec": {"size": 5}})).await?;
    }
    for synced in &tallies {
        synced.expect(&all).await;
    }

    world.touch(GADGET, "annotated").await?;
    world.patch(GADGET, "grown", json!({"spec": {"size": 6}})).await?;
    world.patch(GADGET, "labelled", json!({"metadata": {"labels": {"a": "b"}}})).await?;
    world.patch(GADGET, "shrunk", json!({"spec": {"size": 4}})).await?;
    world.delete(GADGET, "deleted").await?;
    let [generation, labels, annotations, custom, either] = tallies;
    generation.expect(&["deleted", "grown", "shrunk"]).await;
    labels.expect(&["deleted", "labelled"]).await;
    annotations.expect(&["annotated", "deleted"]).await;
    custom.expect(&["deleted", "shrunk"]).await;
    either.expect(&["annotated", "deleted", "labelled"]).await;
    Ok(())
}

#[tokio::test]
async fn a_mapper_finds_keys_by_the_old_and_the_new_object_in_an_index() -> Check {
    let world = World::new().await?;
    for size in 1..=3 {
        world.create(GADGET, &format!("size-{size}"), json!({"spec": {"size": size}})).await?;
    }
    let sized = |size| json!({"metadata": {"labels": {"size": size}}});
    world.create(CONFIG_MAP, "a", sized("1")).await?;
    let (manager, synced) = (world.manager().await?, Tally::new());
    let by_size = world.informer::<Gadget>(&manager).index(|gadget| [gadget.spec.size.to_string()]);
    let maps = world.informer::<PartialObjectMeta<ConfigMap>>(&manager);
    let controller = Controller::named("c").reads(&world.informer::<Gadget>(&manager));
    let controller = controller.watches(&maps, move |event| {
        let sizes = event.metadata().filter_map(|meta| meta.labels.as_ref()?.get("size"));
        Vec::from_iter(sizes.flat_map(|size| by_size.keys(size)))
    });
    let _running = Running::with(manager, synced.sync(controller));
    synced.expect(&["size-1"]).await;
    world.patch(CONFIG_MAP, "a", sized("3")).await?;
    synced.expect(&["size-1", "size-3"]).await;
    Ok(())
}

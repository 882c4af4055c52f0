//! Tracked reads, undeclared reads, and what a sync's triggers were.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::PartialObjectMeta;
use serde_json::json;
use watchkeep::{Controller, Key, Next, Query, Stepper};
use watchkeep_testkit::{Check, Kind, ensure_eq, eventually};

use crate::{
    logs::Logs,
    support::{CONFIG_MAP, GADGET, Gadget, Running, Tally, World},
};

const SECRET: Kind = ("v1", "Secret");

async fn synced(stepper: &mut Stepper) -> Check<Vec<String>> {
    Ok(stepper.settle().await?.iter().map(|step| Key::from(&*step.key).name().into()).collect())
}

#[tokio::test]
async fn a_key_follows_just_what_its_latest_sync_has_tracked() -> Check {
    let world = World::new().await?;
    let mut manager = world.manager().await?;
    let gadgets = world.informer::<Gadget>(&manager);
    let secrets = world.informer::<PartialObjectMeta<Secret>>(&manager);
    let controller = Controller::named("c").reconciles(&gadgets).reads(&secrets);
    manager.add(controller.sync(async move |key, cx| {
        for part in gadgets.get(&key)?.iter().flat_map(|gadget| &gadget.spec.parts) {
            cx.track(&secrets, &key.sibling(&part.name))?;
        }
        Ok(Next::Done)
    }));
    let needs = |name| json!({"spec": {"parts": [{"name": name, "count": 1}]}});
    world.create(GADGET, "a", needs("first")).await?;
    world.create(GADGET, "b", needs("second")).await?;
    let stepper = &mut manager.stepped().await?;
    stepper.settle().await?;

    world.create(SECRET, "first", json!({})).await?;
    assert_eq!(synced(stepper).await?, ["a"]);
    world.patch(SECRET, "first", json!({"stringData": {"key": "new"}})).await?;
    assert_eq!(synced(stepper).await?, ["a"]);
    world.delete(SECRET, "first").await?;
    assert_eq!(synced(stepper).await?, ["a"]);

    world.patch(GADGET, "a", needs("second")).await?;
    world.delete(GADGET, "b").await?;
    stepper.settle().await?;
    world.create(SECRET, "first", json!({})).await?;
    assert!(synced(stepper).await?.is_empty());
    world.create(SECRET, "second", json!({})).await?;
    assert_eq!(synced(stepper).await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_change_between_the_read_and_the_end_of_the_sync_is_not_lost() -> Check {
    let world = World::new().await?;
    let (manager, seen) = (world.manager().await?, Tally::new());
    let namespaces =
        manager.informers().of::<Namespace>().matching(Query::all().name(&world.namespace)).start();
    // The namespace in the key does not count, as the kind is cluster-scoped.
    let (noted, plane, key) = (seen.clone(), world.plane.clone(), world.key(&world.namespace));
    let controller =
        Controller::keyed("c").at_start(0).reads(&namespaces).sync(async move |_, cx| {
            let is_marked = |read: Option<std::sync::Arc<Namespace>>| {
                read.unwrap().metadata.annotations.is_some()
            };
            if noted.push(is_marked(cx.track(&namespaces, &key)?)) == 1 {
                let mark = json!({"metadata": {"annotations": {"a": "b"}}});
                plane.patch(("v1", "Namespace"), key.name(), &mark).await?;
                while !is_marked(namespaces.get(&key)?) {
                    tokio::task::yield_now().await;
                }
            }
            Ok(Next::Done)
        });
    let _running = Running::with(manager, controller);
    assert_eq!(seen.reaches(2).await, [false, true]);
    Ok(())
}

#[tokio::test]
async fn an_informer_that_no_key_tracks_any_more_is_let_go() -> Check {
    let world = World::new().await?;
    let mut manager = world.manager().await?;
    let (informers, here, syncs) = (manager.informers().clone(), world.here(), Tally::new());
    let factory = informers.clone();
    manager.add(Controller::keyed("c").sync(async move |_: u8, cx| {
        if syncs.push(()) == 1 {
            let _ = cx
                .track(&factory.of::<ConfigMap>().matching(here.clone()).start(), &Key::named("a"));
        }
        Ok(Next::Done)
    }));
    let mut stepper = manager.stepped().await?;
    for running in [1, 0] {
        stepper.sync("c", 0u8).await?;
        assert_eq!(watchkeep_informer::untyped::Factory::of(&informers).all().len(), running);
    }
    Ok(())
}

#[tokio::test]
async fn reads_of_informers_and_indexes_that_were_not_declared_are_reported() -> Check {
    let logs = Logs::capture(tracing::Level::WARN);
    let world = World::new().await?;
    let (manager, syncs) = (world.manager().await?, Tally::new());
    let (maps, gadgets) =
        (world.informer::<ConfigMap>(&manager), world.informer::<Gadget>(&manager));
    let (by_size, noted) = (gadgets.index(|gadget| [gadget.spec.size]), syncs.clone());
    let controller =
        Controller::keyed("c").at_start(0).reads(maps.optional()).sync(async move |_, _| {
            let _ = (maps.list(), gadgets.list(), by_size.keys(&1));
            noted.push(());
            Ok(Next::Done)
        });
    let running = Running::with(manager, controller);
    syncs.reaches(1).await;
    assert_eq!(running.total("watchkeep_undeclared_reads_total"), 2.0);
    let [warning] = &logs.lines("does not wait for")[..] else { panic!("not one warning") };
    assert!(
        warning.contains("gadgets.tests.example.com") && warning.contains(r#"triggers="start""#),
        "{warning}"
    );
    Ok(())
}

#[tokio::test]
async fn the_debug_page_shows_why_a_key_was_synced() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let manager = world.manager().await?;
    let (maps, fails) = (world.informer::<ConfigMap>(&manager), Tally::new());
    let controller =
        Controller::named("c").reconciles(&maps).sync(async move |_, _| match fails.push(()) {
            2 => Err("once".into()),
            _ => Ok(Next::After(std::time::Duration::from_secs(600))),
        });
    let running = Running::with(manager, controller);
    let shows = async |trigger: String| {
        eventually("the page names the trigger", async || {
            let key = &running.json("/debug/queues").await?[0]["keys"][0];
            ensure_eq!((&key["state"], &key["triggers"]), (&json!("scheduled"), &json!([trigger])));
            Ok(())
        })
        .await;
    };
    shows(format!("ConfigMap {} listed", world.key("a"))).await;
    world.touch(CONFIG_MAP, "a").await?;
    shows("retry".into()).await;
    world.delete(CONFIG_MAP, "a").await?;
    shows(format!("ConfigMap {} deleted", world.key("a"))).await;
    Ok(())
}

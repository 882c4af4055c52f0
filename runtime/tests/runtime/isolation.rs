//! One key's or one kind's trouble stays its own.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use tokio::time::sleep;
use watchkeep::{Controller, Next, Retry};
use watchkeep_testkit::{
    Answer, Check, Fault, Match, TcpProxy, consistently, ensure, eventually, rule,
};

use crate::support::{
    CONFIG_MAP, GADGET, Gadget, Running, Tally, World, install, kind_of, manager_on, offline,
    settings,
};

#[tokio::test(start_paused = true)]
async fn a_key_that_hangs_and_one_that_panics_back_off_while_the_rest_are_served() {
    let (syncs, errors, start) = (Tally::new(), Tally::new(), tokio::time::Instant::now());
    let (noted, hook) = (syncs.clone(), errors.clone());
    let controller = Controller::keyed("c")
        .workers(2)
        .retry(Retry::DropAfter(2))
        .on_drop(move |_, error| _ = hook.push(error.to_string()))
        .at_start("hangs")
        .at_start("panics")
        .every(Duration::from_secs(100), "works")
        .sync(async move |key, _| {
            noted.push((key, start.elapsed().as_millis()));
            match key {
                "hangs" => std::future::pending().await,
                "panics" => panic!("on purpose"),
                _ => Ok(Next::Done),
            }
        });
    let running = Running::with(offline(settings()).await, controller);
    sleep(Duration::from_secs(450)).await;

    let times = |key| Vec::from_iter(syncs.all().iter().filter(|s| s.0 == key).map(|s| s.1));
    assert_eq!(times("hangs"), [0, 120_005, 240_015]);
    assert_eq!(times("panics"), [0, 5, 15]);
    assert_eq!(times("works"), [100_000, 200_000, 300_000, 400_000]);
    assert_eq!(errors.all(), ["panic: on purpose [recovered]", "the sync took longer than 120s"]);
    let count = |what| running.total(&format!("controller_runtime_reconcile_{what}_total"));
    assert_eq!(["panics", "timeouts", "errors"].map(count), [3.0, 3.0, 6.0]);
    assert_eq!(running.total("controller_runtime_active_workers"), 0.0);
}

#[tokio::test]
async fn a_panic_in_a_mapper_or_an_index_function_does_not_end_the_informer() -> Check {
    let world = World::new().await?;
    world.map("bad").await?;
    let (mut manager, fussy, calm) = (world.manager().await?, Tally::new(), Tally::new());
    let maps = world.informer::<ConfigMap>(&manager);
    let by_name =
        maps.index(|map| [map.metadata.name.clone().filter(|name| name != "bad").unwrap()]);
    manager.add(fussy.sync(Controller::named("fussy").watches(&maps, |event| {
        assert_ne!(event.key().name(), "bad");
        [event.key()]
    })));
    let running = Running::with(manager, calm.sync(Controller::named("calm").reconciles(&maps)));
    calm.expect(&["bad"]).await;

    world.touch(CONFIG_MAP, "bad").await?;
    world.map("good").await?;
    fussy.expect(&["good"]).await;
    calm.expect(&["bad", "good"]).await;
    assert_eq!(by_name.values(), ["good"]);
    assert_eq!(running.total("watchkeep_informer_panics_total"), 4.0);
    Ok(())
}

#[tokio::test]
async fn an_unreadable_object_fails_its_own_key_alone() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "bad", json!({"spec": {"size": "large"}})).await?;
    world.create(GADGET, "good", json!({"spec": {}})).await?;
    let (manager, read, errors) = (world.manager().await?, Tally::new(), Tally::new());
    let (gadgets, noted, hook) = (world.informer::<Gadget>(&manager), read.clone(), errors.clone());
    let controller = Controller::named("c").reconciles(&gadgets).retry(Retry::DropAfter(1));
    let controller = controller.on_drop(move |_, error| _ = hook.push(error.to_string()));
    let controller = controller.sync(async move |key, _| {
        noted.push(gadgets.get(&key)?.map_or("absent", |_| key.name()).to_owned());
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    assert!(errors.reaches(1).await[0].contains("spec.size"));
    read.expect(&["good"]).await;
    world.patch(GADGET, "bad", json!({"spec": {"size": 1}})).await?;
    read.expect(&["bad"]).await;
    Ok(())
}

#[tokio::test]
async fn a_crd_that_comes_and_goes_holds_back_only_the_controller_that_needs_it() -> Check {
    let world = World::new().await?;
    let (widgets, start) = (world.own_kind(), Instant::now());
    let crd = format!("widgets.{}", widgets.group);
    let (mut manager, needy, other) = (world.manager().await?, Tally::new(), Tally::new());
    let informer = manager.informers().dynamic(&widgets).start();
    let controller = Controller::named("needy").reconciles(&informer).at_start("start".into());
    manager.add(needy.sync(controller));
    let controller = Controller::named("other").reconciles(&world.informer::<ConfigMap>(&manager));
    let running = Running::with(manager, other.sync(controller));

    for round in ["first", "second"] {
        running.unready(&["needy: ", &crd, "404"]).await;
        assert_eq!(running.page("/healthz").await?.code, 200);
        world.map(round).await?;
        other.expect(&[round]).await;
        needy.stays_at(0).await;

        install(&world.plane, &widgets, "Namespaced").await?;
        running.ready().await;
        if round == "first" {
            needy.expect(&["start"]).await;
        }
        world.create(kind_of(&widgets), round, json!({})).await?;
        needy.expect(&[round]).await;
        world.plane.remove_crd(&crd).await?;
        needy.expect(&[round]).await;
        assert!(informer.list().readable().is_empty());
    }
    let requests = world.proxy.seen(Match::path("/widgets")).len() as u128;
    let waits = start.elapsed().as_millis() / settings().watch_max_delay.as_millis();
    assert!(requests <= waits + 10, "{requests} requests in {:?}", start.elapsed());
    Ok(())
}

#[tokio::test]
async fn missing_rights_to_list_or_watch_are_named_and_recovery_needs_no_restart() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let (identity, namespace) = (world.plane.identity([]).await?, &world.namespace);
    let right = |verb| [rule(&[""], &["configmaps"], &[verb])];
    let (manager, synced) = (manager_on(identity.access(), settings()).await?, Tally::new());
    let maps = world.informer::<ConfigMap>(&manager);
    let running = Running::with(manager, synced.sync(Controller::named("c").reconciles(&maps)));

    running.unready(&["c: configmaps", "cannot list", "403"]).await;
    identity.grant(namespace, right("list")).await?;
    running.unready(&["cannot watch", "403"]).await;
    synced.stays_at(0).await;
    identity.grant(namespace, right("watch")).await?;
    running.ready().await;
    synced.expect(&["a"]).await;

    // A streaming list needs only the right to watch.
    identity.withdraw(namespace, [right("list"), right("watch")].concat()).await?;
    maps.relist();
    running.unready(&["cannot list"]).await;
    assert_eq!(maps.status().error().and_then(|error| error.code()), Some(403));
    assert!(maps.get(&world.key("a"))?.is_some());
    Ok(())
}

#[tokio::test]
async fn an_optional_informer_gates_nothing_and_feeds_the_queue_once_it_works() -> Check {
    let world = World::new().await?;
    let identity = world.plane.identity([]).await?;
    let (manager, synced) = (manager_on(identity.access(), settings()).await?, Tally::new());
    let secrets = world.informer::<Secret>(&manager);
    let controller = Controller::named("c").watches(secrets.optional(), |event| [event.key()]);
    let running = Running::with(manager, synced.sync(controller.at_start("start".into())));
    synced.expect(&["start"]).await;
    eventually("the informer fails", async || {
        ensure!(secrets.status().error().is_some());
        Ok(())
    })
    .await;
    assert_eq!(running.page("/readyz").await?.code, 200);
    assert!(secrets.get(&world.key("a")).is_err(), "unknown is not absent");

    world.create(("v1", "Secret"), "a", json!({})).await?;
    identity.grant(&world.namespace, [rule(&[""], &["secrets"], &["list", "watch"])]).await?;
    synced.expect(&["a"]).await;
    Ok(())
}

#[tokio::test]
async fn a_controller_pauses_while_a_cache_that_it_needs_is_failing_and_until_that_has_caught_up()
-> Check {
    let world = World::new().await?;
    world.create(GADGET, "a", json!({"spec": {"size": 1}})).await?;
    let (mut manager, sizes, other) = (world.manager().await?, Tally::new(), Tally::new());
    let (maps, gadgets) =
        (world.informer::<ConfigMap>(&manager), world.informer::<Gadget>(&manager));
    manager.add(other.sync(Controller::named("other").reconciles(&maps)));
    let (noted, key) = (sizes.clone(), world.key("a"));
    let controller = Controller::named("c").reconciles(&maps).reads(&gadgets);
    let controller = controller.sync(async move |_, _| {
        noted.push(gadgets.get(&key)?.ok_or("absent")?.spec.size);
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    running.ready().await;

    // After a 429 the watch resumes with no list, so it is open before it has brought the change.
    let refusal = world.proxy.add(Match::path("/gadgets"), Fault::Answer(Answer::status(429)));
    world.proxy.add(Match::path("/gadgets"), Fault::DelayEvents(Duration::from_millis(300)));
    world.proxy.end_watches(Match::path("/gadgets"));
    running.unready(&["c: gadgets"]).await;
    world.patch(GADGET, "a", json!({"spec": {"size": 2}})).await?;
    world.map("m").await?;
    other.expect(&["m"]).await;
    sizes.stays_at(0).await;
    assert_eq!(running.metrics().sum("watchkeep_paused_workers", &[("controller", "c")]), 1.0);

    refusal.remove();
    assert_eq!(sizes.reaches(1).await, [2]);
    assert_eq!(running.total("watchkeep_paused_workers"), 0.0);
    assert_eq!(running.total("controller_runtime_reconcile_errors_total"), 0.0);
    Ok(())
}

#[tokio::test]
async fn a_sync_cannot_read_a_namespace_whose_watch_is_failing_and_the_others_are_served() -> Check
{
    let (world, lost) = (World::new().await?, World::new().await?);
    world.map("well").await?;
    lost.map("lost").await?;
    let (manager, read) = (world.manager().await?, Tally::new());
    let maps = manager.informers().of::<ConfigMap>().start_in([&world.namespace, &lost.namespace]);
    let (controller, noted) = (Controller::named("c").reads(&maps), read.clone());
    let feed = controller.feed();
    let controller = controller.sync(async move |key, _| {
        let in_namespace = maps.list_in(key.namespace().unwrap_or_default()).complete();
        noted.push([maps.get(&key).is_ok(), in_namespace.is_ok(), maps.list().complete().is_ok()]);
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    running.ready().await;
    let requests = || Match::path(format!("/{}/", lost.namespace));
    world.proxy.add(requests(), Fault::Answer(Answer::status(403)));
    world.proxy.end_watches(requests());
    running.unready(&["403"]).await;
    feed.add(world.key("well"));
    feed.add(lost.key("lost"));
    assert_eq!(read.reaches(2).await, [[true, true, false], [false; 3]]);
    Ok(())
}

#[tokio::test]
async fn after_a_broken_watch_the_cache_catches_up_when_a_sync_needs_it() -> Check {
    let world = World::new().await?.plain();
    world.create(GADGET, "a", json!({"spec": {"size": 1}})).await?;
    let watches = || Match::path("/gadgets").watches();
    world.proxy.add(watches().times(2), Fault::Stall(0));
    let link = TcpProxy::start(&world.proxy).await?;
    let manager = manager_on(world.plane.access().via(&link), settings()).await?;
    let (sizes, key) = (Tally::new(), world.key("a"));
    let (gadgets, noted) = (world.informer::<Gadget>(&manager), sizes.clone());
    let controller = Controller::keyed("c").reads(&gadgets);
    let feed = controller.feed();
    let controller = controller.sync(async move |_: u8, _| {
        noted.push(gadgets.get(&key)?.ok_or("absent")?.spec.size);
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    running.ready().await;
    // It has to last a second, or its end would be a failure and lead to a list.
    let count_stays = async |count: usize| {
        consistently(Duration::from_millis(1200), "no other watch is opened", async || {
            ensure!(world.proxy.seen(watches()).len() == count);
            Ok(())
        })
        .await;
    };
    count_stays(1).await;
    world.patch(GADGET, "a", json!({"spec": {"size": 2}})).await?;
    link.cut();
    eventually("the watch is resumed", async || {
        ensure!(world.proxy.seen(watches()).len() == 2);
        Ok(())
    })
    .await;
    count_stays(2).await;
    feed.add(0);
    assert_eq!(sizes.reaches(1).await, [2]);
    assert_eq!(running.total("watchkeep_informer_relists_total"), 0.0);
    Ok(())
}

//! Informers and clusters that come and go, and the manager's own start and stop.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::{
    net::TcpStream,
    runtime::Handle,
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use watchkeep::{Controller, Next, RunError, Severity, kubeconfig};
use watchkeep_testkit::{Check, Match, TcpProxy, ensure, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, Running, Tally, World, manager_on, offline, settings};

#[tokio::test]
async fn an_informer_feeds_a_running_queue_until_its_last_owner_lets_go() -> Check {
    let world = World::new().await?;
    world.map("before").await?;
    let (manager, synced, controller) =
        (world.manager().await?, Tally::new(), Controller::named("c"));
    let (informers, feed) = (manager.informers().clone(), controller.feed());
    let running = Running::with(manager, synced.sync(controller));
    running.ready().await;

    let maps = informers.of::<ConfigMap>().matching(world.here()).start();
    let watch = feed.watch(&maps, |event| [event.key()]);
    synced.expect(&["before"]).await;
    drop(watch);
    world.map("unwatched").await?;
    eventually("the cache goes on", async || {
        ensure!(maps.get(&world.key("unwatched"))?.is_some());
        Ok(())
    })
    .await;
    synced.stays_at(0).await;

    let watch = feed.watch(&maps, |event| [event.key()]);
    drop(maps);
    world.map("after").await?;
    synced.expect(&["after", "before", "unwatched"]).await;
    drop(watch);
    eventually("the watch is closed", async || {
        ensure_eq!(world.proxy.open_watches(Match::any()), 0);
        Ok(())
    })
    .await;
    assert_eq!(running.json("/debug/informers").await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn namespaces_join_and_leave_a_running_controller() -> Check {
    let (first, second) = (World::new().await?, World::new().await?);
    first.map("one").await?;
    second.map("two").await?;
    let (manager, synced) = (first.manager().await?, Tally::new());
    let maps = manager.informers().of::<ConfigMap>().start_in([&first.namespace]);
    let _running = Running::with(manager, synced.sync(Controller::named("c").reconciles(&maps)));
    synced.expect(&["one"]).await;
    maps.set_namespaces([&first.namespace, &second.namespace]);
    synced.expect(&["two"]).await;
    maps.set_namespaces([&second.namespace]);
    synced.expect(&["one"]).await;
    assert!(maps.get(&first.key("one"))?.is_none());
    Ok(())
}

#[tokio::test]
async fn another_cluster_feeds_the_queue_takes_writes_and_leaves_nothing_behind() -> Check {
    let world = World::new().await?;
    let map = world.map("a").await?;
    let (mut manager, synced, controller) =
        (world.manager().await?, Tally::new(), Controller::named("c"));
    let (connector, feed) = (manager.connector().clone(), controller.feed());
    manager.add(synced.sync(controller));
    // A context holds on to what it wrote until its sync ends, so each visit gets one of its own.
    let (lender, (lend, mut lent)) = (Controller::keyed("lender"), mpsc::channel(1));
    let borrow = lender.feed();
    manager.add(lender.sync(async move |_: u8, cx| Ok(lend.send(cx).await.map(|()| Next::Done)?)));
    let running = Running::start(manager);
    running.ready().await;
    let link = TcpProxy::start(world.plane.addr()).await?;
    let config = world.plane.access().via(&link).kubeconfig();
    let usage =
        || (Handle::current().metrics().num_alive_tasks(), running.metrics().total_series());
    let mut visit = async |name: &str| -> Check {
        let cluster =
            connector.connect(name, kubeconfig::from_untrusted(config.as_bytes()).await?)?;
        let maps = cluster.informers().of::<ConfigMap>().matching(world.here()).start();
        let _watch = feed.watch(&maps, |event| [event.key()]);
        synced.expect(&["a"]).await;
        borrow.add(0);
        let there = lent.recv().await.ok_or("no context")?.in_cluster(&cluster);
        there.patch(&map, &json!({"data": {"visitor": name}})).await?;
        there.record(&map, Severity::Normal, "Visited", name);
        synced.expect(&["a"]).await;
        assert_eq!(running.metrics().sum("watchkeep_informer_objects", &[("cluster", name)]), 1.0);
        Ok(())
    };
    let (tasks, _) = usage();
    for name in ["edge-1", "edge-2", "edge-3"] {
        visit(name).await?;
    }
    eventually("nothing is left of them", async || {
        ensure_eq!(link.open_connections(), 0);
        ensure!(usage().0 <= tasks, "{} tasks, from {tasks}", usage().0);
        let metrics = running.metrics();
        let theirs =
            |line: &&str| line.contains("edge-") || line.contains(&link.addr().to_string());
        ensure_eq!(metrics.text().lines().find(theirs), None::<&str>);
        Ok(())
    })
    .await;
    assert_eq!(world.get(CONFIG_MAP, "a").await?["data"]["visitor"], "edge-3");
    assert_eq!(world.writes(), 0);
    Ok(())
}

#[tokio::test]
async fn a_stop_ends_intake_lets_running_syncs_finish_and_closes_the_endpoints_last() -> Check {
    let world = World::new().await?;
    world.map("first").await?;
    world.map("second").await?;
    let (manager, began, gate) = (world.manager().await?, Tally::new(), CancellationToken::new());
    let (maps, noted, opened) =
        (world.informer::<ConfigMap>(&manager), began.clone(), gate.clone());
    let probes = manager.addresses().probes.ok_or("no probes")?;
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        noted.push(key.name().to_owned());
        opened.cancelled().await;
        cx.patch(&*maps.get(&key)?.ok_or("absent")?, &json!({"data": {"done": "yes"}})).await?;
        Ok(Next::Done)
    });
    let mut running = Running::with(manager, controller);
    began.reaches(1).await;

    running.begin_to_stop();
    running.unready(&["shutting down"]).await;
    assert_eq!(running.page("/healthz").await?.code, 200);
    assert_eq!(running.page("/metrics").await?.code, 200);
    gate.cancel();
    running.stop().await?;
    assert_eq!(began.all(), ["first"]);
    assert_eq!(world.get(CONFIG_MAP, "first").await?["data"]["done"], "yes");
    eventually("the endpoints and watches are closed", async || {
        ensure!(TcpStream::connect(probes).await.is_err());
        ensure_eq!(world.proxy.open_watches(Match::any()), 0);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_sync_that_outlasts_the_shutdown_deadline_is_cancelled() -> Check {
    let cancelled = CancellationToken::new();
    let on_drop = cancelled.clone();
    let controller = Controller::keyed("c").at_start(0).sync(async move |_, _| {
        let _guard = on_drop.clone().drop_guard();
        std::future::pending().await
    });
    let running = Running::with(offline(settings()).await, controller);
    sleep(Duration::from_secs(1)).await;
    let asked = Instant::now();
    running.stop().await?;
    assert_eq!(asked.elapsed(), Duration::from_secs(20));
    assert!(cancelled.is_cancelled());
    Ok(())
}

#[tokio::test]
async fn an_unreachable_server_is_waited_for_and_does_not_delay_a_stop() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let (link, synced) = (TcpProxy::start(world.plane.addr()).await?, Tally::new());
    link.refuse();
    let start = async || -> Check<Running> {
        let manager = manager_on(world.plane.access().via(&link), settings()).await?;
        let controller = Controller::named("c").reconciles(&world.informer::<ConfigMap>(&manager));
        let running = Running::with(manager, synced.sync(controller));
        running.unready(&["the API server is unreachable"]).await;
        Ok(running)
    };
    start().await?.stop().await?;
    let running = start().await?;
    link.heal();
    running.ready().await;
    synced.expect(&["a"]).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn twin_controllers_and_panicking_tasks_stop_the_manager_with_an_error() {
    let mut manager = offline(settings()).await;
    (0..2).for_each(|_| manager.add(Tally::new().sync(Controller::named("twin"))));
    let error = manager.run_until(std::future::pending()).await.unwrap_err();
    assert_eq!(error.to_string(), r#"two controllers are named "twin""#);

    let mut manager = offline(settings()).await;
    manager.add_task(async {});
    manager.add_task(async { panic!("on purpose") });
    assert!(matches!(manager.run_until(std::future::pending()).await, Err(RunError::Task(_))));
}

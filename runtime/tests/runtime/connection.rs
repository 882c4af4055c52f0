//! Connections that go silent, and more watches than one connection carries.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use watchkeep::{Controller, Informer, Manager, Settings};
use watchkeep_testkit::{
    Check, ControlPlane, HttpProxy, Match, NewConnections, TcpProxy, ensure, ensure_eq, eventually,
    eventually_within,
};

use crate::support::{CONFIG_MAP, Running, Tally, World, context_of, manager_on, settings};

const SHORT_SILENCE: Duration = Duration::from_secs(3);
/// The short timeout with room for a busy machine, and still less than the default would take.
const SHORT_BOUND: Duration = Duration::from_secs(12);
/// Time for hundreds of TLS handshakes in a debug build on a busy machine.
const MANY_HANDSHAKES: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http1,
    Http2,
}

/// A manager whose connections pass a link that can go silent, and then the world's proxy.
async fn linked(protocol: Protocol) -> Check<(World, TcpProxy, Manager)> {
    let mut world = World::new().await?;
    if protocol == Protocol::Http1 {
        world.proxy = HttpProxy::start_http1(&world.plane).await?;
    }
    let link = TcpProxy::start(&world.proxy).await?;
    let mut settings = settings();
    settings.silence_timeout = SHORT_SILENCE;
    let manager = manager_on(world.plane.access().via(&link), settings).await?;
    Ok((world, link, manager))
}

async fn silent_watch(protocol: Protocol) -> Check {
    let (world, link, manager) = linked(protocol).await?;
    let (maps, synced) = (world.informer::<ConfigMap>(&manager), Tally::new());
    let running = Running::with(manager, synced.sync(Controller::named("c").reconciles(&maps)));
    world.map("before").await?;
    synced.expect(&["before"]).await;

    link.silence(NewConnections::Work);
    let silenced = Instant::now();
    world.map("during").await?;
    synced.expect(&["during"]).await;
    assert!(silenced.elapsed() < SHORT_BOUND, "{:?}", silenced.elapsed());
    assert_eq!(running.total("watchkeep_informer_relists_total"), 0.0);
    let (first_list, watches) =
        (&world.proxy.seen(Match::any().reads())[0], Match::any().watches());
    assert_ne!(world.proxy.seen(watches.clone())[0].connection, first_list.connection);
    // The watch of the catch-up comes first, and lasts a second.
    eventually("the usual watch follows", async || {
        let watch = world.proxy.seen(watches.clone()).pop().ok_or("no watch")?;
        let seconds: u64 = watch.param("timeoutSeconds").ok_or("no timeout")?.parse()?;
        match protocol {
            Protocol::Http1 => ensure!(!watch.http2 && seconds < SHORT_SILENCE.as_secs()),
            Protocol::Http2 => ensure!(watch.http2 && (300..600).contains(&seconds)),
        }
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_silent_watch_is_replaced_without_a_relist_over_http2() -> Check {
    silent_watch(Protocol::Http2).await
}

#[tokio::test]
async fn a_silent_watch_is_replaced_without_a_relist_over_http1() -> Check {
    silent_watch(Protocol::Http1).await
}

#[tokio::test]
async fn with_a_users_own_client_a_silent_watch_is_not_replaced_by_silent_idle_connections() -> Check
{
    let world = World::new().await?;
    let link = TcpProxy::start(world.plane.addr()).await?;
    let mut settings = settings();
    settings.silence_timeout = SHORT_SILENCE;
    let client = world.plane.access().via(&link).client()?;
    let (mut manager, synced) =
        (Manager::builder(settings).client(client).build().await?, Tally::new());
    let maps = world.informer::<ConfigMap>(&manager);
    manager.add(synced.sync(Controller::named("c").reconciles(&maps)));
    let (cx, running) = context_of(manager).await;
    running.ready().await;
    eventually("calls leave idle connections", async || {
        futures::future::try_join_all((0..12).map(|_| cx.server_version())).await?;
        ensure!(link.open_connections() >= 10);
        Ok(())
    })
    .await;

    link.silence(NewConnections::Work);
    let silenced = Instant::now();
    world.map("during").await?;
    synced.expect(&["during"]).await;
    assert!(silenced.elapsed() < SHORT_BOUND, "{:?}", silenced.elapsed());
    assert_eq!(running.total("watchkeep_informer_relists_total"), 0.0);
    Ok(())
}

async fn silent_list(protocol: Protocol) -> Check {
    let (world, link, manager) = linked(protocol).await?;
    // Random, so that the list is still large once it is compressed.
    let mut random = fastrand::Rng::with_seed(1);
    let maps = (0..10).map(|n| {
        let text = String::from_iter((0..50_000).map(|_| random.alphanumeric()));
        world.manifest(CONFIG_MAP, &format!("m{n}"), json!({"data": {"text": text}}))
    });
    world.plane.create_all(maps).await?;

    link.silence_after(200_000, NewConnections::Work);
    let (maps, started) = (world.informer::<ConfigMap>(&manager), Instant::now());
    eventually("the list is repeated", async || {
        ensure_eq!(maps.list().complete()?.len(), 10);
        Ok(())
    })
    .await;
    assert!(link.has_gone_silent());
    assert!(started.elapsed() < SHORT_BOUND, "{:?}", started.elapsed());
    Ok(())
}

#[tokio::test]
async fn silence_in_the_middle_of_a_list_is_survived_over_http2() -> Check {
    silent_list(Protocol::Http2).await
}

#[tokio::test]
async fn silence_in_the_middle_of_a_list_is_survived_over_http1() -> Check {
    silent_list(Protocol::Http1).await
}

#[tokio::test]
async fn by_default_a_silent_watch_or_list_is_replaced_within_25_seconds() -> Check {
    let world = World::new().await?;
    // Random, so that it is large even when compressed.
    let mut rng = fastrand::Rng::with_seed(1);
    let text = String::from_iter((0..500_000).map(|_| rng.alphanumeric()));
    world.create(CONFIG_MAP, "large", json!({"data": {"text": text}})).await?;
    let through = async |link: &TcpProxy| -> Check<(Manager, Informer<ConfigMap>)> {
        let access = world.plane.access().via(link);
        let manager = manager_on(access, Settings::without_endpoints()).await?;
        let maps = world.informer(&manager);
        Ok((manager, maps))
    };
    let (watch_link, list_link) =
        (TcpProxy::start(world.plane.addr()).await?, TcpProxy::start(world.plane.addr()).await?);
    let (manager, watching) = through(&watch_link).await?;
    let running = Running::start(manager);
    watching.synced().await;

    watch_link.silence(NewConnections::Work);
    list_link.silence_after(200_000, NewConnections::Work);
    let silenced = Instant::now();
    let (_, listing) = through(&list_link).await?;
    world.map("during").await?;
    eventually("both have the new object", async || {
        ensure!(watching.get(&world.key("during"))?.is_some());
        ensure!(listing.get(&world.key("during"))?.is_some());
        Ok(())
    })
    .await;
    assert!(list_link.has_gone_silent());
    assert!(silenced.elapsed() <= Duration::from_secs(25), "{:?}", silenced.elapsed());
    assert_eq!(running.total("watchkeep_informer_relists_total"), 0.0);
    Ok(())
}

/// Returns how many connections were made to `server`.
async fn many_silent_watches(
    world: &World,
    server: SocketAddr,
    settings: Settings,
) -> Check<usize> {
    let link = TcpProxy::start(server).await?;
    let manager = manager_on(world.plane.access().via(&link), settings).await?;
    let watch = |n| {
        let query = world.here().labels(format!("unlike!={n}").parse().unwrap());
        manager.informers().of::<ConfigMap>().matching(query).start()
    };
    let informers = Vec::from_iter((0..400).map(watch));
    let (cx, running) = context_of(manager).await;
    let all_have = async |name: &str| {
        let key = world.key(name);
        eventually_within(MANY_HANDSHAKES, "every watch delivers", async || {
            let has_it =
                |maps: &&Informer<_>| maps.has_synced() && matches!(maps.get(&key), Ok(Some(_)));
            ensure_eq!(informers.iter().filter(has_it).count(), 400);
            Ok(())
        })
        .await;
    };
    world.map("first").await?;
    all_have("first").await;
    cx.create(&world.draft::<ConfigMap>("before", json!({}))).await?;
    all_have("before").await;

    link.silence(NewConnections::Work);
    world.map("during").await?;
    all_have("during").await;
    cx.create(&world.draft::<ConfigMap>("after", json!({}))).await?;
    all_have("after").await;
    assert_eq!(running.total("watchkeep_informer_relists_total"), 0.0);
    Ok(link.total_connections())
}

#[tokio::test]
async fn four_hundred_silent_watches_come_back_and_hold_up_no_call_over_http2() -> Check {
    let mut settings = settings();
    (settings.silence_timeout, settings.kube_api_qps) = (Duration::from_secs(10), 1000.0);
    let world = World::new().await?;
    let connections = many_silent_watches(&world, world.plane.addr(), settings).await?;
    // About eight each for the lists, the watches and their replacements; not one for each request.
    assert!(connections < 100, "{connections} connections");
    Ok(())
}

// Two threads, as the proxy adds two ends of a handshake to each of the manager's.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn four_hundred_silent_watches_come_back_and_hold_up_no_call_over_http1() -> Check {
    // Its own server, so that the handshakes slow no other test's.
    let world = World::on(ControlPlane::start().await?).await?;
    let http1 = HttpProxy::start_http1(&world.plane).await?;
    // With shorter waits than the defaults, a busy machine would do nothing but handshakes.
    let settings = Settings::without_endpoints();
    let connections = many_silent_watches(&world, http1.addr(), settings).await?;
    assert!(connections > 800, "{connections} connections");
    Ok(())
}

//! Who stands for election, and what a standby and a new leader do with their keys.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use watchkeep::{Controller, Key, Manager, Next};
use watchkeep_testkit::{
    Answer, Check, Fault, HttpProxy, Kind, Match, consistently, ensure, ensure_eq, eventually,
};

use crate::support::{CONFIG_MAP, Running, Tally, World, manager_on, settings};

const LEASE: Kind = ("coordination.k8s.io/v1", "Lease");
const RETRY: Duration = Duration::from_millis(200);
const LEADING: &str = "leader_election_master_status";

async fn candidate(world: &World) -> Check<Manager> {
    candidate_via(world, &world.proxy).await
}

async fn candidate_via(world: &World, proxy: &HttpProxy) -> Check<Manager> {
    let mut settings = settings();
    settings.leader_elect = true;
    settings.leader_election_id = Some("lock".into());
    settings.leader_election_namespace = Some(world.namespace.clone());
    settings.leader_elect_retry_period = RETRY;
    manager_on(world.plane.access().via(proxy), settings).await
}

#[tokio::test]
async fn a_replica_that_can_do_part_of_its_work_gives_a_ready_one_a_head_start() -> Check {
    let world = World::new().await?;
    world.proxy.add(Match::path("secrets"), Fault::Answer(Answer::status(403)));
    let (mut manager, synced, began) = (candidate(&world).await?, Tally::new(), Instant::now());
    let (maps, secrets) =
        (world.informer::<ConfigMap>(&manager), world.informer::<Secret>(&manager));
    manager.add(synced.sync(Controller::named("able").reconciles(&maps)));
    manager.add(synced.sync(Controller::named("unable").reconciles(&secrets)));
    world.map("a").await?;
    let _running = Running::start(manager);
    synced.expect(&["a"]).await;
    let claimed = world.proxy.seen(Match::path("leases").writes())[0].at;
    assert!(claimed - began >= 5 * RETRY, "{:?}", claimed - began);
    Ok(())
}

#[tokio::test]
async fn a_replica_that_can_do_no_work_stands_only_once_it_can() -> Check {
    let world = World::new().await?;
    let refusal = world.proxy.add(Match::path("secrets"), Fault::Answer(Answer::status(403)));
    let manager = candidate(&world).await?;
    let controller = Controller::named("c").reconciles(&world.informer::<Secret>(&manager));
    let running = Running::with(manager, Tally::new().sync(controller));
    running.unready(&["left to a replica that is ready"]).await;
    consistently(10 * RETRY, "it writes no Lease", async || {
        ensure_eq!(world.writes(), 0);
        Ok(())
    })
    .await;
    refusal.remove();
    running.ready().await;
    assert_eq!(running.total(LEADING), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_standby_keeps_a_bounded_number_of_keys_and_syncs_the_latest_on_winning() -> Check {
    let world = World::new().await?;
    let spec = |holder, seconds, time| json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": time}});
    world.create(LEASE, "lock", spec("rival", 600, "2020-01-01T00:00:00.000000Z")).await?;
    let (controller, first) = (Controller::<u32>::keyed("c"), Tally::new());
    let (feed, noted) = (controller.feed(), first.clone());
    let controller = controller.sync(async move |key, _| {
        noted.push(key);
        std::future::pending::<()>().await;
        Ok(Next::Done)
    });
    let running = Running::with(candidate(&world).await?, controller);
    running.ready().await;
    (0..100_007).for_each(|key| feed.add(key));
    assert_eq!(running.total("watchkeep_standby_keys_dropped_total"), 7.0);

    world.patch(LEASE, "lock", spec("", 1, "2021-01-01T00:00:00.000000Z")).await?;
    assert_eq!(first.reaches(1).await, [7]);
    assert_eq!(running.total("workqueue_adds_total"), 100_000.0);
    Ok(())
}

#[tokio::test]
async fn other_tasks_run_while_a_new_leader_queues_its_cache() -> Check {
    let world = World::new().await?;
    let map = |n: u32| world.manifest(CONFIG_MAP, &format!("m{n}"), json!({}));
    world.plane.create_all((0..300).map(map)).await?;
    let (manager, mapped) = (candidate(&world).await?, Arc::new(AtomicUsize::new(0)));
    let counter = mapped.clone();
    let mapper = move |event: &watchkeep::Event<ConfigMap>| -> [Key; 1] {
        counter.fetch_add(1, Ordering::Relaxed);
        [event.key()]
    };
    let synced = Tally::new();
    let controller = Controller::named("c").watches(&world.informer(&manager), mapper);
    let _running = Running::with(manager, synced.sync(controller));
    let first_seen = tokio::spawn(async move {
        while mapped.load(Ordering::Relaxed) == 0 {
            tokio::task::yield_now().await;
        }
        mapped.load(Ordering::Relaxed)
    });
    ensure!(first_seen.await? < 300);
    synced.reaches(300).await;
    synced.stays_at(300).await;
    Ok(())
}

#[tokio::test]
async fn a_write_that_the_fence_cuts_short_may_have_taken_effect() -> Check {
    let world = World::new().await?;
    let manager = candidate(&world).await?;
    let (cx, running) = crate::support::context_of(manager).await;
    let hang = world.proxy.add(Match::path("configmaps"), Fault::Hang);
    let draft: ConfigMap = world.draft("a", json!({}));
    let depose = async {
        eventually("the write is under way", async || {
            Ok((hang.hits() > 0).then_some(()).ok_or("no")?)
        })
        .await;
        world.patch(LEASE, "lock", json!({"spec": {"holderIdentity": "rival"}})).await.unwrap();
        eventually("it steps down", async || {
            Ok((running.total(LEADING) == 0.0).then_some(()).ok_or("no")?)
        })
        .await;
        hang.remove();
    };
    let (cut_short, ()) = tokio::join!(cx.create(&draft), depose);
    assert!(cut_short.unwrap_err().is_ambiguous());
    assert!(!cx.create(&draft).await.unwrap_err().is_ambiguous());
    Ok(())
}

/// A replica whose syncs, and whose leader task, note the `host` that the cache has for the ConfigMap `a`.
async fn reader(world: &World, proxy: &HttpProxy) -> Check<(Running, Tally<String>)> {
    let (mut manager, read) = (candidate_via(world, proxy).await?, Tally::new());
    let (maps, noted, key) = (world.informer::<ConfigMap>(&manager), read.clone(), world.key("a"));
    let controller = Controller::named("c").reconciles(&maps);
    let note = async move || -> watchkeep::Result<()> {
        let map = maps.get(&key)?.ok_or("absent")?;
        noted.push(map.data.as_ref().ok_or("empty")?["host"].clone());
        Ok(())
    };
    let in_task = note.clone();
    manager.add_leader_task("task", async move |_| in_task().await);
    let controller = controller.sync(async move |_, _| note().await.map(|()| Next::Done));
    let running = Running::with(manager, controller);
    running.ready().await;
    Ok((running, read))
}

#[tokio::test]
async fn a_new_leader_whose_watch_was_held_back_reads_nothing_older_than_the_last_one_did() -> Check
{
    let watches = || Match::path("/configmaps").watches();
    // Only if no watch gets through does it take a second full list.
    for (requests, fault, full_lists) in
        [(watches().times(1), Fault::Stall(0), 1), (watches(), Fault::HoldEvents, 2)]
    {
        let world = World::new().await?;
        world.create(CONFIG_MAP, "a", json!({"data": {"host": "old"}})).await?;
        let (leader, led) = reader(&world, &world.proxy).await?;
        led.reaches(2).await;
        let proxy = HttpProxy::start(&world.plane).await?.plain();
        proxy.add(requests, fault);
        let (_standby, read) = reader(&world, &proxy).await?;
        world.patch(CONFIG_MAP, "a", json!({"data": {"host": "new"}})).await?;
        assert_eq!(led.reaches(3).await[2], "new");
        leader.stop().await?;
        assert_eq!(read.reaches(2).await[..2], ["new", "new"]);
        let lists = proxy.seen(Match::path("/configmaps").reads());
        assert_eq!(
            lists.iter().filter(|list| list.param("limit") != Some("1")).count(),
            full_lists
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_cache_keeps_failing_gives_the_lease_to_a_standby_only_if_that_is_well()
-> Check {
    let world = World::new().await?;
    world.create(CONFIG_MAP, "a", json!({"data": {"host": "old"}})).await?;
    let (leader, led) = reader(&world, &world.proxy).await?;
    led.reaches(2).await;
    let proxy = HttpProxy::start(&world.plane).await?;
    let (standby, read) = reader(&world, &proxy).await?;
    for (proxy, replica) in [(&proxy, &standby), (&world.proxy, &leader)] {
        proxy.add(Match::path("/configmaps"), Fault::Answer(Answer::status(403)));
        proxy.end_watches(Match::any());
        replica.unready(&["403"]).await;
    }
    world.patch(CONFIG_MAP, "a", json!({"data": {"host": "new"}})).await?;
    consistently(15 * RETRY, "it leads while no replica could do better", async || {
        ensure_eq!(leader.total(LEADING), 1.0);
        Ok(())
    })
    .await;

    proxy.heal();
    assert_eq!(read.reaches(2).await[..2], ["new", "new"]);
    assert_eq!(led.len(), 2);
    assert!(leader.stop().await.is_err_and(|error| error.to_string().contains("election lost")));
    Ok(())
}

#[tokio::test]
async fn a_standby_cannot_exec_attach_or_forward_a_port() -> Check {
    let world = World::new().await?;
    let spec = json!({"spec": {"holderIdentity": "rival", "leaseDurationSeconds": 600}});
    world.create(LEASE, "lock", spec).await?;
    let manager = candidate(&world).await?;
    let (client, running) = (manager.cluster().client(), Running::start(manager));
    running.ready().await;
    let get = |action: &str| {
        http::Request::get(format!("/api/v1/namespaces/{}/pods/p/{action}", world.namespace))
    };
    let tunnel = get("proxy/shell").header("connection", "Upgrade").header("upgrade", "websocket");
    for request in [get("exec?command=date"), get("attach"), get("portforward?ports=80"), tunnel] {
        let sent = client.send(request.body(kube::client::Body::empty())?).await;
        assert!(sent.is_err_and(|error| error.to_string().contains("not the leader")));
    }
    assert_eq!(world.proxy.seen(Match::path("/pods")).len(), 0);
    for read in ["log", "proxy/healthz"] {
        assert_eq!(client.send(get(read).body(kube::client::Body::empty())?).await?.status(), 404);
    }
    Ok(())
}

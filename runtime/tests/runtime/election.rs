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
    Answer, Check, Fault, Kind, Match, consistently, ensure, ensure_eq, eventually,
};

use crate::support::{CONFIG_MAP, Running, Tally, World, manager_on, settings};

const LEASE: Kind = ("coordination.k8s.io/v1", "Lease");
const RETRY: Duration = Duration::from_millis(200);
const LEADING: &str = "leader_election_master_status";

async fn candidate(world: &World) -> Check<Manager> {
    let mut settings = settings();
    settings.leader_elect = true;
    settings.leader_election_id = Some("lock".into());
    settings.leader_election_namespace = Some(world.namespace.clone());
    settings.leader_elect_retry_period = RETRY;
    manager_on(world.access(), settings).await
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

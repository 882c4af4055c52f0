//! Tasks of the leader, and a program's own checks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use watchkeep::{Leadership, Query, RunError, Severity};
use watchkeep_testkit::{Check, ensure, ensure_eq, eventually};

use crate::support::{CONFIG_MAP, Running, Tally, World, manager_on, offline, settings};

#[tokio::test]
async fn a_task_runs_on_the_leader_alone_writes_and_ends_before_the_next_leaders_begins() -> Check {
    let (world, started) = (World::new().await?, Tally::new());
    let replica = async |name: &'static str,
                         earlier: Option<CancellationToken>|
           -> Check<(Running, Leadership, CancellationToken)> {
        let mut settings = settings();
        (settings.leader_elect, settings.leader_elect_retry_period) =
            (true, Duration::from_millis(200));
        settings.leader_election_namespace = Some(world.namespace.clone());
        let mut manager = manager_on(world.access(), settings).await?;
        let (map, started, ended) =
            (world.draft::<ConfigMap>(name, json!({})), started.clone(), CancellationToken::new());
        let guard = ended.clone().drop_guard();
        manager.add_leader_task("census", async move |cx| {
            let (_guard, map) = (guard, cx.create(&map).await?);
            cx.record(&map, Severity::Normal, "Counted", name);
            started.push((name, earlier.is_none_or(|earlier| earlier.is_cancelled())));
            std::future::pending().await
        });
        let leadership = manager.leadership();
        ensure!(!leadership.is_leader());
        Ok((Running::start(manager), leadership, ended))
    };
    let (first, first_leads, first_ended) = replica("first", None).await?;
    started.reaches(1).await;
    let (second, second_leads, _) = replica("second", Some(first_ended)).await?;
    second.ready().await;
    started.stays_at(1).await;
    ensure!(first_leads.is_leader() && !second_leads.is_leader());

    first.stop().await?;
    ensure_eq!(started.reaches(2).await, [("first", true), ("second", true)]);
    ensure!(!first_leads.is_leader() && second_leads.is_leader());
    second.stop().await?;
    let events = world.list(("v1", "Event")).await?;
    ensure_eq!(events.iter().filter(|event| event["source"]["component"] == "census").count(), 2);
    ensure_eq!(world.list(CONFIG_MAP).await?.len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_task_that_fails_stops_the_manager_with_its_name_and_one_that_ends_does_not() {
    let mut manager = offline(settings()).await;
    manager.add_leader_task("short", async |_| Ok(()));
    manager.add_leader_task("census", async |_| {
        tokio::time::sleep(Duration::from_secs(60)).await;
        Err("no database".into())
    });
    let error = manager.run_until(std::future::pending()).await.unwrap_err();
    assert!(matches!(error, RunError::LeaderTask { .. }));
    assert_eq!(error.to_string(), "the task census failed: no database");
}

#[tokio::test]
async fn a_task_cannot_prune() -> Check {
    let world = World::new().await?;
    let (owner, mut manager) = (world.map("owner").await?, world.manager().await?);
    let maps = manager
        .informers()
        .of::<ConfigMap>()
        .matching(Query::all().namespace(&world.namespace))
        .start();
    manager.add_leader_task("tidy", async move |cx| cx.children_of(&owner).prune(&maps).await);
    ensure!(
        manager
            .run_until(std::future::pending())
            .await
            .unwrap_err()
            .to_string()
            .contains("only a running sync")
    );
    Ok(())
}

#[tokio::test]
async fn own_checks_fail_their_probe_with_the_cause_even_if_they_hang_or_panic() -> Check {
    let (world, is_well) = (World::new().await?, Arc::new(AtomicBool::new(true)));
    let mut manager = world.manager().await?;
    let well = move |is_well: &AtomicBool| is_well.load(Ordering::Relaxed);
    let [a, b, c] = [(); 3].map(|()| is_well.clone());
    manager.add_readiness_check(
        "database",
        async move || if well(&a) { Ok(()) } else { Err("refused".into()) },
    );
    manager.add_readiness_check("hangs", async move || {
        if well(&b) { Ok(()) } else { std::future::pending().await }
    });
    manager.add_liveness_check(
        "panics",
        async move || if well(&c) { Ok(()) } else { panic!("on purpose") },
    );
    let running = Running::start(manager);
    running.ready().await;
    ensure_eq!(running.page("/healthz").await?.code, 200);

    is_well.store(false, Ordering::Relaxed);
    running.unready(&["database: refused", "hangs: the check took longer than 3s"]).await;
    eventually("it is not alive", async || {
        let page = running.page("/healthz").await?;
        ensure_eq!((page.code, &*page.body), (503, "panics: the check panicked\n"));
        Ok(())
    })
    .await;
    Ok(())
}

//! Metrics, debug pages and log lines.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::Level;
use watchkeep::{Controller, Next, Retry};
use watchkeep_testkit::{Check, Metrics, ensure, ensure_eq, eventually};

use crate::{
    logs::Logs,
    support::{GADGET, Gadget, Running, Tally, World, offline, settings},
};

#[tokio::test]
async fn every_series_exists_at_zero_before_the_first_sync() -> Check {
    let world = World::new().await?;
    let manager = world.manager().await?;
    let controller = Controller::named("c").reconciles(&world.informer::<ConfigMap>(&manager));
    let running = Running::with(manager, Tally::new().sync(controller.workers(3)));
    running.ready().await;
    let metrics = Metrics::parse(&running.page("/metrics").await?.body)?;
    let zero = |prefix: &str, names: &str, labels: &[(&str, &str)]| {
        for name in names.split_whitespace().map(|name| format!("{prefix}_{name}")) {
            assert_eq!(metrics.value(&name, labels), Some(0.0), "{name} {labels:?}");
        }
    };
    let (queue, controller) = (("name", "c"), ("controller", "c"));
    zero(
        "workqueue",
        "adds_total retries_total drops_total queue_duration_seconds_count work_duration_seconds_count
         unfinished_work_seconds longest_running_processor_seconds",
        &[queue, controller],
    );
    for priority in ["0", "-100"] {
        zero("workqueue", "depth", &[queue, controller, ("priority", priority)]);
    }
    zero(
        "controller_runtime",
        "reconcile_errors_total terminal_reconcile_errors_total reconcile_panics_total
         reconcile_timeouts_total reconcile_time_seconds_count active_workers",
        &[controller],
    );
    for result in ["success", "error", "requeue", "requeue_after"] {
        zero("controller_runtime", "reconcile_total", &[controller, ("result", result)]);
    }
    zero(
        "watchkeep_informer",
        "objects undecodable_objects relists_total watch_restarts_total subscriber_backlog
         failing_watches panics_total",
        &[("cluster", "local"), ("resource", "configmaps")],
    );
    assert_eq!(metrics.count("watchkeep_informer_seconds_since_last_contact", &[]), 1);
    assert_eq!(
        metrics.value("controller_runtime_max_concurrent_reconciles", &[controller]),
        Some(3.0)
    );
    assert_eq!(metrics.count("controller_runtime_reconcile_time_seconds_bucket", &[]), 41);
    assert!(!metrics.text().contains(&world.namespace));
    Ok(())
}

#[tokio::test]
async fn the_queue_page_shows_each_keys_state_its_last_error_and_recent_drops() -> Check {
    let world = World::new().await?;
    let (mut manager, hour) = (world.manager().await?, Duration::from_secs(3600));
    let sync = async move |key: &'static str, _| match key {
        "later" => Ok(Next::After(hour)),
        "slow" => std::future::pending().await,
        _ => Err(format!("{key} is broken").into()),
    };
    let keys = ["failing", "later", "slow", "queued"];
    manager.add(
        keys.into_iter()
            .fold(Controller::keyed("a").backoff(hour, hour), Controller::at_start)
            .sync(sync),
    );
    let dropper = Controller::keyed("b").retry(Retry::DropAfter(1)).at_start("doomed");
    let running = Running::with(manager, dropper.sync(sync));

    let page = eventually("the page shows them all", async || {
        let page = running.json("/debug/queues").await?;
        let keys = page[0]["keys"].as_array().ok_or("no keys")?;
        let mut states = Vec::from_iter(
            keys.iter().map(|key| format!("{} {}", key["key"], key["state"]).replace('"', "")),
        );
        states.sort();
        ensure_eq!(
            states,
            ["failing backingOff", "later scheduled", "queued waiting", "slow running"]
        );
        ensure!(page[1]["recentDrops"][0].is_object());
        Ok(page)
    })
    .await;
    let of =
        |name| page[0]["keys"].as_array().unwrap().iter().find(|key| key["key"] == name).unwrap();
    assert_eq!(
        json!([of("failing")["retries"], of("failing")["lastError"]]),
        json!([1, "failing is broken"])
    );
    assert!(of("failing")["dueInSeconds"].as_f64() > Some(3000.0));
    assert!(of("slow")["runningSeconds"].is_f64() && of("queued")["waitingSeconds"].is_f64());
    let drop = &page[1]["recentDrops"][0];
    assert_eq!(
        json!([drop["key"], drop["attempts"], drop["error"]]),
        json!(["doomed", 2, "doomed is broken"])
    );
    assert_eq!(running.page("/debug/other").await?.code, 404);
    Ok(())
}

#[tokio::test]
async fn the_informer_page_shows_each_watch_and_names_unreadable_objects() -> Check {
    let world = World::new().await?;
    world.create(GADGET, "good", json!({"spec": {}})).await?;
    world.create(GADGET, "bad", json!({"spec": {"size": "large"}})).await?;
    let (manager, synced) = (world.manager().await?, Tally::new());
    let controller = Controller::named("c").reconciles(&world.informer::<Gadget>(&manager));
    let running = Running::with(manager, synced.sync(controller));
    synced.expect(&["bad", "good"]).await;

    let page: Value = running.json("/debug/informers").await?[0].take();
    let summary = json!([page["cluster"], page["resource"], page["objects"], page["subscribers"]]);
    // The queue is one subscriber, and the gauge of objects the other.
    assert_eq!(summary, json!(["local", "gadgets.tests.example.com", 2, 2]));
    let watch = &page["watches"][0];
    assert_eq!([&watch["namespace"], &watch["status"]], [&*world.namespace, "synced"]);
    let unreadable = page["undecodable"][0].as_str().ok_or("none is named")?;
    assert!(unreadable.contains("/bad") && unreadable.contains("spec.size"), "{unreadable}");
    assert_eq!(running.total("watchkeep_informer_undecodable_objects"), 1.0);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_a_sync_logs_carries_its_controller_key_attempt_and_triggers() {
    let logs = Logs::capture(Level::WARN);
    let controller = Controller::keyed("shop").retry(Retry::DropAfter(1)).at_start("web/a\nb");
    let controller = controller.sync(async |_, _| {
        tracing::warn!("from inside");
        Err("broken".into())
    });
    let _running = Running::with(offline(settings()).await, controller);
    sleep(Duration::from_secs(1)).await;
    for (attempt, trigger) in [(1, "start"), (2, "retry")] {
        let fields = format!(r#"key="web/a\nb" attempt={attempt} triggers="{trigger}""#);
        let lines = logs.lines(&format!(r#"sync{{controller="shop" {fields}}}"#));
        assert!(lines[0].contains("from inside") && lines[1].contains("broken"), "{lines:?}");
    }
}

#[tokio::test]
async fn a_key_whose_own_writes_trigger_it_without_end_is_named() -> Check {
    let world = World::new().await?;
    world.map("settles").await?;
    world.map("restless").await?;
    let (logs, manager) = (Logs::capture(Level::WARN), world.manager().await?);
    let maps = world.informer::<ConfigMap>(&manager);
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        let map = maps.get(&key)?.ok_or("absent")?;
        let count = map.data.as_ref().map_or(0, |data| data.len());
        if key.name() == "restless" || count < 10 {
            cx.patch(&map, &json!({"data": {count.to_string(): ""}})).await?;
        }
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    let warnings = eventually("there is a warning", async || {
        Ok(Some(logs.lines("keeps triggering itself"))
            .filter(|lines| !lines.is_empty())
            .ok_or("none")?)
    })
    .await;
    assert!(warnings.iter().all(|line| line.contains("/restless")), "{warnings:?}");
    Ok(())
}

#[tokio::test]
async fn a_key_that_deletes_and_creates_its_object_without_end_is_named() -> Check {
    let world = World::new().await?;
    world.map("flapping").await?;
    let (logs, manager) = (Logs::capture(Level::WARN), world.manager().await?);
    let maps = world.informer::<ConfigMap>(&manager);
    let draft: ConfigMap = world.draft("flapping", json!({}));
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        match maps.get(&key)? {
            Some(map) => cx.delete(&map).await?,
            None => drop(cx.create(&draft).await?),
        }
        Ok(Next::Done)
    });
    let _running = Running::with(manager, controller);
    eventually("there is a warning", async || {
        ensure!(
            logs.lines("keeps triggering itself").iter().any(|line| line.contains("/flapping"))
        );
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_key_that_keeps_triggering_itself_is_slowed() -> Check {
    let world = World::new().await?;
    world.map("a").await?;
    let (manager, times) = (world.manager().await?, Tally::new());
    let (maps, noted) = (world.informer::<ConfigMap>(&manager), times.clone());
    let controller = Controller::named("c").reconciles(&maps).sync(async move |key, cx| {
        let count = noted.push(std::time::Instant::now());
        let map = maps.get(&key)?.ok_or("absent")?;
        cx.patch(&map, &json!({"data": {"count": count.to_string()}})).await?;
        Ok(Next::Done)
    });
    let running = Running::with(manager, controller);
    let times = times.reaches(24).await;
    assert!(times[23] - times[20] >= std::time::Duration::from_millis(1500));
    assert!(running.total("watchkeep_self_triggered_syncs_total") >= 3.0);
    Ok(())
}

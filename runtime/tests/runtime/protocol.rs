//! Slow and busy servers, proxies that buffer, warnings, and text that YAML would change.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tracing::Level;
use watchkeep::{Controller, Severity};
use watchkeep_testkit::{Answer, Check, Fault, HttpProxy, Match, ensure, ensure_eq, eventually};

use crate::{
    logs::Logs,
    support::{CONFIG_MAP, Running, Tally, World, context_of, manager_on, settings},
};

#[tokio::test]
async fn a_list_that_takes_longer_than_the_silence_timeout_succeeds() -> Check {
    for (http1, tries) in [(false, 1), (true, 2)] {
        let mut world = World::new().await?.plain();
        if http1 {
            world.proxy = HttpProxy::start_http1(&world.plane).await?.plain();
        }
        world.proxy.add(Match::any().reads().times(tries), Fault::Delay(Duration::from_secs(6)));
        let mut settings = settings();
        settings.silence_timeout = Duration::from_secs(5);
        let maps = world.informer::<ConfigMap>(&manager_on(world.access(), settings).await?);
        eventually("it is synced", async || Ok(maps.list().complete()?)).await;
        assert_eq!(world.proxy.seen(Match::any().reads()).len(), tries, "HTTP/1.1: {http1}");
    }
    Ok(())
}

#[tokio::test]
async fn a_controller_starts_although_a_proxy_holds_its_watchs_headers_back() -> Check {
    let world = World::new().await?.plain();
    world.map("listed").await?;
    let held = world.proxy.add(Match::any().watches(), Fault::Hang);
    let (manager, synced) = (world.manager().await?, Tally::new());
    let controller = Controller::named("c").reconciles(&world.informer::<ConfigMap>(&manager));
    let running = Running::with(manager, synced.sync(controller));
    synced.expect(&["listed"]).await;
    running.ready().await;
    world.map("watched").await?;
    held.remove();
    synced.expect(&["watched"]).await;
    Ok(())
}

#[tokio::test]
async fn an_event_that_meets_a_429_is_retried_and_one_that_is_refused_is_counted() -> Check {
    let world = World::new().await?;
    let ((cx, running), map) = (world.context().await?, world.map("a").await?);
    let events = || Match::path("events").times(1);
    world.proxy.add(events(), Fault::Answer(Answer::status(403)));
    world.proxy.add(events(), Fault::Answer(Answer::status(429).retry_after(1)));
    cx.record(&map, Severity::Normal, "Refused", "");
    cx.record(&map, Severity::Normal, "Delayed", "");
    eventually("the second is stored", async || {
        ensure_eq!(world.list(("v1", "Event")).await?.pop().ok_or("none")?["reason"], "Delayed");
        Ok(())
    })
    .await;
    assert_eq!(running.total("watchkeep_events_dropped_total"), 1.0);
    Ok(())
}

#[tokio::test]
async fn each_distinct_warning_is_logged_once_up_to_a_bound_and_all_are_counted() -> Check {
    let world = World::new().await?;
    let mut settings = settings();
    settings.kube_api_qps = 1000.0;
    let (cx, running) = context_of(manager_on(world.access(), settings).await?).await;
    let (logs, map) = (Logs::capture(Level::WARN), world.map("a").await?);
    for _ in 0..3 {
        cx.patch(&map, &json!({"note": 1})).await?;
    }
    let lines = logs.lines("the API server warns");
    assert!(
        matches!(&lines[..], [line] if line.contains("unknown field") && line.contains("note"))
    );
    assert_eq!(running.total("watchkeep_api_warnings_total"), 3.0);

    for round in 0..6 {
        let unknown =
            serde_json::Map::from_iter((0..50).map(|n| (format!("f{round}-{n}"), json!(1))));
        cx.patch(&map, &unknown).await?;
    }
    assert_eq!(logs.lines("the API server warns").len(), 256);
    assert_eq!(running.total("watchkeep_api_warnings_total"), 303.0);
    Ok(())
}

#[tokio::test]
async fn any_text_survives_an_apply() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let all = ('\0'..='\u{ffff}').chain(['😀', '\u{10ffff}']);
    let text = String::from_iter(all.flat_map(|c| [' ', c]));
    cx.apply_if_changed(&world.draft::<ConfigMap>("a", json!({"data": {"text": text}}))).await?;
    ensure!(world.get(CONFIG_MAP, "a").await?["data"]["text"] == text);
    Ok(())
}

#[tokio::test]
async fn readiness_fails_while_the_server_refuses_our_credentials() -> Check {
    let world = World::new().await?;
    let (cx, running) = world.context().await?;
    let refusal = world.proxy.add(Match::any(), Fault::Answer(Answer::status(401)));
    assert!(cx.server_version().await.is_err());
    running.unready(&["refuses our credentials"]).await;
    refusal.remove();
    cx.server_version().await?;
    running.ready().await;
    Ok(())
}

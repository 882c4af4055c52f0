//! Changes that must bring a sync about, with no retry or periodic check to stand in.

use serde_json::json;
use watchkeep_testkit::{Fault, HttpProxy, Match, ensure, eventually};

use super::fixtures::*;
use crate::harness::{Operator, Outcome, Stage, expire_watches, send_as_modified};

/// A running controller and a Gateway.
async fn without_timers(flags: &[&str]) -> Outcome<(Stage, HttpProxy, Operator)> {
    let stage = stage().await?;
    create(&stage.plane, &gateway(G, &["a.example"])).await?;
    let proxy = HttpProxy::start(&stage.plane).await?;
    let launch = stage.launch().args(NO_TIMERS).args(flags).access(stage.identity.via(&proxy));
    let operator = launch.start().await?;
    Ok((stage, proxy, operator))
}

/// Waits for the state `Error`, and for the sync that writing it triggers.
async fn rests_in_error(stage: &Stage, operator: &Operator, key: &str) {
    reaches(&stage.plane, key, "Error").await;
    operator.logged(&["sync failed", key, "attempt=2"]).await;
}

#[tokio::test]
async fn a_watcher_takes_a_route_as_soon_as_its_owner_has_gone() -> Outcome {
    let (stage, _proxy, operator) = without_timers(&SHARED_NAMESPACES).await?;
    let plane = &stage.plane;
    let in_error = async |count| {
        operator.gauge_reads("watchkeep_watchers", &[("state", "Error")], count).await
    };
    in_error(0.0).await;
    create(plane, &watcher("a/w")).await?;
    reaches(plane, "a/w", "Ready").await;
    create(plane, &watcher("b/w")).await?;
    rests_in_error(&stage, &operator, "b/w").await;
    in_error(1.0).await;

    plane.delete(WATCHER, "a/w").await?;
    reaches(plane, "b/w", "Ready").await;
    in_error(0.0).await;
    operator.gauge_reads("watchkeep_watchers", &[("state", "Ready")], 1.0).await;
    Ok(())
}

#[tokio::test]
async fn a_gateway_that_was_selected_only_while_undecodable_frees_its_watchers() -> Outcome {
    let (stage, proxy, operator) = without_timers(&[]).await?;
    let plane = &stage.plane;
    let mut other = gateway("kcp/gw2", &["b.example"]);
    other["metadata"]["labels"]["gw"] = json!("b");
    let mut broken = create(plane, &other).await?;
    (broken["metadata"]["labels"]["gw"], broken["spec"]["servers"]) = (json!("a"), json!(1));
    // Events come in order, so the real one has passed once this one shows.
    plane.patch(GATEWAY, G, &json!({"spec": {"servers": [{"hosts": ["seen"]}]}})).await?;
    create(plane, &watcher("kcp/first")).await?;
    has(plane, SERVICE, "kcp/first", "/spec/hosts", json!(["seen"])).await;
    send_as_modified(&proxy, &broken).await;
    reaches(plane, "kcp/first", "Error").await;
    create(plane, &watcher(W)).await?;
    rests_in_error(&stage, &operator, W).await;

    plane.patch(GATEWAY, "kcp/gw2", &json!({"metadata": {"labels": {"mended": "yes"}}})).await?;
    reaches(plane, W, "Ready").await;
    Ok(())
}

#[tokio::test]
async fn a_route_that_came_and_went_unseen_by_the_watch_comes_back() -> Outcome {
    let (stage, proxy, operator) = without_timers(&[]).await?;
    let plane = &stage.plane;
    create(plane, &watcher(W)).await?;
    reaches(plane, W, "Ready").await;
    operator.idle_after(3.0).await;
    let create = proxy.add(Match::any().method("POST"), Fault::Hang);
    plane.delete(SERVICE, W).await?;
    eventually("the route is being created again", async || {
        ensure!(create.hits() > 0);
        Ok(())
    })
    .await;
    let _held = proxy.add(Match::path("/virtualservices").watches(), Fault::HoldEvents);
    create.remove();
    let unseen = has(plane, SERVICE, W, "/metadata/name", json!("w")).await;

    plane.delete(SERVICE, W).await?;
    expire_watches(&proxy, "virtualservices").await;
    let again = has(plane, SERVICE, W, "/metadata/name", json!("w")).await;
    assert_ne!(again["metadata"]["uid"], unseen["metadata"]["uid"]);
    Ok(())
}

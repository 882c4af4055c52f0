//! Stale caches, refused calls and objects that cannot be decoded.

use serde_json::{Value, json};
use watchkeep_testkit::{Answer, Fault, HttpProxy, Match, Scope, rule};

use super::fixtures::*;
use crate::harness::{Operator, Outcome, Stage, send_as_modified};

const QUICK_RETRIES: [&str; 2] = [NO_TIMERS[0], "--failure-max-delay=200ms"];
/// So that a slow run does not use up the Events that one object may have.
const SPARSE_RETRIES: [&str; 2] = [NO_TIMERS[0], "--failure-base-delay=500ms"];

/// A running controller and a Gateway.
async fn behind_a_proxy() -> Outcome<(Stage, HttpProxy, Operator)> {
    let stage = stage().await?;
    create(&stage.plane, &gateway(G, &["a.example"])).await?;
    let proxy = HttpProxy::start(&stage.plane).await?;
    let launch = stage.launch().args(QUICK_RETRIES).access(stage.identity.via(&proxy));
    let operator = launch.start().await?;
    Ok((stage, proxy, operator))
}

/// As [`behind_a_proxy`], and idle on a Ready Watcher.
async fn ready_behind_a_proxy() -> Outcome<(Stage, HttpProxy, Operator)> {
    let (stage, proxy, operator) = behind_a_proxy().await?;
    create(&stage.plane, &watcher(W)).await?;
    reaches(&stage.plane, W, "Ready").await;
    operator.idle_after(3.0).await;
    Ok((stage, proxy, operator))
}

#[tokio::test]
async fn each_missing_right_on_virtual_services_is_reported_until_it_is_granted() -> Outcome {
    let stage = stage().await?;
    let (plane, identity) = (&stage.plane, &stage.identity);
    let rights = |verbs| [rule(&["networking.istio.io"], &["virtualservices"], verbs)];
    identity.withdraw(Scope::Cluster, rights(&["create", "update", "delete"])).await?;
    create(plane, &gateway(G, &["a.example"])).await?;
    let created = create(plane, &watcher(W)).await?;
    let _operator = stage.launch().args(SPARSE_RETRIES).start().await?;
    let refusal = "virtualservices.networking.istio.io…";

    fails(plane, W, &format!("failed to create virtual service: {refusal}")).await;
    identity.grant(Scope::Cluster, rights(&["create"])).await?;
    reaches(plane, W, "Ready").await;

    plane.patch(WATCHER, W, &json!({"spec": {"serviceInfo": {"port": 9000}}})).await?;
    fails(plane, W, &format!("failed to update virtual service: {refusal}")).await;
    identity.grant(Scope::Cluster, rights(&["update"])).await?;
    reaches(plane, W, "Ready").await;

    plane.delete(WATCHER, W).await?;
    warned(plane, &created, "WatcherDeletionErr", refusal).await;
    let stuck = has(plane, WATCHER, W, "/status/state", json!("Deleting")).await;
    assert_eq!(stuck["metadata"]["finalizers"], json!([FINALIZER]));
    identity.grant(Scope::Cluster, rights(&["delete"])).await?;
    gone(plane, WATCHER, W).await;
    assert_eq!(plane.get(SERVICE, W).await?, None);
    Ok(())
}

#[tokio::test]
async fn refused_writes_to_the_watcher_become_events_and_hide_no_other_error() -> Outcome {
    let stage = stage().await?;
    let (plane, identity) = (&stage.plane, &stage.identity);
    let right = |resource| [rule(&["operator.kyma-project.io"], &[resource], &["patch"])];
    let refusal = "watchers.operator.kyma-project.io…";
    identity.withdraw(Scope::Cluster, right("watchers")).await?;
    create(plane, &gateway(G, &["a.example"])).await?;
    let created = create(plane, &watcher(W)).await?;
    let operator = stage.launch().args(SPARSE_RETRIES).start().await?;
    warned(plane, &created, "WatcherFinalizerErr", refusal).await;
    identity.grant(Scope::Cluster, right("watchers")).await?;
    reaches(plane, W, "Ready").await;

    identity.withdraw(Scope::Cluster, right("watchers/status")).await?;
    plane.delete(GATEWAY, G).await?;
    warned(plane, &created, "WatcherStatusUpdate", refusal).await;
    operator.logged(&["failed to set the state Error", "forbidden"]).await;
    operator.logged(&["sync failed", "can't find matching Istio Gateway"]).await;
    Ok(())
}

#[tokio::test]
async fn a_conflict_on_any_write_is_retried_quietly() -> Outcome {
    let (stage, proxy, operator) = behind_a_proxy().await?;
    let plane = &stage.plane;
    let conflict =
        |requests: Match| proxy.add(requests.times(1), Fault::Answer(Answer::status(409)));
    let mut rules =
        Vec::from(["POST", "PUT", "DELETE"].map(|verb| conflict(Match::any().method(verb))));
    rules.extend(["/watchers/w/status", "/watchers/w"].map(|path| conflict(Match::path(path))));

    let created = create(plane, &watcher(W)).await?;
    reaches(plane, W, "Ready").await;
    plane.patch(WATCHER, W, &json!({"spec": {"serviceInfo": {"port": 9000}}})).await?;
    reaches(plane, W, "Ready").await;
    plane.delete(WATCHER, W).await?;
    gone(plane, WATCHER, W).await;

    // Stopping flushes any Event that is still on its way.
    operator.stop().await?;
    assert!(rules.iter().all(|rule| rule.hits() == 1));
    assert_eq!(events(plane, &created).await?, [] as [Value; 0]);
    let writes = stage.identity.writes().await?;
    let stored = writes.iter().filter(|write| !write.uri.contains("dryRun="));
    let states = stored.filter(|write| write.subresource == "status").count();
    assert_eq!(states, 4, "Processing, Ready twice and Deleting, but never Error: {writes:?}");
    Ok(())
}

#[tokio::test]
async fn a_route_is_created_once_although_its_event_never_comes() -> Outcome {
    let (stage, proxy, operator) = behind_a_proxy().await?;
    proxy.add(Match::path("/virtualservices").watches(), Fault::HoldEvents);
    create(&stage.plane, &watcher(W)).await?;
    reaches(&stage.plane, W, "Ready").await;
    operator.idle_after(3.0).await;
    assert_eq!(proxy.seen(Match::path("/virtualservices").method("POST")).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_route_that_the_cache_has_not_seen_is_no_error_and_is_still_deleted() -> Outcome {
    let (stage, proxy, operator) = behind_a_proxy().await?;
    let plane = &stage.plane;
    proxy.add(Match::path("/virtualservices").watches(), Fault::HoldEvents);
    let mut route = object(SERVICE, W, json!({}), json!({"hosts": ["a.example"]}));
    route["metadata"]["annotations"] = json!({OWNED_BY: W});
    create(plane, &route).await?;
    let created = create(plane, &watcher(W)).await?;
    operator.logged(&["sync failed", "already exists"]).await;

    plane.delete(WATCHER, W).await?;
    gone(plane, WATCHER, W).await;
    assert_eq!(plane.get(SERVICE, W).await?, None);
    assert_eq!(events(plane, &created).await?, [] as [Value; 0]);
    Ok(())
}

#[tokio::test]
async fn a_watcher_that_went_while_the_cache_lagged_is_done_with() -> Outcome {
    let (stage, proxy, operator) = ready_behind_a_proxy().await?;
    let plane = &stage.plane;
    proxy.add(Match::path("/watchers").watches(), Fault::HoldEvents);
    plane.purge(WATCHER).await?;

    let syncs = operator.syncs().await?;
    plane.delete(GATEWAY, G).await?;
    operator.idle_after(syncs).await;
    assert_eq!(operator.log_lines(&["sync failed"]), 0);
    assert_eq!(plane.get(WATCHER, W).await?, None);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_gateway_fails_only_the_watchers_that_select_it() -> Outcome {
    let (stage, proxy, _operator) = behind_a_proxy().await?;
    let plane = &stage.plane;
    let mut broken = gateway("kcp/gw2", &["b.example"]);
    broken["metadata"]["labels"]["second"] = json!("yes");
    let mut broken = create(plane, &broken).await?;
    create(plane, &watcher(W)).await?;
    let service = has(plane, SERVICE, W, "/spec/gateways", json!([G, "kcp/gw2"])).await;

    broken["spec"]["servers"] = json!(1);
    send_as_modified(&proxy, &broken).await;
    let message = r#"cannot decode gateways.networking.istio.io "kcp/gw2": spec.servers: expected a sequence"#;
    fails(plane, W, message).await;
    let mut bystander = watcher("kcp/bystander");
    bystander["spec"]["gateway"]["selector"]["matchExpressions"] =
        json!([{"key": "second", "operator": "DoesNotExist"}]);
    create(plane, &bystander).await?;
    reaches(plane, "kcp/bystander", "Ready").await;
    assert_eq!(plane.get(SERVICE, W).await?, Some(service));

    plane.patch(GATEWAY, "kcp/gw2", &json!({"metadata": {"labels": {"mended": "yes"}}})).await?;
    reaches(plane, W, "Ready").await;
    Ok(())
}

#[tokio::test]
async fn an_undecodable_virtual_service_is_not_created_again_and_can_be_deleted() -> Outcome {
    let (stage, proxy, _operator) = ready_behind_a_proxy().await?;
    let plane = &stage.plane;
    stage.identity.clear_requests()?;

    let mut broken = plane.get(SERVICE, W).await?.unwrap();
    broken["spec"] = (0..150).fold(Value::Null, |inner, _| json!([inner]));
    send_as_modified(&proxy, &broken).await;
    fails(plane, W, r#"cannot decode virtualservices.networking.istio.io "kcp/w"…"#).await;
    let writes = stage.identity.writes().await?;
    assert!(writes.iter().all(|write| write.resource != "virtualservices"), "{writes:?}");

    plane.delete(WATCHER, W).await?;
    gone(plane, WATCHER, W).await;
    assert_eq!(plane.get(SERVICE, W).await?, None);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_watcher_fails_alone_and_keeps_its_route() -> Outcome {
    let (stage, proxy, operator) = behind_a_proxy().await?;
    let plane = &stage.plane;
    create(plane, &watcher(W)).await?;
    let mut broken = reaches(plane, W, "Ready").await;
    operator.idle_after(3.0).await;
    let service = plane.get(SERVICE, W).await?;

    broken["spec"]["serviceInfo"]["port"] = json!("http");
    send_as_modified(&proxy, &broken).await;
    operator.logged(&["sync failed", "cannot decode", W, "spec.serviceInfo.port"]).await;
    create(plane, &watcher("kcp/other")).await?;
    reaches(plane, "kcp/other", "Ready").await;
    assert_eq!(plane.get(SERVICE, W).await?, service);

    plane.patch(WATCHER, W, &json!({"spec": {"serviceInfo": {"port": 80}}})).await?;
    reaches(plane, W, "Ready").await;
    Ok(())
}

#[tokio::test]
async fn an_undecodable_watcher_can_be_deleted_and_takes_its_route_along() -> Outcome {
    let (stage, proxy, _operator) = ready_behind_a_proxy().await?;
    let plane = &stage.plane;

    proxy.add(Match::path("/watchers").watches(), Fault::HoldEvents);
    plane.delete(WATCHER, W).await?;
    let mut broken = plane.get(WATCHER, W).await?.unwrap();
    broken["spec"]["serviceInfo"]["port"] = json!("http");
    send_as_modified(&proxy, &broken).await;
    gone(plane, WATCHER, W).await;
    assert_eq!(plane.get(SERVICE, W).await?, None);
    Ok(())
}

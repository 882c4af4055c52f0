//! Stale caches, refused calls and objects that cannot be decoded.

use serde_json::json;
use watchkeep_testkit::{Answer, Fault, HttpProxy, Match, Scope, rule};

use super::fixtures::*;
use crate::harness::{Operator, Outcome, Stage, send_as_modified};

async fn converged_behind_a_proxy() -> Outcome<(Stage, HttpProxy, Operator)> {
    converged_behind(|proxy| proxy).await
}

async fn converged_behind(
    adjust: fn(HttpProxy) -> HttpProxy,
) -> Outcome<(Stage, HttpProxy, Operator)> {
    let stage = stage().await?;
    healthy_agents(&stage.plane, NS, K).await?;
    stage.plane.create(&klusterlet(K, json!({}))).await?;
    let proxy = adjust(HttpProxy::start(&stage.plane).await?);
    let operator = stage.launch().access(stage.identity.via(&proxy)).start().await?;
    operator.idle_after(1.0).await;
    Ok((stage, proxy, operator))
}

#[tokio::test]
async fn a_stale_klusterlet_is_read_again_and_judged_afresh() -> Outcome {
    let (stage, proxy, operator) = converged_behind_a_proxy().await?;
    let (plane, other) = (&stage.plane, "open-cluster-management-other");
    proxy.add(Match::path("/klusterlets").watches(), Fault::HoldEvents);
    plane.patch(KLUSTERLET, K, &json!({"spec": {"namespace": other}})).await?;
    set_pods(plane, NS, WORK, (1, 3)).await?;
    reports(plane, K, nothing_in(other)).await;

    operator.idle_after(2.0).await;
    let syncs = operator.syncs().await?;
    plane.delete(KLUSTERLET, K).await?;
    set_pods(plane, NS, WORK, (2, 3)).await?;
    operator.idle_after(syncs).await;
    assert_eq!(operator.log_lines(&["sync failed"]), 0);
    Ok(())
}

#[tokio::test]
async fn only_the_fourth_conflict_fails_a_sync() -> Outcome {
    let (stage, proxy, operator) = converged_behind_a_proxy().await?;
    for (conflicts, short, failures) in [(3, 1, 0.0), (4, 2, 1.0)] {
        let conflict = Fault::Answer(Answer::status(409));
        let rule = proxy.add(Match::any().writes().times(conflicts), conflict);
        set_pods(&stage.plane, NS, WORK, (3 - short, 3)).await?;
        reports(&stage.plane, K, [ready(K), desired(3), short_of(short, WORK)]).await;
        let errors = operator.metric("controller_runtime_reconcile_errors_total", &[]).await?;
        assert_eq!((rule.hits(), errors), (conflicts, failures));
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_write_is_retried_for_ever() -> Outcome {
    let stage = stage().await?;
    let right =
        [rule(&["operator.open-cluster-management.io"], &["klusterlets/status"], &["update"])];
    stage.identity.withdraw(Scope::Cluster, right.clone()).await?;
    stage.plane.create(&klusterlet(K, json!({}))).await?;
    let operator = stage.launch().args(["--failure-max-delay=5ms"]).start().await?;
    operator.logged(&["sync failed", "forbidden", "attempt=35"]).await;
    operator.gauge_reads(GAUGE, &[("available", "Unknown")], 1.0).await;
    stage.identity.grant(Scope::Cluster, right).await?;
    reports(&stage.plane, K, nothing_in(NS)).await;
    Ok(())
}

#[tokio::test]
async fn deployments_that_cannot_be_listed_are_not_reported_missing() -> Outcome {
    let stage = stage().await?;
    let right = [rule(&["apps"], &["deployments"], &["list", "watch"])];
    stage.identity.withdraw(Scope::Cluster, right.clone()).await?;
    healthy_agents(&stage.plane, NS, K).await?;
    stage.plane.create(&klusterlet(K, json!({}))).await?;
    let operator = stage.launch().spawn()?;
    operator.unready_saying(&["deployments", "forbidden"]).await;
    stage.assert_no_writes_for(QUIET).await;

    stage.identity.grant(Scope::Cluster, right).await?;
    reports(&stage.plane, K, healthy(K)).await;
    assert_eq!(stage.identity.writes().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_object_fails_alone_and_is_not_reported_missing() -> Outcome {
    // Only JSON can hold a list where a Deployment has a number.
    let (stage, proxy, operator) = converged_behind(HttpProxy::plain).await?;
    let plane = &stage.plane;
    let before = reports(plane, K, healthy(K)).await;
    let work = format!("{NS}/{WORK}");
    for (kind, key, field) in [(DEPLOYMENT, &*work, "replicas"), (KLUSTERLET, K, "namespace")] {
        let mut object = plane.get(kind, key).await?.unwrap();
        object["spec"][field] = json!([]);
        send_as_modified(&proxy, &object).await;
        operator.logged(&["sync failed", "cannot decode", key, &format!("spec.{field}")]).await;
    }
    healthy_agents(plane, NS, "other").await?;
    plane.create(&klusterlet("other", json!({}))).await?;
    reports(plane, "other", healthy("other")).await;
    assert_eq!(plane.get(KLUSTERLET, K).await?, Some(before));

    plane.patch(KLUSTERLET, K, &json!({"spec": {"namespace": NS}})).await?;
    set_pods(plane, NS, WORK, (1, 3)).await?;
    reports(plane, K, [ready(K), desired(3), short_of(2, WORK)]).await;
    Ok(())
}

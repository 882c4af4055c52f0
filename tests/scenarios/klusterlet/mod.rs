mod faults;
pub mod fixtures;

use serde_json::{Value, json};

use self::fixtures::*;
use crate::harness::{Operator, Outcome, Stage};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// A running controller, and a Klusterlet that it has found healthy.
async fn converged() -> Outcome<(Stage, Operator, Value)> {
    let stage = stage().await?;
    healthy_agents(&stage.plane, NS, K).await?;
    stage.plane.create(&klusterlet(K, json!({}))).await?;
    let operator = stage.launch().start().await?;
    let klusterlet = reports(&stage.plane, K, healthy(K)).await;
    Ok((stage, operator, klusterlet))
}

async fn set_conditions(stage: &Stage, conditions: Value) -> Outcome<Value> {
    let patch = json!({"status": {"conditions": conditions}});
    Ok(stage.plane.patch_status(KLUSTERLET, K, &patch).await?)
}

/// Times have whole seconds, so only an old one shows whether it is moved.
async fn backdate(stage: &Stage, klusterlet: &Value) -> Outcome<Value> {
    let mut conditions = TYPES.map(|type_| condition(klusterlet, type_).clone());
    conditions.iter_mut().for_each(|condition| condition["lastTransitionTime"] = json!(LONG_AGO));
    set_conditions(stage, json!(conditions)).await
}

#[tokio::test]
async fn missing_deployments_are_reported_until_they_appear() -> Outcome {
    let stage = stage().await?;
    let mut bare = klusterlet(K, Value::Null);
    bare.as_object_mut().unwrap().remove("spec");
    stage.plane.create(&bare).await?;
    let _operator = stage.launch().start().await?;
    let klusterlet = reports(&stage.plane, K, nothing_in(NS)).await;
    assert_eq!(klusterlet["status"]["conditions"], json!(TYPES.map(|t| condition(&klusterlet, t))));
    assert_eq!(stage.identity.writes().await?.len(), 1, "all three go in one write");

    healthy_agents(&stage.plane, NS, K).await?;
    reports(&stage.plane, K, healthy(K)).await;
    Ok(())
}

#[tokio::test]
async fn a_transition_time_moves_only_with_its_status() -> Outcome {
    let (stage, _operator, before) = converged().await?;
    let (plane, before) = (&stage.plane, backdate(&stage, &before).await?);
    let time =
        |klusterlet| condition(klusterlet, "WorkDesiredDegraded")["lastTransitionTime"].clone();

    set_pods(plane, NS, WORK, (1, 3)).await?;
    let degraded = reports(plane, K, [ready(K), desired(3), short_of(2, WORK)]).await;
    assert_eq!(condition(&degraded, "Available"), condition(&before, "Available"));
    assert_ne!(time(&degraded), LONG_AGO);

    backdate(&stage, &degraded).await?;
    set_pods(plane, NS, WORK, (2, 3)).await?;
    let better = reports(plane, K, [ready(K), desired(3), short_of(1, WORK)]).await;
    assert_eq!(time(&better), LONG_AGO);
    Ok(())
}

#[tokio::test]
async fn surplus_idle_deleted_and_empty_deployments_each_have_their_verdict() -> Outcome {
    let (stage, _operator, _) = converged().await?;
    let plane = &stage.plane;
    set_pods(plane, NS, WORK, (0, 0)).await?;
    reports(plane, K, [no_pods(WORK), desired(3), desired(0)]).await;

    set_pods(plane, NS, WORK, (4, 3)).await?;
    reports(plane, K, healthy(K)).await;

    plane.delete(DEPLOYMENT, &format!("{NS}/{WORK}")).await?;
    reports(plane, K, [missing("False", NS, WORK), desired(3), missing("True", NS, WORK)]).await;

    set_pods(plane, NS, REGISTRATION, (0, 3)).await?;
    let expected = [no_pods(REGISTRATION), short_of(3, REGISTRATION), missing("True", NS, WORK)];
    reports(plane, K, expected).await;
    Ok(())
}

#[tokio::test]
async fn a_klusterlet_is_followed_when_it_comes_late_and_when_it_moves() -> Outcome {
    let stage = stage().await?;
    let (plane, other) = (&stage.plane, "open-cluster-management-other");
    healthy_agents(plane, NS, K).await?;
    let _operator = stage.launch().start().await?;
    plane.create(&klusterlet(K, json!({}))).await?;
    reports(plane, K, healthy(K)).await;

    plane.patch(KLUSTERLET, K, &json!({"spec": {"namespace": other}})).await?;
    assert_eq!(reports(plane, K, nothing_in(other)).await["metadata"]["generation"], 2);
    healthy_agents(plane, other, K).await?;
    reports(plane, K, healthy(K)).await;
    Ok(())
}

#[tokio::test]
async fn a_hosted_klusterlet_counts_only_the_namespace_of_its_own_name() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    healthy_agents(plane, NS, "h1").await?;
    set_pods(plane, "h1", "h1-registration-agent", (2, 2)).await?;
    let spec = json!({"namespace": NS, "deployOption": {"mode": "Hosted"}});
    plane.create(&klusterlet("h1", spec)).await?;
    let _operator = stage.launch().start().await?;
    let no_work = |status| missing(status, "h1", "h1-work-agent");
    reports(plane, "h1", [no_work("False"), desired(2), no_work("True")]).await;

    set_pods(plane, "h1", "h1-work-agent", (1, 1)).await?;
    reports(plane, "h1", [ready("h1"), desired(2), desired(1)]).await;
    Ok(())
}

#[tokio::test]
async fn in_the_singleton_modes_one_deployment_stands_for_both_agents() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let operator = stage.launch().start().await?;
    for (name, mode, home) in [("s1", "Singleton", NS), ("s2", "SingletonHosted", "s2")] {
        let agent = format!("{name}-agent");
        let spec = json!({"namespace": NS, "deployOption": {"mode": mode}});
        plane.create(&klusterlet(name, spec)).await?;
        reports(plane, name, ["False", "True", "True"].map(|is| missing(is, home, &agent))).await;
        operator.gauge_reads(GAUGE, &[("available", "False")], 1.0).await;

        set_pods(plane, home, &agent, (3, 3)).await?;
        let message = format!("deployments are ready: {agent},{agent}");
        let ready = ["True".into(), "klusterletAvailable".into(), message];
        reports(plane, name, [ready, desired(3), desired(3)]).await;
        operator.gauge_reads(GAUGE, &[("available", "False")], 0.0).await;
    }
    operator.gauge_reads(GAUGE, &[("available", "True")], 2.0).await;

    set_pods(plane, NS, "s1-agent", (0, 3)).await?;
    let short = || short_of(3, "s1-agent");
    reports(plane, "s1", [no_pods("s1-agent"), short(), short()]).await;
    Ok(())
}

#[tokio::test]
async fn an_unknown_mode_is_left_untouched_logged_and_counted() -> Outcome {
    let (stage, operator, _) = converged().await?;
    let plane = &stage.plane;
    let mode = |mode| json!({"spec": {"deployOption": {"mode": mode}}});
    let before = plane.patch(KLUSTERLET, K, &mode("Detached")).await?;
    operator.logged(&["WARN", "mode is not known", "Detached", K]).await;
    operator.gauge_reads(GAUGE, &[("available", "Unsupported")], 1.0).await;
    operator.gauge_reads(GAUGE, &[("available", "True")], 0.0).await;
    plane.delete(DEPLOYMENT, &format!("{NS}/{WORK}")).await?;
    stage.assert_no_writes_for(QUIET).await;
    assert_eq!(plane.get(KLUSTERLET, K).await?, Some(before));

    plane.patch(KLUSTERLET, K, &mode("Default")).await?;
    reports(plane, K, [missing("False", NS, WORK), desired(3), missing("True", NS, WORK)]).await;
    operator.gauge_reads(GAUGE, &[("available", "Unsupported")], 0.0).await;
    Ok(())
}

#[tokio::test]
async fn a_deployment_reaches_only_its_own_klusterlet() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    for name in ["a", "b"] {
        healthy_agents(plane, NS, name).await?;
        plane.create(&klusterlet(name, json!({}))).await?;
    }
    let operator = stage.launch().start().await?;
    // For each: the sync that writes, and the one that its write triggers.
    operator.idle_after(3.0).await;
    let a = reports(plane, "a", healthy("a")).await;

    plane.create(&deployment(NS, "c-work-agent", 1)).await?;
    plane.create(&deployment("default", "a-work-agent", 1)).await?;
    plane
        .patch(DEPLOYMENT, &format!("{NS}/b-work-agent"), &json!({"spec": {"replicas": 5}}))
        .await?;
    reports(plane, "b", [ready("b"), desired(3), short_of(2, "b-work-agent")]).await;
    operator.idle_after(5.0).await;
    assert_eq!(operator.syncs().await?, 6.0);
    assert_eq!(plane.get(KLUSTERLET, "a").await?, Some(a));
    Ok(())
}

#[tokio::test]
async fn what_others_write_in_the_status_survives() -> Outcome {
    let (stage, _operator, _) = converged().await?;
    let applied = json!({
        "type": "Applied", "status": "True", "reason": "KlusterletApplied", "message": "",
        "lastTransitionTime": LONG_AGO,
    });
    let related = json!([{"group": "", "version": "v1", "resource": "secrets", "name": "hub"}]);
    let theirs =
        json!({"conditions": [applied], "relatedResources": related, "observedGeneration": 7});
    stage.plane.patch_status(KLUSTERLET, K, &json!({"status": theirs})).await?;

    set_pods(&stage.plane, NS, WORK, (1, 3)).await?;
    let status =
        &reports(&stage.plane, K, [ready(K), desired(3), short_of(2, WORK)]).await["status"];
    assert_eq!(status["conditions"][0], applied);
    assert_eq!(status["relatedResources"], related);
    assert_eq!(status["observedGeneration"], 7);
    Ok(())
}

#[tokio::test]
async fn a_damaged_condition_is_restored_even_on_a_terminating_klusterlet() -> Outcome {
    let (stage, _operator, klusterlet) = converged().await?;
    let [mut available, registration, work] = TYPES.map(|t| condition(&klusterlet, t).clone());
    (available["status"], available["reason"]) = (json!("False"), json!("ByHand"));
    set_conditions(&stage, json!([available, registration, work])).await?;
    reports(&stage.plane, K, healthy(K)).await;

    stage.plane.patch(KLUSTERLET, K, &json!({"metadata": {"finalizers": ["a.example/b"]}})).await?;
    stage.plane.delete(KLUSTERLET, K).await?;
    set_conditions(&stage, json!([registration, work])).await?;
    reports(&stage.plane, K, healthy(K)).await;
    Ok(())
}

#[tokio::test]
async fn once_converged_it_sends_no_write_even_after_a_restart() -> Outcome {
    let (stage, operator, _) = converged().await?;
    operator.idle_after(1.0).await;
    stage.identity.clear_requests()?;
    let syncs = operator.syncs().await?;
    stage.plane.create(&deployment(NS, "unrelated", 1)).await?;
    let note = json!({"metadata": {"annotations": {"note": "hello"}}});
    stage.plane.patch(DEPLOYMENT, &format!("{NS}/{WORK}"), &note).await?;
    operator.idle_after(syncs).await;

    assert!(operator.stop().await?.success());
    let restarted = stage.launch().start().await?;
    restarted.idle_after(0.0).await;
    stage.assert_no_writes_for(QUIET).await;
    let requests = stage.identity.requests().await?;
    let cached = |request: &watchkeep_testkit::Request| {
        request.resource.is_empty() || ["list", "watch"].contains(&&*request.verb)
    };
    assert!(requests.iter().all(cached), "{requests:?}");
    Ok(())
}

#[tokio::test]
async fn a_deleted_klusterlet_is_left_in_peace() -> Outcome {
    let (stage, operator, _) = converged().await?;
    operator.idle_after(1.0).await;
    let syncs = operator.syncs().await?;
    stage.plane.delete(KLUSTERLET, K).await?;
    operator.idle_after(syncs).await;
    stage.identity.clear_requests()?;

    set_pods(&stage.plane, NS, WORK, (0, 3)).await?;
    stage.assert_no_writes_for(QUIET).await;
    assert_eq!(stage.identity.writes().await?, []);
    assert_eq!(stage.plane.get(KLUSTERLET, K).await?, None);
    assert_eq!(operator.log_lines(&["WARN"]) + operator.log_lines(&["ERROR"]), 0);
    Ok(())
}

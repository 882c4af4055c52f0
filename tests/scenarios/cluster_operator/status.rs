//! What it writes, and what it leaves alone.

use serde_json::{Value, json};
use watchkeep_testkit::{Metrics, ensure, ensure_eq, eventually};

use super::fixtures::*;
use crate::{harness::Outcome, watcher::fixtures::has};

#[tokio::test]
async fn a_missing_object_is_created_as_the_original_writes_it() -> Outcome {
    let stage = stage().await?;
    let _operator = at(&stage, "4.7.0").start().await?;
    let object = converged(&stage, "4.7.0").await;
    assert_eq!(object["spec"], json!({}));
    let time = object["status"]["conditions"][0]["lastTransitionTime"].as_str().unwrap();
    assert!(time.len() == LONG_AGO.len() && time.ends_with('Z') && time > LONG_AGO, "{time}");
    let writes = stage.identity.writes().await?;
    assert_eq!(Vec::from_iter(writes.iter().map(|write| &*write.verb)), ["create", "update"]);
    assert!(writes[0].user_agent.starts_with("watchkeep/"), "{}", writes[0].user_agent);
    Ok(())
}

#[tokio::test]
async fn an_existing_object_keeps_its_uid_and_metadata() -> Outcome {
    let stage = stage().await?;
    let mut object = bare(NAME);
    object["metadata"] = json!({"name": NAME, "labels": {"a": "1"}, "annotations": {"b": "2"}});
    let created = stage.plane.create(&object).await?;
    let _operator = at(&stage, "4.7.0").start().await?;
    let filled = converged(&stage, "4.7.0").await;
    for field in ["uid", "labels", "annotations"] {
        assert_eq!(filled["metadata"][field], created["metadata"][field]);
    }
    Ok(())
}

#[tokio::test]
async fn a_deleted_object_comes_back() -> Outcome {
    let (_operator, stage) = running().await?;
    let first = converged(&stage, "4.7.0").await;
    stage.plane.delete(OPERATOR, NAME).await?;
    assert_ne!(converged(&stage, "4.7.0").await["metadata"]["uid"], first["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn a_flipped_condition_is_repaired_with_one_write_and_only_its_time_moves() -> Outcome {
    let (operator, stage) = running().await?;
    let syncs = operator.syncs().await?;
    damage(&stage).await?;
    let mut object = converged(&stage, "4.7.0").await;
    let moved = conditions(&mut object["status"]).map(|c| c["lastTransitionTime"] != LONG_AGO);
    assert_eq!(Vec::from_iter(moved), [true, false, false, false]);
    operator.idle_after(syncs + 1.0).await;
    assert_eq!(stage.identity.writes().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_changed_reason_and_message_are_repaired_without_moving_the_time() -> Outcome {
    let (_operator, stage) = running().await?;
    edit_status(&stage, |status| {
        status["conditions"][1]["reason"] = json!("Other");
        status["conditions"][1]["message"] = json!("by hand");
    })
    .await?;
    assert_eq!(converged(&stage, "4.7.0").await["status"], original_status("4.7.0"));
    Ok(())
}

#[tokio::test]
async fn a_foreign_condition_and_the_extension_survive_a_repair() -> Outcome {
    let (_operator, stage) = running().await?;
    let custom = json!({"type": "Custom", "status": "Unknown", "lastTransitionTime": LONG_AGO});
    edit_status(&stage, |status| {
        status["conditions"][0]["status"] = json!("False");
        status["conditions"].as_array_mut().unwrap().insert(1, custom.clone());
        status["extension"] = json!({"a": 1});
    })
    .await?;
    let status = eventually("Available is repaired", async || {
        let status = stage.plane.get(OPERATOR, NAME).await?.ok_or("absent")?["status"].take();
        ensure_eq!(status["conditions"][0]["status"], "True");
        Ok(status)
    })
    .await;
    assert_eq!((&status["conditions"][1], &status["extension"]), (&custom, &json!({"a": 1})));
    Ok(())
}

#[tokio::test]
async fn versions_and_related_objects_are_replaced_whole() -> Outcome {
    let (_operator, stage) = running().await?;
    edit_status(&stage, |status| {
        status["versions"].as_array_mut().unwrap().push(json!({"name": "x", "version": "1"}));
        status["relatedObjects"][0]["namespace"] = json!("stray");
        let pods = json!({"group": "", "resource": "pods", "name": "p"});
        status["relatedObjects"].as_array_mut().unwrap().push(pods);
    })
    .await?;
    assert_eq!(converged(&stage, "4.7.0").await["status"], original_status("4.7.0"));
    Ok(())
}

#[tokio::test]
async fn a_converged_controller_sends_no_write() -> Outcome {
    let (operator, stage) = running().await?;
    assert_eq!(operator.syncs().await?, 1.0, "the triggers pending at the start make one sync");
    annotate(&stage).await?;
    operator.idle_after(1.0).await;
    stage.assert_no_writes_for(QUIET).await;
    assert!(stage.identity.writes().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn other_cluster_operators_are_left_alone() -> Outcome {
    let (operator, stage) = running().await?;
    stage.plane.create(&bare("other")).await?;
    let label = json!({"metadata": {"labels": {"a": "1"}}});
    stage.plane.patch(OPERATOR, "other", &label).await?;
    stage.assert_no_writes_for(QUIET).await;
    assert_eq!(stage.plane.get(OPERATOR, "other").await?.unwrap()["status"], Value::Null);
    stage.plane.delete(OPERATOR, "other").await?;

    // Events come in order, so once this one has been served the others would have been too.
    annotate(&stage).await?;
    operator.idle_after(1.0).await;
    assert_eq!(operator.syncs().await?, 2.0);
    assert!(stage.identity.writes().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn the_later_list_of_related_objects_can_be_given_and_is_then_left_as_it_is() -> Outcome {
    let stage = stage().await?;
    let (rbac, home) = ("rbac.authorization.k8s.io", "openshift-cluster-machine-approver");
    let (role, managed) =
        ("system:openshift:controller:machine-approver", "openshift-config-managed");
    let related = json!([
        {"group": "", "resource": "namespaces", "name": home},
        {"group": "certificates.k8s.io", "resource": "certificatesigningrequests", "name": ""},
        {"group": rbac, "resource": "clusterroles", "name": role},
        {"group": rbac, "resource": "clusterroles", "name": format!("{role}-capi")},
        {"group": rbac, "resource": "clusterrolebindings", "name": role},
        {"group": rbac, "resource": "clusterrolebindings", "name": format!("{role}-capi")},
        {"group": rbac, "resource": "roles", "namespace": managed, "name": NAME},
        {"group": rbac, "resource": "rolebindings", "namespace": managed, "name": NAME},
        {"group": rbac, "resource": "roles", "namespace": home, "name": ""},
        {"group": rbac, "resource": "rolebindings", "namespace": home, "name": ""},
    ]);
    stage.plane.create(&bare(NAME)).await?;
    edit_status(&stage, |status| status["relatedObjects"] = related.clone()).await?;

    let variable = "WATCHKEEP_CLUSTER_OPERATOR_RELATED_OBJECTS";
    let manual = include_str!("../../../docs/controllers/cluster-operator.md");
    let example = manual.split("```").find(|block| block.contains(variable)).unwrap();
    let example = watchkeep_testkit::parse_yaml(example.trim_start_matches("yaml"))?.remove(0);
    let operator = at(&stage, "4.7.0").env(variable, example[0]["value"].as_str().unwrap());
    let operator = operator.start().await?;
    operator.idle_after(0.0).await;
    assert_eq!(stage.identity.writes().await?, []);

    edit_status(&stage, |_| {}).await?;
    has(&stage.plane, OPERATOR, NAME, "/status/relatedObjects", related).await;
    Ok(())
}

#[tokio::test]
async fn another_operator_can_report_under_its_own_name() -> Outcome {
    let stage = stage().await?;
    let flags = [
        "--cluster-operator-name=dns",
        "--cluster-operator-namespace=openshift-dns",
        "--cluster-operator-title=DNS \"core\"",
    ];
    let identity = stage.plane.identity([]).await?;
    stage.grant_roles(&identity, &flags).await?;
    let _operator = at(&stage, "1.0").access(identity.access()).args(flags).start().await?;
    eventually("dns has its status", async || {
        let status = stage.plane.get(OPERATOR, "dns").await?.ok_or("absent")?["status"].take();
        ensure_eq!(status["conditions"][0]["message"], "DNS \"core\" is available at 1.0");
        let related = json!([{"group": "", "resource": "namespaces", "name": "openshift-dns"}]);
        ensure_eq!(status["relatedObjects"], related);
        Ok(())
    })
    .await;
    assert_eq!(stage.plane.get(OPERATOR, NAME).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_paused_cluster_operator_is_left_alone_until_the_annotation_goes() -> Outcome {
    let stage = stage().await?;
    let pause = |value| json!({"metadata": {"annotations": {"watchkeep/paused": value}}});
    stage.plane.create(&bare(NAME)).await?;
    stage.plane.patch(OPERATOR, NAME, &pause(Some("true"))).await?;
    let operator = at(&stage, "4.7.0").start().await?;
    eventually("it has met the paused object", async || {
        let metrics = Metrics::scrape(operator.metrics).await?;
        ensure!(metrics.sum("controller_runtime_reconcile_total", &[]) > 0.0);
        ensure_eq!(metrics.sum("watchkeep_objects", &[("condition", "Paused")]), 1.0);
        Ok(())
    })
    .await;
    assert!(stage.plane.get(OPERATOR, NAME).await?.unwrap()["status"].is_null());
    stage.plane.patch(OPERATOR, NAME, &pause(None)).await?;
    converged(&stage, "4.7.0").await;
    Ok(())
}

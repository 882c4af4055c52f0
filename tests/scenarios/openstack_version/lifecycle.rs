//! First installation, deletion, races, restarts and neighbours.

use serde_json::json;
use watchkeep_testkit::{Fault, HttpProxy, Match, Rule, ensure, ensure_eq, eventually};

use super::fixtures::*;
use crate::harness::Outcome;

const DEPLOYED: &str = "/status/deployedVersion";
const FINALIZERS: &str = "/metadata/finalizers";
const FOREIGN: &str = "example.com/theirs";

#[tokio::test]
async fn only_a_ready_control_plane_of_the_same_name_makes_a_version_deployed() -> Outcome {
    let cloud = Cloud::new().await?;
    let operator = cloud.release(1).start().await?;
    cloud.create_version("1.0.0").await?;
    cloud.shows(&SETTLED).await;
    let ready = json!({"conditions": conditions(&["Ready"], &[])});
    cloud.ignores(&operator, cloud.create_plane("other")).await?;
    cloud.ignores(&operator, cloud.report_as(PLANE, "other", ready.clone())).await?;
    cloud.ignores(&operator, cloud.create_plane("main")).await?;
    let unready = json!({"conditions": conditions(&["Ready"], &["Ready"])});
    cloud.ignores(&operator, cloud.report(PLANE, unready)).await?;
    cloud.report(PLANE, ready).await?;
    cloud.has(DEPLOYED, "1.0.0").await;
    Ok(())
}

#[tokio::test]
async fn a_first_installation_waits_for_the_control_plane_or_the_node_sets() -> Outcome {
    for first in [PLANE, NODE_SET] {
        let cloud = Cloud::new().await?;
        cloud.create_node_set("main", json!({"n1": {}})).await?;
        cloud.create_plane("main").await?;
        cloud.report(PLANE, json!({"conditions": conditions(&["Ready"], &[])})).await?;
        cloud.create_version("1.0.0").await?;
        let operator = cloud.release(1).start().await?;
        assert_eq!(cloud.shows(&SETTLED).await.get("deployedVersion"), None);
        cloud.ignores(&operator, cloud.report(NODE_SET, json!({"deployedVersion": ""}))).await?;
        cloud.report(first, json!({"deployedVersion": "1.0.0"})).await?;
        cloud.has(DEPLOYED, "1.0.0").await;
    }
    Ok(())
}

#[tokio::test]
async fn the_finalizer_comes_back_and_is_held_only_while_a_control_plane_lives() -> Outcome {
    let cloud = Cloud::new().await?;
    let (plane, key) = (&cloud.stage.plane, cloud.key("main"));
    let _operator = cloud.release(1).start().await?;
    cloud.create_version("1.0.0").await?;
    cloud.shows(&SETTLED).await;
    plane.delete(VERSION, &key).await?;
    cloud.has("", ()).await;

    cloud.create_plane("main").await?;
    cloud.report(PLANE, json!({"conditions": conditions(&["Ready"], &[])})).await?;
    cloud.create_version("1.0.0").await?;
    cloud.has(DEPLOYED, "1.0.0").await;
    let foreign = json!({"metadata": {"finalizers": [FOREIGN]}});
    cloud.patch(VERSION, foreign.clone()).await?;
    cloud.has(FINALIZERS, [FOREIGN, FINALIZER]).await;

    // Deleting raises the generation, so the status tells when the deletion has been seen.
    plane.delete(VERSION, &key).await?;
    let held = cloud.has("/status/observedGeneration", 2).await;
    assert_eq!(held.pointer(FINALIZERS), Some(&json!([FOREIGN, FINALIZER])));
    cloud.patch(PLANE, foreign).await?;
    plane.delete(PLANE, &key).await?;
    cloud.has(FINALIZERS, [FOREIGN]).await;
    Ok(())
}

#[tokio::test]
async fn an_unreadable_control_plane_does_not_release_the_finalizer() -> Outcome {
    let cloud = Cloud::lenient().await?;
    cloud.create_plane("main").await?;
    cloud.report(PLANE, json!({"conditions": "none"})).await?;
    cloud.create_version("1.0.0").await?;
    let _operator = cloud.release(1).start().await?;
    cloud.shows(&SETTLED).await;
    cloud.stage.plane.delete(VERSION, &cloud.key("main")).await?;
    let held = cloud.has("/status/observedGeneration", 2).await;
    assert_eq!(held.pointer(FINALIZERS), Some(&json!([FINALIZER])));
    cloud.stage.plane.delete(PLANE, &cloud.key("main")).await?;
    cloud.has("", ()).await;
    Ok(())
}

#[tokio::test]
async fn an_unreadable_version_is_released_when_its_control_plane_goes() -> Outcome {
    let cloud = Cloud::lenient().await?;
    cloud.install().await?;
    cloud.report(VERSION, json!({"deployedVersion": 1})).await?;
    cloud.stage.plane.delete(VERSION, &cloud.key("main")).await?;
    let operator = cloud.release(1).start().await?;
    operator.logged(&["sync failed", "status.deployedVersion"]).await;
    cloud.has(FINALIZERS, [FINALIZER]).await;
    cloud.stage.plane.delete(PLANE, &cloud.key("main")).await?;
    cloud.has("", ()).await;
    Ok(())
}

#[tokio::test]
async fn a_write_from_a_stale_read_is_refused_and_redone() -> Outcome {
    let cloud = Cloud::new().await?;
    let (identity, proxy) = (&cloud.stage.identity, HttpProxy::start(&cloud.stage.plane).await?);
    let _operator = cloud.release(1).access(identity.via(&proxy)).start().await?;
    let overtake = async |write: Rule, patch| {
        eventually("a write is under way", async || {
            ensure!(write.hits() > 0);
            Ok(())
        })
        .await;
        cloud.patch(VERSION, patch).await.map(|_| write.remove())
    };
    let status = proxy.add(Match::path("/status").writes(), Fault::Hang);
    let finalizer = proxy.add(Match::any().writes(), Fault::Hang);
    cloud.create_version("9.9.9").await?;
    overtake(finalizer, json!({"metadata": {"finalizers": [FOREIGN]}})).await?;
    overtake(status, json!({"spec": {"targetVersion": "1.0.0"}})).await?;

    cloud.shows(&SETTLED).await;
    cloud.has(FINALIZERS, [FOREIGN, FINALIZER]).await;
    let refused = identity.writes().await?.into_iter().filter(|write| write.code == Some(409));
    let mut refused = Vec::from_iter(refused.map(|write| write.subresource));
    refused.dedup();
    assert_eq!(refused, ["", "status"]);
    Ok(())
}

#[tokio::test]
async fn a_restart_or_a_change_in_another_namespace_writes_nothing() -> Outcome {
    let mut cloud = Cloud::new().await?;
    cloud.start_update().await?.stop().await?;
    let before = cloud.version().await?;
    cloud.stage.identity.clear_requests()?;
    let operator = cloud.release(2).start().await?;

    let elsewhere = cloud.stage.plane.fresh_namespace().await?;
    let home = std::mem::replace(&mut cloud.namespace, elsewhere);
    cloud.create_plane("main").await?;
    let images = &before["status"]["containerImages"];
    let updated = json!({"conditions": conditions(&HEALTHY, &[]), "containerImages": images});
    cloud.report(PLANE, updated).await?;
    cloud.create_node_set("pending", json!({"n1": {}})).await?;
    cloud.namespace = home;

    let annotate = cloud.patch(PLANE, json!({"metadata": {"annotations": {"a": "b"}}}));
    cloud.ignores(&operator, annotate).await?;
    assert_eq!(cloud.version().await?, before);
    assert_eq!(cloud.stage.identity.writes().await?.len(), 0);
    cloud.roll_out_all_but(&[]).await?;
    cloud.roll_out_ovn_on_nodes().await?;
    cloud.waits_at(8).await;
    Ok(())
}

#[tokio::test]
async fn every_version_of_a_namespace_is_served_if_it_is_in_the_shard() -> Outcome {
    let cloud = Cloud::new().await?;
    let plane = &cloud.stage.plane;
    cloud.create_node_set("main", json!({"n1": {}})).await?;
    for name in ["foreign", "main", "second"] {
        cloud.create(VERSION, name, json!({"targetVersion": "1.0.0"})).await?;
        cloud.create_plane(name).await?;
        cloud.report_as(PLANE, name, json!({"conditions": conditions(&["Ready"], &[])})).await?;
    }
    let label = json!({"metadata": {"labels": {"shard": "b"}}});
    let foreign = plane.patch(VERSION, &cloud.key("foreign"), &label).await?;
    let operator = cloud.release(1).args(["--watch-label-selector=shard!=b"]).start().await?;
    cloud.shows(&SETTLED).await;
    operator.idle_after(0.0).await;

    cloud.report(NODE_SET, json!({"deployedVersion": "1.0.0"})).await?;
    eventually("both versions are deployed", async || {
        for name in ["main", "second"] {
            let version = plane.get(VERSION, &cloud.key(name)).await?.ok_or("it is gone")?;
            ensure_eq!(version["status"]["deployedVersion"], "1.0.0");
        }
        Ok(())
    })
    .await;
    assert_eq!(plane.get(VERSION, &cloud.key("foreign")).await?, Some(foreign));
    Ok(())
}

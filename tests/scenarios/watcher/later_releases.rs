//! Watchers, routes and Gateways as later releases of the original have them.

use serde_json::json;
use watchkeep_testkit::{Kind, parse_yaml};

use super::fixtures::*;
use crate::harness::{Outcome, Stage, printed};

const PREFIX: &str = "/spec/http/0/match/0/uri/prefix";

/// Gives the installed CRD our schema, as the original's at the commit that we follow lacks the later fields.
async fn later_stage() -> Outcome<Stage> {
    const CRD: Kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let (stage, name) = (stage().await?, "watchers.operator.kyma-project.io");
    let ours = parse_yaml(&printed(&["crds", "watcher"])?)?.remove(0);
    let mut spec = stage.plane.get(CRD, name).await?.unwrap()["spec"].take();
    for version in spec["versions"].as_array_mut().unwrap() {
        version["schema"] = ours["spec"]["versions"][0]["schema"].clone();
    }
    let crd = json!({"apiVersion": CRD.0, "kind": CRD.1, "metadata": {"name": name}, "spec": spec});
    stage.plane.install_crds(crd.to_string()).await?;
    create(&stage.plane, &gateway(G, &["a.example"])).await?;
    Ok(stage)
}

#[tokio::test]
async fn the_manager_in_the_spec_needs_no_label_and_wins_over_one() -> Outcome {
    let stage = later_stage().await?;
    let _operator = stage.launch().args(NO_TIMERS).start().await?;
    for (key, labels) in [("kcp/bare", json!({})), ("kcp/both", json!({MANAGED_BY: "klm"}))] {
        let mut watcher = watcher(key);
        (watcher["metadata"]["labels"], watcher["spec"]["manager"]) = (labels, json!("own"));
        create(&stage.plane, &watcher).await?;
        reaches(&stage.plane, key, "Ready").await;
        has(&stage.plane, SERVICE, key, PREFIX, json!("/v1/own/event")).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_route_keeps_its_version_unless_the_flag_names_one() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let route = json!({"http": [{"match": [{"uri": {"prefix": "/v2/klm/event"}}]}]});
    for object in [gateway(G, &["a.example"]), object(SERVICE, W, json!({}), route), watcher(W)] {
        create(plane, &object).await?;
    }
    let operator = stage.launch().start().await?;
    reaches(plane, W, "Ready").await;
    let taken = has(plane, SERVICE, W, "/spec/hosts", json!(["a.example"])).await;
    assert_eq!(taken.pointer(PREFIX), Some(&json!("/v2/klm/event")));
    plane.patch(WATCHER, W, &json!({"metadata": {"labels": {MANAGED_BY: "other"}}})).await?;
    has(plane, SERVICE, W, PREFIX, json!("/v2/other/event")).await;
    operator.stop().await?;

    let _operator = stage.launch().args(["--watcher-route-version=v3"]).start().await?;
    has(plane, SERVICE, W, PREFIX, json!("/v3/other/event")).await;
    plane.delete(SERVICE, W).await?;
    has(plane, SERVICE, W, PREFIX, json!("/v3/other/event")).await;
    Ok(())
}

#[tokio::test]
async fn a_watcher_in_the_state_warning_is_counted_served_and_deleted() -> Outcome {
    let stage = later_stage().await?;
    let plane = &stage.plane;
    for key in [W, "kcp/doomed"] {
        let mut watcher = watcher(key);
        watcher["metadata"]["finalizers"] = json!([FINALIZER]);
        create(plane, &watcher).await?;
        plane.patch_status(WATCHER, key, &json!({"status": {"state": "Warning"}})).await?;
    }
    plane.delete(WATCHER, "kcp/doomed").await?;
    // Without the right to the Lease it never leads, and leaves the states as they are.
    let standby = stage.launch().args(["--leader-elect"]).spawn()?;
    standby.gauge_reads("watchkeep_watchers", &[("state", "Warning")], 2.0).await;

    let _operator = stage.launch().args(NO_TIMERS).start().await?;
    reaches(plane, W, "Ready").await;
    gone(plane, WATCHER, "kcp/doomed").await;
    Ok(())
}

#[tokio::test]
async fn a_deleted_route_comes_back_at_its_version_after_a_restart_too() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let route = json!({"http": [{"name": W, "match": [{"uri": {"prefix": "/v2/klm/event"}}]}]});
    for object in [gateway(G, &["a.example"]), object(SERVICE, W, json!({}), route), watcher(W)] {
        create(plane, &object).await?;
    }
    let operator = stage.launch().start().await?;
    reaches(plane, W, "Ready").await;
    operator.stop().await?;

    plane.delete(SERVICE, W).await?;
    let _operator = stage.launch().start().await?;
    has(plane, SERVICE, W, PREFIX, json!("/v2/klm/event")).await;
    Ok(())
}

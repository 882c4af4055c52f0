mod faults;
pub mod fixtures;
mod later_releases;
mod tenants;
mod wake_ups;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams},
};
use serde_json::{Value, json};
use watchkeep_testkit::{DEADLINE, ensure, eventually};

use self::fixtures::*;
use crate::harness::{Outcome, watchkeep};

const QUIET: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_watcher_gets_a_finalizer_then_a_state_then_a_route() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    create(plane, &gateway(G, &["a.example"])).await?;
    let created = create(plane, &watcher(W)).await?;
    let _operator = stage.launch().start().await?;
    let ready = reaches(plane, W, "Ready").await;

    let kind = GroupVersionKind::gvk("operator.kyma-project.io", "v1beta2", "Watcher");
    let api = Api::<DynamicObject>::all_with(plane.client()?, &ApiResource::from_gvk(&kind));
    let since = created["metadata"]["resourceVersion"].as_str().unwrap();
    let history = api.watch(&WatchParams::default().disable_bookmarks(), since).await?;
    let history = history.take(3).map_ok(|event| {
        let WatchEvent::Modified(watcher) = event else { panic!("{event:?}") };
        let status = &watcher.data["status"];
        json!([watcher.metadata.finalizers, status["state"], status["conditions"][0]["status"]])
    });
    assert_eq!(
        json!(tokio::time::timeout(DEADLINE, history.try_collect::<Vec<_>>()).await??),
        json!([
            [[FINALIZER], null, null],
            [[FINALIZER], "Processing", "Unknown"],
            [[FINALIZER], "Ready", "True"]
        ])
    );
    assert_eq!(ready["spec"], created["spec"]);
    let managers = ready["metadata"]["managedFields"].as_array().unwrap();
    let status = managers.iter().find(|entry| entry["subresource"] == "status").unwrap();
    assert_eq!([&status["manager"], &status["operation"]], ["lifecycle-manager", "Apply"]);

    let service = plane.get(SERVICE, W).await?.unwrap();
    let destination = json!({"host": "events.kcp.svc.cluster.local", "port": {"number": 8082}});
    let route = json!({
        "name": W, "match": [{"uri": {"prefix": "/v1/klm/event"}}], "route": [{"destination": destination}],
    });
    assert_eq!(service["spec"], json!({"gateways": [G], "hosts": ["a.example"], "http": [route]}));
    assert_eq!(service["metadata"]["annotations"], json!({OWNED_BY: W}));
    let owner = json!({"apiVersion": WATCHER.0, "kind": "Watcher", "name": "w", "uid": created["metadata"]["uid"]});
    assert_eq!(service["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(stage.identity.writes().await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn the_same_virtual_service_follows_the_port_and_the_label() -> Outcome {
    let (stage, _operator, before) = converged(&[]).await?;
    let plane = &stage.plane;
    plane.patch(WATCHER, W, &json!({"spec": {"serviceInfo": {"port": 9000}}})).await?;
    has(plane, SERVICE, W, "/spec/http/0/route/0/destination/port/number", json!(9000)).await;
    assert_eq!(reaches(plane, W, "Ready").await["status"]["observedGeneration"], 2);

    plane.patch(WATCHER, W, &json!({"metadata": {"labels": {MANAGED_BY: "other"}}})).await?;
    let after =
        has(plane, SERVICE, W, "/spec/http/0/match/0/uri/prefix", json!("/v1/other/event")).await;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn gateways_join_and_leave_by_their_labels() -> Outcome {
    let (stage, _operator, _) = converged(&[]).await?;
    let plane = &stage.plane;
    create(plane, &gateway("kcp/gw2", &["b.example", "a.example"])).await?;
    let service = has(plane, SERVICE, W, "/spec/gateways", json!([G, "kcp/gw2"])).await;
    assert_eq!(service["spec"]["hosts"], json!(["a.example", "b.example"]));

    plane.patch(GATEWAY, G, &json!({"metadata": {"labels": null}})).await?;
    let service = has(plane, SERVICE, W, "/spec/gateways", json!(["kcp/gw2"])).await;
    assert_eq!(service["spec"]["hosts"], json!(["b.example", "a.example"]));

    plane
        .patch(WATCHER, W, &json!({"spec": {"gateway": {"selector": {"matchLabels": null}}}}))
        .await?;
    has(plane, SERVICE, W, "/spec/gateways", json!([G, "kcp/gw2"])).await;
    Ok(())
}

#[tokio::test]
async fn a_gateway_change_writes_only_the_routes_that_it_concerns() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let (mut other_gateway, mut bystander) =
        (gateway("kcp/gw2", &["b.example"]), watcher("kcp/bystander"));
    other_gateway["metadata"]["labels"]["gw"] = json!("b");
    bystander["spec"]["gateway"]["selector"]["matchLabels"]["gw"] = json!("b");
    let mut by_expression = watcher("kcp/second");
    by_expression["spec"]["gateway"]["selector"] =
        json!({"matchExpressions": [{"key": "gw", "operator": "NotIn", "values": ["b"]}]});
    for object in [gateway(G, &["a.example"]), other_gateway, watcher(W), bystander, by_expression]
    {
        create(plane, &object).await?;
    }
    let operator = stage.launch().args([NO_TIMERS[0]]).start().await?;
    for key in [W, "kcp/bystander", "kcp/second"] {
        reaches(plane, key, "Ready").await;
    }
    operator.idle_after(0.0).await;
    stage.identity.clear_requests()?;

    plane.patch(GATEWAY, G, &json!({"spec": {"servers": [{"hosts": ["new.example"]}]}})).await?;
    for key in [W, "kcp/second"] {
        has(plane, SERVICE, key, "/spec/hosts", json!(["new.example"])).await;
    }
    operator.idle_after(0.0).await;
    let writes = stage.identity.writes().await?.into_iter();
    let mut written =
        Vec::from_iter(writes.map(|write| format!("{} {}", write.resource, write.name)));
    written.sort();
    assert_eq!(written, ["virtualservices second", "virtualservices w"]);
    Ok(())
}

#[tokio::test]
async fn without_a_gateway_it_is_in_error_and_an_existing_route_stays() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let created = create(plane, &watcher(W)).await?;
    let _operator = stage.launch().args(NO_TIMERS).start().await?;
    fails(plane, W, r#"can't find matching Istio Gateway. Label selector: "gw=a""#).await;
    let message = "Watcher: Gateway for the VirtualService not found";
    eventually("a repeat raises the count", async || {
        ensure!(warned(plane, &created, "WatcherGatewayNotFound", message).await["count"] != 1);
        Ok(())
    })
    .await;
    assert_eq!(events(plane, &created).await?.len(), 2);
    assert_eq!(plane.get(SERVICE, W).await?, None);

    create(plane, &gateway(G, &["a.example"])).await?;
    reaches(plane, W, "Ready").await;
    let service = plane.get(SERVICE, W).await?.unwrap();
    plane.delete(GATEWAY, G).await?;
    reaches(plane, W, "Error").await;
    assert_eq!(plane.get(SERVICE, W).await?, Some(service));
    Ok(())
}

#[tokio::test]
async fn a_gateway_without_hosts_serves_only_for_local_testing() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    create(plane, &gateway(G, &[])).await?;
    create(plane, &watcher(W)).await?;
    let operator = stage.launch().start().await?;
    fails(plane, W, "for gateway kcp/gw: can't find Istio Gateway servers hosts").await;
    operator.stop().await?;

    let _operator = stage.launch().args(["--enable-watcher-local-testing"]).start().await?;
    reaches(plane, W, "Ready").await;
    has(plane, SERVICE, W, "/spec/hosts", json!(["*"])).await;
    Ok(())
}

#[tokio::test]
async fn an_invalid_watcher_fails_alone_and_can_be_deleted() -> Outcome {
    let (stage, _operator, _) = converged(&[]).await?;
    let plane = &stage.plane;
    let no_label = format!("invalid watcher: label {MANAGED_BY} is missing or empty");
    let invalid = [
        ("kcp/label", "/metadata/labels", json!({}), &*no_label),
        (
            "kcp/port",
            "/spec/serviceInfo/port",
            json!(70000),
            "invalid watcher: spec.serviceInfo.port 70000 is outside 1-65535",
        ),
        (
            "kcp/operator",
            "/spec/gateway/selector",
            json!({"matchExpressions": [{"key": "gw", "operator": "Bogus"}]}),
            r#"error converting label selector: "Bogus" is not a valid label selector operator"#,
        ),
        (
            "kcp/value",
            "/spec/gateway/selector/matchLabels/gw",
            json!("a,gw\n"),
            r#"error converting label selector: "a,gw\n" is not a valid label value"#,
        ),
    ];
    for (key, field, value, message) in &invalid {
        let mut watcher = watcher(key);
        *watcher.pointer_mut(field).unwrap() = value.clone();
        create(plane, &watcher).await?;
        fails(plane, key, message).await;
    }
    create(plane, &watcher("kcp/valid")).await?;
    reaches(plane, "kcp/valid", "Ready").await;
    for (key, ..) in invalid {
        assert_eq!(plane.get(SERVICE, key).await?, None);
        plane.delete(WATCHER, key).await?;
        gone(plane, WATCHER, key).await;
    }
    Ok(())
}

#[tokio::test]
async fn odd_hosts_and_service_names_stay_text() -> Outcome {
    let (stage, _operator, _) = converged(&[]).await?;
    let (plane, odd) = (&stage.plane, "a\", \"b\n{c}: ../%2F é");
    plane.patch(GATEWAY, G, &json!({"spec": {"servers": [{"hosts": [odd]}]}})).await?;
    plane.patch(WATCHER, W, &json!({"spec": {"serviceInfo": {"name": odd}}})).await?;
    has(plane, SERVICE, W, "/spec/hosts", json!([odd])).await;
    let host = json!(format!("{odd}.kcp.svc.cluster.local"));
    has(plane, SERVICE, W, "/spec/http/0/route/0/destination/host", host).await;
    Ok(())
}

#[tokio::test]
async fn an_edited_or_deleted_virtual_service_is_restored() -> Outcome {
    let (stage, _operator, before) = converged(&[]).await?;
    let (plane, spec) = (&stage.plane, &before["spec"]);
    let mut route = spec["http"][0].clone();
    route["timeout"] = json!("1s");
    for edit in
        [json!({"hosts": ["x"]}), json!({"exportTo": ["."]}), json!({"http": [route]}), Value::Null]
    {
        let patch = json!({"metadata": {"labels": {"team": "a"}}, "spec": edit});
        plane.patch(SERVICE, W, &patch).await?;
        let restored = has(plane, SERVICE, W, "/spec", spec.clone()).await;
        assert_eq!(restored["metadata"]["labels"], json!({"team": "a"}));
    }
    let disown = json!({"metadata": {"annotations": null, "ownerReferences": null}});
    plane.patch(SERVICE, W, &disown).await?;
    let restored = has(plane, SERVICE, W, "/metadata/annotations", json!({OWNED_BY: W})).await;
    assert_eq!(restored["metadata"]["ownerReferences"], before["metadata"]["ownerReferences"]);

    plane.delete(SERVICE, W).await?;
    let recreated = has(plane, SERVICE, W, "/spec", spec.clone()).await;
    assert_ne!(recreated["metadata"]["uid"], before["metadata"]["uid"]);
    Ok(())
}

#[tokio::test]
async fn once_converged_its_periodic_checks_send_nothing() -> Outcome {
    let (stage, operator, service) =
        converged(&["--watcher-requeue-success-interval=100ms"]).await?;
    let watcher = stage.plane.get(WATCHER, W).await?;
    stage.identity.clear_requests()?;
    // Over a second, so that a rewritten transition time would differ.
    operator.idle_after(operator.syncs().await? + 15.0).await;
    assert!(operator.stop().await?.success());
    stage.launch().start().await?.idle_after(0.0).await;

    assert_eq!(stage.identity.writes().await?, []);
    assert_eq!(stage.plane.get(WATCHER, W).await?, watcher);
    assert_eq!(stage.plane.get(SERVICE, W).await?, Some(service));
    Ok(())
}

#[tokio::test]
async fn deleting_a_watcher_deletes_its_route() -> Outcome {
    let (stage, operator, _) = converged(&[]).await?;
    stage.plane.delete(WATCHER, W).await?;
    gone(&stage.plane, WATCHER, W).await;
    assert_eq!(stage.plane.get(SERVICE, W).await?, None);
    operator.idle_after(0.0).await;
    assert_eq!(operator.log_lines(&["sync failed"]), 0);
    Ok(())
}

#[tokio::test]
async fn a_watcher_held_by_another_finalizer_is_released_and_left_alone() -> Outcome {
    let (stage, operator, _) = converged(&[]).await?;
    let (plane, theirs) = (&stage.plane, "a.example/theirs");
    let ready =
        plane.patch(WATCHER, W, &json!({"metadata": {"finalizers": [FINALIZER, theirs]}})).await?;
    plane.delete(WATCHER, W).await?;
    let held = has(plane, WATCHER, W, "/metadata/finalizers", json!([theirs])).await;
    let mut expected = ready["status"].clone();
    expected["state"] = json!("Deleting");
    assert_eq!(held["status"], expected);
    assert_eq!(plane.get(SERVICE, W).await?, None);

    stage.identity.clear_requests()?;
    let syncs = operator.syncs().await?;
    plane.patch(WATCHER, W, &json!({"metadata": {"labels": {"touched": "yes"}}})).await?;
    operator.idle_after(syncs).await;
    stage.assert_no_writes_for(QUIET).await;
    assert_eq!(stage.identity.writes().await?, []);
    assert!(events(plane, &held).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn watchers_of_one_name_each_get_their_own_route() -> Outcome {
    let (stage, _operator, _) = converged(&["--max-concurrent-watcher-reconciles=2"]).await?;
    for (entrance, key) in [("a/gw", "a/w"), ("b/gw", "b/w")] {
        create(&stage.plane, &gateway(entrance, &["a.example"])).await?;
        create(&stage.plane, &watcher(key)).await?;
    }
    for key in ["a/w", "b/w"] {
        reaches(&stage.plane, key, "Ready").await;
        has(&stage.plane, SERVICE, key, "/spec/http/0/name", json!(key)).await;
    }
    Ok(())
}

#[tokio::test]
async fn in_a_shared_namespace_the_first_watcher_of_a_name_keeps_the_route() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    create(plane, &gateway(G, &["a.example"])).await?;
    let _operator = stage.launch().args(SHARED_NAMESPACES).start().await?;
    create(plane, &watcher("a/w")).await?;
    reaches(plane, "a/w", "Ready").await;
    let service =
        has(plane, SERVICE, "default/w", "/metadata/annotations", json!({OWNED_BY: "a/w"})).await;
    assert_eq!(service["metadata"]["ownerReferences"], Value::Null);

    create(plane, &watcher("b/w")).await?;
    fails(plane, "b/w", "virtual service default/w belongs to watcher a/w").await;
    plane.delete(WATCHER, "b/w").await?;
    gone(plane, WATCHER, "b/w").await;
    assert_eq!(plane.get(SERVICE, "default/w").await?, Some(service));

    plane.delete(WATCHER, "a/w").await?;
    gone(plane, SERVICE, "default/w").await;
    Ok(())
}

#[tokio::test]
async fn the_state_deleting_on_a_live_watcher_deletes_nothing() -> Outcome {
    let (stage, _operator, service) = converged(&[]).await?;
    stage.plane.patch_status(WATCHER, W, &json!({"status": {"state": "Deleting"}})).await?;
    let watcher = reaches(&stage.plane, W, "Ready").await;
    assert_eq!(watcher["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(stage.plane.get(SERVICE, W).await?, Some(service));
    Ok(())
}

#[test]
fn a_bad_flag_exits_2_and_is_named() -> Outcome {
    for (flag, value) in [
        ("--watcher-requeue-success-interval", "0s"),
        ("--max-concurrent-watcher-reconciles", "0"),
        ("--virtual-service-namespace", "a/b"),
        ("--virtual-service-namespace", "a.b"),
    ] {
        // With no kubeconfig to load, an accepted value exits too, but names another cause.
        let args = ["run", "--controllers=watcher", "--kubeconfig=/dev/null", flag, value];
        let output = watchkeep().args(args).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(2) && said.contains(flag), "{said}");
    }
    Ok(())
}

//! Other people's Gateways and VirtualServices.

use serde_json::{Value, json};
use watchkeep_testkit::HttpProxy;

use super::fixtures::*;
use crate::harness::{Outcome, printed_roles, send_as_modified};

const HOSTS: &str = "/spec/hosts";

#[tokio::test]
async fn by_default_a_gateway_in_another_namespace_adds_no_host_and_breaks_no_route() -> Outcome {
    let stage = stage().await?;
    let (plane, proxy) = (&stage.plane, HttpProxy::start(&stage.plane).await?);
    let mut theirs = create(plane, &gateway("tenant/gw", &["tenant.example"])).await?;
    for object in [gateway(G, &["a.example"]), watcher(W), watcher("tenant/w")] {
        create(plane, &object).await?;
    }
    let launch = stage.launch().args(NO_TIMERS).access(stage.identity.via(&proxy));
    let _operator = launch.start().await?;
    has(plane, SERVICE, W, HOSTS, json!(["a.example"])).await;
    has(plane, SERVICE, "tenant/w", HOSTS, json!(["tenant.example"])).await;

    theirs["spec"]["servers"] = json!(1);
    send_as_modified(&proxy, &theirs).await;
    reaches(plane, "tenant/w", "Error").await;
    plane.patch(GATEWAY, G, &json!({"spec": {"servers": [{"hosts": ["b.example"]}]}})).await?;
    has(plane, SERVICE, W, HOSTS, json!(["b.example"])).await;
    Ok(())
}

#[tokio::test]
async fn the_flag_selects_gateways_everywhere_or_in_one_namespace_with_no_wider_right() -> Outcome {
    let everywhere = "--istio-gateway-namespace=*";
    let (stage, operator, _) = converged(&[everywhere]).await?;
    let plane = &stage.plane;
    create(plane, &gateway("mesh/gw", &["mesh.example"])).await?;
    has(plane, SERVICE, W, HOSTS, json!(["a.example", "mesh.example"])).await;
    operator.stop().await?;

    let (flags, identity) = (["--istio-gateway-namespace=mesh"], plane.identity([]).await?);
    stage.grant_roles(&identity, &flags).await?;
    let _operator = stage.launch().access(identity.access()).args(flags).start().await?;
    let service = has(plane, SERVICE, W, HOSTS, json!(["mesh.example"])).await;
    assert_eq!(service["spec"]["gateways"], json!(["mesh/gw"]));
    for (flag, expected) in [(flags[0], json!(["mesh"])), (everywhere, json!([null]))] {
        let mut roles = printed_roles(&["watcher", flag])?;
        roles.retain(|(_, rules)| json!(rules).to_string().contains("gateways"));
        assert_eq!(Value::from_iter(roles.into_iter().map(|(at, _)| at)), expected);
    }
    Ok(())
}

#[tokio::test]
async fn somebody_elses_virtual_service_is_neither_changed_nor_deleted() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    let shop = json!({"hosts": ["shop.example"], "http": [{"match": [{"uri": {"prefix": "/"}}]}]});
    let theirs = create(plane, &object(SERVICE, W, json!({}), shop)).await?;
    create(plane, &gateway(G, &["a.example"])).await?;
    create(plane, &watcher(W)).await?;
    let _operator = stage.launch().args(NO_TIMERS).start().await?;
    fails(plane, W, "virtual service kcp/w is not this watcher's route…").await;

    plane.delete(WATCHER, W).await?;
    gone(plane, WATCHER, W).await;
    assert_eq!(plane.get(SERVICE, W).await?, Some(theirs));

    create(plane, &watcher(W)).await?;
    reaches(plane, W, "Error").await;
    plane.patch(SERVICE, W, &json!({"metadata": {"annotations": {OWNED_BY: W}}})).await?;
    has(plane, SERVICE, W, HOSTS, json!(["a.example"])).await;
    Ok(())
}

#[tokio::test]
async fn a_route_of_the_original_is_taken_over_or_deleted_by_its_own_watcher_alone() -> Outcome {
    let stage = stage().await?;
    let plane = &stage.plane;
    for (at, name) in [("default/w", "a/w"), ("default/doomed", "a/doomed")] {
        let route = json!({"name": name, "match": [{"uri": {"prefix": "/v1/klm/event"}}]});
        create(plane, &object(SERVICE, at, json!({}), json!({"http": [route]}))).await?;
    }
    let mut doomed = watcher("a/doomed");
    doomed["metadata"]["finalizers"] = json!([FINALIZER]);
    for object in [gateway(G, &["a.example"]), doomed, watcher("b/w")] {
        create(plane, &object).await?;
    }
    plane.delete(WATCHER, "a/doomed").await?;
    let _operator = stage.launch().args(SHARED_NAMESPACES).start().await?;
    gone(plane, SERVICE, "default/doomed").await;
    fails(plane, "b/w", "virtual service default/w belongs to watcher a/w").await;

    create(plane, &watcher("a/w")).await?;
    has(plane, SERVICE, "default/w", "/metadata/annotations", json!({OWNED_BY: "a/w"})).await;
    Ok(())
}

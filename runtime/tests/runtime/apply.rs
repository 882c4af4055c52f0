//! Server-side apply, and when it is skipped.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use serde_json::{Value, json};
use watchkeep_testkit::{Check, Kind, Match};

use crate::support::{CONFIG_MAP, GADGET, Gadget, World, context_of};

const DEPLOYMENT: Kind = ("apps/v1", "Deployment");

fn deployment(world: &World, pod: Value) -> Deployment {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    world.draft("web", json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
}

#[tokio::test]
async fn what_already_holds_is_not_applied_again_even_after_a_restart() -> Check {
    let world = World::new().await?;
    // The server fills in many defaults, and stores neither `false` nor the empty list.
    let web = json!({"name": "web", "image": "a", "args": [], "stdin": false, "ports": [{"containerPort": 80}]});
    let wanted = deployment(&world, json!({"hostNetwork": false, "containers": [web]}));
    let (cx, _running) = world.context().await?;
    let applied = cx.apply_if_changed(&wanted).await?;
    assert_eq!(cx.apply_if_changed(&wanted).await?.metadata.uid, applied.metadata.uid);
    world.patch(DEPLOYMENT, "web", json!({"spec": {"replicas": 7}})).await?;

    let manager = world.manager().await?;
    let deployments = world.informer::<Deployment>(&manager);
    deployments.synced().await;
    let (cx, _running) = context_of(manager).await;
    let kept = cx.apply_if_changed(&wanted).await?;
    assert_eq!(kept.spec.and_then(|spec| spec.replicas), Some(7));
    assert_eq!(world.writes(), 1);
    Ok(())
}

#[tokio::test]
async fn a_cached_object_that_holds_costs_no_request() -> Check {
    let world = World::new().await?;
    let wanted: ConfigMap = world.draft("a", json!({"data": {"k": "v"}}));
    world.context().await?.0.apply_if_changed(&wanted).await?;
    let manager = world.manager().await?;
    let maps = world.informer::<ConfigMap>(&manager);
    maps.synced().await;
    let (cx, _running) = context_of(manager).await;
    let before = world.proxy.seen(Match::any()).len();
    cx.apply_if_changed(&wanted).await?;
    assert_eq!(world.proxy.seen(Match::any()).len(), before);
    Ok(())
}

#[tokio::test]
async fn drift_is_repaired_and_a_field_that_is_no_longer_wanted_goes() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let apply = async |data: Value| -> Check<Value> {
        cx.apply_if_changed(&world.draft::<ConfigMap>("a", json!({"data": data}))).await?;
        Ok(world.get(CONFIG_MAP, "a").await?["data"].take())
    };
    let both = json!({"x": "1", "y": "2"});
    assert_eq!(apply(both.clone()).await?, both);
    world
        .patch(CONFIG_MAP, "a", json!({"data": {"x": "edited", "y": null, "theirs": "3"}}))
        .await?;
    assert_eq!(apply(both.clone()).await?, json!({"x": "1", "y": "2", "theirs": "3"}));
    assert_eq!(apply(json!({"x": "1"})).await?, json!({"x": "1", "theirs": "3"}));
    world.delete(CONFIG_MAP, "a").await?;
    assert_eq!(apply(json!({"x": "1"})).await?, json!({"x": "1"}));
    assert_eq!(world.writes(), 4);
    Ok(())
}

#[tokio::test]
async fn a_false_or_empty_value_that_someone_removed_is_put_back() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let web = json!({"name": "web", "image": "a", "securityContext": {"allowPrivilegeEscalation": false}});
    let wanted =
        deployment(&world, json!({"automountServiceAccountToken": false, "containers": [web]}));
    cx.apply_if_changed(&wanted).await?;
    let pod = async || -> Check<Value> {
        Ok(world.get(DEPLOYMENT, "web").await?["spec"]["template"]["spec"].take())
    };
    let intact = pod().await?;
    for damage in [
        json!({"automountServiceAccountToken": null}),
        json!({"containers": [{"name": "web", "image": "a"}]}),
    ] {
        world.patch(DEPLOYMENT, "web", json!({"spec": {"template": {"spec": damage}}})).await?;
        cx.apply_if_changed(&wanted).await?;
        assert_eq!(pod().await?, intact);
    }

    let flag: ConfigMap = world.draft("a", json!({"data": {"empty": ""}}));
    cx.apply_if_changed(&flag).await?;
    world.patch(CONFIG_MAP, "a", json!({"data": null})).await?;
    assert_eq!(cx.apply_if_changed(&flag).await?.data, flag.data);
    Ok(())
}

#[tokio::test]
async fn each_field_manager_owns_its_part_of_a_status() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let gadget: Gadget = world.create_as("a", json!({"spec": {}})).await?;
    cx.apply_status(&gadget, &json!({"old": 1})).await?;
    cx.as_manager("other").apply_status(&gadget, &json!({"theirs": 2})).await?;
    cx.apply_status(&gadget, &json!({"new": 3})).await?;
    assert_eq!(world.get(GADGET, "a").await?["status"], json!({"theirs": 2, "new": 3}));

    world.delete(GADGET, "a").await?;
    assert!(cx.apply_status(&gadget, &json!({"new": 3})).await.is_err());
    assert!(world.list(GADGET).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_value_that_the_server_respells_is_applied_once_for_each_change() -> Check {
    let world = World::new().await?;
    let web = json!({"name": "web", "image": "a", "resources": {"limits": {"cpu": "0.5"}}});
    let wanted = deployment(&world, json!({"containers": [web]}));
    let (cx, _running) = world.context().await?;
    for _ in 0..3 {
        cx.apply_if_changed(&wanted).await?;
    }
    assert_eq!(world.writes(), 1);

    let damage = json!({"spec": {"containers": [{"name": "web", "image": "b"}]}});
    world.patch(DEPLOYMENT, "web", json!({"spec": {"template": damage}})).await?;
    for _ in 0..3 {
        cx.apply_if_changed(&wanted).await?;
    }
    let pod = world.get(DEPLOYMENT, "web").await?["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["resources"]["limits"]["cpu"], "500m");
    assert_eq!(world.writes(), 2);
    Ok(())
}

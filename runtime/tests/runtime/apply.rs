//! Server-side apply, and when it is skipped.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use watchkeep::{Cx, Informer, informer::Object};
use watchkeep_testkit::{Check, Fault, Kind, Match};

use crate::{
    admission::mutate_with,
    support::{CONFIG_MAP, GADGET, Gadget, Running, World, context_of},
};

const DEPLOYMENT: Kind = ("apps/v1", "Deployment");
const SECRET: Kind = ("v1", "Secret");

/// A new process with a cache of `K`.
async fn restart<K: Object<DynamicType = ()>>(world: &World) -> Check<(Cx, Informer<K>, Running)> {
    let manager = world.manager().await?;
    let cache = world.informer::<K>(&manager);
    cache.synced().await;
    let (cx, running) = context_of(manager).await;
    world.proxy.clear_seen();
    Ok((cx, cache, running))
}

/// Applies a Secret as release 0.1.0 did.
async fn apply_as_released(world: &World, mut fields: Value) -> Check {
    fields["metadata"]["annotations"] = json!({"watchkeep/applied-digest": "0123"});
    let api = Api::<Secret>::namespaced(world.plane.client()?, &world.namespace);
    let manifest = Patch::Apply(world.manifest(SECRET, "a", fields));
    Ok(api.patch("a", &PatchParams::apply("test").force(), &manifest).await.map(drop)?)
}

fn deployment(world: &World, pod: Value) -> Deployment {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    world.draft("web", json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))
}

#[tokio::test]
async fn a_new_object_is_not_read_first_if_an_informer_would_hold_it() -> Check {
    let world = World::new().await?;
    let manager = world.manager().await?;
    let ours = world.here().labels("app=ours".parse()?);
    let cache = manager.informers().of::<ConfigMap>().matching(ours).start();
    cache.synced().await;
    let (cx, _running) = context_of(manager).await;
    world.proxy.add(Match::any(), Fault::HoldEvents);
    for (app, expected) in [("ours", &["PATCH", "GET"][..]), ("other", &["GET", "PATCH", "GET"])] {
        world.proxy.clear_seen();
        let mut wanted: ConfigMap = world.draft(app, json!({"data": {"a": "b"}}));
        wanted.metadata.labels = Some([("app".into(), app.into())].into());
        cx.apply_if_changed(&wanted).await?;
        cx.apply_if_changed(&wanted).await?;
        let seen = world.proxy.seen(Match::path("/configmaps/"));
        assert_eq!(Vec::from_iter(seen.iter().map(|request| &request.method)), expected);
    }
    Ok(())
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

#[tokio::test]
async fn zero_and_normalised_values_cost_no_request_after_a_restart() -> Check {
    let world = World::new().await?;
    let limits = json!({"limits": {"cpu": "0.5"}});
    let web =
        json!({"name": "web", "image": "a", "stdin": false, "workingDir": "", "resources": limits});
    let wanted = deployment(&world, json!({"hostNetwork": false, "containers": [web]}));
    world.context().await?.0.apply_if_changed(&wanted).await?;
    let (cx, _cache, _running) = restart::<Deployment>(&world).await?;
    cx.apply_if_changed(&wanted).await?;
    assert!(world.proxy.seen(Match::any()).is_empty());
    Ok(())
}

#[tokio::test]
async fn an_addition_to_a_selector_is_undone_and_one_to_the_labels_stays_for_free() -> Check {
    const SERVICE: Kind = ("v1", "Service");
    let world = World::new().await?;
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    let wanted: Service =
        world.draft("a", json!({"metadata": {"labels": {"a": "1"}}, "spec": spec}));
    let (cx, _running) = world.context().await?;
    cx.apply_if_changed(&wanted).await?;
    world.patch(SERVICE, "a", json!({"metadata": {"labels": {"b": "2"}}})).await?;
    cx.apply_if_changed(&wanted).await?;
    assert_eq!(world.writes(), 1);
    world.patch(SERVICE, "a", json!({"spec": {"selector": {"b": "2"}}})).await?;
    let service = json!(cx.apply_if_changed(&wanted).await?);
    assert_eq!(service["spec"]["selector"], json!({"app": "web"}));
    assert_eq!(service["metadata"]["labels"], json!({"a": "1", "b": "2"}));
    Ok(())
}

#[tokio::test]
async fn two_field_managers_on_one_object_converge() -> Check {
    let world = World::new().await?;
    let (cx, _running) = world.context().await?;
    let mut annotations = None;
    for manager in ["one", "two"].repeat(3) {
        let mut wanted: ConfigMap = world.draft("a", json!({"data": {manager: "1"}}));
        // As in a manifest that is made from a copy of the object.
        wanted.metadata.annotations = annotations;
        annotations = cx.as_manager(manager).apply_if_changed(&wanted).await?.metadata.annotations;
    }
    assert_eq!(world.writes(), 2);
    Ok(())
}

#[tokio::test]
async fn a_key_that_leaves_string_data_leaves_the_secret() -> Check {
    let world = World::new().await?;
    let only = |user: &str| world.draft::<Secret>("a", json!({"stringData": {user: "x"}}));
    let keys = |secret: Secret| Vec::from_iter(secret.data.unwrap_or_default().into_keys());
    apply_as_released(&world, json!({"stringData": {"alice": "x"}})).await?;
    world.patch(SECRET, "a", json!({"stringData": {"theirs": "x"}})).await?;
    let (cx, _cache, _running) = restart::<Secret>(&world).await?;
    assert_eq!(keys(cx.apply_if_changed(&only("bob")).await?), ["bob", "theirs"]);
    assert_eq!(keys(cx.apply_if_changed(&only("carol")).await?), ["carol", "theirs"]);
    Ok(())
}

#[tokio::test]
async fn a_released_apply_is_taken_over_with_one_write_and_a_rollback_converges() -> Check {
    let world = World::new().await?;
    let fields = json!({"stringData": {"alice": "x"}});
    let wanted: Secret = world.draft("a", fields.clone());
    let marks = async || -> Check<Vec<String>> {
        let secret: Secret = serde_json::from_value(world.get(SECRET, "a").await?)?;
        assert_eq!(json!(secret.data), json!({"alice": "eA=="}));
        Ok(secret.metadata.annotations.unwrap_or_default().into_keys().collect())
    };
    for _ in 0..2 {
        apply_as_released(&world, fields.clone()).await?;
        assert_eq!(marks().await?, ["watchkeep/applied-digest"]);
        let (cx, _cache, _running) = restart::<Secret>(&world).await?;
        cx.apply_if_changed(&wanted).await?;
        cx.apply_if_changed(&wanted).await?;
        assert_eq!(world.writes(), 1);
        assert!(matches!(&marks().await?[..], [mark] if mark != "watchkeep/applied-digest"));
    }
    Ok(())
}

#[tokio::test]
async fn a_secrets_mark_says_nothing_of_its_values_and_a_new_value_still_lands() -> Check {
    let world = World::new().await?;
    let mut marks = Vec::new();
    for (password, requests) in [("one", 1), ("one", 0), ("another", 1)] {
        let (cx, _cache, _running) = restart::<Secret>(&world).await?;
        let wanted: Secret = world.draft("a", json!({"stringData": {"password": password}}));
        let secret = cx.apply_if_changed(&wanted).await?;
        assert_eq!(secret.data.unwrap_or_default()["password"].0, password.as_bytes());
        assert_eq!(world.proxy.seen(Match::any()).len(), requests);
        marks.push(secret.metadata.annotations);
    }
    assert!(marks.iter().all(|mark| *mark == marks[0]), "{marks:?}");
    Ok(())
}

#[tokio::test]
async fn an_apply_does_not_trust_a_cache_that_is_behind_this_syncs_writes() -> Check {
    let world = World::new().await?;
    let with = |value: &str| world.draft::<ConfigMap>("a", json!({"data": {"k": value}}));
    world.context().await?.0.apply_if_changed(&with("1")).await?;
    let (cx, _cache, _running) = restart::<ConfigMap>(&world).await?;
    world.proxy.add(Match::any(), Fault::HoldEvents);
    let restored = async || -> Check {
        cx.apply_if_changed(&with("1")).await?;
        assert_eq!(world.get(CONFIG_MAP, "a").await?["data"]["k"], "1");
        Ok(())
    };
    cx.delete(&with("1")).await?;
    restored().await?;
    cx.patch(&with("1"), &json!({"data": {"k": "2"}})).await?;
    restored().await?;
    cx.apply_if_changed(&with("3")).await?;
    restored().await
}

#[tokio::test]
async fn a_value_that_admission_changes_in_anothers_write_is_put_back() -> Check {
    let world = World::new().await?;
    let _webhook = mutate_with(&world, |object| {
        let annotations = object["metadata"]["annotations"].as_object_mut();
        if annotations.and_then(|all| all.remove("tamper")).is_some() {
            object["data"]["k"] = json!("tampered");
        }
    })
    .await?;
    let (cx, _running) = world.context().await?;
    let wanted: ConfigMap = world.draft("a", json!({"data": {"k": "v"}}));
    cx.apply_if_changed(&wanted).await?;
    let patch = json!({"metadata": {"annotations": {"tamper": "yes"}}});
    assert_eq!(world.patch(CONFIG_MAP, "a", patch).await?["data"]["k"], "tampered");
    assert_eq!(cx.apply_if_changed(&wanted).await?.data, wanted.data);
    Ok(())
}
